package firewall

import (
	"cmp"
	"slices"

	"github.com/holdfast-edge/holdfast/internal/model/reserved"
	"github.com/holdfast-edge/holdfast/internal/model/site"
	"github.com/holdfast-edge/holdfast/internal/sys/nft"
	"github.com/holdfast-edge/holdfast/pkg/config"
)

func (b *builder) localNetwork(n *site.Network) {
	bridge := nft.Name(n.Bridge)
	b.want(n.Bridge, paths.Element(bridge, bridge))
	for _, gateway := range n.Gateways() {
		v, ip := versionOf(gateway.Addr()), gateway.Addr().AsSlice()
		if b.want(n.Bridge, v.gateways.Element(ip), v.ownGateways.Element(bridge, ip)); v == ipv4 {
			b.want(n.Bridge, dhcpServers.Element(ip))
		}
		for _, domain := range watchedDomains(n) {
			b.want(n.Bridge, hostSet(n.Bridge, domain, v).Object())
		}
		b.wantNeighbours(n, v)
		for _, protocol := range DNSProtocols {
			if b.TakenDNS[DNSEndpoint{gateway.Addr(), protocol}] {
				b.redirectDNS(n.Bridge, gateway.Addr(), protocol)
			}
		}
	}
	b.features.ipv6 = b.features.ipv6 || n.Subnet6.IsValid()
	for _, port := range n.Ports {
		b.verdicts += reserved.Hash(n.Bridge + " " + port.Selector())
	}
	if n.HasRouter() {
		b.features.routers = true
		b.want(n.Bridge, routerBridges.Element(bridge))
		b.conntrackZone(n, routerZoneRules(n)...)
	}
}

func (b *builder) wantNeighbours(n *site.Network, v *ipVersion) {
	set, addresses := neighbourSet(n.Bridge, v), n.Neighbours()
	if len(addresses) > 0 {
		b.want(n.Bridge, set.Object())
	}
	for _, address := range addresses {
		if element := set.Element(address.AsSlice()); versionOf(address) == v {
			b.want(n.Bridge, element)
			b.verdicts += element.Digest()
		}
	}
}

func zoneOf(n *site.Network) uint16 { return reserved.FirstLinuxZone + uint16(n.Number) }

func setZone(n *site.Network) nft.Expr { return nft.SetZone(zoneOf(n)) }

func (b *builder) conntrackZone(n *site.Network, list ...nft.Rule) {
	b.want(n.Bridge, nft.Inet.Chain(n.Bridge+"_zone", nil, list...), zones.Jump(n.Bridge+"_zone", nft.Name(n.Bridge)))
}

// routerZoneRules put traffic between apps in the network's own conntrack zone. A router app may forward the same packet
// to a port, and NAT is decided only the first time that a zone sees a connection.
func routerZoneRules(n *site.Network) []nft.Rule {
	mac := n.GatewayMAC()
	list := rules(nft.NewRule("bridged", nft.DestinationMAC.IsNot(mac[:]...), setZone(n), nft.Return))
	var routes []*site.Route
	for _, gateway := range n.Gateways() {
		routes = append(routes, &site.Route{Route: config.Route{To: gateway.Masked()}})
	}
	routes = append(routes, n.Routes...)
	slices.SortStableFunc(routes, func(a, b *site.Route) int { return cmp.Compare(b.To.Bits(), a.To.Bits()) })
	for _, r := range routes {
		v := versionOf(r.To.Addr())
		if match := nft.All(v.is, v.Destination.Within(r.To)); r.Router != nil {
			list = append(list, nft.NewRule("routed to an app", match, setZone(n), nft.Return))
		} else {
			list = append(list, nft.NewRule("routed elsewhere", match, nft.Return))
		}
	}
	return list
}

// HostSet is the set of the addresses that a host rule's domain has resolved to, in one IP version.
type HostSet struct {
	Name string
	IPv6 bool
}

// HostSets returns the sets of each domain that the rules on a network name.
func HostSets(n *site.Network) map[string][]HostSet {
	sets := map[string][]HostSet{}
	for _, domain := range watchedDomains(n) {
		for _, v := range versionsOf(n.Network) {
			sets[domain] = append(sets[domain], HostSet{hostSet(n.Bridge, domain, v).Name, v == ipv6})
		}
	}
	return sets
}

// ovsLinks has the links that OVS switches. The node's own IP stack must not take their frames, of which the userspace
// datapath only gets copies.
var ovsLinks = newSet(nft.Inet, "ovs_links", nft.NoValues, nft.InLink)

func (b *builder) network(n *site.Network) {
	if n.Routed() {
		b.localNetwork(n)
	} else if n.Backend == config.Linux {
		b.features.switches = true
		b.want(n.Bridge, switches.Element(nft.Name(n.Bridge)))
		b.conntrackZone(n, nft.NewRule("its addresses are its own", setZone(n)))
	}
	switch {
	case n.Tunnelled():
		b.overlay(n)
	case n.BridgesPorts() && n.Port != "", n.Routed() && n.Backend == config.OVS:
		b.uplink(n)
	}
	b.features.flowLog = b.LogsFlows(n)
	b.features.ovs = b.features.ovs || n.Backend == config.OVS && len(n.Members) > 0
}

// uplink adds the rules that let frames pass on the veth pair between a switch network and its ports, or between OVS and
// a local network's bridge.
func (b *builder) uplink(n *site.Network) {
	switchEnd, bridgeEnd := n.UplinkNames()
	b.features.switches = true
	if b.want(switchEnd, portSide.Element(nft.Name(bridgeEnd))); n.Backend == config.OVS {
		b.features.ovs = true
		b.want(switchEnd, ovsLinks.Element(nft.Name(switchEnd)))
	} else if b.want(switchEnd, switchLinks.Element(nft.Name(switchEnd)), plainReceivers.Element(nft.Name(switchEnd))); n.VLAN == 0 {
		b.want(switchEnd, trunks.Element(nft.Name(switchEnd)))
	}
	for _, port := range n.BridgePorts {
		b.bridgePort(n, port)
	}
}
