package nft

import (
	"net/netip"
	"time"
)

// ExpireUnused is [Driver.Expire] for a caller that can visit every address in use. Of those it
// holds only the ones whose time is up, however many connections there are.
func (d *Driver) ExpireUnused(now time.Time, eachInUse func(visit func(netip.Addr)) error) error {
	// Expire holds the driver's mutex while it calls this.
	return d.Expire(now, func() (map[netip.Addr]bool, error) {
		used := map[netip.Addr]bool{}
		for _, set := range d.learnt {
			for address, expires := range set.expires {
				if !expires.After(now) {
					used[address] = false
				}
			}
		}
		return used, eachInUse(func(address netip.Addr) {
			if _, expired := used[address]; expired {
				used[address] = true
			}
		})
	})
}
