package intent

import (
	"net/netip"
	"slices"

	"github.com/holdfast-edge/holdfast/internal/model/ipam"
	"github.com/holdfast-edge/holdfast/internal/model/reserved"
	"github.com/holdfast-edge/holdfast/internal/model/site"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/pkg/reconcile"
	"github.com/holdfast-edge/holdfast/zedrouter/internal/firewall"
)

func bridgeOfTable(table int) string {
	return ipam.Network{Number: table - reserved.AppsTable}.Bridge()
}

// OwnRule reports whether a routing rule has zedrouter's protocol. If the rule looks up a network's table, OwnRule also sets
// r.For to that network's bridge.
func OwnRule(r *kernel.Rule) bool {
	if r.Table > reserved.AppsTable && r.Table < reserved.FirstReturnTable {
		r.For = bridgeOfTable(r.Table)
	}
	return r.Protocol == reserved.RouterProtocol
}

// OwnRoute reports whether a route is zedrouter's, and sets its owner and dependencies.
func OwnRoute(r *kernel.Route) bool {
	switch {
	case r.Table == reserved.AppsTable:
		r.Ownership = kernel.Ownership{For: r.Link, Requires: []reconcile.Need{LinkNeed(r.Link, "the route leads to that")}}
	case r.Table >= reserved.FirstReturnTable:
		r.For = r.Link
	default:
		r.For = bridgeOfTable(r.Table)
	}
	return r.Protocol == reserved.RouterProtocol
}

func (b *builder) wantRoute(route kernel.Route) {
	route.Protocol = reserved.RouterProtocol
	OwnRoute(&route)
	b.Routes.Want(b.Items, route)
}

func (b *builder) wantRule(version netip.Addr, match kernel.Match) {
	match.IPv6 = version.Is6()
	rule := kernel.Rule{Protocol: reserved.RouterProtocol, Match: match}
	OwnRule(&rule)
	b.Rules.Want(b.Items, rule)
}

func (b *builder) networkRoutes(n *site.Network) {
	table := reserved.AppsTable + n.Number
	for _, gateway := range n.Gateways() {
		b.wantRoute(kernel.Route{Table: reserved.AppsTable, To: gateway.Masked(), Metric: reserved.ConfiguredMetric, Link: n.Bridge})
		b.wantRoute(kernel.Route{Table: table, To: kernel.DefaultPrefixFor(gateway.Addr()), Metric: reserved.UnreachableMetric})
	}
	if !site.Known(n.Ports) {
		b.Routes.Hold(b.Items, func(r kernel.Route) bool { return r.Table == table })
		return
	}
	for _, c := range n.Connected() {
		b.wantRoute(kernel.Route{Table: table, To: c.To, Metric: reserved.ConnectedMetric + slices.Index(n.Ports, c.Port), Link: c.Port.Status.Link()})
	}
	for _, r := range n.Leased() {
		b.wantRoute(kernel.Route{Table: table, To: r.To, Metric: reserved.ConnectedMetric, Link: r.Port.Status.Link(), Via: r.Via})
	}
	for _, r := range n.Routes {
		// A route with no next hop is made unreachable, or its packets would take another route.
		route := kernel.Route{Table: table, To: r.To, Metric: reserved.ConfiguredMetric}
		switch {
		case r.Router != nil:
			gateway := n.Gateways()[slices.IndexFunc(n.Gateways(), func(g netip.Prefix) bool { return g.Contains(r.Via) })]
			route.Link, route.Via = n.Bridge, r.Via
			route.Requires = []reconcile.Need{kernel.Need(kernel.AddressKind, GatewayAddress(n.Bridge, gateway).Name(), "the app is in that subnet")}
			b.routerRules(n, r.To)
		case r.Hop != nil:
			route.Link, route.Via = r.Hop.Port.Status.Link(), r.Hop.Via
		case r.To.Bits() == 0:
			continue
		}
		b.wantRoute(route)
	}
}

// routerRules adds the policy routing rules for a prefix behind a router app. They cover the packets that the network's apps send to the
// prefix, and the replies for the prefix that come in on the network's ports.
func (b *builder) routerRules(n *site.Network, to netip.Prefix) {
	if to.Bits() == 0 {
		return
	}
	match := kernel.Match{Priority: reserved.RouterAppPriority, Table: reserved.AppsTable + n.Number, In: n.Bridge, To: to}
	i := slices.IndexFunc(b.site.Networks, func(other *site.Network) bool {
		return other.Routed() && other.Exists() && slices.ContainsFunc(other.Gateways(), func(g netip.Prefix) bool {
			return g.Contains(to.Addr()) && to.Bits() >= g.Bits()
		})
	})
	if i >= 0 {
		b.wantRule(to.Addr(), match)
	} else {
		match.Priority = reserved.BehindRouterPriority
	}
	for _, port := range n.Ports {
		if port.Usable() && (i < 0 || !slices.Contains(b.site.Networks[i].Ports, port)) {
			match.In = port.Status.Link()
			b.wantRule(to.Addr(), match)
		}
	}
}

// networkRules adds the routing rules that look a packet up first in the table that all networks share, and then in the table of the
// network that the packet comes from.
func (b *builder) networkRules(networks []*site.Network) {
	byVersion := map[netip.Addr][]sourceNetwork{}
	for _, n := range networks {
		for _, gateway := range n.Gateways() {
			version := kernel.DefaultPrefixFor(gateway.Addr()).Addr()
			byVersion[version] = append(byVersion[version], sourceNetwork{gateway.Masked(), n.Bridge, reserved.AppsTable + n.Number, n.HasRouter()})
		}
	}
	for version, sources := range byVersion {
		b.wantRule(version, kernel.Match{Priority: reserved.AppsPriority, Table: reserved.AppsTable})
		rules := ruleList(sources, reserved.NetworkPriority)
		if len(sources) > maxWithoutTree && !b.TreePrioritiesTaken {
			rules = ruleTree(sources)
		}
		for _, rule := range rules {
			b.wantRule(version, rule)
		}
	}
}

// ports switches forwarding on where local networks need it, and adds the routes for replies from published ports.
func (b *builder) ports(networks []*site.Network) {
	if !site.Known(b.site.Ports) {
		b.Sysctls.Hold(b.Items, func(kernel.Setting) bool { return true })
		b.Routes.Hold(b.Items, func(r kernel.Route) bool { return r.Table >= reserved.FirstReturnTable })
		b.Rules.Hold(b.Items, func(r kernel.Rule) bool {
			return r.Mask != 0 || r.Priority == reserved.RouterAppPriority || r.Priority == reserved.BehindRouterPriority
		})
	}
	for _, port := range b.site.Ports {
		users := firewall.UsersOf(port, networks)
		if b.Ruleset.MarksReplies[port] {
			b.replyRoutes(port, users)
		}
		if port.Present() && !slices.Contains(b.ForwardsIPv4, port.Status.Link()) &&
			slices.ContainsFunc(users, func(n *site.Network) bool { return n.Subnet.IsValid() }) {
			b.setOnPort(port, kernel.IPv4Forwarding)
		}
	}
	if !b.ForwardsIPv6 && slices.ContainsFunc(networks, func(n *site.Network) bool {
		return n.Subnet6.IsValid() && (n.HasRouter() || slices.ContainsFunc(n.Ports, (*site.Port).Present))
	}) {
		b.set(ForwardIPv6)
	}
}

func (b *builder) setOnPort(port *site.Port, key string) {
	link := port.Status.Link()
	b.set(kernel.Setting{Ownership: kernel.Ownership{For: link, Requires: firewall.PortNeeds(link)}, Link: link, Key: key, Value: "1"})
}

// replyRoutes fills the table that sends replies from published ports out through this port, chosen by their fwmark.
func (b *builder) replyRoutes(port *site.Port, users []*site.Network) {
	// The reverse path filter must look in the table that the replies use.
	b.setOnPort(port, "src_valid_mark")
	number := port.Status.Table & reserved.ReceiverBits
	table, link := reserved.FirstReturnTable+number, port.Status.Link()
	for _, address := range port.Status.Addresses {
		ip := address.Addr()
		if ip.Is6() && !b.Ruleset.HasIPv6() {
			continue
		}
		b.wantRule(ip, kernel.Match{Priority: reserved.ReturnPriority, Table: table, Mark: reserved.RouteMark | uint32(number), Mask: reserved.KindBits | reserved.ReceiverBits})
		b.wantRoute(kernel.Route{Table: table, To: address.Masked(), Metric: reserved.ConnectedMetric, Link: link})
		if gateway := port.Status.GatewayFor(ip); gateway.IsValid() {
			b.wantRoute(kernel.Route{Table: table, To: kernel.DefaultPrefixFor(ip), Metric: reserved.ConnectedMetric, Link: link, Via: kernel.NextHop(gateway)})
		}
	}
	for _, r := range port.Status.Routes {
		if r.Leased {
			b.wantRoute(kernel.Route{Table: table, To: r.To, Metric: reserved.ConnectedMetric + 1, Link: link, Via: r.Via})
		}
	}
	for _, n := range users {
		for _, r := range n.Routes {
			if i := slices.IndexFunc(r.Hops, func(h site.Hop) bool { return h.Port == port }); i >= 0 && (r.To.Bits() > 0 || r.Via.IsValid()) {
				b.wantRoute(kernel.Route{Table: table, To: r.To, Metric: reserved.ConfiguredMetric, Link: link, Via: r.Hops[i].Via})
			}
		}
	}
}
