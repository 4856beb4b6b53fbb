package firewall

import (
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/model/acl"
	"github.com/holdfast-edge/holdfast/internal/model/site"
	"github.com/holdfast-edge/holdfast/internal/proto/advertise"
	"github.com/holdfast-edge/holdfast/internal/sys/nft"
)

var (
	arpType   = nft.Short(unix.ETH_P_ARP)
	arpFrame  = nft.EtherType.Is(arpType...)
	ownMAC    = stations.Has(nft.InLink, nft.SourceMAC)
	linkLocal = netip.MustParsePrefix("fe80::/10")
)

func toPort(port uint16) nft.Expr { return nft.All(isUDP, nft.DestinationPort.Is(nft.Short(port)...)) }

// bridgeChains let an app on a local network send only from its own addresses, and receive only
// what is meant for it. So an address identifies an app in the inet table.
func (f features) bridgeChains() []*nft.Object {
	chains := []*nft.Object{
		nft.Bridge.Chain("prerouting", &nft.Hook{Number: unix.NF_INET_PRE_ROUTING, Priority: -300}, f.senderRules()...),
		nft.Bridge.Chain("forward", &nft.Hook{Number: unix.NF_INET_FORWARD, Priority: -200}, f.receiverRules()...),
	}
	if f.ipv6 {
		chains = append(chains, discoveryChains()...)
	}
	return chains
}

func (f features) senderRules() []nft.Rule {
	dhcp := nft.All(ipv4.frame, toPort(acl.DHCPServerPort), ownMAC)
	return slices.Concat(
		when(f.switches, nft.NewRule("in a bridge of ports", portSide.Has(nft.InLink), nft.Goto("among_ports"))),
		rules(nft.NewRule("not an app", notFromApps, nft.Accept)),
		when(f.switches, nft.NewRule("on a switch network", switchLinks.Has(nft.InLink), nft.Goto("switch_in"))),
		when(f.routers, nft.NewRule("known by its link", senderMarks.MarkBy(nft.InLink))),
		when(f.ipv6, nft.NewRule("only the node advertises", ipv6.frame, icmp6Types(site.RouterAdvertisement, site.RouterAdvertisement), nft.Drop)),
		when(f.routers, nft.NewRule("a router", routers.Has(nft.InLink, nft.EtherType), nft.Accept)),
		rules(nft.NewRule("own address", ipv4.frame, ipv4.senders.Has(nft.InLink, nft.SourceMAC, ipv4.Source), nft.Accept)),
		when(f.ipv6, nft.NewRule("IPv6", ipv6.frame, ownMAC, nft.Goto("sender6"))),
		rules(
			nft.NewRule("own ARP", arpFrame, ipv4.senders.Has(nft.InLink, nft.SourceMAC, nft.ARPSender),
				stations.Has(nft.InLink, nft.ARPSenderMAC), nft.Accept),
			nft.NewRule("ARP probe", arpFrame, nft.ARPSender.Is(0, 0, 0, 0), ownMAC, nft.Accept),
			nft.NewRule("DHCP broadcast", dhcp, ipv4.Destination.Is(255, 255, 255, 255), nft.Accept),
			nft.NewRule("DHCP renewal", dhcp, dhcpServers.Has(ipv4.Destination), nft.Accept),
			nft.NewRule("forged, tagged or of another protocol", nft.Drop)))
}

// discoveryChains let an app use a link-local address, but only for neighbour discovery and DHCPv6.
func discoveryChains() []*nft.Object {
	router := advertise.Router.AsSlice()
	return []*nft.Object{
		nft.Bridge.Chain("sender6", nil,
			nft.NewRule("a redirection", ipv6.frame, icmp6Types(site.Redirect, site.Redirect), nft.Drop),
			nft.NewRule("a claim to an address", ipv6.frame, icmp6Types(site.NeighbourAdvertisement, site.NeighbourAdvertisement), nft.Jump("claim6")),
			nft.NewRule("own address", ipv6.frame, ipv6.senders.Has(nft.InLink, nft.SourceMAC, ipv6.Source), nft.Accept),
			nft.NewRule("the node's address", ipv6.frame, ipv6.Source.Is(router...), nft.Drop),
			nft.NewRule("link-local", ipv6.frame, ipv6.Source.Within(linkLocal), nft.Goto("discovery6")),
			nft.NewRule("no address yet", ipv6.frame, ipv6.Source.Is(make([]byte, 16)...), nft.Goto("discovery6")),
			nft.NewRule("forged", nft.Drop)),
		nft.Bridge.Chain("claim6", nil,
			nft.NewRule("own address", ipv6.senders.Has(nft.InLink, nft.SourceMAC, nft.NDTarget), nft.Return),
			nft.NewRule("link-local", nft.NDTarget.Within(linkLocal), nft.NDTarget.IsNot(router...), nft.Return),
			nft.NewRule("forged", nft.Drop)),
		nft.Bridge.Chain("discovery6", nil,
			nft.NewRule("neighbour discovery", icmp6Types(site.ListenerReport, site.NeighbourAdvertisement), nft.Accept),
			nft.NewRule("DHCP", toPort(acl.DHCP6ServerPort), nft.Accept),
			nft.NewRule("not from the app's address", nft.Drop)),
	}
}

func (f features) receiverRules() []nft.Rule {
	flood := func(note string, kind byte) []nft.Rule {
		flooded := nft.PacketType.Is(kind)
		return append(rules(nft.NewRule(note, flooded, floodMarks.MarkBy(nft.OutLink), nft.Accept)),
			when(f.routers, nft.NewRule(note, flooded, hasSender, hasReceiver, nft.Accept))...)
	}
	return slices.Concat(
		when(f.switches,
			nft.NewRule("VLANs that have their own interface", claimedTags.Dispatch(nft.OutLink)),
			nft.NewRule("in a bridge of ports", portSide.Has(nft.OutLink), nft.Accept)),
		rules(nft.NewRule("not for an app", notToApps, nft.Accept)),
		when(f.switches, nft.NewRule("on a switch network", switchLinks.Has(nft.OutLink), nft.Goto("switch_out"))),
		rules(nft.NewRule("only the node serves DHCP", ipv4.frame, isUDP, nft.DestinationPort.Between(acl.DHCPServerPort, acl.DHCPClientPort), nft.Drop)),
		when(f.ipv6, nft.NewRule("only the node serves DHCP", ipv6.frame, isUDP, nft.DestinationPort.Between(acl.DHCP6ClientPort, acl.DHCP6ServerPort), nft.Drop)),
		when(f.routers, nft.NewRule("known by its link", nft.EtherType.IsNot(arpType...), receiverMarks.Dispatch(nft.OutLink))),
		each(f.versions, func(v *ipVersion) []nft.Rule {
			return rules(nft.NewRule("for this app", v.frame, v.receivers.Has(nft.OutLink, v.Destination), nft.Accept))
		}),
		// In hairpin mode the bridge also floods a frame to the link that it came from. Only a router app can send from another MAC.
		when(f.routers, nft.NewRule("back to its sender", reflections.Has(nft.InLink, nft.OutLink), nft.Drop)),
		rules(nft.NewRule("back to its sender", stations.Has(nft.OutLink, nft.SourceMAC), nft.Drop), nft.NewRule("ARP", arpFrame, nft.Accept)),
		when(f.ipv6, nft.NewRule("neighbour discovery", ipv6.frame, findsNeighbours, nft.Accept)),
		when(f.routers, nft.NewRule("for a router", routers.Has(nft.OutLink, nft.EtherType), nft.Accept)),
		flood("broadcast", unix.PACKET_BROADCAST), flood("multicast", unix.PACKET_MULTICAST),
		rules(nft.NewRule("for another app", nft.Drop)))
}
