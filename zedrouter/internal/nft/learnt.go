package nft

import (
	"errors"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/pkg/reconcile"
)

const (
	// LearntPrefix begins the names of the inet sets whose addresses come from DNS, not from config.
	LearntPrefix = "host_"
	// shortestMemory is for the many clients that keep an answer for longer than they are told to.
	shortestMemory = time.Hour
	longestMemory  = 24 * time.Hour
	maxLearnt      = 4096
)

// learntSet is what a set should hold. The kernel has no timeouts on it, so that nothing expires
// while we are down, or under a connection that is still open.
type learntSet struct {
	expires map[netip.Addr]time.Time
	exists  bool
}

func (o *Object) isLearnt() bool {
	return o.kind == setObject && strings.HasPrefix(o.label, LearntPrefix)
}

func (d *Driver) learntSet(name string) learntSet {
	if d.learnt[name].expires == nil {
		d.learnt[name] = learntSet{expires: map[netip.Addr]time.Time{}}
	}
	return d.learnt[name]
}

// adoptLearnt takes over what an earlier process has learnt, and notices what has been lost.
func (d *Driver) adoptLearnt(r *ruleset) {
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
			if _, known := set.expires[address]; !known {
				set.expires[address] = time.Now().Add(shortestMemory)
			}
		}
		if len(set.expires) > len(r.learnt[o.label]) {
			o.content = spoilt
		}
		d.learnt[o.label] = learntSet{set.expires, true}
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
			d.learnt[name] = learntSet{d.learntSet(name).expires, true}
		} else if change.Want == nil && (*change.Have).isLearnt() {
			delete(d.learnt, (*change.Have).label)
		}
	}
}

func learntElement(set string, address netip.Addr) *Object {
	return Inet.element(set, address.AsSlice(), nil, "")
}

// Learn puts addresses in a learnt set of their IP version, for at least ttl. Any goroutine may call it.
// A set that does not exist gets them when it does.
func (d *Driver) Learn(name string, addresses []netip.Addr, ttl time.Duration) error {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	set, until := d.learntSet(name), time.Now().Add(min(max(ttl, shortestMemory), longestMemory))
	var added []netip.Addr
	for _, address := range addresses {
		if _, known := set.expires[address]; !known {
			added = append(added, address)
		}
		if until.After(set.expires[address]) {
			set.expires[address] = until
		}
	}
	var dropped []netip.Addr
	if excess := len(set.expires) - maxLearnt; excess > 0 {
		dropped = slices.SortedFunc(maps.Keys(set.expires), func(a, b netip.Addr) int { return set.expires[a].Compare(set.expires[b]) })
		dropped = slices.DeleteFunc(dropped, func(a netip.Addr) bool { return slices.Contains(addresses, a) })
		dropped = dropped[:min(excess, len(dropped))]
	}
	err := d.changeLearnt(name, added, dropped)
	if err != nil {
		// Or the next call would take them to be in the kernel.
		maps.DeleteFunc(set.expires, func(a netip.Addr, _ time.Time) bool { return slices.Contains(added, a) })
	}
	return err
}

// Learnt returns the addresses of a learnt set, in order.
func (d *Driver) Learnt(name string) []netip.Addr {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	return slices.SortedFunc(maps.Keys(d.learnt[name].expires), netip.Addr.Compare)
}

// Expire forgets the addresses whose time is up, except those that inUse returns.
func (d *Driver) Expire(now time.Time, inUse func() (map[netip.Addr]bool, error)) (err error) {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	var used map[netip.Addr]bool
	for name, set := range d.learnt {
		var dropped []netip.Addr
		for address, expires := range set.expires {
			if expires.After(now) {
				continue
			}
			if used == nil {
				if used, err = inUse(); err != nil {
					return err
				}
			}
			if used[address] {
				set.expires[address] = now.Add(shortestMemory)
			} else {
				dropped = append(dropped, address)
			}
		}
		if err := d.changeLearnt(name, nil, dropped); err != nil {
			return err
		}
	}
	return nil
}

func (d *Driver) changeLearnt(name string, added, dropped []netip.Addr) error {
	t := transaction{current: 1}
	for _, address := range added {
		t.element(fill, unix.NFT_MSG_NEWSETELEM, learntElement(name, address))
	}
	for _, address := range dropped {
		delete(d.learnt[name].expires, address)
		t.delete(learntElement(name, address))
	}
	if len(added)+len(dropped) == 0 || !d.learnt[name].exists {
		return nil
	}
	// After a failure the tables are read again, and the set is then made whole.
	return errors.Join(d.commit(&t, 1)...)
}
