package nft

import (
	"errors"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/limit/quota"
	"github.com/holdfast-edge/holdfast/pkg/reconcile"
)

const (
	// LearntPrefix begins the names of the inet sets whose addresses come from DNS, not from config.
	LearntPrefix = "host_"
	// minTTL is the least time that an address is kept, because many clients use a DNS answer for longer than its TTL.
	minTTL    = time.Hour
	maxTTL    = 24 * time.Hour
	maxLearnt = 4096
)

// learntSet has the addresses that a set filled from DNS should hold. The set has no timeouts in the kernel, so that no
// address expires while holdfast is down, or while a connection to the address is still open.
type learntSet struct {
	expires map[netip.Addr]time.Time
	// requesters has the same addresses, each with the app that has asked for it.
	requesters *quota.Table[netip.Addr, string]
	exists     bool
}

// shared replaces the app's name for an address that several apps have asked for, or that an earlier process has learnt.
const shared = ""

func (s learntSet) keep(app string, address netip.Addr, ttl time.Duration) {
	if until := time.Now().Add(min(max(ttl, minTTL), maxTTL)); until.After(s.expires[address]) {
		s.expires[address] = until
	}
	if requester, known := s.requesters.Get(address); !known {
		s.requesters.Put(app, address, app, 1)
	} else if requester != app && requester != shared {
		s.requesters.Put(shared, address, shared, 1)
	}
}

func (s learntSet) forget(address netip.Addr) {
	delete(s.expires, address)
	s.requesters.Delete(address)
}

func (o *Object) isLearnt() bool {
	return o.kind == setObject && strings.HasPrefix(o.label, LearntPrefix)
}

func (d *Driver) learntSet(name string) learntSet {
	if d.learnt[name].expires == nil {
		d.learnt[name] = learntSet{expires: map[netip.Addr]time.Time{}, requesters: &quota.Table[netip.Addr, string]{Total: maxLearnt, PerOwner: maxLearnt}}
	}
	return d.learnt[name]
}

// adoptLearnt takes over what an earlier process has learnt. In later readings it notices what another program has added or deleted.
func (d *Driver) adoptLearnt(r *ruleset) {
	first := d.Items == nil
	for name, set := range d.learnt {
		set.exists = false
		d.learnt[name] = set
	}
	for _, o := range r.objects {
		if !o.isLearnt() {
			continue
		}
		set := d.learntSet(o.label)
		for _, address := range r.learnt[o.label] {
			switch _, known := set.expires[address]; {
			case known:
			case first:
				set.keep(shared, address, 0)
			default:
				o.content = invalid
			}
		}
		if len(set.expires) > len(r.learnt[o.label]) {
			o.content = invalid
		}
		d.learnt[o.label] = learntSet{set.expires, set.requesters, true}
	}
}

func (d *Driver) refill(t *transaction, o *Object) {
	if o.isLearnt() {
		for address := range d.learnt[o.label].expires {
			t.element(fill, unix.NFT_MSG_NEWSETELEM, learntElement(o.label, address))
		}
	}
}

func (d *Driver) trackLearnt(changes []reconcile.Change[*Object]) {
	for _, change := range changes {
		if change.Want != nil && (*change.Want).isLearnt() {
			name := (*change.Want).label
			set := d.learntSet(name)
			d.learnt[name] = learntSet{set.expires, set.requesters, true}
		} else if change.Want == nil && (*change.Have).isLearnt() {
			delete(d.learnt, (*change.Have).label)
		}
	}
}

func learntElement(set string, address netip.Addr) *Object {
	return Inet.element(set, address.AsSlice(), nil, "")
}

// LearnFor puts addresses in a learnt set of their IP version, for at least ttl. Any goroutine may call it.
// If the set does not exist yet, it gets them when it is created. A full set drops the oldest addresses of the app that has the most.
func (d *Driver) LearnFor(app, name string, addresses []netip.Addr, ttl time.Duration) error {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	set := d.learntSet(name)
	added, dropped := map[netip.Addr]bool{}, map[netip.Addr]bool{}
	set.requesters.Evicted = func(address netip.Addr, _ string) {
		if delete(set.expires, address); added[address] {
			delete(added, address)
		} else {
			dropped[address] = true
		}
	}
	for _, address := range addresses {
		if _, known := set.expires[address]; !known && !dropped[address] {
			added[address] = true
		}
		delete(dropped, address)
		set.keep(app, address, ttl)
	}
	set.requesters.Evicted = nil
	err := d.changeLearnt(name, slices.Collect(maps.Keys(added)), slices.Collect(maps.Keys(dropped)))
	if err != nil {
		for address := range added {
			set.forget(address) // Otherwise the next call would assume that the kernel has it.
		}
	}
	return err
}

// Renew is [Driver.LearnFor] for addresses that the set already has. It never waits, and reports whether it has renewed them.
func (d *Driver) Renew(app, name string, addresses []netip.Addr, ttl time.Duration) bool {
	if !d.mutex.TryLock() {
		return false
	}
	defer d.mutex.Unlock()
	set := d.learnt[name]
	if slices.ContainsFunc(addresses, func(a netip.Addr) bool { return set.expires[a].IsZero() }) {
		return false
	}
	for _, address := range addresses {
		set.keep(app, address, ttl)
	}
	return true
}

// HasLearntSets reports whether there is any learnt set.
func (d *Driver) HasLearntSets() bool {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	return len(d.learnt) > 0
}

// Learnt returns the addresses of a learnt set, in order.
func (d *Driver) Learnt(name string) []netip.Addr {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	return slices.SortedFunc(maps.Keys(d.learnt[name].expires), netip.Addr.Compare)
}

// ExpireUnused removes the expired addresses, except those that eachInUse visits. It calls eachInUse only if some
// addresses have expired, and its memory does not grow with the number of connections.
func (d *Driver) ExpireUnused(now time.Time, eachInUse func(visit func(netip.Addr)) error) error {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	expired, unused := map[string][]netip.Addr{}, map[netip.Addr]bool{}
	for name, set := range d.learnt {
		for address, expires := range set.expires {
			if !expires.After(now) {
				expired[name], unused[address] = append(expired[name], address), true
			}
		}
	}
	if len(expired) == 0 {
		return nil
	}
	if err := eachInUse(func(address netip.Addr) { delete(unused, address) }); err != nil {
		return err
	}
	for name, addresses := range expired {
		for _, address := range addresses {
			d.learnt[name].expires[address] = now.Add(minTTL)
		}
		if err := d.changeLearnt(name, nil, slices.DeleteFunc(addresses, func(a netip.Addr) bool { return !unused[a] })); err != nil {
			return err
		}
	}
	return nil
}

func (d *Driver) changeLearnt(name string, added, dropped []netip.Addr) error {
	t := d.begin(1)
	for _, address := range added {
		t.element(fill, unix.NFT_MSG_NEWSETELEM, learntElement(name, address))
	}
	for _, address := range dropped {
		d.learnt[name].forget(address)
		t.delete(learntElement(name, address))
	}
	if len(added)+len(dropped) == 0 || !d.learnt[name].exists {
		return nil
	}
	// After a failure the tables are read again, and the set is then refilled.
	return errors.Join(d.commit(t, 1)...)
}
