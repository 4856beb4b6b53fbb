package nim

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"time"

	"golang.org/x/time/rate"

	"github.com/holdfast-edge/holdfast/internal/service"
	"github.com/holdfast-edge/holdfast/internal/store/journal"
	"github.com/holdfast-edge/holdfast/nim/internal/lease"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/status"
	"github.com/holdfast-edge/holdfast/pubsub"
)

const (
	// After leaseLogBurst lines about one port's lease, there is at most one every leaseLogInterval.
	leaseLogBurst, leaseLogInterval = 20, time.Minute
	// unsetLeaseLifetime is the time assumed to be left on a stored lease whose address the config ignores. Such an
	// address is not in the kernel, so its remaining lifetime cannot be read from there.
	unsetLeaseLifetime = 30 * time.Minute
)

// dhcpClients runs a client of one IP version for each port that needs one.
type dhcpClients[L lease.Grant[L]] struct {
	name           string
	enabled        func(config.Port) bool
	start          func(context.Context, lease.Link, lease.Options, lease.State[L], func()) *lease.Client[L]
	needsLinkLocal bool
	// inherit, if set, returns an expired lease with the address that another program's client has left on a port, or the zero lease.
	inherit func(*port, hostState) L

	service *service.Service
	store   *rateLimitedTopic[L]
	// ports is keyed by selector.
	ports map[string]*dhcpPort[L]
	// adopted is true once the stored leases have been checked against the kernel.
	adopted bool
}

// dhcpPort is one port's lease, and its client while the port has a carrier.
type dhcpPort[L lease.Grant[L]] struct {
	state  lease.State[L]
	client *lease.Client[L]
	setup  clientSetup
	// carrier is the port's carrier period when it was last seen, or zero.
	carrier carrierPeriod
	log     leaseLog[L]
}

// clientSetup has the parameters of a client. If one changes, the client is restarted.
type clientSetup struct {
	lanSession
	options   lease.Options
	linkLocal netip.Addr
}

// load reads the stored leases.
func (c *dhcpClients[L]) load(s *service.Service, topic pubsub.Topic[L]) (err error) {
	c.service, c.ports = s, map[string]*dhcpPort[L]{}
	c.store, err = openRateLimitedTopic(s.State, topic, L.SameTerms)
	for selector, stored := range c.store.stored {
		c.ports[selector] = &dhcpPort[L]{state: lease.Restore(stored)}
	}
	return err
}

// adopt resumes a stored lease. Its remaining time is the lifetime that the kernel still has on its address.
func (c *dhcpClients[L]) adopt(p *port, now hostState) {
	d := c.ports[p.Selector()]
	if d == nil {
		return
	}
	if p.DHCPOptions.Ignores(config.LeaseAddress) {
		d.state.Lease = d.state.Lease.Until(time.Now().Add(unsetLeaseLifetime))
	}
	for _, address := range now.addresses {
		// The address may have been moving to or from a bridge.
		if (address.Link == p.name || now.links.ByName[address.Link].IsPortBridge()) && address.Prefix == d.state.Lease.Prefix() {
			d.state.Lease = d.state.Lease.Until(address.Expires)
		}
	}
	if d.state.Lease.Valid() {
		d.log.lease = d.state.Lease
	}
}

// update is [leases.update] for one IP version. It returns the state of each port that has this version enabled.
func (c *dhcpClients[L]) update(
	ctx context.Context, b *pubsub.Batch, topo *topology, now hostState, others []config.Port,
) map[*port]lease.State[L] {
	for _, d := range c.ports {
		if d.client != nil {
			d.state = d.client.State()
		}
	}
	next, states := map[string]*dhcpPort[L]{}, map[*port]lease.State[L]{}
	for _, p := range topo.ports {
		if !c.adopted {
			c.adopt(p, now)
		}
		if !c.enabled(p.Port) {
			continue
		}
		d := c.portFor(p)
		if p.Adopt && c.inherit != nil && d.client == nil && !d.state.Lease.Prefix().IsValid() {
			d.state.Lease = c.inherit(p, now)
		}
		c.run(ctx, d, p, now)
		for _, line := range d.log.changes(d.state) {
			c.service.Log.Infof("port %q: %s %s", p.Name, c.name, line.Message)
			c.service.Record(journal.Entryf(journal.Object(config.KindPort, p.Name), line.Code, "%s %s", c.name, line.Message))
		}
		next[p.Selector()], states[p] = d, d.state
	}
	for selector, d := range c.ports {
		if next[selector] != d {
			d.stop()
			d.state.Unconfirmed = true // Nobody watches its carrier from now on.
		}
	}
	for _, other := range others {
		if d := c.ports[other.Selector()]; d != nil && c.enabled(other) && next[other.Selector()] == nil {
			next[other.Selector()] = d
		}
	}
	c.ports, c.adopted = next, true
	leases := map[string]L{}
	for selector, d := range c.ports {
		leases[selector] = d.state.Stored()
	}
	c.store.put(b, leases)
	return states
}

// portFor returns a port's record, with the newest lease that its interface has under any selector.
func (c *dhcpClients[L]) portFor(p *port) *dhcpPort[L] {
	d := c.ports[p.Selector()]
	if d == nil {
		d = &dhcpPort[L]{}
	}
	for _, other := range c.ports {
		if l := other.state.Lease; d.client == nil && l.LinkName() == p.l3Link && l.Times().Expires.After(d.state.Lease.Times().Expires) {
			d.state, d.carrier, d.log = other.state, other.carrier, other.log
		}
	}
	return d
}

// run starts, restarts or stops a port's client, to match its link and its config.
func (c *dhcpClients[L]) run(ctx context.Context, d *dhcpPort[L], p *port, now hostState) {
	setup := clientSetup{lanSession: p.lanSession(now), options: lease.Options{
		Hostname: p.DHCPOptions.Hostname, VendorClass: p.DHCPOptions.VendorClass,
		NoAddress: p.DHCPOptions.Ignores(config.LeaseAddress),
	}}
	if c.needsLinkLocal {
		setup.linkLocal = now.linkLocalOn(p.l3Link)
	}
	if setup != d.setup {
		d.stop()
	}
	if !p.carrier(now.links) {
		d.state.Unconfirmed = true
		return
	}
	seen := carrierPeriod{p.link.Index, p.link.CarrierChanges}
	if d.carrier != (carrierPeriod{}) && d.carrier != seen {
		d.state.Unconfirmed = true
	}
	if d.carrier = seen; d.client == nil && setup.lanSession != (lanSession{}) && setup.linkLocal.IsValid() == c.needsLinkLocal {
		link := p.leaseLink(now)
		link.LinkLocal = setup.linkLocal
		d.client, d.setup = c.start(ctx, link, setup.options, d.state, c.service.Wake), setup
	}
}

func (d *dhcpPort[L]) stop() {
	if d.client != nil {
		d.client.Stop()
		d.client, d.state.Err = nil, nil
	}
}

// leaseLog is what has been logged of one port's lease.
type leaseLog[L lease.Grant[L]] struct {
	lease    L
	declined *lease.ConflictError
	limit    *rate.Limiter
}

// changes returns log lines, with the codes of their events, for how a state differs from the last one logged. Past the rate limit it returns none, and a later
// call catches up.
func (l *leaseLog[L]) changes(s lease.State[L]) (lines []status.Detail) {
	add := func(code status.Code, format string, args ...any) {
		lines = append(lines, status.Detail{Code: code, Message: fmt.Sprintf(format, args...)})
	}
	var present L
	if s.Lease.Valid() {
		present = s.Lease
	}
	conflict, declined := errors.AsType[*lease.ConflictError](s.Err)
	if declined && conflict != l.declined {
		add(journal.LeaseDeclined, "lease declined: %v", conflict)
	}
	switch was := l.lease.Prefix(); {
	case present.SameTerms(l.lease):
	case !present.Valid() && s.Lease.Prefix() == was:
		add(journal.LeaseLost, "lease lost: %s has expired", was)
	case !present.Valid():
		add(journal.LeaseLost, "lease lost: %s was refused by the server or is in use", was)
	case !was.IsValid():
		add(journal.LeaseAcquired, "lease acquired: %v", present)
	case was != present.Prefix():
		add(journal.LeaseChanged, "lease changed from %s: %s", was, present)
	default:
		add(journal.LeaseChanged, "lease changed: %v", present)
	}
	if l.limit == nil {
		l.limit = rate.NewLimiter(rate.Every(leaseLogInterval), leaseLogBurst)
	}
	if !l.limit.AllowN(time.Now(), len(lines)) {
		return nil
	}
	l.lease, l.declined = present, cmp.Or(conflict, l.declined)
	return lines
}
