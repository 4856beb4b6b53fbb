package linux

import (
	"net/netip"

	"github.com/holdfast-edge/holdfast/internal/ipam"
	"github.com/holdfast-edge/holdfast/internal/kernel"
	"github.com/holdfast-edge/holdfast/pkg/reconcile"
	"github.com/holdfast-edge/holdfast/zedrouter/internal/site"
)

const (
	// appsTable leads to every network. A network's own table, which leads to its ports, is this
	// plus its number.
	appsTable = 104000

	appsPriority    = 1040
	networkPriority = 1041
	// lastResort is the metric of the route that keeps a network off the node's own routes.
	lastResort = 1 << 20
)

var appsRule = kernel.Rule{Protocol: kernel.RouterProtocol, Priority: appsPriority, Table: appsTable}

func bridgeOfTable(table int) string { return ipam.Network{Number: table - appsTable}.Bridge() }

func claimRule(r *kernel.Rule) bool {
	r.For = r.In
	return r.Protocol == kernel.RouterProtocol
}

func claimRoute(r *kernel.Route) bool {
	if r.For = bridgeOfTable(r.Table); r.Table == appsTable {
		r.Ties = kernel.Ties{For: r.Link, Requires: []reconcile.Need{linkNeed(r.Link, "the route leads to that")}}
	}
	return r.Protocol == kernel.RouterProtocol
}

func (w *builder) networkRoutes(n *site.Network) {
	table := appsTable + n.Number
	want := func(route kernel.Route) {
		route.Protocol = kernel.RouterProtocol
		claimRoute(&route)
		w.routes.Want(w.intent, route)
	}
	want(kernel.Route{Table: appsTable, To: n.Subnet, Link: n.Bridge})
	want(kernel.Route{Table: table, To: kernel.Anywhere, Metric: lastResort})
	rule := kernel.Rule{Protocol: kernel.RouterProtocol, Priority: networkPriority, Table: table, In: n.Bridge}
	claimRule(&rule)
	w.rules.Want(w.intent, rule)

	if !n.PortsKnown() {
		w.routes.Hold(w.intent, func(r kernel.Route) bool { return r.Table == table })
		return
	}
	for preference, port := range n.Ports {
		if !port.Usable() {
			continue
		}
		for _, address := range port.Status.Addresses {
			want(kernel.Route{Table: table, To: address.Masked(), Metric: preference, Link: port.Interface})
		}
	}
	if port := n.Uplink(); port != nil && port.Status.Gateway.IsValid() {
		route := kernel.Route{Table: table, To: kernel.Anywhere, Link: port.Interface}
		if gateway := port.Status.Gateway; !gateway.IsUnspecified() {
			route.Via = gateway
		}
		want(route)
	}
}

func gatewayAddress(bridge string, prefix netip.Prefix) kernel.Address {
	ties := kernel.Ties{For: bridge, Requires: []reconcile.Need{linkNeed(bridge, "the address goes on that")}}
	return kernel.Address{Ties: ties, Link: bridge, Prefix: prefix}
}

// gatewayDriver reconciles the addresses on our bridges, where all are ours.
type gatewayDriver struct{ *kernel.AddressDriver }

func newGatewayDriver(host *kernel.Host, arp announcer) gatewayDriver {
	d := gatewayDriver{kernel.NewAddressDriver(host, func(a *kernel.Address, on *kernel.Link) bool {
		a.Ties = gatewayAddress(a.Link, a.Prefix).Ties
		return on.Own()
	})}
	set := d.Change
	d.Change = func(links kernel.Links, change reconcile.Change[kernel.Address]) error {
		if want := change.Want; want != nil && links.ByName[want.Link] != nil {
			arp.announce(links.ByName[want.Link].Index, gatewayHolding(want.Prefix.Addr()))
		}
		return set(links, change)
	}
	return d
}

// Conflicts keeps one subnet from being on two bridges.
func (gatewayDriver) Conflicts(leaving, want kernel.Address) bool {
	return leaving.Prefix.Overlaps(want.Prefix)
}
