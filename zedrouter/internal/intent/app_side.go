package intent

import (
	"fmt"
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

// AppSide is the configuration of the app's end of a veth pair. Anything that the app adds to that end is left alone. An AppSide is never
// deleted separately, but disappears with the veth pair.
type AppSide struct {
	kernel.Ownership
	Link string
	Up   bool
	MAC  config.MAC
	MTU  int
	// MayLowerMTU is true in a container, where a later CNI plugin may lower the MTU.
	MayLowerMTU bool
	// Addresses has only the addresses that may be ours, even in an observed item.
	Addresses []netip.Prefix
	// secondary is true of all interfaces but eth0. They get a route of ours to their subnet.
	secondary bool
	// Routed is true on a local network, where we give the app the routes that a router would advertise.
	Routed bool
	// Routes leaves each route's link empty, as all of them use this interface.
	Routes []kernel.Route
	Rules  []kernel.Rule
	// RoutesTag is a hash of a container's Routes, and is empty for other apps. The container's end gets the tag as its alias once the
	// routes are set. While the tag stays the same, the routes are not repaired, because a later CNI plugin may have moved or replaced them.
	RoutesTag string
}

// RoutesTagPrefix begins each RoutesTag.
const RoutesTagPrefix = "holdfast routes "

// Name implements [reconcile.Item].
func (g AppSide) Name() string { return "of " + g.Link }

func appSideOf(i *site.Interface, known []Neighbour) AppSide {
	delegated, delegatedRoutes := i.Delegated()
	g := AppSide{
		Link: i.Allocation.Link(), Up: true, MAC: i.Allocation.MAC, MTU: i.Net.LinkMTU, Addresses: append(i.Prefixes(), delegated...),
		secondary: i.Index > 0, Routed: i.Net.Routed(), MayLowerMTU: i.App.Container != nil,
	}
	g.For, g.Requires = g.Link, []reconcile.Need{LinkNeed(g.Link, "it is the other end of that")}
	for _, n := range known {
		g.Requires = append(g.Requires, kernel.Need(NeighbourKind, n.Name(), "replies must go to this MAC"))
	}
	const heard = "its neighbours must hear of its address"
	switch {
	case g.Routed:
	case i.Net.Backend == config.OVS:
		g.Requires = append(g.Requires, ovs.ForwardingNeeds(g.Link, heard)...)
	case i.VLAN != 0:
		g.Requires = append(g.Requires, kernel.VLANsNeed(g.Link, heard))
	}
	if g.addRoutes(i, slices.Concat(i.AppRoutes(), delegatedRoutes)); i.App.Container != nil {
		g.RoutesTag = routesTag(g.Routes)
	}
	return g
}

func routesTag(routes []kernel.Route) string {
	var text []byte
	for _, r := range routes {
		text = fmt.Appendln(text, r.Table, r.To, r.Metric, r.Via)
	}
	return fmt.Sprintf("%s%016x", RoutesTagPrefix, reserved.Hash(string(text)))
}

// addRoutes adds an interface's routes and routing rules. A route comes after the route that leads to its gateway.
func (g *AppSide) addRoutes(i *site.Interface, routes []site.AppRoute) {
	number := reserved.InAppBase + i.Index
	var route func(table int, to netip.Prefix, via netip.Addr)
	route = func(table int, to netip.Prefix, via netip.Addr) {
		// A container's runtime may ask for a prefix that is too long to contain the gateway.
		if via.IsGlobalUnicast() && i.App.Container != nil && !slices.ContainsFunc(g.Addresses, func(p netip.Prefix) bool { return p.Contains(via) }) {
			route(table, kernel.HostPrefix(via), netip.Addr{})
		}
		if !slices.ContainsFunc(g.Routes, func(r kernel.Route) bool { return r.Table == table && r.To == to }) {
			g.Routes = append(g.Routes, kernel.Route{Protocol: reserved.RouterProtocol, Table: table, To: to, Metric: number, Via: via})
		}
	}
	apart := needsSourceRouting(i.App)
	for _, address := range g.Addresses {
		// Of two interfaces on one network, the first is preferred, whichever came up first.
		if g.NoPrefixRoute(address) {
			route(unix.RT_TABLE_MAIN, address.Masked(), netip.Addr{})
		}
		if apart {
			route(number, address.Masked(), netip.Addr{})
			g.Rules = append(g.Rules, sourceRules(address.Addr(), number, i.App.Router)...)
		}
	}
	for _, r := range routes {
		if route(unix.RT_TABLE_MAIN, r.To, r.Via); apart {
			route(number, r.To, r.Via)
		}
	}
	for _, gateway := range i.Net.Gateways() {
		// A router app may be the default gateway itself, and needs this route only to answer on published ports.
		if apart && (!i.App.Router || len(i.Publish) > 0) {
			route(number, kernel.DefaultPrefixFor(gateway.Addr()), gateway.Addr())
		}
	}
}

// sourceRules returns the policy routing rules that send packets from an address to its interface's table. A router app may send such
// packets by any interface, so its other routes take precedence over the table's default route.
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

// needsSourceRouting reports whether an app has several interfaces. A reply must leave by the interface whose ACL let the request in, so
// each interface needs its own routing table. A container's other interfaces may come from another plugin.
func needsSourceRouting(app *site.App) bool {
	if c := app.Container; c != nil {
		return c.Slot > 0 || c.Interface != "eth0"
	}
	return len(app.Members) > 1
}

// NoPrefixRoute reports whether an address gets the noprefixroute flag. Every IPv6 address does, as the flag marks it as ours.
func (g AppSide) NoPrefixRoute(address netip.Prefix) bool {
	return g.secondary || address.Addr().Is6()
}
