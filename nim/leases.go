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
	// leftToSLAAC is true while nim does not set the DHCPv6 lease's address, as SLAAC gives the same one.
	leftToSLAAC bool
}

// leases runs the DHCP clients of all ports, and watches their addresses for conflicts.
type leases struct {
	v4        *dhcpClients[lease.Lease]
	v6        *dhcpClients[lease.Lease6]
	conflicts conflicts
}

// openLeases loads the stored leases.
func openLeases(s *service.Service) (*leases, error) {
	v4, err4 := openClients(s, leaseTopic, dhcpVersion[lease.Lease]{
		name: "DHCP", enabled: func(p config.Port) bool { return p.DHCP }, start: lease.Start,
	})
	v6, err6 := openClients(s, lease6Topic, dhcpVersion[lease.Lease6]{
		name: "DHCPv6", enabled: func(p config.Port) bool { return p.DHCP6 }, start: lease.Start6, needsLinkLocal: true,
	})
	return &leases{v4: v4, v6: v6, conflicts: conflicts{service: s}}, errors.Join(err4, err6)
}

// follow starts and stops clients to match the ports and their links, and gives the ports their leases.
// It also keeps those of other ports that may be in force soon, as their server may then be down.
func (l *leases) follow(ctx context.Context, w *wiring, now view, others []config.Port) {
	l.v4.follow(ctx, w, now, others)
	l.v6.follow(ctx, w, now, others)
	for _, p := range w.ports {
		v4, v6 := l.v4.stateOf(p), l.v6.stateOf(p)
		p.lease, p.leaseErr, p.lease6, p.lease6Err = v4.Lease, v4.Err, v6.Lease, v6.Err
		needs6 := !p.WaitForAny || !v4.Lease.Valid() && len(p.Addresses) == 0
		p.unconfirmed = v4.Unconfirmed && v4.Lease.Valid() || needs6 && v6.Unconfirmed && v6.Lease.Valid()
	}
	l.conflicts.follow(ctx, w, now, func(p *port) netip.Addr {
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

// cable is a port's own link, for as long as its carrier does not change.
type cable struct{ index, flaps int }

// attachment is the link that holds a port's addresses, for as long as it is sure to lead to one LAN.
type attachment struct {
	name         string
	index, flaps int
	mac          config.MAC
	cable        cable
}

// attachment returns the zero value while no frame can reach the port's addresses.
func (p *port) attachment(now view) attachment {
	link := now.links.ByName[p.holder]
	if !p.carrier(now.links) || link == nil || !link.Running || link.MAC != p.link.MAC || link.MAC == (config.MAC{}) {
		return attachment{}
	}
	return attachment{link.Name, link.Index, link.CarrierChanges, link.MAC, cable{p.link.Index, p.link.CarrierChanges}}
}

// leaseLink describes the link of a port that has an attachment.
func (p *port) leaseLink(now view) lease.Link {
	holder := now.links.ByName[p.holder]
	link := lease.Link{Name: holder.Name, Index: holder.Index, MTU: holder.MTU, MAC: holder.MAC, VLAN: p.link.Tag}
	for _, other := range now.links.ByName {
		if !other.MadeByZedrouter() {
			link.Siblings = append(link.Siblings, other.MAC, other.PermanentMAC)
		}
	}
	return link
}

// linkLocalOn returns a link's IPv6 link-local address, once that is known to be unique.
func (v view) linkLocalOn(link string) netip.Addr {
	if i := slices.IndexFunc(v.addresses, func(a kernel.Address) bool {
		return a.Link == link && !a.NotPreferred && a.Prefix.Addr().Is6() && a.Prefix.Addr().IsLinkLocalUnicast()
	}); i >= 0 {
		return v.addresses[i].Prefix.Addr()
	}
	return netip.Addr{}
}
