package nim

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/sirupsen/logrus"
	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/lists"
	"github.com/holdfast-edge/holdfast/internal/model/reserved"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/internal/sys/ledger"
	"github.com/holdfast-edge/holdfast/internal/sys/leftover"
	"github.com/holdfast-edge/holdfast/internal/sys/oplog"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/reconcile"
)

// system has nim's reconciler with its drivers. An item's owner is the name of its link, or [bridgePort.owner].
type system struct {
	host          *kernel.Host
	ledger        *ledger.Ledger
	reconciler    *reconcile.Reconciler
	settingDriver *kernel.SettingDriver
	linkDriver    *linkDriver
	boot          string
	log           logrus.FieldLogger
	// contested caches [system.contestedRoutes].
	contested kernel.Cache[[]kernel.RouteDetails]

	links     *reconcile.Kind[link]
	members   *reconcile.Kind[member]
	vlans     *reconcile.Kind[kernel.VLANs]
	settings  *reconcile.Kind[kernel.Setting]
	addresses *reconcile.Kind[kernel.Address]
	routes    *reconcile.Kind[kernel.Route]
	rules     *reconcile.Kind[kernel.Rule]
	// wanted has the ledger's keys for what the present intent wants.
	wanted map[ledger.Key]bool
}

// hostState is the kernel's links, addresses and routes at one moment.
type hostState struct {
	links      kernel.Links
	addresses  []kernel.Address
	routes     []kernel.Route
	busAddress func(link string) string
}

func openSystem(ledger *ledger.Ledger, boot string, log logrus.FieldLogger, wake func()) (*system, error) {
	host, err := kernel.OpenHost(wake, kernel.NimSubscription)
	if err != nil {
		return nil, err
	}
	r := reconcile.New(reconcile.Options{Wake: wake, Observing: host.Snapshot, Applied: oplog.Item})
	links := &linkDriver{ledger: ledger}
	members := &memberDriver{ledger: ledger, links: links}
	links.Host, links.Change = host, links.change
	members.Host, members.Change = host, members.change
	s := &system{host: host, ledger: ledger, reconciler: r, settingDriver: kernel.NewSettingDriver(host, ledger), linkDriver: links, boot: boot, log: log}
	host.OwnsAddress = s.ownsAddress
	s.links = reconcile.Register[link](r, linkKind, links)
	s.members = reconcile.Register[member](r, memberKind, members)
	s.vlans = reconcile.Register(r, kernel.VLANsKind, kernel.NewVLANsDriver(host, func(l, master *kernel.Link) bool {
		return l.IsPortBridge() || master.IsPortBridge() && !l.MadeByZedrouter()
	}))
	s.settings = reconcile.Register[kernel.Setting](r, kernel.SettingKind, s.settingDriver)
	s.addresses = reconcile.Register[kernel.Address](r, kernel.AddressKind, kernel.NewAddressDriver(host, s.filterAddress))
	s.routes = reconcile.Register(r, kernel.RouteKind, kernel.NewRouteDriver(host, s.filterRoute))
	s.rules = reconcile.Register(r, kernel.RuleKind, kernel.NewRuleDriver(host, func(r *kernel.Rule) bool { return r.Protocol == reserved.PortProtocol }))
	return s, nil
}

func slaacEntry(link string) ledger.Key { return ledger.Key{Kind: ledger.SLAAC, Link: link} }

func (s *system) inLedger(key ledger.Key) bool {
	_, found := s.ledger.Get(key)
	return found
}

// filterAddress reports whether nim manages an address. An address that another program added first is managed
// only while the config names it, and so is never deleted.
func (s *system) filterAddress(a *kernel.Address, _ *kernel.Link) bool {
	a.Ownership = addressOwnership(*a)
	return s.ownsAddress(*a) || a.FromSLAAC && s.inLedger(slaacEntry(a.Link))
}

func (s *system) ownsAddress(a kernel.Address) bool {
	return s.inLedger(a.LedgerKey()) || s.wanted[a.LedgerKey()]
}

// leftovers returns warnings about settings of other programs that override the config or prevent a failover.
func (s *system) leftovers(topo *topology, now hostState) []string {
	var ports []leftover.Port
	for _, p := range topo.ports {
		if p.unavailable == nil {
			ports = append(ports, leftover.Port{Port: p.Port, Link: p.l3Link})
		}
	}
	warnings := leftover.Warnings(ports, leftover.Host{Addresses: now.addresses, Routes: now.routes, Ours: s.ownsAddress})
	for _, e := range topo.egress {
		used := now.defaultRoute(kernel.DefaultPrefixFor(e.gateway)).Link
		p := lists.First(topo.ports, func(p *port) bool { return p.Unmanaged && p.name == used })
		if p != nil && p.health.Penalty(e.gateway) > e.port.health.Penalty(e.gateway) {
			warnings = append(warnings, fmt.Sprintf("the node's own traffic stays on unhealthy port %q, as another program's default route goes before holdfast's; give that route a metric above %d",
				p.Name, reserved.FailoverMetric))
		}
	}
	return warnings
}

// defaultRoute returns the main table's best default route, or the zero route.
func (h hostState) defaultRoute(anywhere netip.Prefix) kernel.Route {
	return lists.First(h.routes, func(r kernel.Route) bool { return r.Table == unix.RT_TABLE_MAIN && r.To == anywhere }) // The kernel lists them by metric.
}

func (s *system) filterRoute(r *kernel.Route) bool {
	r.For = r.Link
	if r.Protocol == reserved.PortProtocol || r.Protocol == unix.RTPROT_RA && s.inLedger(slaacEntry(r.Link)) {
		return true
	}
	// A route to an advertised prefix has protocol "kernel", as does the subnet route of a static address. The route
	// is nim's only if the link has no address in that prefix other than from SLAAC.
	if to := r.To.Addr(); r.Protocol != unix.RTPROT_KERNEL || !to.Is6() || !to.IsGlobalUnicast() || !s.inLedger(slaacEntry(r.Link)) {
		return false
	}
	addresses, err := s.host.Addresses()
	return err == nil && !slices.ContainsFunc(addresses, func(a kernel.Address) bool {
		return a.Link == r.Link && !a.FromSLAAC && a.Prefix.Masked() == r.To
	})
}

func (s *system) readHost() (hostState, error) {
	v := hostState{busAddress: kernel.BusAddress}
	var errs [3]error
	s.host.Snapshot()
	v.links, errs[0] = s.host.Links()
	v.addresses, errs[1] = s.host.Addresses()
	v.routes, errs[2] = s.host.Routes()
	return v, errors.Join(errs[:]...)
}

// addressesOn returns the addresses of a link that can be the source of traffic.
func (h hostState) addressesOn(link string) []netip.Prefix {
	prefixes := []netip.Prefix{}
	for _, a := range h.addresses {
		if ip := a.Prefix.Addr(); a.Link == link && !a.NotPreferred && (ip.Is4() || !ip.IsLinkLocalUnicast()) {
			prefixes = append(prefixes, a.Prefix)
		}
	}
	return prefixes
}

func (h hostState) hasSLAACAddress(link string) bool {
	return slices.ContainsFunc(h.addresses, func(a kernel.Address) bool { return a.Link == link && a.FromSLAAC && !a.NotPreferred })
}

// apply computes the intent, and calls pass to reconcile the kernel with it. An error means only that the ledger could
// not be stored. The kernel is configured anyway, because a failing disk must not cut the node off.
func (s *system) apply(
	ctx context.Context, pass func(context.Context, *reconcile.Intent) *reconcile.Report, topo *topology, now hostState, bondMACs map[string]config.MAC,
) (*reconcile.Report, error) {
	s.ledger.Follow(now.links)
	found, restored := s.adoptAddresses(topo, now)
	now.addresses = slices.Concat(now.addresses, restored)
	next := s.prepare(buildIntent(intentInputs{
		topology: topo, now: now, bondMACs: bondMACs, recorded: s.ledger.Get,
		ipv6: kernel.HasIPv6(), raMetric: kernel.Setting{Link: kernel.AllLinks, Key: advertisedMetric}.Read(now.links) != "",
	}))
	for _, key := range append(found, s.adoptRoutes(topo, now)...) {
		s.wanted[key] = true
	}
	_ = s.ledger.Store() // Storing is tried again below, which also reports the error.
	report := pass(ctx, next)
	if report.Changes > 0 {
		// The kernel sends no event for an address that it is still checking for duplicates. So the
		// ledger forgets nothing until a round has listed the addresses afresh and found nothing to do.
		s.host.Reread(kernel.AddressSubject)
	} else if report.Settled() {
		s.ledger.Prune(func(key ledger.Key) bool {
			_, set := s.settings.Observed()[key.String()]
			return set || s.wanted[key]
		})
	}
	s.ledger.Follow(now.links)
	return report, s.ledger.Store()
}

// prepare updates the ledger and the drivers for an intent, and returns the intent in the reconciler's form.
func (s *system) prepare(in intent) *reconcile.Intent {
	for _, key := range in.record {
		s.ledger.Note(key, "")
	}
	for _, key := range in.forget {
		s.ledger.Forget(key)
	}
	s.wanted, s.linkDriver.wanted, s.linkDriver.wantedMembers = in.wanted, in.links, in.members
	s.settingDriver.Expect(in.settings)

	out := &reconcile.Intent{}
	s.links.Want(out, in.links...)
	s.members.Want(out, in.members...)
	s.vlans.Want(out, in.vlans...)
	s.vlans.Hold(out, kernel.VLANs.IsActiveTrunk)
	s.settings.Want(out, in.settings...)
	s.settings.Hold(out, func(setting kernel.Setting) bool { return in.wanted[setting.LedgerKey()] })
	s.addresses.Want(out, in.addresses...)
	for _, keep := range in.keepAddresses {
		s.addresses.Hold(out, keep)
	}
	s.routes.Want(out, in.routes...)
	for _, keep := range in.keepRoutes {
		s.routes.Hold(out, keep)
	}
	s.rules.Want(out, in.rules...)
	return out
}

// gatewayOn returns the next hop of the best default route through a link, whoever made it. It ignores the failover route.
func (h hostState) gatewayOn(link string, anywhere netip.Prefix) netip.Addr {
	for _, r := range h.routes { // The kernel lists them by metric.
		isFailover := r.Protocol == reserved.PortProtocol && r.Metric == reserved.FailoverMetric
		if r.Link == link && r.Table == unix.RT_TABLE_MAIN && r.To == anywhere && !isFailover {
			return cmp.Or(r.Via, anywhere.Addr()) // A point-to-point link needs no next hop.
		}
	}
	return netip.Addr{}
}
