package nim

import (
	"context"
	"maps"
	"time"

	"github.com/holdfast-edge/holdfast/internal/layout"
	"github.com/holdfast-edge/holdfast/internal/service"
	"github.com/holdfast-edge/holdfast/nim/internal/lease"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pubsub"
)

// leaseTopic is keyed by the port's selector, so a lease stays when its port gets another name or id.
const leaseTopic pubsub.Topic[lease.Lease] = "leases"

// leased is what the DHCP clients and the routers have told a port.
type leased struct {
	lease  lease.Lease
	lease6 lease.Lease6
	// leaseErr and lease6Err say why the last attempt at a lease failed.
	leaseErr, lease6Err error
	// unconfirmed is true while a lease is in use although nothing has shown, since the carrier
	// returned, that the port is still on the LAN which granted it.
	unconfirmed bool
	// advertisedSearch has the search domains of router advertisements.
	advertisedSearch []string
}

// leases runs a DHCP client for each port that needs one.
type leases struct {
	wake func()
	held map[string]lease.Lease
	// stored is the same as it was last given to be stored.
	stored  map[string]lease.Lease
	clients map[string]runningClient
	// adopted is true once the stored leases have been checked against the kernel.
	adopted bool
}

// openLeases loads the stored leases.
func openLeases(s *service.Service) (*leases, error) {
	held, err := leaseTopic.Published(s.State)
	return &leases{wake: s.Wake, held: held, stored: maps.Clone(held)}, err
}

// put adds the leases to a batch for the service's durable store.
func (l *leases) put(b *pubsub.Batch) { leaseTopic.Replace(b, l.terms()) }

type runningClient struct {
	*lease.Client
	on attachment
}

// attachment is a link for as long as it is sure to lead to one network.
type attachment struct {
	name         string
	index, flaps int
	mac          config.MAC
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
// It also keeps those of other ports that may be in force soon, as their server may then be down.
func (l *leases) follow(ctx context.Context, w *wiring, now view, others []config.Port) {
	if !l.adopted {
		l.adopt(w, now)
	}
	held, clients := map[string]lease.Lease{}, map[string]runningClient{}
	for _, other := range others {
		if kept, exists := l.held[other.Selector()]; exists && other.DHCP {
			held[other.Selector()] = kept
		}
	}
	for _, p := range w.ports {
		if !p.DHCP {
			continue
		}
		key := p.Selector()
		p.lease = l.held[key]
		for other, same := range l.held {
			// The interface may have been selected in another way.
			if other != key && same.Interface == p.holder && same.Expires.After(p.lease.Expires) {
				p.lease = same
			}
		}
		if link := now.links.ByName[p.holder]; p.carrier(now.links) && link != nil && link.Running && link.MAC == p.link.MAC {
			client := l.clients[key]
			if on := (attachment{link.Name, link.Index, link.Flaps, link.MAC}); client.on != on {
				client = runningClient{lease.Start(ctx, link.Name, link.MAC, p.lease, l.adopted, l.wake), on}
			}
			clients[key] = client
			p.lease, p.leaseErr = client.Lease()
		}
		if delete(held, key); p.lease.Address.IsValid() {
			held[key] = p.lease
		}
	}
	maps.DeleteFunc(l.clients, func(key string, c runningClient) bool { return clients[key] == c })
	for _, client := range l.clients {
		client.Stop()
	}
	l.held, l.clients, l.adopted = held, clients, true
}

// terms returns the leases to store. Servers vary their timers, which is not worth a write to flash.
func (l *leases) terms() map[string]lease.Lease {
	timeless := func(l lease.Lease) lease.Lease {
		l.Duration, l.Renew, l.Rebind, l.Expires = 0, 0, 0, time.Time{}
		return l
	}
	next := maps.Clone(l.held)
	for key, earlier := range l.stored {
		if now, exists := next[key]; exists && layout.DeepEqual(timeless(now), timeless(earlier)) {
			next[key] = earlier
		}
	}
	l.stored = next
	return next
}
