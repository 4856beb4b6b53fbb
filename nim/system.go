package nim

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/model/reserved"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/internal/sys/ledger"
	"github.com/holdfast-edge/holdfast/internal/sys/leftover"
	"github.com/holdfast-edge/holdfast/internal/sys/oplog"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/reconcile"
)

// system is nim's hold on the kernel. Items are owned by the name of their link, or by a seat.
type system struct {
	host          *kernel.Host
	ledger        *ledger.Ledger
	reconciler    *reconcile.Reconciler
	settingDriver *kernel.SettingDriver
	memberDriver  *memberDriver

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

// view is the kernel at one moment.
type view struct {
	links      kernel.Links
	addresses  []kernel.Address
	routes     []kernel.Route
	busAddress func(link string) string
}

func openSystem(ledger *ledger.Ledger, wake func()) (*system, error) {
	host, err := kernel.OpenHost(wake, kernel.NimInterest)
	if err != nil {
		return nil, err
	}
	r := reconcile.New(reconcile.Options{Wake: wake, Observing: host.Snapshot, Applied: oplog.Item})
	s := &system{host: host, ledger: ledger, reconciler: r, settingDriver: kernel.NewSettingDriver(host, ledger), memberDriver: newMemberDriver(host, ledger)}
	host.OwnsAddress = s.ownsAddress
	s.links = reconcile.Register[link](r, linkKind, newLinkDriver(host))
	s.members = reconcile.Register[member](r, memberKind, s.memberDriver)
	s.vlans = reconcile.Register(r, kernel.VLANsKind, kernel.NewVLANsDriver(host, func(l, master *kernel.Link) bool {
		return l.IsPortBridge() || master.IsPortBridge() && !l.MadeByZedrouter()
	}))
	s.settings = reconcile.Register[kernel.Setting](r, kernel.SettingKind, s.settingDriver)
	s.addresses = reconcile.Register[kernel.Address](r, kernel.AddressKind, kernel.NewAddressDriver(host, s.claimAddress))
	s.routes = reconcile.Register(r, kernel.RouteKind, kernel.NewRouteDriver(host, s.claimRoute))
	s.rules = reconcile.Register(r, kernel.RuleKind, kernel.NewRuleDriver(host, func(r *kernel.Rule) bool { return r.Protocol == reserved.PortProtocol }))
	return s, nil
}

func slaacEntry(link string) ledger.Key { return ledger.Key{Kind: ledger.SLAAC, Link: link} }

func (s *system) noted(key ledger.Key) bool {
	_, noted := s.ledger.Get(key)
	return noted
}

// claimAddress takes one that someone else put there first while it is wanted; it stays afterwards.
func (s *system) claimAddress(a *kernel.Address, _ *kernel.Link) bool {
	a.Ownership = addressTies(*a)
	return s.ownsAddress(*a) || a.FromSLAAC && s.noted(slaacEntry(a.Link))
}

func (s *system) ownsAddress(a kernel.Address) bool {
	return s.noted(a.LedgerKey()) || s.wanted[a.LedgerKey()]
}

// leftovers warns of what another program has set, and that overrules the config or the ports' health.
func (s *system) leftovers(w *wiring, now view) []string {
	var ports []leftover.Port
	for _, p := range w.ports {
		if p.absent == nil {
			ports = append(ports, leftover.Port{Port: p.Port, Link: p.holder})
		}
	}
	warnings := leftover.Warnings(ports, leftover.Host{Addresses: now.addresses, Routes: now.routes, Ours: s.ownsAddress})
	for _, e := range w.exits {
		used := now.defaultRoute(kernel.DefaultPrefixFor(e.gateway)).Link
		if i := slices.IndexFunc(w.ports, func(p *port) bool { return p.Unmanaged && p.name == used }); i >= 0 &&
			w.ports[i].health.Penalty(e.gateway) > e.port.health.Penalty(e.gateway) {
			warnings = append(warnings, fmt.Sprintf("the node's own traffic stays on unhealthy port %q, as another program's default route goes before holdfast's; give that route a metric above %d",
				w.ports[i].Name, reserved.FailoverMetric))
		}
	}
	return warnings
}

// defaultRoute returns the main table's best default route, or the zero route.
func (v view) defaultRoute(anywhere netip.Prefix) kernel.Route {
	if i := slices.IndexFunc(v.routes, func(r kernel.Route) bool { return r.Table == unix.RT_TABLE_MAIN && r.To == anywhere }); i >= 0 {
		return v.routes[i] // The kernel lists them by metric.
	}
	return kernel.Route{}
}

func (s *system) claimRoute(r *kernel.Route) bool {
	r.For = r.Link
	if r.Protocol == reserved.PortProtocol || r.Protocol == unix.RTPROT_RA && s.noted(slaacEntry(r.Link)) {
		return true
	}
	// The kernel names itself as the maker of a route to an advertised prefix.
	if to := r.To.Addr(); r.Protocol != unix.RTPROT_KERNEL || !to.Is6() || !to.IsGlobalUnicast() || !s.noted(slaacEntry(r.Link)) {
		return false
	}
	addresses, err := s.host.Addresses()
	return err == nil && !slices.ContainsFunc(addresses, func(a kernel.Address) bool {
		return a.Link == r.Link && !a.FromSLAAC && a.Prefix.Masked() == r.To
	})
}

func (s *system) look() (view, error) {
	v := view{busAddress: kernel.BusAddress}
	var errs [3]error
	s.host.Snapshot()
	v.links, errs[0] = s.host.Links()
	v.addresses, errs[1] = s.host.Addresses()
	v.routes, errs[2] = s.host.Routes()
	return v, errors.Join(errs[:]...)
}

// addressesOn returns a link's addresses that are fit to send from.
func (v view) addressesOn(link string) []netip.Prefix {
	prefixes := []netip.Prefix{}
	for _, a := range v.addresses {
		if ip := a.Prefix.Addr(); a.Link == link && !a.NotPreferred && (ip.Is4() || !ip.IsLinkLocalUnicast()) {
			prefixes = append(prefixes, a.Prefix)
		}
	}
	return prefixes
}

func (v view) advertisedOn(link string) bool {
	return slices.ContainsFunc(v.addresses, func(a kernel.Address) bool { return a.Link == link && a.FromSLAAC && !a.NotPreferred })
}

// apply reconciles the ports with pass. Its error is the ledger's, and stops nothing: a disk that
// fails must not cut the node off.
func (s *system) apply(
	ctx context.Context, pass func(context.Context, *reconcile.Intent) *reconcile.Report, w *wiring, now view, bondMACs map[string]config.MAC,
) (*reconcile.Report, error) {
	s.ledger.Follow(now.links)
	s.wanted, s.memberDriver.wanted = map[ledger.Key]bool{}, map[string]bool{}
	b := &builder{system: s, wiring: w, now: now, bondMACs: bondMACs, ipv6: kernel.HasIPv6(), intent: &reconcile.Intent{}}
	b.build()
	s.settingDriver.Expect(b.expected)
	_ = s.ledger.Store() // Tried again, and reported, below.
	report := pass(ctx, b.intent)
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
