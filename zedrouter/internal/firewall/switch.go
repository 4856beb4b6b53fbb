package firewall

import (
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/model/acl"
	"github.com/holdfast-edge/holdfast/internal/model/reserved"
	"github.com/holdfast-edge/holdfast/internal/model/site"
	"github.com/holdfast-edge/holdfast/internal/sys/nft"
)

func linkSet(name string) nft.Set { return newSet(nft.Bridge, name, nft.NoValues, nft.InLink) }

var (
	// switchLinks has the links in our bridges for switch networks, and portSide the links in nim's bridges of ports.
	switchLinks = linkSet("switch_links")
	portSide    = linkSet("port_side")
	trunks      = linkSet("trunks")
	// plainSenders and plainReceivers have the links whose ACLs allow frames that belong to no connection, such as non-IP ones.
	plainSenders   = linkSet("plain_senders")
	plainReceivers = linkSet("plain_receivers")
	claimedTags    = newSet(nft.Bridge, "claimed_tags", nft.Chains, nft.OutLink)

	switchSets = []nft.Set{switchLinks, portSide, trunks, plainSenders, plainReceivers, claimedTags, ipv4.seen, ipv6.seen, seenRates, learning}

	isTagged = nft.EtherType.Is(nft.Short(unix.ETH_P_8021Q)...)
)

// inner matches a frame's EtherType, with or without a VLAN tag.
func inner(etherType []byte) nft.Expr { return nft.InnerType.Is(etherType...) }

func dhcpBetween(v *ipVersion, from, to uint16) nft.Expr {
	return nft.All(inner(v.etherType), toPort(to), nft.SourcePort.Is(nft.Short(from)...))
}

// switchChains give each IP packet on a switch network an fwmark that names the apps whose ACLs apply to it. They accept
// or drop all other frames themselves.
func switchChains() []*nft.Object {
	isIPv6 := inner(ipv6.etherType)
	types := func(first, last byte) nft.Expr { return nft.All(isIPv6, icmp6Types(first, last)) }
	always := nft.All(unmark, nft.Return)
	return []*nft.Object{
		nft.Bridge.Chain("among_ports", nil,
			nft.NewRule("only passing", nft.PacketType.Is(unix.PACKET_OTHERHOST), nft.Untrack),
			nft.NewRule("judged in the network's own bridge", nft.Accept)),
		nft.Bridge.Chain("switch_in", nil, switchInRules()...),
		nft.Bridge.Chain("switch_out", nil,
			nft.NewRule("tagged, and not for a trunk", isTagged, trunks.Lacks(nft.OutLink), nft.Drop),
			nft.NewRule("ARP", inner(arpType), unmark, nft.Accept),
			nft.NewRule("from an app", hasSender, nft.Jump("switch_sender")),
			nft.NewRule("neighbour discovery", types(site.ListenerQuery, site.Redirect), nft.Accept),
			nft.NewRule("neighbour discovery", types(site.ListenerReport2, site.ListenerReport2), nft.Accept),
			nft.NewRule("learn a leased address", dhcpBetween(ipv4, acl.DHCPServerPort, acl.DHCPClientPort), learning.Dispatch(nft.OutGroup)),
			nft.NewRule("DHCP", dhcpBetween(ipv4, acl.DHCPServerPort, acl.DHCPClientPort), nft.Accept),
			nft.NewRule("DHCP", dhcpBetween(ipv6, acl.DHCP6ServerPort, acl.DHCP6ClientPort), nft.Accept),
			nft.NewRule("IP", inner(ipv4.etherType), nft.Goto("switch_receiver")),
			nft.NewRule("IP", isIPv6, nft.Goto("switch_receiver")),
			nft.NewRule("another protocol", plainReceivers.Has(nft.OutLink), nft.Accept),
			nft.NewRule("no rule allows it", nft.Drop)),
		nft.Bridge.Chain("switch_receiver", nil, nft.NewRule("known by its link", receiverMarks.Dispatch(nft.OutLink))),
		nft.Bridge.Chain("switch_sender", nil,
			nft.NewRule("speaks as a router", types(site.ListenerQuery, site.ListenerQuery), nft.Goto("switch_plain")),
			nft.NewRule("speaks as a router", types(site.RouterAdvertisement, site.RouterAdvertisement), nft.Goto("switch_plain")),
			nft.NewRule("speaks as a router", types(site.Redirect, site.Redirect), nft.Goto("switch_plain")),
			nft.NewRule("neighbour discovery", types(site.ListenerReport, site.NeighbourAdvertisement), always),
			nft.NewRule("neighbour discovery", types(site.ListenerReport2, site.ListenerReport2), always),
			nft.NewRule("DHCP", dhcpBetween(ipv4, acl.DHCPClientPort, acl.DHCPServerPort), always),
			nft.NewRule("DHCP", dhcpBetween(ipv6, acl.DHCP6ClientPort, acl.DHCP6ServerPort), always),
			nft.NewRule("IP", inner(ipv4.etherType), nft.Return),
			nft.NewRule("IP", isIPv6, nft.Return),
			nft.NewRule("another protocol", nft.Goto("switch_plain"))),
		nft.Bridge.Chain("switch_plain", nil,
			nft.NewRule("a rule allows it", plainSenders.Has(nft.InLink), always),
			nft.NewRule("no rule allows it", nft.Drop)),
		// The inet table clears the fwmark of each packet that it allows. A frame that still has an fwmark has bypassed the ACLs.
		nft.Bridge.Chain("judged", &nft.Hook{Number: unix.NF_INET_FORWARD, Priority: 100},
			nft.NewRule("not judged", ownMarkBits.IsNot(zero...), switchLinks.Has(nft.OutLink), nft.Drop)),
		nft.Bridge.Chain("input", &nft.Hook{Number: unix.NF_INET_LOCAL_IN, Priority: -200},
			nft.NewRule("the node has no part in this bridge", switchLinks.Has(nft.InLink), nft.Drop)),
		nft.Inet.Chain("judge_switched", nil, slices.Concat(
			rules(nft.NewRule("always passes", ownMarkBits.Is(zero...), nft.Accept)), errorRules(bothVersions),
			rules(nft.NewRule("the ACLs", nft.Jump("judge_links")), nft.NewRule("allowed", unmark, nft.Accept)))...),
	}
}

func switchInRules() (list []nft.Rule) {
	for _, outer := range []uint16{unix.ETH_P_8021AD, unix.ETH_P_QINQ1} {
		list = append(list, nft.NewRule("another kind of tag", nft.EtherType.Is(nft.Short(outer)...), nft.Drop))
	}
	for _, nested := range []uint16{unix.ETH_P_8021Q, unix.ETH_P_8021AD, unix.ETH_P_QINQ1} {
		list = append(list, nft.NewRule("nested tags", inner(nft.Short(nested)), nft.Drop))
	}
	return append(list,
		nft.NewRule("tagged, and not from a trunk", isTagged, trunks.Lacks(nft.InLink), nft.Drop),
		nft.NewRule("apps have no part in spanning tree", nft.DestinationMAC.Is(0x01, 0x80, 0xc2, 0, 0, 0), nft.Drop),
		nft.NewRule("learn an address", inner(arpType), learning.Dispatch(nft.InGroup)),
		nft.NewRule("learn an address", inner(ipv6.etherType), findsNeighbours, learning.Dispatch(nft.InGroup)),
		nft.NewRule("from an app", senderMarks.MarkBy(nft.InLink), nft.Accept),
		nft.NewRule("from a port", unmark, nft.Accept))
}

const claimedPrefix = "claimed_"

// bridgePort adds the rules that let a port's frames pass through nim's bridge for a switch network.
func (b *builder) bridgePort(n *site.Network, port site.BridgePort) {
	if port.Interface == "" {
		return
	}
	b.want(n.Bridge, portSide.Element(nft.Name(port.Interface)), paths.Element(nft.Name(port.Bridge), nft.Name(port.Bridge)))
	if port.Interface != port.Port.Interface || len(port.Port.Tags) == 0 {
		return
	}
	// Frames that arrive with these tags go to VLAN interfaces and never reach the bridge, so the bridge must not send any.
	var drops []nft.Rule
	for _, tag := range port.Port.Tags {
		drops = append(drops, nft.NewRule(fmt.Sprint("VLAN ", tag), isTagged, nft.Tag.Masked(0x0f, 0xff).Is(nft.Short(tag)...), nft.Drop))
	}
	chain := fmt.Sprintf("%s%08x", claimedPrefix, reserved.Hash(port.Interface)>>32)
	b.want(n.Bridge, nft.Bridge.Chain(chain, nil, drops...), claimedTags.Jump(chain, nft.Name(port.Interface)))
}
