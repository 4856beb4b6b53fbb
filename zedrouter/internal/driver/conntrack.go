package driver

import (
	"context"
	"errors"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/model/reserved"
	"github.com/holdfast-edge/holdfast/internal/model/site"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/internal/sys/nft"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/reconcile"
	"github.com/holdfast-edge/holdfast/zedrouter/internal/firewall"
	"github.com/holdfast-edge/holdfast/zedrouter/internal/intent"
)

// natDriver deletes the conntrack entries whose NAT disagrees with the ruleset. It leaves those with another program's DNAT.
type natDriver struct {
	host     *kernel.Host
	nftables *nft.Driver
	site     *atomic.Pointer[site.Site]

	mutex sync.Mutex
	// checked is the state that the conntrack table was last checked against, or nil before this process's first check.
	checked  *intent.NATState
	tampered uint64
	// deferred is a state whose check is put off while the ruleset still has an obsolete DNAT chain, as a new connection could still get
	// that NAT. Observe reports it in place of checked, because an item cannot depend on the removal of another item.
	deferred *intent.NATState
	// links is from the last observation.
	links kernel.Links
}

func (d *natDriver) Observe() (map[string]intent.NATState, error) {
	links, err := d.host.Links()
	d.mutex.Lock()
	defer d.mutex.Unlock()
	if d.links = links; d.checked == nil || err != nil {
		return nil, err
	}
	t := *d.checked
	if d.deferred != nil && d.awaitsRemoval(d.deferred) {
		t = *d.deferred
	} else {
		d.deferred = nil
	}
	t.Requires, t.Tampered = nil, d.deferred == nil && d.nftables.Tampered() != d.tampered
	return map[string]intent.NATState{t.Name(): t}, nil
}

// awaitsRemoval reports whether the ruleset has a DNAT chain of the last check that the next state lacks.
func (d *natDriver) awaitsRemoval(next *intent.NATState) bool {
	for chain := range d.checked.Chains {
		if !next.Chains[chain] && d.nftables.Has(chain) {
			return true
		}
	}
	return false
}

func (*natDriver) Compare(have, want intent.NATState) reconcile.Difference {
	return kernel.UpdateUnless(!have.Tampered && have.Revision == want.Revision)
}

func (d *natDriver) Apply(_ context.Context, change reconcile.Change[intent.NATState]) error {
	tampered := d.nftables.Tampered()
	var have, want intent.NATState
	d.mutex.Lock()
	if d.deferred = nil; d.checked != nil {
		have = *d.checked
		if have.Tampered = tampered != d.tampered; change.Want != nil && d.awaitsRemoval(change.Want) {
			d.deferred = change.Want
		}
	}
	deferred, links := d.deferred != nil, d.links
	d.mutex.Unlock()
	if deferred {
		return nil
	}
	if change.Want != nil {
		want = *change.Want
	}
	versions := []netip.Addr{netip.IPv4Unspecified(), netip.IPv6Unspecified()}
	if ports, onlyPorts := changedPorts(have, want); onlyPorts {
		versions = flushPorts(ports, links)
	}
	if len(versions) > 0 {
		check := newNATCheck(d.site.Load(), d.host.IsLocal)
		check.before, check.NATState = have, want
		if err := deleteConnections(check.stale, versions...); err != nil {
			return err
		}
	}
	d.mutex.Lock()
	defer d.mutex.Unlock()
	d.checked, d.tampered = change.Want, tampered
	return nil
}

// flushPorts has the kernel delete the stale connections of each port that has exact filters, and returns the addresses
// of the ports that are left.
func flushPorts(ports []changedPort, links kernel.Links) (left []netip.Addr) {
	for _, port := range ports {
		filters, exact := port.filters(links)
		fails := func(f kernel.ConnectionFilter) bool { return kernel.FlushConnections(f) != nil }
		if !exact || len(ports) > maxFlushes || slices.ContainsFunc(filters, fails) {
			left = append(left, port.address.Addr())
		}
	}
	return left
}

// deleteConnections deletes the stale conntrack entries, in the IP versions of these addresses. It lists the table at most once.
func deleteConnections(stale func(kernel.Connection) bool, versions ...netip.Addr) error {
	if len(versions) == 0 {
		return nil
	}
	family := kernel.FamilyOf(versions[0])
	if slices.ContainsFunc(versions, func(a netip.Addr) bool { return kernel.FamilyOf(a) != family }) {
		family = unix.AF_UNSPEC
	}
	return kernel.DeleteConnections(family, stale)
}

type natCheck struct {
	intent.NATState
	before  intent.NATState
	isLocal func(netip.Addr) bool
	// apps has the addresses of the apps on local networks, and subnets has those networks' subnets.
	apps    map[netip.Addr]bool
	subnets []netip.Prefix
}

func newNATCheck(s *site.Site, isLocal func(netip.Addr) bool) natCheck {
	c := natCheck{isLocal: isLocal, apps: make(map[netip.Addr]bool, len(s.Apps))}
	for _, n := range firewall.LocalNetworks(s) {
		for _, gateway := range n.Gateways() {
			c.subnets = append(c.subnets, gateway.Masked())
		}
		for _, member := range n.Members {
			c.apps[member.Allocation.IP], c.apps[member.Allocation.IP6] = true, true
		}
	}
	delete(c.apps, netip.Addr{})
	return c
}

// stale reports whether a conntrack entry must be deleted.
func (c natCheck) stale(flow kernel.Connection) bool {
	if flow.Zone != 0 {
		// We do no NAT in a zone, but a network must not inherit the entries of the last network with its number.
		owner, before := c.Zones[flow.Zone], c.before.Zones
		return flow.Zone-reserved.FirstLinuxZone < reserved.Zones && (owner == "" || before != nil && before[flow.Zone] != owner)
	}
	client, destination, server := flow.Original.From.Addr(), flow.Original.To, flow.Reply.From
	if forwards, isNode := c.Published[destination.Addr()]; isNode {
		port := firewall.ProtocolPort{Protocol: config.Protocol(flow.Protocol), Port: destination.Port()}
		if server != destination && !c.hasOwnDNAT(flow, port) {
			// The ACLs have seen the connection, so it was an app's. It goes only if that app has left.
			return flow.Mark&reserved.TagBits == reserved.ForeignTag && !c.apps[client] && !c.apps[server.Addr()]
		}
		for _, f := range forwards[port] {
			if f.To.Addr().Is4() == client.Is4() && (!f.Remote.IsValid() || f.Remote.Contains(client)) {
				return server != f.To
			}
		}
		return server != destination
	}
	// A connection that began while the ruleset was missing was not masqueraded.
	return c.apps[client] && flow.Reply.To.Addr() == client && c.isOutside(server.Addr())
}

// hasOwnDNAT reports whether a published port has translated a connection. A connection from the first release may still lack its tag.
func (c natCheck) hasOwnDNAT(flow kernel.Connection, port firewall.ProtocolPort) bool {
	return flow.Mark&reserved.TagBits == reserved.OwnTag ||
		slices.ContainsFunc(c.before.Published[flow.Original.To.Addr()][port], func(f firewall.PortForward) bool { return f.To == flow.Reply.From })
}

func (c natCheck) isOutside(address netip.Addr) bool {
	return address.IsGlobalUnicast() &&
		!slices.ContainsFunc(c.subnets, func(subnet netip.Prefix) bool { return subnet.Contains(address) }) &&
		!c.isLocal(address)
}

// EachAddressInUse visits the client of every open connection, and its destination before and after DNAT.
func EachAddressInUse(visit func(netip.Addr)) error {
	return kernel.WalkConnections(unix.AF_UNSPEC, func(c kernel.Connection) {
		visit(c.Original.From.Addr())
		visit(c.Original.To.Addr())
		visit(c.Reply.From.Addr())
	})
}

// maxFlushes is the most addresses or ports that are flushed one by one. For more, one listing of all connections costs less.
const maxFlushes = 4

// conntrackOwnerDriver deletes an address's conntrack entries when the address leaves its link. It knows only the owners
// that this process has recorded.
type conntrackOwnerDriver struct {
	kernel.Observed[intent.ConntrackOwner]
	// applied has the changes since the last observation.
	applied []reconcile.Change[intent.ConntrackOwner]
}

func (d *conntrackOwnerDriver) Observe() (map[string]intent.ConntrackOwner, error) {
	for _, change := range d.applied {
		if want := change.Want; want != nil {
			// The observed item has no dependencies: only the address's next owner waits for its removal.
			d.Put(intent.ConntrackOwner{Address: want.Address, Link: want.Link})
		} else {
			d.Delete(change.Have.Name())
		}
	}
	d.applied = nil
	return d.Items, nil
}

func (*conntrackOwnerDriver) Compare(have, want intent.ConntrackOwner) reconcile.Difference {
	return kernel.UpdateUnless(have.Link == want.Link)
}

func (*conntrackOwnerDriver) Atomic() bool { return false }

func (d *conntrackOwnerDriver) Apply(ctx context.Context, change reconcile.Change[intent.ConntrackOwner]) error {
	return errors.Join(d.ApplyBatch(ctx, []reconcile.Change[intent.ConntrackOwner]{change})...)
}

// ApplyBatch walks the conntrack table only if an address leaves its owner, because a walk is slow even if the table is empty.
func (d *conntrackOwnerDriver) ApplyBatch(_ context.Context, changes []reconcile.Change[intent.ConntrackOwner]) []error {
	ended := addressFilter{}
	for _, change := range changes {
		if change.Have != nil {
			ended[change.Have.Address] = true
		}
	}
	if len(ended) <= maxFlushes {
		maps.DeleteFunc(ended, func(address netip.Addr, _ bool) bool {
			return kernel.FlushConnections(kernel.ConnectionFilter{Client: address}) == nil &&
				kernel.FlushConnections(kernel.ConnectionFilter{Server: address}) == nil
		})
	}
	if err := deleteConnections(ended.matches, slices.Collect(maps.Keys(ended))...); err != nil {
		return slices.Repeat([]error{err}, len(changes))
	}
	d.applied = append(d.applied, changes...)
	return nil
}

type addressFilter map[netip.Addr]bool

// matches picks the connections that have one of the addresses at either end.
func (f addressFilter) matches(flow kernel.Connection) bool {
	return flow.Zone == 0 && (f[flow.Original.From.Addr()] || f[flow.Reply.From.Addr()])
}
