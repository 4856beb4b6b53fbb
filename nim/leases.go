package nim

import (
	"context"
	"maps"

	"github.com/holdfast-edge/holdfast/internal/service"
	"github.com/holdfast-edge/holdfast/nim/internal/lease"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pubsub"
)

// leaseTopic is keyed by interface, so a lease stays when its port is renamed.
const leaseTopic pubsub.Topic[lease.Lease] = "leases"

// port is a port's config with what DHCP has added to it.
type port struct {
	config.Port
	lease lease.Lease
	// leaseErr is why the last attempt at a lease failed.
	leaseErr error
}

// leases runs a DHCP client for each port that needs one, and stores the leases.
type leases struct {
	service *service.Service
	held    map[string]lease.Lease
	clients map[string]runningClient
	// adopted is true once the stored leases have been checked against the kernel.
	adopted bool
}

type runningClient struct {
	*lease.Client
	index int
	mac   config.MAC
}

func loadLeases(s *service.Service) (*leases, error) {
	held, err := leaseTopic.Published(s.State)
	return &leases{service: s, held: held, clients: map[string]runningClient{}}, err
}

// follow starts and stops clients to match the ports and their links.
func (l *leases) follow(ctx context.Context, configs []config.Port, now view) []port {
	if !l.adopted {
		// A stored lease is good for as long as the kernel still counts its address down.
		for _, address := range now.addresses {
			if held, stored := l.held[address.Link]; stored && held.Address == address.Prefix {
				held.Expires = address.Expires
				l.held[address.Link] = held
			}
		}
	}
	ports := make([]port, len(configs))
	held, clients := map[string]lease.Lease{}, map[string]runningClient{}
	for i, c := range configs {
		p := &ports[i]
		if p.Port = c; !c.DHCP {
			continue
		}
		p.lease = l.held[c.Interface]
		if link := now.links.ByName[c.Interface]; link != nil && link.Running {
			client := l.clients[c.Interface]
			if client.Client == nil || client.index != link.Index || client.mac != link.MAC {
				client = runningClient{lease.Start(ctx, link.Name, link.MAC, p.lease, l.adopted, l.service.Wake), link.Index, link.MAC}
			}
			clients[c.Interface] = client
			p.lease, p.leaseErr = client.Lease()
		}
		if p.lease.Address.IsValid() {
			held[c.Interface] = p.lease
		}
	}
	maps.DeleteFunc(l.clients, func(name string, c runningClient) bool { return clients[name] == c })
	for _, client := range l.clients {
		client.Stop()
	}
	l.held, l.clients, l.adopted = held, clients, true

	// A lease is used even if it cannot be stored: a full disk must not cut the node off.
	var b pubsub.Batch
	leaseTopic.Replace(&b, held)
	l.service.WarnOf("leases", l.service.State.Commit(&b))
	return ports
}
