package ovs

import (
	"fmt"
	"net/netip"
	"slices"

	of "github.com/digitalocean/go-openvswitch/ovs"

	"github.com/holdfast-edge/holdfast/internal/model/reserved"
	"github.com/holdfast-edge/holdfast/internal/model/site"
	"github.com/holdfast-edge/holdfast/internal/proto/advertise"
)

const linkLocal = "fe80::/10"

// local adds a local network, whose uplink port leads to its gateway.
func (p *Pipeline) local(n *site.Network) {
	gateway, here := uplinkPort(n), matches{network.is(n.Number)}
	enter := func(port int) actions { return actions{network.set(n.Number), sender.set(port), onLocal.set()} }
	fromGateway := matches{of.InPortMatch(gateway), untagged}
	// For hairpin NAT the gateway's bridge sends frames back to the port that they came from, including flooded ones.
	p.add(classify, 3, fromGateway.and(multicast, field("dl_src", n.GatewayMAC())), append(enter(gateway), prefilter.next())...)
	p.add(classify, 2, fromGateway.and(multicast))
	p.add(classify, 1, fromGateway, append(enter(gateway), prefilter.next())...)
	p.add(macLookup, 3, here.and(field("dl_dst", n.GatewayMAC())), receiver.set(gateway))
	p.output(n, matches{receiver.is(gateway)}, of.Output(gateway))
	// Connections that are opened from the gateway's side are already filtered by nftables, which alone knows the port before DNAT.
	p.add(clientACL, topPriority+2, matches{client.is(gateway)}, deliver.next())
	for _, address := range n.Gateways() {
		v := versionOf(address.Addr())
		for _, protocol := range []int{6, 17} {
			p.add(clientACL, topPriority+1, here.and(v.is, tracked, client.isApp(), server.is(gateway),
				field("ct_"+v.destination, address.Addr()), field("ct_nw_proto", protocol), field("ct_tp_dst", 53)), deliver.next())
		}
	}
	p.neighbours(n)
	if p.routerShortcuts(n); !n.HasRouter() {
		p.returnThroughGateway(n)
	}
	for _, i := range n.Members {
		port := appPort(i)
		p.add(classify, 1, matches{of.InPortMatch(port), untagged}, append(enter(port), sourceCheck.next())...)
		p.output(n, matches{receiver.is(port)}, of.Output(port))
		p.preventSpoofing(i)
		if !n.HasRouter() && i.Filter().ReadsDestination() {
			// Another program's DNAT may change the destination, so nftables filters what such an app opens through the gateway.
			p.add(clientACL, topPriority+1, matches{tracked, client.is(port), server.is(gateway)}, deliver.next())
		}
		// Unless the app is a router, a packet must be for the app's own address, which is the one that the ACLs have checked.
		toApp := here.and(field("dl_dst", i.Allocation.MAC))
		if i.App.Router {
			p.add(macLookup, 2, toApp, receiver.set(port))
			continue
		}
		p.add(macLookup, 2, toApp.and(receiverExempt.isSet()), receiver.set(port))
		for _, address := range i.Allocation.Addresses() {
			v := versionOf(address)
			p.add(macLookup, 2, toApp.and(receiverExempt.isUnset(), v.is, field(v.destination, address)), receiver.set(port))
		}
	}
}

// returnThroughGateway sends a connection's replies and ICMP errors to the gateway if its requests come from there with an app's address,
// as after another program's DNAT. Only the kernel's conntrack can undo that DNAT. The mark of the connection in OVS follows the latest
// request, because the client may later use the same ports for a direct connection.
func (p *Pipeline) returnThroughGateway(n *site.Network) {
	const request, marked, unmarked = literal("ct_state=+trk-inv-rel-rpl"), literal("ct_mark=1/1"), literal("ct_mark=0/1")
	setMark := func(mark int) actions {
		commit := literal(fmt.Sprintf("clone(ct(commit,zone=%d,exec(set_field:%d->ct_mark)))", reserved.FirstOVSZone+n.Number, mark))
		return append(actions{commit}, toACLs...)
	}
	for _, address := range n.Gateways() {
		v := versionOf(address.Addr())
		here := matches{network.is(n.Number), v.is}
		p.add(conntrack, 2, here.and(request, unmarked, sender.is(uplinkPort(n)), field(v.source, address.Masked())), setMark(1)...)
		p.add(conntrack, 2, here.and(request, marked, sender.isApp()), setMark(0)...)
		for state, then := range map[literal]actions{"ct_state=+trk-inv-rel+rpl": toACLs, "ct_state=+trk-inv+rel+rpl": bypassACLs} {
			p.add(conntrack, 3, here.and(state, marked, sender.isApp()), append(actions{of.SetField(n.GatewayMAC().String(), "eth_dst")}, then...)...)
		}
	}
}

// routerShortcuts sends packets that the gateway would route to a router app straight there. The gateway would see only one
// direction of such a connection, and so could not filter it.
func (p *Pipeline) routerShortcuts(n *site.Network) {
	if !slices.ContainsFunc(n.Routes, func(r *site.Route) bool { return r.Router != nil }) {
		return
	}
	routers := map[netip.Prefix]*site.Interface{}
	for _, connected := range n.Connected() {
		routers[connected.To] = nil
	}
	for _, r := range slices.Backward(n.Routes) {
		routers[r.To] = r.Router
	}
	for _, gateway := range n.Gateways() {
		routers[gateway.Masked()] = nil
	}
	for to, router := range routers {
		v, then := versionOf(to.Addr()), actions{receiver.set(uplinkPort(n))}
		if router != nil {
			then = actions{of.SetField(router.Allocation.MAC.String(), "eth_dst"), receiver.set(appPort(router))}
		}
		p.add(macLookup, 10+to.Bits(), matches{
			network.is(n.Number), sender.isApp(), receiverExempt.isUnset(), field("dl_dst", n.GatewayMAC()), v.is, field(v.destination, to),
		}, then...)
	}
}

// preventSpoofing lets an app send only from its own MAC and addresses.
func (p *Pipeline) preventSpoofing(i *site.Interface) {
	from := matches{sender.is(appPort(i))}
	own, pass := from.and(field("dl_src", i.Allocation.MAC)), prefilter.next()
	toGateway := actions{receiver.set(uplinkPort(i.Net)), deliver.next()}
	// A router app may send from any address.
	allowRouter := func(protocol literal) {
		if i.App.Router {
			p.add(sourceCheck, 7, from.and(protocol), p.learnMAC(i.Net, appPort(i), netip.Addr{}), pass)
		}
	}
	if address := i.Allocation.IP; address.IsValid() {
		allowRouter(ipv4.is)
		allowRouter(arp)
		for _, to := range []netip.Addr{netip.AddrFrom4([4]byte{255, 255, 255, 255}), i.Net.Gateway} {
			p.add(sourceCheck, 9, own.and(ipv4.udp, of.TransportDestinationPort(ipv4.dhcpServer), field("nw_dst", to)), toGateway...)
		}
		p.add(sourceCheck, 2, own.and(ipv4.is, field("nw_src", address)), pass)
		p.add(sourceCheck, 2, own.and(arp, field("arp_spa", address), field("arp_sha", i.Allocation.MAC)), pass)
		p.add(sourceCheck, 2, own.and(arp, field("arp_spa", "0.0.0.0")), pass)
	}
	if address := i.Allocation.IP6; address.IsValid() {
		allowRouter(ipv6.is)
		p.add(sourceCheck, 9, from.and(icmp6(site.RouterAdvertisement)...))
		p.add(sourceCheck, 9, own.and(icmp6(site.RouterSolicitation)...), toGateway...)
		p.add(sourceCheck, 9, own.and(ipv6.udp, of.TransportDestinationPort(ipv6.dhcpServer), field("ipv6_src", linkLocal)), toGateway...)
		p.add(sourceCheck, 6, from.and(icmp6(site.Redirect)...))
		p.add(sourceCheck, 6, from.and(ipv6.is, field("ipv6_src", advertise.Router)))
		advertisement := own.and(icmp6(site.NeighbourAdvertisement)...).and(field("icmp_code", 0))
		p.add(sourceCheck, 5, advertisement.and(field("nd_target", advertise.Router)))
		for _, source := range []string{address.String(), linkLocal, "::"} {
			p.add(sourceCheck, 4, advertisement.and(field("ipv6_src", source), field("nd_target", address)), pass)
			p.add(sourceCheck, 4, advertisement.and(field("ipv6_src", source), field("nd_target", linkLocal)), pass)
			p.add(sourceCheck, 4, own.and(icmp6(site.NeighbourSolicitation)...).and(field("ipv6_src", source)), pass)
		}
		p.add(sourceCheck, 3, from.and(icmp6(site.NeighbourAdvertisement)...))
		p.add(sourceCheck, 2, own.and(ipv6.is, field("ipv6_src", address)), pass)
	}
}
