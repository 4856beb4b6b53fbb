package nim

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"golang.org/x/time/rate"

	"github.com/holdfast-edge/holdfast/internal/lists"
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
	// advertisedDNS and advertisedSearch are the resolvers and search domains of router advertisements.
	advertisedDNS    []netip.Addr
	advertisedSearch []string
	// leftToSLAAC is true while nim does not set the DHCPv6 lease's address, as SLAAC gives the same one.
	leftToSLAAC bool
}

// leases runs the DHCP clients of all ports, and watches their addresses for conflicts.
type leases struct {
	v4       *dhcpClients[lease.Lease]
	v6       *dhcpClients[lease.Lease6]
	service  *service.Service
	watchers map[watchedAddress]*lease.Watcher
}

// openLeases loads the stored leases.
func openLeases(s *service.Service) (*leases, error) {
	v4 := &dhcpClients[lease.Lease]{name: "DHCP", enabled: func(p config.Port) bool { return p.DHCP }, start: lease.Start, inherit: inheritLease}
	v6 := &dhcpClients[lease.Lease6]{
		name: "DHCPv6", enabled: func(p config.Port) bool { return p.DHCP6 }, start: lease.Start6, needsLinkLocal: true,
	}
	return &leases{v4: v4, v6: v6, service: s}, errors.Join(v4.load(s, leaseTopic), v6.load(s, lease6Topic))
}

// inheritLease makes the first DHCP client of an adopted port ask for the address that the port already has.
func inheritLease(p *port, now hostState) lease.Lease {
	return lease.Lease{Address: lists.First(now.addressesOn(p.l3Link), func(a netip.Prefix) bool { return a.Addr().Is4() && !slices.Contains(p.Addresses, a) })}
}

// update starts and stops clients to match the ports and their links, gives the ports their leases, and adds the
// leases to a batch for the service's durable store. The others argument has ports that may be in force soon.
// Their leases are kept too, because the DHCP server may be down by then.
func (l *leases) update(ctx context.Context, b *pubsub.Batch, topo *topology, now hostState, others []config.Port) {
	states4, states6 := l.v4.update(ctx, b, topo, now, others), l.v6.update(ctx, b, topo, now, others)
	for _, p := range topo.ports {
		v4, v6 := states4[p], states6[p]
		p.lease, p.leaseErr, p.lease6, p.lease6Err = v4.Lease, v4.Err, v6.Lease, v6.Err
		needs6 := !p.WaitForAny || !v4.Lease.Valid() && len(p.Addresses) == 0
		p.unconfirmed = v4.Unconfirmed && v4.Lease.Valid() || needs6 && v6.Unconfirmed && v6.Lease.Valid()
	}
	l.watchConflicts(ctx, topo, now, states4)
}

type watchedAddress struct {
	lanSession
	address netip.Addr
	leased  bool
}

// watchConflicts warns when another host uses a port's static IPv4 address, or that of its confirmed lease.
func (l *leases) watchConflicts(ctx context.Context, topo *topology, now hostState, states map[*port]lease.State[lease.Lease]) {
	var warnings []string
	watchers := map[watchedAddress]*lease.Watcher{}
	for _, p := range topo.ports {
		session := p.lanSession(now)
		var addresses []watchedAddress
		if p.usesLease(config.LeaseAddress) && !states[p].Unconfirmed {
			addresses = append(addresses, watchedAddress{session, p.lease.Address.Addr(), true})
		}
		for _, static := range p.Addresses {
			addresses = append(addresses, watchedAddress{session, static.Addr(), false})
		}
		for _, a := range addresses {
			if session == (lanSession{}) || !a.address.Is4() || watchers[a] != nil {
				continue
			}
			if watchers[a] = l.watchers[a]; watchers[a] == nil {
				watchers[a] = lease.Watch(ctx, p.leaseLink(now), a.address, a.leased, l.service.Wake)
			}
			if conflict := watchers[a].Conflict(); conflict != nil {
				warnings = append(warnings, fmt.Sprintf("port %q: %v; give one of the two another address", p.Name, conflict))
			}
		}
	}
	for a, watcher := range l.watchers {
		if watchers[a] == nil {
			watcher.Stop()
		}
	}
	l.watchers = watchers
	l.service.Warn("address-conflict", warnings...)
}

// carrierPeriod identifies the time between two carrier changes of a port's own link.
type carrierPeriod struct{ index, carrierChanges int }

// lanSession identifies the link that has a port's addresses. While the lanSession stays the same, the link is
// certain to be on the same LAN.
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
func (h hostState) linkLocalOn(link string) netip.Addr {
	return lists.First(h.addresses, func(a kernel.Address) bool {
		return a.Link == link && !a.NotPreferred && a.Prefix.Addr().Is6() && a.Prefix.Addr().IsLinkLocalUnicast()
	}).Prefix.Addr()
}

// After writeBurst changes of one port's value, at most one every writeInterval is written to flash.
const writeBurst, writeInterval = 16, 10 * time.Minute

// rateLimitedTopic stores what ports learn from their LANs, by selector. It limits how often each value
// is written, as the LAN decides how often it changes.
type rateLimitedTopic[T any] struct {
	topic  pubsub.Topic[T]
	same   func(a, b T) bool
	stored map[string]T
	limits map[string]*rate.Limiter
}

func openRateLimitedTopic[T any](store *pubsub.Publisher, topic pubsub.Topic[T], same func(a, b T) bool) (*rateLimitedTopic[T], error) {
	stored, err := topic.Published(store)
	return &rateLimitedTopic[T]{topic: topic, same: same, stored: stored}, err
}

// put stores the values. The map must have an entry for each port that can learn a value. A zero value is not
// stored. A change beyond the rate limit is stored by a later call.
func (t *rateLimitedTopic[T]) put(b *pubsub.Batch, values map[string]T) {
	var zero T
	stored, limits := map[string]T{}, map[string]*rate.Limiter{}
	for selector, value := range values {
		if limits[selector] = t.limits[selector]; limits[selector] == nil {
			limits[selector] = rate.NewLimiter(rate.Every(writeInterval), writeBurst)
		}
		if earlier := t.stored[selector]; t.same(value, earlier) || !limits[selector].Allow() {
			value = earlier
		}
		if !t.same(value, zero) {
			stored[selector] = value
		}
	}
	t.stored, t.limits = stored, limits
	t.topic.Replace(b, stored)
}
