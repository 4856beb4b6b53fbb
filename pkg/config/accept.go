package config

import (
	"cmp"
	"net/netip"
	"reflect"
	"slices"
)

// Verdict is the result of [Accept]: which objects of a config run, and why the others do not.
type Verdict struct {
	// Running is the config to run, sorted by ID. An app interface that cannot run keeps its position
	// in its app, with only Invalid set.
	Running Config
	// Problems has the first problem of each object and interface that does not run as asked.
	Problems []Problem
}

// Accept validates the config next, and decides which config is to run in place of the config running.
// The argument running is the Running field of an earlier verdict.
//
// An invalid object does not block the others. Where two objects conflict, an unchanged one wins over
// a changed one, and a changed one over a new one. An object that has become invalid keeps its running version,
// unless a valid object needs its resources. A change of the ports that would leave the probe without a management
// port is refused as a whole; that problem has no Kind.
func Accept(next, running Config) Verdict {
	a := admitAll(next, running, false)
	if problem := a.missingManagementPort(); problem != nil {
		if slices.ContainsFunc(running.Ports, Port.canProbe) {
			problem.Cause += "; the ports stay as they were"
			next.Ports, next.Probe = running.Ports, running.Probe
			a = admitAll(next, running, false)
		}
		a.first = append(a.first, *problem)
	}
	a.running.Probe, a.running.Silence = next.Probe, next.Silence
	slices.SortFunc(a.running.Ports, byID)
	slices.SortFunc(a.running.Networks, byID)
	slices.SortFunc(a.running.Apps, byID)
	slices.SortFunc(a.running.Devices, byID)
	return Verdict{Running: a.running, Problems: a.first}
}

// validate lists all problems of a config, except those already reported while its file was read
// and those that are only a consequence of another problem.
func validate(c Config) []Problem {
	a := admitAll(c, Config{}, true)
	if problem := a.missingManagementPort(); problem != nil {
		return append(a.all, *problem)
	}
	return a.all
}

type identified interface{ Identity() Object }

func byID[T identified](a, b T) int { return cmp.Compare(a.Identity().ID, b.Identity().ID) }

func indexByID[T identified](objects []T) map[string]*T {
	index := make(map[string]*T, len(objects))
	for i := range objects {
		index[objects[i].Identity().ID] = &objects[i]
	}
	return index
}

// candidate is an object or app interface of the new config that is not yet admitted.
type candidate[T any] struct {
	at      Place
	invalid string
	next    *T
	// running is the version that runs now. It is nil for a new object.
	running   *T
	unchanged bool
	// admit checks a version against everything admitted so far, and admits it if there is no problem.
	admit func(f *checker, version T)
}

func (c candidate[T]) rank() int {
	switch {
	case c.unchanged:
		return 0
	case c.running != nil:
		return 1
	}
	return 2
}

// admitByRank admits the unchanged candidates, then the changed, then the new.
// Last, it tries the running version of each candidate that was refused.
func admitByRank[T any](a *admission, candidates []candidate[T]) {
	var failed []candidate[T]
	var f checker
	for rank := range 3 {
		for _, c := range candidates {
			if c.rank() != rank {
				continue
			}
			f = checker{at: c.at, fromFile: a.fromFile, unchanged: c.unchanged}
			if c.invalid != "" {
				f.add("", "%s", c.invalid)
			} else if c.admit(&f, *c.next); len(f.problems) == 0 {
				continue
			} else if !f.problems[0].followsFromAnother() {
				a.all = appendProblem(a.all, f.problems...)
			}
			a.first = append(a.first, f.problems[0])
			failed = append(failed, c)
		}
	}
	for _, c := range failed {
		if c.running != nil {
			c.admit(&checker{at: c.at, isRunning: true, unchanged: c.unchanged}, *c.running)
		}
	}
}

func admitObjects[T identified](a *admission, kind Kind, next, running []T, same func(a, b T) bool, admit func(*checker, T)) {
	before := indexByID(running)
	// The running version is checked too, as a later release may have accepted it with features that this release lacks.
	admitKnown := func(f *checker, version T) {
		if err := version.Identity().Needs.check(); err != nil {
			f.add("", "%v", err)
		} else {
			admit(f, version)
		}
	}
	candidates := make([]candidate[T], len(next))
	for i, object := range next {
		o := object.Identity()
		old := before[o.ID]
		candidates[i] = candidate[T]{
			at: placeOf(kind, o), invalid: o.Invalid, next: &next[i], running: old,
			unchanged: old != nil && same(object, *old), admit: admitKnown,
		}
	}
	admitByRank(a, candidates)
}

func deepEqual[T any](a, b T) bool { return reflect.DeepEqual(a, b) }

// admitAll admits the objects of next kind by kind, each kind after those that it depends on.
func admitAll(next, running Config, fromFile bool) *admission {
	a := &admission{
		next: next, fromFile: fromFile, networks: map[string]*admittedNetwork{},
		netns: map[string]Place{}, vfs: map[vfKey]Place{}, published: map[publishedPort][]publishClaim{},
	}
	// Ports are admitted before networks, but a port that changes must not take an unchanged network's subnet.
	networks := indexByID(running.Networks)
	for _, n := range a.next.Networks {
		if old := networks[n.ID]; old != nil && n.Equal(*old) {
			a.unchangedNetworks = append(a.unchangedNetworks, n)
		}
	}
	admitObjects(a, KindPort, a.next.Ports, running.Ports, deepEqual, a.admitPort)
	admitObjects(a, KindNetwork, a.next.Networks, running.Networks, Network.Equal, a.admitNetwork)
	admitObjects(a, KindDevice, a.next.Devices, running.Devices, deepEqual, a.admitDevice)
	a.running.Apps = slices.Grow(a.running.Apps, len(a.next.Apps))
	admitObjects(a, KindApp, a.next.Apps, running.Apps, func(x, y App) bool { return x.Netns == y.Netns && slices.Equal(x.Devices, y.Devices) }, a.admitApp)
	if len(a.running.Apps) == 0 {
		a.running.Apps = nil
	}

	before := indexByID(running.Apps)
	candidates := make([]candidate[Interface], 0, len(a.running.Apps))
	for i := range a.running.Apps {
		app := &a.running.Apps[i]
		asked := app.Interfaces
		app.Interfaces = slices.Clone(asked)
		for index := range asked {
			c := candidate[Interface]{
				at: placeOf(KindApp, app.Object).item("interfaces", index), invalid: asked[index].Invalid, next: &asked[index],
			}
			if old := before[app.ID]; old != nil && index < len(old.Interfaces) && old.Interfaces[index].Invalid == "" {
				c.running = &old.Interfaces[index]
				c.unchanged = c.running.Equal(*c.next)
			}
			app.Interfaces[index] = Interface{Invalid: "it has no valid config"}
			c.admit = func(f *checker, version Interface) {
				f.checkQueues(version, app.Attach)
				if a.admitInterface(f, version); len(f.problems) == 0 {
					app.Interfaces[index] = version
				}
			}
			candidates = append(candidates, c)
		}
	}
	admitByRank(a, candidates)
	return a
}

// admission holds the objects admitted so far, and the resources that they have claimed.
type admission struct {
	next, running     Config
	unchangedNetworks []Network
	fromFile          bool
	// first has the first problem of each refused candidate, for [Accept]. all has the problems that validate returns.
	first, all []Problem

	ports     []portStack
	networks  map[string]*admittedNetwork
	netns     map[string]Place
	vfs       map[vfKey]Place
	published map[publishedPort][]publishClaim
}

type admittedNetwork struct {
	Network
	ports []Port
	// free counts the pool's addresses that are not yet needed by an interface.
	free      int
	addresses map[vlanAddress]Place
	macs      map[MAC]Place
}

// vlanAddress is an address within one VLAN of a network.
type vlanAddress struct {
	vlan    uint16
	address netip.Addr
}

type publishedPort struct {
	port     string
	protocol Protocol
	number   uint16
}

type publishClaim struct {
	remote netip.Prefix
	to     uint16
	by     Place
}

// followsFromAnother reports whether an app's problem is only that its network or device is invalid.
func (p Problem) followsFromAnother() bool {
	return p.Kind == KindApp && (p.Other.Kind == KindNetwork || p.Other.Kind == KindDevice)
}
