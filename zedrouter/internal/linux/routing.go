package linux

import (
	"net/netip"
	"slices"

	"github.com/holdfast-edge/holdfast/internal/model/ipam"
	"github.com/holdfast-edge/holdfast/internal/model/reserved"
	"github.com/holdfast-edge/holdfast/internal/model/site"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/pkg/reconcile"
)

func bridgeOfTable(table int) string {
	return ipam.Network{Number: table - reserved.AppsTable}.Bridge()
}

func claimRule(r *kernel.Rule) bool {
	if r.Table > reserved.AppsTable && r.Table < reserved.FirstReturnTable {
		r.For = bridgeOfTable(r.Table)
	}
	return r.Protocol == reserved.RouterProtocol
}

func claimRoute(r *kernel.Route) bool {
	switch {
	case r.Table == reserved.AppsTable:
		r.Ownership = kernel.Ownership{For: r.Link, Requires: []reconcile.Need{linkNeed(r.Link, "the route leads to that")}}
	case r.Table >= reserved.FirstReturnTable:
		r.For = r.Link
	default:
		r.For = bridgeOfTable(r.Table)
	}
	return r.Protocol == reserved.RouterProtocol
}

func (w *builder) wantRoute(route kernel.Route) {
	route.Protocol = reserved.RouterProtocol
	claimRoute(&route)
	w.routes.Want(w.intent, route)
}

func (w *builder) wantRule(version netip.Addr, match kernel.Match) {
	match.IPv6 = version.Is6()
	rule := kernel.Rule{Protocol: reserved.RouterProtocol, Match: match}
	claimRule(&rule)
	w.rules.Want(w.intent, rule)
}

func (w *builder) networkRoutes(n *site.Network) {
	table := reserved.AppsTable + n.Number
	for _, gateway := range n.Gateways() {
		w.wantRoute(kernel.Route{Table: reserved.AppsTable, To: gateway.Masked(), Metric: reserved.ConfiguredMetric, Link: n.Bridge})
		w.wantRoute(kernel.Route{Table: table, To: kernel.DefaultPrefixFor(gateway.Addr()), Metric: reserved.UnreachableMetric})
		w.wantRule(gateway.Addr(), kernel.Match{Priority: reserved.AppsPriority, Table: reserved.AppsTable})
		w.wantRule(gateway.Addr(), kernel.Match{Priority: reserved.NetworkPriority, Table: table, In: n.Bridge})
	}
	if !site.Known(n.Ports) {
		w.routes.Hold(w.intent, func(r kernel.Route) bool { return r.Table == table })
		return
	}
	for _, c := range n.Connected() {
		w.wantRoute(kernel.Route{Table: table, To: c.To, Metric: reserved.ConnectedMetric + slices.Index(n.Ports, c.Port), Link: c.Port.Status.Link()})
	}
	for _, r := range n.Leased() {
		w.wantRoute(kernel.Route{Table: table, To: r.To, Metric: reserved.ConnectedMetric, Link: r.Port.Status.Link(), Via: r.Via})
	}
	for _, r := range n.Routes {
		// With no way to go it is unreachable, or its packets would take another route.
		route := kernel.Route{Table: table, To: r.To, Metric: reserved.ConfiguredMetric}
		switch {
		case r.Router != nil:
			gateway := n.Gateways()[slices.IndexFunc(n.Gateways(), func(g netip.Prefix) bool { return g.Contains(r.Via) })]
			route.Link, route.Via = n.Bridge, r.Via
			route.Requires = []reconcile.Need{kernel.Need(kernel.AddressKind, gatewayAddress(n.Bridge, gateway).Name(), "the app is in that subnet")}
			w.routerRules(n, r.To)
		case r.Hop != nil:
			route.Link, route.Via = r.Hop.Port.Status.Link(), r.Hop.Via
		case r.To.Bits() == 0:
			continue
		}
		w.wantRoute(route)
	}
}

// routerRules lead to a router app what the network's apps send there, and what comes back from
// its ports for the hosts behind that app.
func (w *builder) routerRules(n *site.Network, to netip.Prefix) {
	if to.Bits() == 0 {
		return
	}
	match := kernel.Match{Priority: reserved.RouterAppPriority, Table: reserved.AppsTable + n.Number, In: n.Bridge, To: to}
	i := slices.IndexFunc(w.site.Networks, func(other *site.Network) bool {
		return other.Routed() && other.Exists() && slices.ContainsFunc(other.Gateways(), func(g netip.Prefix) bool {
			return g.Contains(to.Addr()) && to.Bits() >= g.Bits()
		})
	})
	if i >= 0 {
		w.wantRule(to.Addr(), match)
	} else {
		match.Priority = reserved.BehindRouterPriority
	}
	for _, port := range n.Ports {
		if port.Usable() && (i < 0 || !slices.Contains(w.site.Networks[i].Ports, port)) {
			match.In = port.Status.Link()
			w.wantRule(to.Addr(), match)
		}
	}
}

// returnRoutes lead out by one port alone.
func (w *builder) returnRoutes(port *site.Port, users []*site.Network, number int) {
	table, link := reserved.FirstReturnTable+number, port.Status.Link()
	for _, address := range port.Status.Addresses {
		ip := address.Addr()
		if ip.Is6() && !w.features.ipv6 {
			continue
		}
		w.wantRule(ip, kernel.Match{Priority: reserved.ReturnPriority, Table: table, Mark: reserved.ReturnMark | uint32(number), Mask: reserved.KindBits | reserved.ReceiverBits})
		w.wantRoute(kernel.Route{Table: table, To: address.Masked(), Metric: reserved.ConnectedMetric, Link: link})
		if gateway := port.Status.GatewayFor(ip); gateway.IsValid() {
			w.wantRoute(kernel.Route{Table: table, To: kernel.DefaultPrefixFor(ip), Metric: reserved.ConnectedMetric, Link: link, Via: kernel.NextHop(gateway)})
		}
	}
	for _, r := range port.Status.Routes {
		if r.Leased {
			w.wantRoute(kernel.Route{Table: table, To: r.To, Metric: reserved.ConnectedMetric + 1, Link: link, Via: r.Via})
		}
	}
	for _, n := range users {
		for _, r := range n.Routes {
			if i := slices.IndexFunc(r.Hops, func(h site.Hop) bool { return h.Port == port }); i >= 0 && (r.To.Bits() > 0 || r.Via.IsValid()) {
				w.wantRoute(kernel.Route{Table: table, To: r.To, Metric: reserved.ConfiguredMetric, Link: link, Via: r.Hops[i].Via})
			}
		}
	}
}

func gatewayAddress(bridge string, prefix netip.Prefix) kernel.Address {
	ties := kernel.Ownership{For: bridge, Requires: []reconcile.Need{linkNeed(bridge, "the address goes on that")}}
	return kernel.Address{Ownership: ties, Link: bridge, Prefix: prefix}
}

// gatewayDriver reconciles the addresses on our bridges, where all are ours.
type gatewayDriver struct{ *kernel.AddressDriver }

func newGatewayDriver(host *kernel.Host, arp announcer) gatewayDriver {
	d := gatewayDriver{kernel.NewAddressDriver(host, func(a *kernel.Address, on *kernel.Link) bool {
		a.Ownership = gatewayAddress(a.Link, a.Prefix).Ownership
		return on.MadeByZedrouter()
	})}
	set := d.Change
	d.Change = func(links kernel.Links, change reconcile.Change[kernel.Address]) error {
		if want := change.Want; want != nil && links.ByName[want.Link] != nil {
			bridge := links.ByName[want.Link]
			arp.announce(bridge.Index, holding{want.Prefix.Addr(), bridge.MAC})
		}
		return set(links, change)
	}
	return d
}

// Conflicts keeps one subnet from being on two bridges.
func (gatewayDriver) Conflicts(leaving, want kernel.Address) bool {
	return leaving.Prefix.Overlaps(want.Prefix) && !linkLocal.Contains(want.Prefix.Addr())
}
