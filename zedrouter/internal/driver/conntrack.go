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

// natDriver deletes the conntrack entries whose NAT disagrees with the ruleset.
type natDriver struct {
	host     *kernel.Host
	nftables *nft.Driver
	site     *atomic.Pointer[site.Site]

	mutex sync.Mutex
	// checked is nil until this process has gone through the conntrack table.
	checked  *intent.NATState
	tampered uint64
}

func (d *natDriver) Observe() (map[string]intent.NATState, error) {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	if d.checked == nil {
		return nil, nil
	}
	t := *d.checked
	t.Requires, t.Tampered = nil, d.nftables.Tampered() != d.tampered
	return map[string]intent.NATState{t.Name(): t}, nil
}

func (*natDriver) Compare(have, want intent.NATState) reconcile.Difference {
	sameForwards := func(a, b map[firewall.ProtocolPort][]firewall.PortForward) bool {
		return maps.EqualFunc(a, b, slices.Equal)
	}
	return kernel.UpdateUnless(!have.Tampered && maps.Equal(have.Zones, want.Zones) &&
		maps.EqualFunc(have.Published, want.Published, sameForwards))
}

func (d *natDriver) Apply(_ context.Context, change reconcile.Change[intent.NATState]) error {
	tampered := d.nftables.Tampered()
	check := newNATCheck(d.site.Load(), d.host.IsLocal)
	if change.Have != nil {
		check.before = *change.Have
	}
	if change.Want != nil {
		check.NATState = *change.Want
	}
	if err := deleteConnections(check.stale, netip.IPv4Unspecified(), netip.IPv6Unspecified()); err != nil {
		return err
	}
	d.mutex.Lock()
	defer d.mutex.Unlock()
	d.checked, d.tampered = change.Want, tampered
	return nil
}

// deleteConnections deletes the stale conntrack entries, in the IP versions of these addresses.
func deleteConnections(stale func(kernel.Connection) bool, versions ...netip.Addr) error {
	for _, family := range []int{unix.AF_INET, unix.AF_INET6} {
		if !slices.ContainsFunc(versions, func(a netip.Addr) bool { return kernel.FamilyOf(a) == family }) {
			continue
		}
		if err := kernel.DeleteConnections(family, stale); err != nil {
			return err
		}
	}
	return nil
}

type natCheck struct {
	intent.NATState
	before  intent.NATState
	isLocal func(netip.Addr) bool
	// apps has the addresses of the apps on local networks, and subnets those networks' own.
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
		for _, f := range forwards[firewall.ProtocolPort{Protocol: config.Protocol(flow.Protocol), Port: destination.Port()}] {
			if f.To.Addr().Is4() == client.Is4() && (!f.Remote.IsValid() || f.Remote.Contains(client)) {
				return server != f.To
			}
		}
		return server != destination && (flow.Mark>>24 == reserved.AllowedTag || c.apps[server.Addr()])
	}
	// A connection that began while the ruleset was missing was not masqueraded.
	return c.apps[client] && flow.Reply.To.Addr() == client && c.isOutside(server.Addr())
}

func (c natCheck) isOutside(address netip.Addr) bool {
	return address.IsGlobalUnicast() &&
		!slices.ContainsFunc(c.subnets, func(subnet netip.Prefix) bool { return subnet.Contains(address) }) &&
		!c.isLocal(address)
}

// EachAddressInUse visits both ends of every open connection.
func EachAddressInUse(visit func(netip.Addr)) error {
	return kernel.WalkConnections(unix.AF_UNSPEC, func(c kernel.Connection) {
		visit(c.Original.From.Addr())
		visit(c.Original.To.Addr())
	})
}

// maxFlushes is the number of addresses past which one listing of all connections costs less than a flush for each.
const maxFlushes = 4

// conntrackOwnerDriver knows only the owners that this process has recorded.
type conntrackOwnerDriver struct {
	kernel.Observed[intent.ConntrackOwner]
	// applied has the changes since the last observation.
	applied []reconcile.Change[intent.ConntrackOwner]
}

func (d *conntrackOwnerDriver) Observe() (map[string]intent.ConntrackOwner, error) {
	for _, change := range d.applied {
		if want := change.Want; want != nil {
			// It has no dependencies: only the address's next owner waits for this one to go.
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

// ApplyBatch goes through the conntrack table only if an address leaves its owner, as that is slow even if the table is empty.
func (d *conntrackOwnerDriver) ApplyBatch(_ context.Context, changes []reconcile.Change[intent.ConntrackOwner]) []error {
	ended := addressFilter{}
	for _, change := range changes {
		if change.Have != nil {
			ended[change.Have.Address] = true
		}
	}
	if len(ended) <= maxFlushes {
		maps.DeleteFunc(ended, func(address netip.Addr, _ bool) bool { return kernel.FlushConnectionsOf(address) == nil })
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
