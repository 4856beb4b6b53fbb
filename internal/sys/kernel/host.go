package kernel

import (
	"encoding/binary"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// Subject is a part of the kernel's state that can change.
type Subject int

// The subjects. A change of a link or an address can silently take away the addresses and routes on that link.
const (
	RuleSubject Subject = iota
	LinkSubject
	AddressSubject
	RouteSubject
	// NeighbourSubject is the permanent ARP and NDP entries.
	NeighbourSubject
	// ForwardingSubject is the static FDB entries of VXLAN links, both in the link's own table and in its bridge's.
	ForwardingSubject
	subjects
)

// quietPeriod is how long there must be no event before non-urgent events cause a new listing.
const quietPeriod = 500 * time.Millisecond

// wakeInterval is the least time between wakes for one subject of one link, once its burst is
// spent. An app can make its link flap, and a LAN host can advertise routes, without end.
const wakeInterval = 250 * time.Millisecond

// Host is a cached view of the node's own namespace. It reads the kernel again only after an event. Among links,
// addresses and neighbours, it reads only those that the event names. Any goroutine may use it.
type Host struct {
	*Conn
	// OwnsAddress, if set before the first listing, selects the addresses that are always listed, even past maxOthersAddresses.
	OwnsAddress func(Address) bool

	events   *Listener
	versions [subjects]atomic.Uint64
	// snapshot has the versions at the last call of [Host.Snapshot], and is nil before the first.
	snapshot        atomic.Pointer[[subjects]uint64]
	subscription    Subscription
	listed          atomic.Pointer[Links]
	cached          atomic.Pointer[cachedRoutes]
	staleLinks      staleKeys[linkKey]
	staleNeighbours staleKeys[NeighbourKey]
	staleVLANs      staleKeys[int]
	// staleTables has link indexes, for [Host.StaleTables].
	staleTables [subjects]staleKeys[int]
	// limiters is keyed by link index. Only the listener's goroutine uses it.
	limiters map[int]*[subjects]EventLimiter
	edits    routeEdits
	// urgent is true after an urgent event that no snapshot has included yet. lastEvent is the time of the last event of any
	// kind.
	urgent    atomic.Bool
	lastEvent atomic.Pointer[time.Time]

	links     Cache[Links]
	addresses Cache[[]Address]
	// addressesOf has the last reading by link index, and addressedLinks the links at that time. The cache's lock guards both.
	addressesOf    map[int][]Address
	addressedLinks LinkFollower
	staleAddresses staleKeys[int]
	routes         Cache[[]Route]
	rules          Cache[ruleListing]
}

// OpenHost connects to the calling thread's namespace, and calls wake after each change that the subscription covers.
func OpenHost(wake func(), subscription Subscription) (*Host, error) {
	conn, err := Dial()
	if err != nil {
		return nil, fmt.Errorf("open netlink: %w", err)
	}
	h := &Host{Conn: conn, subscription: subscription, limiters: map[int]*[subjects]EventLimiter{}}
	h.listed.Store(&Links{})
	h.lastEvent.Store(&time.Time{})
	h.urgent.Store(true)
	h.cached.Store(&cachedRoutes{})
	// The kernel sends no event for most changes to a link that is down.
	conn.linkChanged = h.rereadLink
	h.edits.ownPort, err = conn.raw[unix.NETLINK_ROUTE].Socket.GetPid()
	if err == nil {
		h.events, err = Listen(unix.NETLINK_ROUTE, subscription.groups(), false, h.onEvent, wake)
	}
	if err != nil {
		conn.Close()
		return nil, err
	}
	_ = h.events.Attach(subscription.Filter()) // Without it, the same events are dropped here.
	return h, nil
}

// Close releases the host.
func (h *Host) Close() {
	h.events.Close()
	h.Conn.Close()
}

func (h *Host) onEvent(event Event) (wake bool) {
	c, matters := h.subscription.classify(event, *h.listed.Load(), h.cached.Load())
	if !matters {
		return false
	}
	now := time.Now()
	h.edits.record(event)
	switch {
	case event.Type == 0:
		h.RereadAll()
	case c.neighbour.IsValid():
		h.staleNeighbours.add(NeighbourKey{c.link, c.neighbour})
	case c.changed[LinkSubject] && c.link == 0:
		h.staleLinks.addAll()
	case c.changed[LinkSubject]:
		if h.staleLinks.add(linkKey{index: c.link}); event.Data[0] == unix.AF_BRIDGE {
			h.staleVLANs.add(c.link)
		}
	}
	if c.subject == NeighbourSubject || c.subject == ForwardingSubject {
		h.staleTables[c.subject].add(c.link)
	}
	if c.changed[AddressSubject] && c.link == 0 {
		h.staleAddresses.addAll()
	} else if c.changed[AddressSubject] {
		h.staleAddresses.add(c.link)
	}
	for subject, changed := range c.changed {
		if changed {
			h.versions[subject].Add(1)
		}
	}
	if h.lastEvent.Store(&now); c.urgent {
		h.urgent.Store(true)
		wake = h.mayWake(c, now)
	}
	switch {
	case event.Type == 0:
		maps.DeleteFunc(h.limiters, func(link int, _ *[subjects]EventLimiter) bool { return link != 0 })
	case event.Type == unix.RTM_DELLINK && event.Data[0] != unix.AF_BRIDGE:
		delete(h.limiters, c.link)
	}
	return wake
}

func (h *Host) mayWake(c change, now time.Time) bool {
	if h.limiters[c.link] == nil {
		h.limiters[c.link] = new([subjects]EventLimiter)
	}
	limiter := &h.limiters[c.link][c.subject]
	ready := limiter.Ready(now)
	if ready {
		limiter.spend(now, wakeInterval)
	}
	return ready
}

// Reread makes the next [Host.Snapshot] treat a subject as changed. It is for changes that cause no event.
func (h *Host) Reread(subject Subject) {
	if subject == AddressSubject {
		h.staleAddresses.addAll()
	}
	h.versions[subject].Add(1)
	h.urgent.Store(true)
}

// RereadLink is [Host.Reread] for one link.
func (h *Host) RereadLink(index int) { h.rereadLink(linkKey{index: index}) }

func (h *Host) rereadLink(key linkKey) {
	h.staleLinks.add(key)
	h.Reread(LinkSubject)
}

// RereadAll is [Host.Reread] for everything.
func (h *Host) RereadAll() {
	h.staleLinks.addAll()
	h.staleNeighbours.addAll()
	h.staleVLANs.addAll()
	for subject := range subjects {
		h.staleTables[subject].addAll()
		h.Reread(subject)
	}
}

// StaleNeighbours returns the neighbour entries on zedrouter's bridges that may have changed since the
// last call. If all is true, any entry may have changed.
func (h *Host) StaleNeighbours() (keys map[NeighbourKey]bool, all bool) {
	return h.staleNeighbours.take()
}

// StaleTables returns the indexes of the links whose entries may have changed since the last call. If all is true, any link's may have.
// The subject is [NeighbourSubject] or [ForwardingSubject].
func (h *Host) StaleTables(subject Subject) (links map[int]bool, all bool) {
	return h.staleTables[subject].take()
}

// Version returns a number that rises whenever the subject may have changed.
func (h *Host) Version(subject Subject) uint64 {
	if snapshot := h.snapshot.Load(); snapshot != nil {
		return snapshot[subject]
	}
	h.events.CatchUp()
	return h.versions[subject].Load()
}

// CatchUp calls [Listener.CatchUp].
func (h *Host) CatchUp() { h.events.CatchUp() }

// Snapshot freezes the host's view at the events received so far, until the next call. So one round of
// observations reads each subject once, however fast the subject changes. Non-urgent events wait for a quiet
// period, because a listing would slow down the work that causes them.
func (h *Host) Snapshot() {
	if h.events.CatchUp(); !h.urgent.Swap(false) && time.Since(*h.lastEvent.Load()) < quietPeriod {
		return
	}
	var now [subjects]uint64
	for subject := range now {
		now[subject] = h.versions[subject].Load()
	}
	h.snapshot.Store(&now)
}

// Links returns the present links. Do not change them.
func (h *Host) Links() (Links, error) {
	return h.links.Get(h.Version(LinkSubject), func() (Links, error) {
		var links Links
		var err error
		if keys, all := h.staleLinks.take(); all {
			links, err = h.relist(*h.listed.Load())
		} else {
			links, err = h.reread(*h.listed.Load(), keys)
		}
		if h.listed.Store(&links); err != nil {
			h.staleLinks.addAll()
		}
		return links, err
	})
}

// Addresses returns the present addresses that the host's [Subscription] follows. Do not change them.
func (h *Host) Addresses() ([]Address, error) {
	return h.addresses.Get(h.Version(AddressSubject), func() ([]Address, error) {
		addresses, err := withLinks(h, h.readAddresses)
		if err != nil {
			h.staleAddresses.addAll()
		}
		return addresses, err
	})
}

// readAddresses reads the addresses of the stale links again, and returns the addresses of all links, ordered by link index.
func (h *Host) readAddresses(links Links) (addresses []Address, err error) {
	stale, all := h.staleAddresses.take()
	names, before := h.addressedLinks.Update(links)
	if all {
		names, stale, h.addressesOf = nil, map[int]bool{0: true}, map[int][]Address{}
	}
	// The last reading may have consumed the address events of a link that it did not yet know by this name, so read such links again.
	for _, name := range names {
		if old, now := before.ByName[name], links.ByName[name]; now != nil && (old == nil || old.Index != now.Index || old.Group != now.Group) {
			stale[now.Index] = true
		} else if now == nil && old != nil {
			stale[old.Index] = true
		}
	}
	for index := range stale {
		if delete(h.addressesOf, index); index != 0 && links.ByIndex[index] == nil {
			continue
		}
		found, err := h.subscription.listAddresses(h.Conn, links, index, h.OwnsAddress)
		if err != nil {
			return nil, err
		}
		for _, a := range found {
			if link := links.ByName[a.Link]; link != nil {
				h.addressesOf[link.Index] = append(h.addressesOf[link.Index], a)
			}
		}
	}
	for _, index := range slices.Sorted(maps.Keys(h.addressesOf)) {
		addresses = append(addresses, h.addressesOf[index]...)
	}
	return addresses, nil
}

// Routes returns the present routes that the host's [Subscription] follows. Do not change them.
func (h *Host) Routes() ([]Route, error) {
	return h.routes.Get(h.Version(RouteSubject), func() ([]Route, error) {
		h.cached.Store(nil)
		h.edits.beginListing()
		return withLinks(h, func(links Links) ([]Route, error) {
			routes, err := h.subscription.listRoutes(h.Conn, links)
			if err == nil {
				h.cached.Store(summariseRoutes(routes, links))
			}
			return routes, err
		})
	})
}

func withLinks[T any](h *Host, list func(Links) ([]T, error)) ([]T, error) {
	links, err := h.Links()
	if err != nil {
		return nil, err
	}
	return list(links)
}

func nativeUint16(data []byte) uint16 { return binary.NativeEndian.Uint16(data) }
func nativeInt32(data []byte) int     { return int(int32(binary.NativeEndian.Uint32(data))) }
