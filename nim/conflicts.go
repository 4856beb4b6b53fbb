package nim

import (
	"context"
	"fmt"
	"net/netip"

	"github.com/holdfast-edge/holdfast/internal/service"
	"github.com/holdfast-edge/holdfast/nim/internal/lease"
)

// conflictWatch warns when another host uses one of the ports' IPv4 addresses.
type conflictWatch struct {
	service  *service.Service
	watchers map[watchedAddress]*lease.Watcher
}

type watchedAddress struct {
	lanSession
	address netip.Addr
	leased  bool
}

// update watches each port's static addresses, and the leased one that leasedBy returns if that is valid.
func (c *conflictWatch) update(ctx context.Context, topo *topology, now hostState, leasedBy func(*port) netip.Addr) {
	var warnings []string
	watchers := map[watchedAddress]*lease.Watcher{}
	for _, p := range topo.ports {
		session := p.lanSession(now)
		addresses := []watchedAddress{{session, leasedBy(p), true}}
		for _, static := range p.Addresses {
			addresses = append(addresses, watchedAddress{session, static.Addr(), false})
		}
		for _, a := range addresses {
			if session == (lanSession{}) || !a.address.Is4() || watchers[a] != nil {
				continue
			}
			if watchers[a] = c.watchers[a]; watchers[a] == nil {
				watchers[a] = lease.Watch(ctx, p.leaseLink(now), a.address, a.leased, c.service.Wake)
			}
			if conflict := watchers[a].Conflict(); conflict != nil {
				warnings = append(warnings, fmt.Sprintf("port %q: %v; give one of the two another address", p.Name, conflict))
			}
		}
	}
	for a, watcher := range c.watchers {
		if watchers[a] == nil {
			watcher.Stop()
		}
	}
	c.watchers = watchers
	c.service.Warn("address-conflict", warnings...)
}
