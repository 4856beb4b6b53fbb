package nim

import (
	"context"
	"maps"

	"github.com/holdfast-edge/holdfast/nim/internal/lease"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pubsub"
)

// leaseTopic is keyed by the port's selector, so a lease stays when its port gets another name or id.
const leaseTopic pubsub.Topic[lease.Lease] = "leases"

// leases runs a DHCP client for each port that needs one.
type leases struct {
	wake    func()
	held    map[string]lease.Lease
	clients map[string]runningClient
	// adopted is true once the stored leases have been checked against the kernel.
	adopted bool
}

type runningClient struct {
	*lease.Client
	link  string
	index int
	mac   config.MAC
}

// adopt takes a stored lease as good for as long as the kernel still counts its address down.
func (l *leases) adopt(w *wiring, now view) {
	for _, p := range w.ports {
		held, stored := l.held[p.Selector()]
		for _, address := range now.addresses {
			// It may have been on its way to or from a bridge.
			near := address.Link == p.name || now.links.ByName[address.Link].IsPortBridge()
			if stored && near && held.Address == address.Prefix {
				held.Expires = address.Expires
				l.held[p.Selector()] = held
			}
		}
	}
}

// follow starts and stops clients to match the ports and their links, and gives the ports their leases.
func (l *leases) follow(ctx context.Context, w *wiring, now view) {
	if !l.adopted {
		l.adopt(w, now)
	}
	held, clients := map[string]lease.Lease{}, map[string]runningClient{}
	for _, p := range w.ports {
		if !p.DHCP {
			continue
		}
		key := p.Selector()
		p.lease = l.held[key]
		if link := now.links.ByName[p.holder]; p.link != nil && p.link.Running && link != nil && link.Running && link.MAC == p.link.MAC {
			client := l.clients[key]
			if client.Client == nil || client.link != link.Name || client.index != link.Index || client.mac != link.MAC {
				client = runningClient{lease.Start(ctx, link.Name, link.MAC, p.lease, l.adopted, l.wake), link.Name, link.Index, link.MAC}
			}
			clients[key] = client
			p.lease, p.leaseErr = client.Lease()
		}
		if p.lease.Address.IsValid() {
			held[key] = p.lease
		}
	}
	maps.DeleteFunc(l.clients, func(key string, c runningClient) bool { return clients[key] == c })
	for _, client := range l.clients {
		client.Stop()
	}
	l.held, l.clients, l.adopted = held, clients, true
}
