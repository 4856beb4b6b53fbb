package nim

import (
	"context"
	"errors"
	"net/netip"
	"slices"

	"github.com/holdfast-edge/holdfast/internal/service"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/nim/internal/lease"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pubsub"
)

// These are keyed by the port's selector, so a lease stays when its port gets another name or id.
const (
	leaseTopic  pubsub.Topic[lease.Lease]  = "leases"
	lease6Topic pubsub.Topic[lease.Lease6] = "leases6"
)

// dynamicConfig is what a port has learnt from DHCP and router advertisements.
type dynamicConfig struct {
	lease  lease.Lease
	lease6 lease.Lease6
	// leaseErr and lease6Err say why the last attempt at a lease failed.
	leaseErr, lease6Err error
	// unconfirmed is true while a lease is in use although nothing has shown, since the carrier
	// returned, that the port is still on the LAN which granted it.
	unconfirmed bool
	// advertisedSearch has the search domains of router advertisements.
	advertisedSearch []string
	// leftToSLAAC is true while nim does not set the DHCPv6 lease's address, as SLAAC gives the same one.
	leftToSLAAC bool
}

// leases runs the DHCP clients of all ports, and watches their addresses for conflicts.
type leases struct {
	v4        *dhcpClients[lease.Lease]
	v6        *dhcpClients[lease.Lease6]
	conflicts conflictWatch
}

// openLeases loads the stored leases.
func openLeases(s *service.Service) (*leases, error) {
	v4, err4 := openClients(s, leaseTopic, dhcpVersion[lease.Lease]{
		name: "DHCP", enabled: func(p config.Port) bool { return p.DHCP }, start: lease.Start,
	})
	v6, err6 := openClients(s, lease6Topic, dhcpVersion[lease.Lease6]{
		name: "DHCPv6", enabled: func(p config.Port) bool { return p.DHCP6 }, start: lease.Start6, needsLinkLocal: true,
	})
	return &leases{v4: v4, v6: v6, conflicts: conflictWatch{service: s}}, errors.Join(err4, err6)
}

// update starts and stops clients to match the ports and their links, and gives the ports their leases. It also keeps the
// leases of others, which are ports that may be in force soon, because their server may be down by then.
func (l *leases) update(ctx context.Context, topo *topology, now hostState, others []config.Port) {
	l.v4.update(ctx, topo, now, others)
	l.v6.update(ctx, topo, now, others)
	for _, p := range topo.ports {
		v4, v6 := l.v4.stateOf(p), l.v6.stateOf(p)
		p.lease, p.leaseErr, p.lease6, p.lease6Err = v4.Lease, v4.Err, v6.Lease, v6.Err
		needs6 := !p.WaitForAny || !v4.Lease.Valid() && len(p.Addresses) == 0
		p.unconfirmed = v4.Unconfirmed && v4.Lease.Valid() || needs6 && v6.Unconfirmed && v6.Lease.Valid()
	}
	l.conflicts.update(ctx, topo, now, func(p *port) netip.Addr {
		if s := l.v4.stateOf(p); s.Lease.Valid() && !s.Unconfirmed && !p.DHCPOptions.Ignores(config.LeaseAddress) {
			return s.Lease.Address.Addr()
		}
		return netip.Addr{}
	})
}

// put adds the leases to a batch for the service's durable store.
func (l *leases) put(b *pubsub.Batch) {
	l.v4.put(b)
	l.v6.put(b)
}

// carrierPeriod identifies the time between two carrier changes of a port's own link.
type carrierPeriod struct{ index, carrierChanges int }

// lanSession identifies the link that has a port's addresses. While it stays the same, that link is certain to be on the same
// LAN.
type lanSession struct {
	name                  string
	index, carrierChanges int
	mac                   config.MAC
	carrier               carrierPeriod
}

// lanSession returns the port's current session, or the zero value while no frame can reach its addresses.
func (p *port) lanSession(now hostState) lanSession {
	link := now.links.ByName[p.l3Link]
	if !p.carrier(now.links) || link == nil || !link.Running || link.MAC != p.link.MAC || link.MAC == (config.MAC{}) {
		return lanSession{}
	}
	return lanSession{link.Name, link.Index, link.CarrierChanges, link.MAC, carrierPeriod{p.link.Index, p.link.CarrierChanges}}
}

// leaseLink describes, for a DHCP client, the link of a port that has a [lanSession].
func (p *port) leaseLink(now hostState) lease.Link {
	owner := now.links.ByName[p.l3Link]
	link := lease.Link{Name: owner.Name, Index: owner.Index, MTU: owner.MTU, MAC: owner.MAC, VLAN: p.link.Tag}
	for _, other := range now.links.ByName {
		if !other.MadeByZedrouter() {
			link.Siblings = append(link.Siblings, other.MAC, other.PermanentMAC)
		}
	}
	return link
}

// linkLocalOn returns a link's IPv6 link-local address, once that is known to be unique.
func (v hostState) linkLocalOn(link string) netip.Addr {
	if i := slices.IndexFunc(v.addresses, func(a kernel.Address) bool {
		return a.Link == link && !a.NotPreferred && a.Prefix.Addr().Is6() && a.Prefix.Addr().IsLinkLocalUnicast()
	}); i >= 0 {
		return v.addresses[i].Prefix.Addr()
	}
	return netip.Addr{}
}
