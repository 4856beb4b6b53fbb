package datapath

import (
	"cmp"
	"net/netip"
	"slices"
	"time"
)

const (
	// maxShown bounds the addresses of each IP version that are shown for one interface.
	maxShown = 8
	// The hold-down time starts at firstHoldDown, and doubles each time that an address is replaced.
	firstHoldDown, longestHoldDown = time.Minute, 24 * time.Hour
)

// seenAddress is an address, with the time since an interface last used it.
type seenAddress struct {
	address netip.Addr
	idle    time.Duration
}

// shownAddresses has the addresses of one IP version that an interface's status shows. Each change is a write to flash. So a new address is
// shown at once while there is room, but a shown address is replaced only after it has been idle for the hold-down time. As that time
// doubles with each replacement, any pattern of use ends in a steady state.
type shownAddresses struct {
	// addresses has the main address first.
	addresses []netip.Addr
	holdDown  time.Duration
	// heldUntil is the earliest time at which the next address may be replaced.
	heldUntil time.Time
}

// update changes the shown addresses, given the addresses that the interface was seen to use, most recent first.
func (s *shownAddresses) update(latest []seenAddress, now time.Time) {
	latest = slices.DeleteFunc(slices.Clone(latest), func(seen seenAddress) bool { return seen.address.Is6() && !seen.address.IsGlobalUnicast() })
	idle := make(map[netip.Addr]time.Duration, len(latest))
	for _, seen := range latest {
		idle[seen.address] = seen.idle
	}
	s.addresses = slices.DeleteFunc(s.addresses, func(a netip.Addr) bool { _, known := idle[a]; return !known })
	var added []netip.Addr
	for _, seen := range latest {
		if len(s.addresses)+len(added) < maxShown && !slices.Contains(s.addresses, seen.address) && !slices.Contains(added, seen.address) {
			added = append(added, seen.address)
		}
	}
	if s.addresses = append(added, s.addresses...); len(latest) == 0 || latest[0].address == s.addresses[0] {
		return
	}

	// The most recent address becomes the main address. If it is not shown yet, it evicts the address that has been idle longest.
	next, yielding := latest[0].address, s.addresses[0]
	leaving := next
	if !slices.Contains(s.addresses, next) {
		yielding = slices.MaxFunc(s.addresses, func(a, b netip.Addr) int { return cmp.Compare(idle[a], idle[b]) })
		leaving = yielding
	}
	if hold := max(s.holdDown, firstHoldDown); idle[yielding] >= hold && !now.Before(s.heldUntil) {
		s.addresses = append([]netip.Addr{next}, slices.DeleteFunc(s.addresses, func(a netip.Addr) bool { return a == leaving })...)
		s.holdDown = min(2*hold, longestHoldDown)
		s.heldUntil = now.Add(s.holdDown)
	}
}
