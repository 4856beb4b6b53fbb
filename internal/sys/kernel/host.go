package kernel

import (
	"encoding/binary"
	"fmt"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// Subject is a part of the kernel's state that can change.
type Subject int

// The subjects. A change of one can silently change those after it, except rules.
const (
	RuleSubject Subject = iota
	LinkSubject
	AddressSubject
	RouteSubject
	NeighbourSubject
	// ForwardingSubject is the entries of bridges and tunnels that are not learnt.
	ForwardingSubject
	subjects
)

// quietPeriod is how long there must be no event before the non-urgent ones cause a new listing.
const quietPeriod = 500 * time.Millisecond

// wakeInterval is the least time between wakes for one subject of one link, once its burst is
// spent. An app can make its link flap, and a LAN host can advertise routes, without end.
const wakeInterval = 250 * time.Millisecond

// Host is a cached view of the node's own namespace. It reads the kernel again only after an event. Any goroutine may use it.
type Host struct {
	*Conn
	// OwnsAddress, if set before the first listing, picks addresses that are listed however many others their link has.
	OwnsAddress func(Address) bool

	events   *Listener
	versions [subjects]atomic.Uint64
	// snapshot has the versions at the last call of [Host.Snapshot], and is nil before the first.
	snapshot atomic.Pointer[[subjects]uint64]
	interest Interest
	listed   atomic.Pointer[Links]
	cached   atomic.Pointer[cachedRoutes]
	// limiters is keyed by link index. Only the listener's goroutine uses it.
	limiters map[int]*[subjects]EventLimiter
	edits    routeEdits
	// urgent is true after an urgent event that no snapshot has included yet. lastEvent is the time of the last event of any
	// kind.
	urgent    atomic.Bool
	lastEvent atomic.Pointer[time.Time]

	links     Cache[Links]
	addresses Cache[[]Address]
	routes    Cache[[]Route]
	rules     Cache[ruleListing]
}

// OpenHost connects to the calling thread's namespace, and calls wake after each change of interest in it.
func OpenHost(wake func(), interest Interest) (*Host, error) {
	conn, err := Dial()
	if err != nil {
		return nil, fmt.Errorf("open netlink: %w", err)
	}
	h := &Host{Conn: conn, interest: interest, limiters: map[int]*[subjects]EventLimiter{}}
	h.listed.Store(&Links{})
	h.lastEvent.Store(&time.Time{})
	h.urgent.Store(true)
	h.cached.Store(&cachedRoutes{})
	h.edits.ownPort, err = conn.raw[unix.NETLINK_ROUTE].Socket.GetPid()
	if err == nil {
		h.events, err = Listen(unix.NETLINK_ROUTE, interest.groups(), false, h.onEvent, wake)
	}
	if err != nil {
		conn.Close()
		return nil, err
	}
	_ = h.events.Attach(interest.Filter()) // Without it, the same events are dropped here.
	return h, nil
}

// Close releases the host.
func (h *Host) Close() {
	h.events.Close()
	h.Conn.Close()
}

func (h *Host) onEvent(event Event) (wake bool) {
	c, matters := h.interest.classify(event, *h.listed.Load(), h.cached.Load())
	if !matters {
		return false
	}
	now := time.Now()
	h.edits.record(event, now)
	for subject := c.first; subject <= c.last; subject++ {
		h.versions[subject].Add(1)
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
	limiter := &h.limiters[c.link][c.first]
	ready := limiter.Ready(now)
	if ready {
		limiter.spend(now, wakeInterval)
	}
	return ready
}

// Reread makes the next [Host.Snapshot] treat a subject as changed. It is for changes that cause no event.
func (h *Host) Reread(subject Subject) {
	h.versions[subject].Add(1)
	h.urgent.Store(true)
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

// Snapshot fixes the host's view at the events so far, until the next call. So one round of observations reads each subject
// once, however fast that is changing. Non-urgent events wait for a quiet period, because a listing would slow down the work
// that causes them.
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
		links, err := h.Conn.Links()
		h.listed.Store(&links)
		return links, err
	})
}

// Addresses returns the present addresses that the host's [Interest] follows. Do not change them.
func (h *Host) Addresses() ([]Address, error) {
	return h.addresses.Get(h.Version(AddressSubject), func() ([]Address, error) {
		return withLinks(h, func(links Links) ([]Address, error) { return h.interest.listAddresses(h.Conn, links, h.OwnsAddress) })
	})
}

// Routes returns the present routes that the host's [Interest] follows. Do not change them.
func (h *Host) Routes() ([]Route, error) {
	return h.routes.Get(h.Version(RouteSubject), func() ([]Route, error) {
		h.cached.Store(nil)
		routes, err := withLinks(h, func(links Links) ([]Route, error) { return h.interest.listRoutes(h.Conn, links) })
		h.cached.Store(summariseRoutes(routes))
		return routes, err
	})
}

func withLinks[T any](h *Host, list func(Links) ([]T, error)) ([]T, error) {
	links, err := h.Links()
	if err != nil {
		return nil, err
	}
	return list(links)
}

// Cache keeps a value for as long as its version stays the same.
type Cache[T any] struct {
	mutex   sync.Mutex
	valid   bool
	version uint64
	value   T
}

// Get returns the value, calling read if it is from another version.
func (c *Cache[T]) Get(version uint64, read func() (T, error)) (T, error) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if c.valid && c.version == version {
		return c.value, nil
	}
	value, err := read()
	c.value, c.version, c.valid = value, version, err == nil
	return value, err
}

func nativeUint16(data []byte) uint16 { return binary.NativeEndian.Uint16(data) }
func nativeInt32(data []byte) int     { return int(int32(binary.NativeEndian.Uint32(data))) }
