package nim

import (
	"cmp"
	"context"
	"errors"
	"net/netip"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/kernel"
	"github.com/holdfast-edge/holdfast/pkg/reconcile"
)

// system is nim's hold on the kernel. Items are owned by the name of their interface.
type system struct {
	host       *kernel.Host
	ledger     *kernel.Ledger
	reconciler *reconcile.Reconciler
	driver     *kernel.SettingDriver
	settings   *reconcile.Kind[kernel.Setting]
	addresses  *reconcile.Kind[kernel.Address]
	routes     *reconcile.Kind[kernel.Route]
	// wanted has the names of the addresses and settings that the present intent wants.
	wanted map[string]bool
}

// view is the kernel at one moment.
type view struct {
	links     kernel.Links
	addresses []kernel.Address
	routes    []kernel.Route
}

func openSystem(ledger *kernel.Ledger, wake func()) (*system, error) {
	host, err := kernel.OpenHost(wake)
	if err != nil {
		return nil, err
	}
	s := &system{host: host, ledger: ledger, reconciler: reconcile.New(reconcile.Options{Wake: wake})}
	s.driver = kernel.NewSettingDriver(host, ledger)
	s.settings = reconcile.Register[kernel.Setting](s.reconciler, kernel.SettingKind, s.driver)
	s.addresses = reconcile.Register[kernel.Address](s.reconciler, kernel.AddressKind, kernel.NewAddressDriver(host, func(a *kernel.Address, _ *kernel.Link) bool {
		// One that someone else put there first serves while it is wanted, and stays afterwards.
		_, ours := ledger.Get(a.Name())
		a.Ties = addressTies(a.Link)
		return ours || s.wanted[a.Name()]
	}))
	s.routes = reconcile.Register[kernel.Route](s.reconciler, kernel.RouteKind, kernel.NewRouteDriver(host, func(r *kernel.Route) bool {
		r.For = r.Link
		return r.Protocol == kernel.PortProtocol
	}))
	return s, nil
}

func (s *system) look() (v view, err error) {
	var errs [3]error
	v.links, errs[0] = s.host.Links()
	v.addresses, errs[1] = s.host.Addresses()
	v.routes, errs[2] = s.host.Routes()
	return v, errors.Join(errs[:]...)
}

func (v view) addressesOn(link string) []netip.Prefix {
	prefixes := []netip.Prefix{}
	for _, address := range v.addresses {
		if address.Link == link {
			prefixes = append(prefixes, address.Prefix)
		}
	}
	return prefixes
}

const promoteSecondaries = "promote_secondaries"

func addressTies(link string) kernel.Ties {
	return kernel.Ties{For: link, Requires: []reconcile.Need{
		kernel.Need(kernel.SettingKind, promoteSecondaries+" on "+link, "removing an address must not take others of its subnet along"),
	}}
}

// apply reconciles the ports with pass. Its error is the ledger's, and stops nothing: a disk that
// fails must not cut the node off.
func (s *system) apply(
	ctx context.Context, pass func(context.Context, *reconcile.Intent) *reconcile.Report, ports []port, now view,
) (*reconcile.Report, error) {
	intent := &reconcile.Intent{}
	s.wanted = map[string]bool{}
	var settings []kernel.Setting
	for _, p := range ports {
		switch {
		case now.links.ByName[p.Interface] == nil:
		case p.Unmanaged:
			// Taking the link down again would cut off the program that has taken it over.
			s.settings.Hold(intent, func(s kernel.Setting) bool { return s.Link == p.Interface && s.Key == kernel.UpSetting })
		default:
			settings = append(settings, p.settings()...)
			s.wantAddresses(intent, p, now, routeMetric(p, ports))
		}
	}
	s.settings.Want(intent, settings...)
	s.driver.Expect(settings)
	for _, setting := range settings {
		s.wanted[setting.Name()] = true
	}
	_ = s.ledger.Store() // Tried again, and reported, below.

	report := pass(ctx, intent)
	if report.Settled() {
		s.ledger.Prune(func(name string) bool {
			_, set := s.settings.Observed()[name]
			return set || s.wanted[name]
		})
	}
	return report, s.ledger.Store()
}

func (p port) settings() []kernel.Setting {
	ties := kernel.Ties{For: p.Interface}
	settings := []kernel.Setting{{Ties: ties, Link: p.Interface, Key: kernel.UpSetting, Value: "true"}}
	if p.DHCP || len(p.Addresses) > 0 {
		settings = append(settings, kernel.Setting{Ties: ties, Link: p.Interface, Key: promoteSecondaries, Value: "1"})
	}
	if p.MTU != 0 {
		settings = append(settings, kernel.Setting{Ties: ties, Link: p.Interface, Key: kernel.MTUSetting, Value: strconv.Itoa(int(p.MTU))})
	}
	return settings
}

func (s *system) wantAddresses(intent *reconcile.Intent, p port, now view, metric int) {
	var addresses []kernel.Address
	gateway := p.Gateway
	if p.lease.Valid() {
		addresses, gateway = append(addresses, kernel.Address{Prefix: p.lease.Address, Expires: p.lease.Expires}), p.lease.Gateway
	}
	for _, prefix := range p.Addresses {
		addresses = append(addresses, kernel.Address{Prefix: prefix})
	}
	route := kernel.Route{Protocol: kernel.PortProtocol, Table: unix.RT_TABLE_MAIN, To: kernel.Anywhere, Metric: metric, Link: p.Interface, Via: gateway}
	route.Ties = kernel.Ties{For: p.Interface, Requires: []reconcile.Need{
		kernel.Need(kernel.SettingKind, kernel.UpSetting+" on "+p.Interface, "a link that is down takes no route"),
	}}
	for _, address := range addresses {
		address.Link, address.Ties = p.Interface, addressTies(p.Interface)
		s.wanted[address.Name()] = true
		if !slices.Contains(now.addressesOn(p.Interface), address.Prefix) {
			s.ledger.Note(address.Name(), "")
		}
		s.addresses.Want(intent, address)
		route.Requires = append(route.Requires, kernel.Need(kernel.AddressKind, address.Name(), "the route's packets come from that"))
	}
	if gateway.IsValid() {
		s.routes.Want(intent, route)
	}
}

// routeMetric orders default routes: management ports first, then by cost, then by interface.
// Metrics start high, so that a default route made by another program is preferred.
func routeMetric(p port, ports []port) int {
	class := func(p port) int {
		if p.Management {
			return int(p.Cost)
		}
		return 256 + int(p.Cost)
	}
	metric := 100_000 + 1000*class(p)
	for _, other := range ports {
		if class(other) == class(p) && cmp.Less(other.Interface, p.Interface) {
			metric++
		}
	}
	return metric
}
