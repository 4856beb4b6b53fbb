package linux

import (
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/model/reserved"
	"github.com/holdfast-edge/holdfast/internal/model/site"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/reconcile"
	"github.com/holdfast-edge/holdfast/zedrouter/internal/ovs"
)

const guestKind = "app side"

// guest is the app's end of a veth pair. What the app adds to it stays. It is never deleted by
// itself, but goes with the pair.
type guest struct {
	link string
	up   bool
	mac  config.MAC
	mtu  int
	// tunable is true of a container's.
	tunable bool
	// addresses has, of an observed one, only ours.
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
		link: i.Allocation.Link(), up: true, mac: i.Allocation.MAC, mtu: i.Net.LinkMTU, addresses: i.Prefixes(),
		later: i.Index > 0, routed: i.Net.Routed(), tunable: i.App.Container != nil,
	}
	g.needs = []reconcile.Need{linkNeed(g.link, "it is the other end of that")}
	for _, n := range known {
		g.needs = append(g.needs, kernel.Need(neighbourKind, n.Name(), "replies must go to this MAC"))
	}
	const heard = "its neighbours must hear of its address"
	switch {
	case g.routed:
	case i.Net.Backend == config.OVS:
		g.needs = append(g.needs, ovs.Reaches(g.link, heard)...)
	case i.VLAN != 0:
		g.needs = append(g.needs, kernel.VLANsNeed(g.link, heard))
	}
	number := reserved.InAppBase + i.Index
	route := func(table int, to netip.Prefix, via netip.Addr) {
		if !slices.ContainsFunc(g.routes, func(r kernel.Route) bool { return r.Table == table && r.To == to }) {
			g.routes = append(g.routes, kernel.Route{Protocol: reserved.RouterProtocol, Table: table, To: to, Metric: number, Via: via})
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
			g.rules = append(g.rules, sourceRules(address.Addr(), number, i.App.Router)...)
		}
	}
	for _, told := range i.AppRoutes() {
		if route(unix.RT_TABLE_MAIN, told.To, told.Via); apart {
			route(number, told.To, told.Via)
		}
	}
	for _, gateway := range i.Net.Gateways() {
		// A router may be the way out itself, and needs this one only to answer on published ports.
		if apart && (!i.App.Router || len(i.Publish) > 0) {
			route(number, kernel.DefaultPrefixFor(gateway.Addr()), gateway.Addr())
		}
	}
	return g
}

// sourceRules lead what is sent from an address to its interface's table. A router may send it
// anywhere, so its other routes come before that table's default.
func sourceRules(address netip.Addr, table int, router bool) (rules []kernel.Rule) {
	matches := []kernel.Match{{Table: table}}
	if router {
		matches = []kernel.Match{{Table: table, NoDefault: true}, {Table: unix.RT_TABLE_MAIN, NoDefault: true}, {Table: table}}
	}
	for step, match := range matches {
		match.Priority, match.IPv6, match.From = table+step*reserved.InAppRuleStride, address.Is6(), kernel.HostPrefix(address)
		rules = append(rules, kernel.Rule{Protocol: reserved.RouterProtocol, Match: match})
	}
	return rules
}

// routedApart is true of an app with several interfaces. A reply must leave by the one whose ACL let
// the request in, so each needs its own routes. A container's others may come from another plugin.
func routedApart(app *site.App) bool {
	if c := app.Container; c != nil {
		return c.Slot > 0 || c.Interface != "eth0"
	}
	return len(app.Members) > 1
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
	var only []T
	for _, item := range a {
		if !slices.ContainsFunc(b, func(other T) bool { return same(item, other) }) {
			only = append(only, item)
		}
	}
	return only
}

func sameItems[T any](a, b []T, same func(T, T) bool) bool {
	return len(a) == len(b) && len(lacking(a, b, same)) == 0
}

func (*guestDriver) Compare(have, want guest) reconcile.Difference {
	return kernel.UpdateUnless(have.up && have.mac == want.mac && have.keepsMTU(want) &&
		len(lacking(want.addresses, have.addresses, samePrefix)) == 0 && len(have.surplus(want)) == 0 &&
		sameItems(have.routes, want.routes, kernel.Route.SameAs) && sameItems(have.rules, want.rules, kernel.Rule.SameAs))
}
