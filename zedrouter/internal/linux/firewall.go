package linux

import (
	"hash/fnv"
	"strings"

	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/kernel"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/zedrouter/internal/nft"
)

// The rules that are the same for every site. They reach a network's or an app's own rules
// through sets and maps, so a packet meets no rule of an app that it has nothing to do with.

const (
	// stampTag is the top byte of the connection marks that we set. The rest says under which
	// rules the connection was allowed; once they change, it is judged again.
	stampTag = 0x68
	// floodMark plus a link's number marks a frame that the bridge floods to that link.
	floodMark = 0x68660000
	// provisionalMark marks a packet whose verdict does not hold for the rest of its connection.
	provisionalMark = 0x6867ffff

	dstNAT = 1 << 5 // IPS_DST_NAT
)

func newSet(family nft.Family, name string, values nft.Values, key ...nft.Field) nft.Set {
	return nft.Set{Family: family, Name: name, Key: key, Values: values}
}

var (
	apps        = newSet(nft.Inet, "apps", nft.NoValues, nft.Source)
	gateways    = newSet(nft.Inet, "gateways", nft.NoValues, nft.Source)
	ownGateways = newSet(nft.Inet, "own_gateways", nft.NoValues, nft.InLink, nft.Destination)
	portLinks   = newSet(nft.Inet, "ports", nft.NoValues, nft.InLink)
	// paths pairs each bridge with itself and with its ports.
	paths = newSet(nft.Inet, "paths", nft.NoValues, nft.InLink, nft.OutLink)
	// clients, servers and receivers lead to the ACLs of the two ends of a connection.
	clients   = newSet(nft.Inet, "clients", nft.Chains, nft.Client)
	servers   = newSet(nft.Inet, "servers", nft.Chains, nft.Server)
	receivers = newSet(nft.Inet, "receivers", nft.Chains, nft.Mark)
	// entrances leads from a link and one of the node's addresses to what is published there.
	entrances = newSet(nft.Inet, "entrances", nft.Chains, nft.InLink, nft.Destination)

	senders     = newSet(nft.Bridge, "senders", nft.NoValues, nft.InLink, nft.SourceMAC, nft.Source)
	stations    = newSet(nft.Bridge, "stations", nft.NoValues, nft.InLink, nft.SourceMAC)
	holders     = newSet(nft.Bridge, "holders", nft.NoValues, nft.OutLink, nft.Destination)
	floodMarks  = newSet(nft.Bridge, "flood_marks", nft.Marks, nft.OutLink)
	reflections = newSet(nft.Bridge, "reflections", nft.NoValues, nft.InLink, nft.OutLink)
	dhcpServers = newSet(nft.Bridge, "dhcp_servers", nft.NoValues, nft.Destination)
)

var (
	topHalf   = nft.Word(0xffff0000)
	ownGroups = nft.Word(kernel.LinkGroup)
	// groupMask makes one of our two groups.
	groupMask = nft.Word(^uint32(kernel.LinkGroup ^ kernel.LeavingLinkGroup))

	fromApps    = nft.InGroup.Masked(groupMask...).Is(ownGroups...)
	notFromApps = nft.InGroup.Masked(groupMask...).IsNot(ownGroups...)
	toApps      = nft.OutGroup.Masked(groupMask...).Is(ownGroups...)
	notToApps   = nft.OutGroup.Masked(groupMask...).IsNot(ownGroups...)
	notFromNode = nft.InLink.IsNot(nft.Name("lo")...)

	isIPv4    = nft.IPVersion.Is(unix.NFPROTO_IPV4)
	isTCP     = nft.Transport.Is(byte(config.TCP))
	isUDP     = nft.Transport.Is(byte(config.UDP))
	ipFrame   = nft.EtherType.Is(nft.Short(unix.ETH_P_IP)...)
	arpFrame  = nft.EtherType.Is(nft.Short(unix.ETH_P_ARP)...)
	published = nft.Status.HasAny(nft.Word(dstNAT)...)
	untracked = nft.State.HasAny(nft.Word(expr.CtStateBitINVALID | expr.CtStateBitUNTRACKED)...)
	isReply   = nft.Direction.Is(nft.Reply)

	dnsPort = nft.Short(53)
	judge   = nft.Goto("judge")
)

var forwardingNeed = nft.Inet.ChainNeed("forward", "the node must not route between its ports")

func (w *builder) baseFirewall() {
	w.want("", nft.Inet.Table(), nft.Bridge.Table())
	for _, set := range []nft.Set{
		apps, gateways, ownGateways, portLinks, paths, clients, servers, receivers, entrances,
		senders, stations, holders, floodMarks, reflections, dhcpServers,
	} {
		w.want("", set.Object())
	}
	w.want("", bridgeChains()...)
	w.want("", natChains()...)

	// What passed while a chain could not be written must be judged again once it can.
	sum := fnv.New64a()
	_, _ = sum.Write([]byte(strings.Join(w.failedChains, "\n")))
	state := (w.verdicts + sum.Sum64()) * 0x9e3779b97f4a7c15
	stamp := stampTag<<24 | uint32(state>>40)
	allowed := nft.NewRule("allowed under these rules", nft.ConnectionMark.Is(nft.Word(stamp)...), nft.Accept)
	w.want("", judgeChains(stamp)...)
	w.want("", forwardChains(allowed, w.router)...)
	w.want("", nodeChains(allowed)...)
}

// bridgeChains let an app send only IPv4 and ARP from its own addresses, and receive only what
// is meant for it. So an address identifies an app in the inet table.
func bridgeChains() []*nft.Object {
	dhcp := nft.All(ipFrame, isUDP, nft.DestinationPort.Is(nft.Short(67)...), stations.Has(nft.InLink, nft.SourceMAC))
	return []*nft.Object{
		nft.Bridge.Chain("prerouting", &nft.Hook{Number: unix.NF_INET_PRE_ROUTING, Priority: -300},
			nft.NewRule("not an app", notFromApps, nft.Accept),
			nft.NewRule("tagged or not IPv4", nft.EtherType.IsNot(nft.Short(unix.ETH_P_IP)...),
				nft.EtherType.IsNot(nft.Short(unix.ETH_P_ARP)...), nft.Drop),
			nft.NewRule("own address", ipFrame, senders.Has(nft.InLink, nft.SourceMAC, nft.Source), nft.Accept),
			nft.NewRule("own ARP", arpFrame, senders.Has(nft.InLink, nft.SourceMAC, nft.ARPSender),
				stations.Has(nft.InLink, nft.ARPSenderMAC), nft.Accept),
			nft.NewRule("ARP probe", arpFrame, nft.ARPSender.Is(0, 0, 0, 0), stations.Has(nft.InLink, nft.SourceMAC), nft.Accept),
			nft.NewRule("DHCP broadcast", dhcp, nft.Destination.Is(255, 255, 255, 255), nft.Accept),
			nft.NewRule("DHCP renewal", dhcp, dhcpServers.Has(nft.Destination), nft.Accept),
			nft.NewRule("forged", nft.Drop)),
		nft.Bridge.Chain("forward", &nft.Hook{Number: unix.NF_INET_FORWARD, Priority: -200},
			nft.NewRule("not for an app", notToApps, nft.Accept),
			nft.NewRule("only the node serves DHCP", ipFrame, isUDP, nft.DestinationPort.Between(67, 68), nft.Drop),
			nft.NewRule("for this app", ipFrame, holders.Has(nft.OutLink, nft.Destination), nft.Accept),
			nft.NewRule("back to its sender", reflections.Has(nft.InLink, nft.OutLink), nft.Drop),
			nft.NewRule("ARP", arpFrame, nft.Accept),
			nft.NewRule("broadcast", ipFrame, nft.PacketType.Is(unix.PACKET_BROADCAST), floodMarks.MarkBy(nft.OutLink), nft.Accept),
			nft.NewRule("multicast", ipFrame, nft.PacketType.Is(unix.PACKET_MULTICAST), floodMarks.MarkBy(nft.OutLink), nft.Accept),
			nft.NewRule("for another app", nft.Drop)),
	}
}

func natChains() []*nft.Object {
	fromApp := nft.All(isIPv4, apps.Has(nft.Source))
	return []*nft.Object{
		nft.Inet.Chain("publish", &nft.Hook{NAT: true, Number: unix.NF_INET_PRE_ROUTING, Priority: -100},
			nft.NewRule("published ports", isIPv4, entrances.Dispatch(nft.InLink, nft.Destination))),
		nft.Inet.Chain("publish_to_node", &nft.Hook{NAT: true, Number: unix.NF_INET_LOCAL_OUT, Priority: -100},
			nft.NewRule("published ports", isIPv4, entrances.Dispatch(nft.OutLink, nft.Destination))),
		nft.Inet.Chain("source_nat", &nft.Hook{NAT: true, Number: unix.NF_INET_POST_ROUTING, Priority: 100},
			nft.NewRule("to the outside", notToApps, fromApp, nft.Masquerade),
			nft.NewRule("hairpin", published, fromApp, nft.Masquerade)),
	}
}

// judgeChains run the ACLs. An ACL drops, or returns to allow.
func judgeChains(stamp uint32) []*nft.Object {
	dropUntracked := nft.NewRule("part of no connection", untracked, nft.Drop)
	clientACL := nft.NewRule("the client's ACL", clients.Dispatch(nft.Client))
	return []*nft.Object{
		nft.Inet.Chain("judge", nil, dropUntracked,
			nft.NewRule("an error about a connection", nft.Transport.Is(byte(config.ICMP)),
				nft.State.HasAny(nft.Word(expr.CtStateBitRELATED)...), nft.Accept),
			clientACL,
			nft.NewRule("the server's ACL", servers.Dispatch(nft.Server)),
			nft.NewRule("allowed for now", nft.Mark.Is(nft.Word(provisionalMark)...), nft.SetMark(0), nft.Accept),
			nft.NewRule("allowed", nft.SetConnectionMark(stamp), nft.Accept)),
		// The copies of a flooded frame share one connection, so none may stamp it.
		nft.Inet.Chain("judge_flooded", nil, dropUntracked,
			nft.NewRule("a reply has one receiver", isReply, nft.Drop),
			nft.NewRule("the receiver's ACL", receivers.Dispatch(nft.Mark)), clientACL,
			nft.NewRule("allowed", nft.SetMark(0), nft.Accept)),
	}
}

func forwardChains(allowed nft.Rule, router bool) []*nft.Object {
	fromPort := portLinks.Has(nft.InLink)
	forward := []nft.Rule{
		nft.NewRule("flooded", nft.Mark.Masked(topHalf...).Is(nft.Word(floodMark)...), nft.Goto("judge_flooded")),
		allowed,
		nft.NewRule("from an app", fromApps, nft.Goto("outbound")),
		nft.NewRule("to an app", toApps, nft.Goto("inbound")),
		nft.NewRule("within a port that is a bridge", paths.Has(nft.InLink, nft.OutLink), nft.Accept),
		nft.NewRule("between ports", fromPort, portLinks.Has(nft.OutLink), nft.Drop),
	}
	if !router {
		forward = append(forward, nft.NewRule("ports forward only for apps", fromPort,
			nft.State.HasAny(nft.Word(expr.CtStateBitNEW)...), nft.Status.Masked(nft.Word(dstNAT)...).Is(nft.Word(0)...), nft.Drop))
	}
	return []*nft.Object{
		nft.Inet.Chain("prerouting", &nft.Hook{Number: unix.NF_INET_PRE_ROUTING, Priority: -300},
			nft.NewRule("an app's address from outside", notFromApps, isIPv4, apps.Has(nft.Source), notFromNode, nft.Drop)),
		nft.Inet.Chain("forward", &nft.Hook{Number: unix.NF_INET_FORWARD}, forward...),
		nft.Inet.Chain("outbound", nil,
			nft.NewRule("within the network or to its port", isIPv4, paths.Has(nft.InLink, nft.OutLink), judge),
			nft.NewRule("hairpin", toApps, published, judge),
			nft.NewRule("networks are isolated", nft.Drop)),
		nft.Inet.Chain("inbound", nil,
			nft.NewRule("not from the network's port", paths.Lacks(nft.OutLink, nft.InLink), nft.Drop),
			nft.NewRule("reply", isReply, judge),
			nft.NewRule("published port", published, judge),
			nft.NewRule("apps are behind NAT", nft.Drop)),
	}
}

// nodeChains put the ACLs between apps and the node itself.
func nodeChains(allowed nft.Rule) []*nft.Object {
	toResolver := nft.All(nft.DestinationPort.Is(dnsPort...), isIPv4, ownGateways.Has(nft.InLink, nft.Destination))
	fromResolver := nft.All(nft.SourcePort.Is(dnsPort...), isIPv4, gateways.Has(nft.Source))
	const unreachable, reset = 3, 4
	return []*nft.Object{
		nft.Inet.Chain("input", &nft.Hook{Number: unix.NF_INET_LOCAL_IN}, allowed,
			nft.NewRule("another network's gateway", isIPv4, gateways.Has(nft.Destination),
				ownGateways.Lacks(nft.InLink, nft.Destination), notFromNode, nft.Drop),
			nft.NewRule("not from an app", notFromApps, nft.Accept),
			nft.NewRule("DHCP", isUDP, nft.DestinationPort.Is(nft.Short(67)...), nft.Accept),
			nft.NewRule("DNS", isUDP, toResolver, nft.Accept),
			nft.NewRule("DNS", isTCP, toResolver, nft.Accept),
			nft.NewRule("to the node", judge)),
		nft.Inet.Chain("output", &nft.Hook{Number: unix.NF_INET_LOCAL_OUT},
			nft.NewRule("to an app", isIPv4, apps.Has(nft.Destination), nft.Goto("from_node"))),
		nft.Inet.Chain("from_node", nil,
			// While zedrouter restarts, a client that hears nothing asks again; a refusal would fail it.
			nft.NewRule("DNS refusal", isTCP, fromResolver, nft.TCPFlags.HasAny(reset), nft.Drop),
			nft.NewRule("DNS refusal", nft.Transport.Is(byte(config.ICMP)), nft.ICMPType.Is(unreachable),
				nft.DialledPort.Is(dnsPort...), gateways.Has(nft.Dialled), nft.Drop),
			allowed,
			nft.NewRule("DNS", isUDP, fromResolver, nft.Accept),
			nft.NewRule("DNS", isTCP, fromResolver, nft.Accept),
			nft.NewRule("DHCP", isUDP, nft.SourcePort.Is(nft.Short(67)...), nft.Accept),
			nft.NewRule("from the node", judge)),
	}
}
