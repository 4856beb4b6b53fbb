package nim

import (
	"context"
	"fmt"
	"net/netip"

	"github.com/holdfast-edge/holdfast/internal/service"
	"github.com/holdfast-edge/holdfast/nim/internal/lease"
)

// conflicts warns of the ports' IPv4 addresses that another host uses too.
type conflicts struct {
	service  *service.Service
	watchers map[watchedAddress]*lease.Watcher
}

type watchedAddress struct {
	attachment
	address netip.Addr
	leased  bool
}

// follow watches each port's static addresses, and the one that leasedBy returns if that is valid.
func (c *conflicts) follow(ctx context.Context, w *wiring, now view, leasedBy func(*port) netip.Addr) {
	var warnings []string
	watchers := map[watchedAddress]*lease.Watcher{}
	for _, p := range w.ports {
		on := p.attachment(now)
		addresses := []watchedAddress{{on, leasedBy(p), true}}
		for _, static := range p.Addresses {
			addresses = append(addresses, watchedAddress{on, static.Addr(), false})
		}
		for _, a := range addresses {
			if on == (attachment{}) || !a.address.Is4() || watchers[a] != nil {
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
