package linux

import (
	"errors"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/kernel"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/reconcile"
	"github.com/holdfast-edge/holdfast/zedrouter/internal/site"
)

const (
	guestKind = "app side"
	// guestBase plus an interface's index is its route metric, rule priority and table in the app.
	guestBase = 1040
)

// guest is the app's end of a veth pair. What the app adds to it stays. It is never deleted by
// itself, but goes with the pair.
type guest struct {
	link string
	up   bool
	mac  config.MAC
	mtu  int
	// tunable is true of a container's.
	tunable bool
	// addresses has, of an observed one, all of IPv4 and ours of IPv6.
	addresses []netip.Prefix
	// later is true of all but eth0, which get a route of ours to their subnet.
	later bool
	// routed is true on a local network, where the app is given what a router would advertise.
	routed bool
	// routes have no link: it is this one.
	routes []kernel.Route
	rules  []kernel.Rule
	needs  []reconcile.Need
}

func (g guest) Name() string            { return "of " + g.link }
func (g guest) Owner() string           { return g.link }
func (g guest) Needs() []reconcile.Need { return g.needs }

func guestOf(i *site.Interface, known []neighbour) guest {
	g := guest{
		link: i.Given.Link(), up: true, mac: i.Given.MAC, mtu: i.On.LinkMTU, addresses: i.Prefixes(),
		later: i.Index > 0, routed: i.On.Type == config.Local, tunable: i.App.Container != nil,
	}
	g.needs = []reconcile.Need{linkNeed(g.link, "it is the other end of that")}
	for _, n := range known {
		g.needs = append(g.needs, kernel.Need(neighbourKind, n.Name(), "replies must go to this MAC"))
	}
	number := guestBase + i.Index
	route := func(table int, to netip.Prefix, via netip.Addr) {
		if !slices.ContainsFunc(g.routes, func(r kernel.Route) bool { return r.Table == table && r.To == to }) {
			g.routes = append(g.routes, kernel.Route{Protocol: kernel.RouterProtocol, Table: table, To: to, Metric: number, Via: via})
		}
	}
	apart := routedApart(i.App)
	for _, address := range g.addresses {
		// Of two interfaces on one network, the first is preferred, whichever came up first.
		if g.unrouted(address) {
			route(unix.RT_TABLE_MAIN, address.Masked(), netip.Addr{})
		}
		if apart {
			route(number, address.Masked(), netip.Addr{})
			match := kernel.Match{Priority: number, Table: number, IPv6: address.Addr().Is6(), From: kernel.Alone(address.Addr())}
			g.rules = append(g.rules, kernel.Rule{Protocol: kernel.RouterProtocol, Match: match})
		}
	}
	for _, told := range i.Told() {
		if route(unix.RT_TABLE_MAIN, told.To, told.Via); apart {
			route(number, told.To, told.Via)
		}
	}
	for _, gateway := range i.On.Gateways() {
		if apart {
			route(number, kernel.AnywhereFrom(gateway.Addr()), gateway.Addr())
		}
	}
	return g
}

// routedApart is true of an app with several interfaces. An address may be used only on its own
// one, so each needs its own routes. A container's others may come from another plugin.
func routedApart(app *site.App) bool {
	if c := app.Container; c != nil {
		return c.Slot > 0 || c.Interface != "eth0"
	}
	return len(app.Members) > 1 && !app.Router
}

// keepsMTU also lets a later plugin lower a container's.
func (g guest) keepsMTU(want guest) bool {
	return want.mtu == 0 || g.mtu == want.mtu || want.tunable && g.up && g.mtu < want.mtu
}

// unrouted is true of every IPv6 address too, and is then its mark.
func (g guest) unrouted(address netip.Prefix) bool { return g.later || address.Addr().Is6() }

func samePrefix(a, b netip.Prefix) bool { return a == b }

// surplus returns the addresses to take away. An IPv4 one goes only with the whole link.
func (g guest) surplus(want guest) []netip.Prefix {
	return slices.DeleteFunc(lacking(g.addresses, want.addresses, samePrefix), func(p netip.Prefix) bool { return p.Addr().Is4() })
}

// lacking returns the items of a that b does not have.
func lacking[T any](a, b []T, same func(T, T) bool) []T {
	return slices.DeleteFunc(slices.Clone(a), func(item T) bool {
		return slices.ContainsFunc(b, func(other T) bool { return same(item, other) })
	})
}

func sameItems[T any](a, b []T, same func(T, T) bool) bool {
	return len(a) == len(b) && len(lacking(a, b, same)) == 0
}

func (*guestDriver) Compare(have, want guest) reconcile.Difference {
	return kernel.UpdateUnless(have.up && have.mac == want.mac && have.keepsMTU(want) &&
		len(lacking(want.addresses, have.addresses, samePrefix)) == 0 && len(have.surplus(want)) == 0 &&
		sameItems(have.routes, want.routes, kernel.Route.SameAs) && sameItems(have.rules, want.rules, kernel.Rule.SameAs))
}

// inside is a connection to an app's namespace, and one of the app's links.
type inside struct {
	*kernel.Conn
	namespace string
	link      *kernel.Link
	links     kernel.Links
}

func enter(namespace string, index int) (in inside, err error) {
	in.namespace = namespace
	err = kernel.InNamespace(namespace, func() (err error) {
		in.Conn, err = kernel.Dial()
		return err
	})
	if err != nil {
		return in, err
	}
	if in.link, err = in.Link(index); err != nil {
		in.Close()
		return in, err
	}
	in.links = kernel.Links{ByName: map[string]*kernel.Link{in.link.Name: in.link}, ByIndex: map[int]*kernel.Link{index: in.link}}
	return in, nil
}

func (in inside) read(outer *kernel.Link) (guest, error) {
	g := guest{link: outer.Name, up: in.link.Up, mac: in.link.MAC, mtu: in.link.MTU}
	addresses, addressErr := in.ListAddresses(in.links)
	for _, address := range addresses {
		if address.Link != "" && (address.Prefix.Addr().Is4() || address.Unrouted) {
			g.addresses = append(g.addresses, address.Prefix)
		}
	}
	routes, routeErr := in.ListRoutes(in.links)
	for _, route := range routes {
		if route.Link != "" && route.Protocol == kernel.RouterProtocol {
			route.Link = ""
			g.routes = append(g.routes, route)
		}
	}
	mark, _ := parseAppAlias(outer.Alias)
	rules, ruleErr := in.ListRules()
	g.rules = slices.DeleteFunc(rules, func(r kernel.Rule) bool {
		return r.Protocol != kernel.RouterProtocol || r.Table != guestBase+mark.index
	})
	return g, errors.Join(addressErr, routeErr, ruleErr)
}

func (in inside) setUp(have, want guest) error {
	var attrs []kernel.Attr
	if have.mac != want.mac {
		attrs = append(attrs, kernel.Bytes(unix.IFLA_ADDRESS, want.mac[:]...))
	}
	if !have.keepsMTU(want) {
		attrs = append(attrs, kernel.Uint32(unix.IFLA_MTU, want.mtu))
	}
	var err error
	if want.routed && !have.up {
		err = in.setIPv6("accept_ra", "0")
	}
	if err = errors.Join(err, in.SetLinkUp(in.link.Name, true, attrs...)); err != nil {
		return err
	}
	for _, prefix := range have.surplus(want) {
		err = errors.Join(err, kernel.IgnoreAbsent(in.DeleteAddress(in.links, kernel.Address{Link: in.link.Name, Prefix: prefix})))
	}
	for _, prefix := range lacking(want.addresses, have.addresses, samePrefix) {
		if prefix.Addr().Is6() {
			err = errors.Join(err, in.setIPv6("disable_ipv6", "0"))
		}
		err = errors.Join(err, in.PutAddress(in.links, kernel.Address{Link: in.link.Name, Prefix: prefix, Unrouted: want.unrouted(prefix)}))
	}
	if err != nil {
		return err
	}
	for _, route := range lacking(have.routes, want.routes, kernel.Route.SameAs) {
		route.Link = in.link.Name
		err = errors.Join(err, kernel.IgnoreAbsent(in.ChangeRoute(in.links, reconcile.Change[kernel.Route]{Have: &route})))
	}
	for _, route := range lacking(want.routes, have.routes, kernel.Route.SameAs) {
		route.Link = in.link.Name
		err = errors.Join(err, in.ChangeRoute(in.links, reconcile.Change[kernel.Route]{Want: &route}))
	}
	return errors.Join(err, in.setRules(have.rules, want.rules))
}

func (in inside) setIPv6(key, value string) error {
	return kernel.InNamespace(in.namespace, func() error {
		return kernel.IgnoreAbsent(kernel.WriteSysctl(kernel.SysctlPath("ipv6", in.link.Name, key), value))
	})
}

func (in inside) setRules(have, want []kernel.Rule) (err error) {
	for _, rule := range lacking(have, want, kernel.Rule.SameAs) {
		err = errors.Join(err, kernel.IgnoreAbsent(in.ChangeRule(in.links, reconcile.Change[kernel.Rule]{Have: &rule})))
	}
	for _, rule := range lacking(want, have, kernel.Rule.SameAs) {
		err = errors.Join(err, in.ChangeRule(in.links, reconcile.Change[kernel.Rule]{Want: &rule}))
	}
	return err
}
