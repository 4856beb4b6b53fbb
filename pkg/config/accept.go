package config

import (
	"cmp"
	"reflect"
	"slices"
)

// Verdict is what a node makes of a config.
type Verdict struct {
	// Running is what to run, sorted by ID. An app interface that cannot run keeps its position
	// there, with nothing set but Invalid.
	Running Config
	// Problems has the first problem of each object and interface that does not run as asked.
	Problems []Problem
}

// Accept validates next against itself, and decides what runs in the place of running, which is
// an earlier verdict's Running.
//
// An invalid object holds up only itself. Where two objects conflict, an unchanged one wins over
// a changed one, and that over a new one. An object that turned invalid goes on as it was,
// unless a valid one needs its resources. Ports that would leave the probe without a management
// port are refused together; that problem has no Kind.
func Accept(next, running Config) Verdict {
	a := newAdmission(next)
	a.decide(running)
	if problem, lacks := a.lacksManagement(); lacks {
		if slices.ContainsFunc(running.Ports, func(p Port) bool { return p.Management && p.Addressed() }) {
			problem.Cause += "; the ports stay as they were"
			next.Ports, next.Probe = running.Ports, running.Probe
			a = newAdmission(next)
			a.decide(running)
		}
		a.first = append(a.first, problem)
	}
	a.running.Probe = next.Probe
	slices.SortFunc(a.running.Ports, byID)
	slices.SortFunc(a.running.Networks, byID)
	slices.SortFunc(a.running.Apps, byID)
	slices.SortFunc(a.running.Devices, byID)
	return Verdict{Running: a.running, Problems: a.first}
}

// validate lists all problems of a config, except those that its reader has reported already
// and those that only follow from another.
func validate(c Config) []Problem {
	a := newAdmission(c)
	a.inFile = true
	a.decide(Config{})
	if problem, lacks := a.lacksManagement(); lacks {
		return append(a.all, problem)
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

// candidate is an object or interface that asks to run.
type candidate[T any] struct {
	at      Place
	invalid string
	next    *T
	// running is nil for a newcomer.
	running   *T
	unchanged bool
	// admit checks a version against all admitted so far, and admits it if it finds nothing.
	admit func(f *findings, version T)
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

// admitByRank admits candidates by rank, and then the running versions of those that failed.
func admitByRank[T any](a *admission, candidates []candidate[T]) {
	var failed []candidate[T]
	for rank := range 3 {
		for _, c := range candidates {
			if c.rank() != rank {
				continue
			}
			f := findings{at: c.at, inFile: a.inFile}
			if c.invalid != "" {
				f.add("", "%s", c.invalid)
			} else if c.admit(&f, *c.next); len(f.problems) == 0 {
				continue
			} else if !a.followsFromAnother(f.problems[0]) {
				a.all = appendProblem(a.all, f.problems...)
			}
			a.first = append(a.first, f.problems[0])
			failed = append(failed, c)
		}
	}
	for _, c := range failed {
		if c.running != nil {
			c.admit(&findings{at: c.at, lenient: true}, *c.running)
		}
	}
}

func admitObjects[T identified](a *admission, kind Kind, next, running []T, same func(a, b T) bool, admit func(*findings, T)) {
	before := indexByID(running)
	// Not even the version that a later release has accepted may go on without its features.
	admitKnown := func(f *findings, version T) {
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

func (a *admission) decide(running Config) {
	// Ports are decided first, but one that changes must not take an unchanged network's subnet.
	networks := indexByID(running.Networks)
	for _, n := range a.next.Networks {
		if old := networks[n.ID]; old != nil && n.Equal(*old) {
			a.unchangedNetworks = append(a.unchangedNetworks, n)
		}
	}
	ports := indexByID(running.Ports)
	for _, p := range a.next.Ports {
		a.unchangedPorts[p.ID] = ports[p.ID] != nil && deepEqual(p, *ports[p.ID])
	}
	admitObjects(a, KindPort, a.next.Ports, running.Ports, deepEqual, a.admitPort)
	admitObjects(a, KindNetwork, a.next.Networks, running.Networks, Network.Equal, a.admitNetwork)
	admitObjects(a, KindDevice, a.next.Devices, running.Devices, deepEqual, a.admitDevice)
	admitObjects(a, KindApp, a.next.Apps, running.Apps, func(x, y App) bool { return x.Netns == y.Netns && slices.Equal(x.Devices, y.Devices) }, a.admitApp)

	before := indexByID(running.Apps)
	var candidates []candidate[Interface]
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
			c.admit = func(f *findings, version Interface) {
				if a.admitInterface(f, version); len(f.problems) == 0 {
					app.Interfaces[index] = version
				}
			}
			candidates = append(candidates, c)
		}
	}
	admitByRank(a, candidates)
}
