package site

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"github.com/holdfast-edge/holdfast/pkg/config"
)

// Route is one of a network's routes, with the next hops that it can use.
type Route struct {
	config.Route
	// Implied is true of a default route that the config does not list. It follows the ports' health.
	Implied bool
	// Router is the app that the route goes through.
	Router *Interface
	// Hops lists the ports that the route can use, the cheapest first.
	Hops []Hop
	// Problems says why the route cannot use the other ports, or its router app.
	Problems []string
	Choice
	Offer
}

// Choice is the hop that failover has chosen for a route.
type Choice struct {
	// Hop is nil if the route has none.
	Hop *Hop
	// FailedOver is the value for the field of that name in the route's status. Probing names a port whose probe may still change the choice.
	FailedOver bool
	Probing    string
}

// Hop is a port, and the next hop beyond it if the destination is not on its link.
type Hop struct {
	Port *Port
	Via  netip.Addr
}

// onlyForApps reports whether a route leads to the network's own gateway, so that only apps have it.
func (n *Network) onlyForApps(r config.Route) bool {
	return r.Via.IsValid() && r.Via == n.GatewayFor(r.Via)
}

// resolveRoutes fills in n.Routes with the configured routes and the default routes that the network's port implies.
func (n *Network) resolveRoutes() {
	wanted := slices.DeleteFunc(slices.Clone(n.Network.Routes), n.onlyForApps)
	listed := len(wanted)
	for _, gateway := range n.Gateways() {
		anywhere := netip.PrefixFrom(gateway.Addr(), 0).Masked()
		if n.Port != "" && !slices.ContainsFunc(wanted, func(r config.Route) bool { return r.To == anywhere }) {
			wanted = append(wanted, config.Route{To: anywhere, PreferLowerCost: true, Probe: n.Probe})
		}
	}
	for index, c := range wanted {
		r := &Route{Route: c, Implied: index >= listed}
		if n.Contains(c.Via) {
			r = n.routeThroughApp(c)
		} else {
			r.findHops(n.Ports)
		}
		n.Routes = append(n.Routes, r)
	}
}

// routeThroughApp resolves a route whose next hop is on the network. The next hop must be a static address in an app's
// config; an automatically allocated address does not count.
func (n *Network) routeThroughApp(c config.Route) *Route {
	i := slices.IndexFunc(n.Members, func(m *Interface) bool { return m.IP == c.Via || m.IP6 == c.Via })
	if i < 0 {
		return &Route{Route: c, Problems: []string{fmt.Sprintf("no active app on the network has %s in its config", c.Via)}}
	}
	n.Members[i].App.Router = true
	return &Route{Route: c, Router: n.Members[i]}
}

// noteRouters sets hasRouter on each network. Call it once all routes are resolved, as a route of one network makes an app a
// router on all of the app's networks.
func noteRouters(networks []*Network) {
	for _, n := range networks {
		n.hasRouter = n.Routed() && slices.ContainsFunc(n.Members, func(i *Interface) bool { return i.App.Router })
	}
}

func (r *Route) findHops(ports []*Port) {
	for _, p := range slices.SortedFunc(slices.Values(ports), func(a, b *Port) int { return cmp.Or(CompareCost(a.Port, b.Port), cmp.Compare(a.ID, b.ID)) }) {
		problem := ""
		switch {
		case r.Port != "" && !p.Matches(r.Port):
		case !p.Carries(r.To.Addr()):
			problem = "has no address of this IP version"
		case r.Via.IsValid():
			if r.Via.Is6() && r.Via.IsLinkLocalUnicast() || p.InSubnet(r.Via) {
				r.Hops = append(r.Hops, Hop{p, r.Via})
			} else {
				problem = "is not in the subnet of " + r.Via.String()
			}
		case r.To.Bits() == 0 && !p.Status.GatewayFor(r.To.Addr()).IsValid():
			problem = "has no gateway"
		case p.Status.GatewayFor(r.To.Addr()).IsUnspecified(): // A point-to-point link needs no next hop.
			r.Hops = append(r.Hops, Hop{Port: p})
		default:
			r.Hops = append(r.Hops, Hop{p, p.Status.GatewayFor(r.To.Addr())})
		}
		if problem != "" {
			r.Problems = append(r.Problems, fmt.Sprintf("port %q %s", p.Name, problem))
		}
	}
	if r.Via.IsValid() && len(r.Hops) > 0 {
		r.Problems = nil // Ports that cannot reach Via were not meant to carry the route.
	}
}

// Connected is the subnet of one of a network's ports.
type Connected struct {
	To   netip.Prefix
	Port *Port
}

// Connected lists the subnets of the network's ports, in order of preference.
func (n *Network) Connected() (subnets []Connected) {
	for _, port := range n.Ports {
		if !port.Usable() {
			continue
		}
		for _, address := range port.Status.Addresses {
			if c := (Connected{address.Masked(), port}); n.GatewayFor(address.Addr()).IsValid() && !slices.Contains(subnets, c) {
				subnets = append(subnets, c)
			}
		}
	}
	return subnets
}

// Leased is a route that a DHCP server has given one of a network's ports.
type Leased struct {
	To netip.Prefix
	Hop
}

// Leased lists the routes that the network takes from its ports' DHCP leases. A leased route that lies within a route in the
// network's config is left out. If several ports have the same route, the most preferred port is used.
func (n *Network) Leased() (routes []Leased) {
	connected := n.Connected()
	for _, port := range n.Ports {
		if !port.Usable() || !port.Status.Carrier {
			continue
		}
		for _, r := range port.Status.Routes {
			if r.Leased && n.GatewayFor(r.To.Addr()).IsValid() && !n.routesCover(r.To) &&
				!slices.ContainsFunc(connected, func(c Connected) bool { return c.To == r.To }) &&
				!slices.ContainsFunc(routes, func(l Leased) bool { return l.To == r.To }) {
				routes = append(routes, Leased{r.To, Hop{port, r.Via}})
			}
		}
	}
	return routes
}

// AppRoute is a route that an app is given.
type AppRoute struct {
	To  netip.Prefix
	Via netip.Addr
}

// AppRoutes lists the routes that the interface's app is to have, the default routes among them.
func (i *Interface) AppRoutes() (routes []AppRoute) {
	add := func(to netip.Prefix, via netip.Addr) {
		// The app needs no route to a subnet that it is directly attached to.
		direct := slices.ContainsFunc(i.App.Members, func(other *Interface) bool {
			return other.Exists() && slices.ContainsFunc(other.Prefixes(), func(p netip.Prefix) bool { return p.Contains(to.Addr()) && to.Bits() >= p.Bits() })
		})
		if !direct && !slices.ContainsFunc(routes, func(t AppRoute) bool { return t.To == to }) {
			routes = append(routes, AppRoute{to, via})
		}
	}
	for _, r := range i.Net.Routes {
		switch {
		case r.Withheld:
			for _, to := range r.Instead {
				add(to, i.Net.GatewayFor(to.Addr()))
			}
		case r.Router == nil:
			add(r.To, i.Net.GatewayFor(r.To.Addr()))
		case r.Router.App != i.App:
			add(r.To, r.Via)
		}
	}
	for _, r := range i.Net.Network.Routes {
		if i.Net.onlyForApps(r) {
			add(r.To, r.Via)
		}
	}
	for _, to := range i.Net.serverRoutes {
		add(to, i.Net.GatewayFor(to.Addr()))
	}
	if i.Net.PropagateRoutes {
		for _, c := range i.Net.Connected() {
			add(c.To, i.Net.GatewayFor(c.To.Addr()))
		}
	}
	return routes
}
