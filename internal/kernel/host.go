package kernel

import (
	"encoding/binary"
	"fmt"
	"sync"
	"sync/atomic"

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

// Host is the node's own namespace. It reads the kernel again only after an event.
// Any goroutine may use it.
type Host struct {
	*Conn
	events   *Listener
	versions [subjects]atomic.Uint64

	links     Cache[Links]
	addresses Cache[[]Address]
	routes    Cache[[]Route]
}

// OpenHost connects to the calling thread's namespace, and calls wake after each change in it.
func OpenHost(wake func()) (*Host, error) {
	conn, err := Dial()
	if err != nil {
		return nil, fmt.Errorf("open netlink: %w", err)
	}
	h := &Host{Conn: conn}
	groups := []int{
		unix.RTNLGRP_LINK, unix.RTNLGRP_IPV4_NETCONF, unix.RTNLGRP_IPV4_IFADDR, unix.RTNLGRP_IPV4_ROUTE,
		unix.RTNLGRP_IPV4_RULE, unix.RTNLGRP_NEIGH,
		unix.RTNLGRP_IPV6_NETCONF, unix.RTNLGRP_IPV6_IFADDR, unix.RTNLGRP_IPV6_ROUTE, unix.RTNLGRP_IPV6_RULE,
	}
	if h.events, err = Listen(unix.NETLINK_ROUTE, groups, false, h.note, wake); err != nil {
		conn.Close()
		return nil, err
	}
	return h, nil
}

// Close releases the host.
func (h *Host) Close() {
	h.events.Close()
	h.Conn.Close()
}

func (h *Host) note(event Event) bool {
	first, last := RuleSubject, ForwardingSubject
	switch event.Type {
	case unix.RTM_NEWLINK, unix.RTM_DELLINK, unix.RTM_NEWNETCONF, unix.RTM_DELNETCONF:
		first = LinkSubject
	case unix.RTM_NEWADDR, unix.RTM_DELADDR:
		first = AddressSubject
	case unix.RTM_NEWROUTE, unix.RTM_DELROUTE:
		first, last = RouteSubject, RouteSubject
	case unix.RTM_NEWRULE, unix.RTM_DELRULE:
		last = RuleSubject
	case unix.RTM_NEWNEIGH, unix.RTM_DELNEIGH:
		// ARP and bridge learning never rest. Entries that we make are deleted, or made permanent.
		if len(event.Data) < unix.SizeofNdMsg {
			return false
		}
		switch state := nativeUint16(event.Data[8:]); {
		case event.Data[0] == unix.AF_BRIDGE && state&(unix.NUD_PERMANENT|unix.NUD_NOARP) != 0:
			first = ForwardingSubject
		case event.Data[0] == unix.AF_BRIDGE, event.Type == unix.RTM_NEWNEIGH && state&unix.NUD_PERMANENT == 0:
			return false
		default:
			first, last = NeighbourSubject, NeighbourSubject
		}
	}
	for subject := first; subject <= last; subject++ {
		h.versions[subject].Add(1)
	}
	return true
}

// Version returns a number that rises whenever the subject may have changed.
func (h *Host) Version(subject Subject) uint64 {
	h.events.CatchUp()
	return h.versions[subject].Load()
}

// Links returns the present links. Do not change them.
func (h *Host) Links() (Links, error) { return h.links.Get(h.Version(LinkSubject), h.Conn.Links) }

// Addresses returns the present addresses. Do not change them.
func (h *Host) Addresses() ([]Address, error) {
	return h.addresses.Get(h.Version(AddressSubject), func() ([]Address, error) { return withLinks(h, h.ListAddresses) })
}

// Routes returns the present routes of all tables but the local one. Do not change them.
func (h *Host) Routes() ([]Route, error) {
	return h.routes.Get(h.Version(RouteSubject), func() ([]Route, error) { return withLinks(h, h.ListRoutes) })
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
