package firewall

import (
	"hash/fnv"
	"slices"
	"strings"

	"github.com/google/nftables/expr"

	"github.com/holdfast-edge/holdfast/internal/model/reserved"
	"github.com/holdfast-edge/holdfast/internal/sys/nft"
	"github.com/holdfast-edge/holdfast/pkg/config"
)

// The base chains are the same for all sites that use the same features. They reach a network's or an app's own rules
// through sets and verdict maps, so a packet never meets the rules of an unrelated app.
//
// An app is identified by its IP address wherever it cannot forge that address. On a switch network, and on a local network that has a
// router app, it is identified by its link, whose number travels in the packet's fwmark.

// senderAndKubeProxyBits are the bits of the fwmark that stay when a receiver or a route number is written to it.
const senderAndKubeProxyBits = reserved.SenderBits | reserved.KubeProxyBits

func newSet(family nft.Family, name string, values nft.Values, key ...nft.Field) nft.Set {
	return nft.Set{Family: family, Name: name, Key: key, Values: values}
}

var (
	portLinks = newSet(nft.Inet, "ports", nft.NoValues, nft.InLink)
	// paths has the pairs of links that may forward to each other: each bridge with itself and with its ports.
	paths = newSet(nft.Inet, "paths", nft.NoValues, nft.InLink, nft.OutLink)
	// uplinked has the bridges of the local networks that have a port.
	uplinked = newSet(nft.Inet, "uplinked", nft.NoValues, nft.InLink)
	// receivers maps a flooded frame's fwmark to the ACL of the app that the copy is for.
	receivers = newSet(nft.Inet, "receivers", nft.Chains, nft.Mark)
	// switches and routerBridges have the bridges whose apps are identified by their links.
	switches      = newSet(nft.Inet, "switches", nft.NoValues, nft.InLink)
	routerBridges = newSet(nft.Inet, "router_bridges", nft.NoValues, nft.InLink)
	zones         = newSet(nft.Inet, "zones", nft.Chains, nft.InLink)
	// linkClients and linkServers map the sender's or receiver's part of an fwmark to that link's ACLs.
	linkClients = newSet(nft.Inet, "link_clients", nft.Chains, nft.Mark)
	linkServers = newSet(nft.Inet, "link_servers", nft.Chains, nft.Mark)

	stations      = newSet(nft.Bridge, "stations", nft.NoValues, nft.InLink, nft.SourceMAC)
	floodMarks    = newSet(nft.Bridge, "flood_marks", nft.Marks, nft.OutLink)
	reflections   = newSet(nft.Bridge, "reflections", nft.NoValues, nft.InLink, nft.OutLink)
	dhcpServers   = newSet(nft.Bridge, "dhcp_servers", nft.NoValues, ipv4.Destination)
	senderMarks   = newSet(nft.Bridge, "sender_marks", nft.Marks, nft.InLink)
	receiverMarks = newSet(nft.Bridge, "receiver_marks", nft.Chains, nft.OutLink)
	// routers has the links of router apps, with each EtherType that they may send from any source address.
	routers = newSet(nft.Bridge, "routers", nft.NoValues, nft.InLink, nft.EtherType)
)

var (
	topHalf   = nft.Word(0xffff0000)
	ownGroups = nft.Word(reserved.AppGroup)
	// groupMask lets one comparison match both of our link groups.
	groupMask = nft.Word(^uint32(reserved.AppGroup ^ reserved.LeavingGroup))

	fromApps    = nft.InGroup.Masked(groupMask...).Is(ownGroups...)
	notFromApps = nft.InGroup.Masked(groupMask...).IsNot(ownGroups...)
	toApps      = nft.OutGroup.Masked(groupMask...).Is(ownGroups...)
	notToApps   = nft.OutGroup.Masked(groupMask...).IsNot(ownGroups...)
	notFromNode = nft.InLink.IsNot(nft.Name("lo")...)

	senderMark   = nft.Mark.Masked(nft.Word(reserved.SenderBits)...)
	receiverMark = nft.Mark.Masked(nft.Word(reserved.ReceiverBits)...)
	zero         = nft.Word(0)
	hasSender    = senderMark.IsNot(zero...)
	hasReceiver  = receiverMark.IsNot(zero...)
	ownMarkBits  = nft.Mark.Masked(nft.Word(^uint32(reserved.KubeProxyBits))...)
	unmark       = nft.ChangeMark(reserved.KubeProxyBits, 0)

	isTCP      = nft.Transport.Is(byte(config.TCP))
	isUDP      = nft.Transport.Is(byte(config.UDP))
	untracked  = nft.State.HasAny(nft.Word(expr.CtStateBitINVALID | expr.CtStateBitUNTRACKED)...)
	invalid    = nft.State.HasAny(nft.Word(expr.CtStateBitINVALID)...)
	isOriginal = nft.Direction.Is(nft.Original)
	isReply    = nft.Direction.Is(nft.Reply)
)

// features lists what the base chains must support. A site gets rules only for the features that it uses.
type features struct {
	// versions has IPv4, and also IPv6 if a local network has IPv6.
	versions                            []*ipVersion
	ipv6, switches, routers, replyMarks bool
	ovs, overlays, clamps               bool
	// redirectsDNS is true if DNAT sends some DNS queries to the spare port.
	redirectsDNS bool
	// localhost is true if a port is published on 127.0.0.1.
	localhost bool
	flowLog   bool
}

func (f *features) add(other features) {
	f.ipv6, f.switches, f.routers = f.ipv6 || other.ipv6, f.switches || other.switches, f.routers || other.routers
	f.ovs, f.overlays, f.localhost = f.ovs || other.ovs, f.overlays || other.overlays, f.localhost || other.localhost
	f.replyMarks, f.clamps, f.redirectsDNS = f.replyMarks || other.replyMarks, f.clamps || other.clamps, f.redirectsDNS || other.redirectsDNS
	f.flowLog = f.flowLog || other.flowLog
}

// when returns rules only if a feature is in use.
func when(used bool, rules ...nft.Rule) []nft.Rule {
	if !used {
		return nil
	}
	return rules
}

func rules(list ...nft.Rule) []nft.Rule { return list }

func (b *builder) base() {
	f := b.features
	if f.versions = []*ipVersion{ipv4}; f.ipv6 {
		f.versions = bothVersions
	}
	b.want("", nft.Inet.Table(), nft.Bridge.Table())
	sets := []nft.Set{portLinks, paths, uplinked, DropCounts, receivers, stations, floodMarks, dhcpServers}
	for _, v := range f.versions {
		sets = append(sets, v.apps, v.gateways, v.ownGateways, v.clients, v.servers, v.publishedAt, v.hairpins, v.returns, v.forwards, v.senders, v.receivers)
	}
	if f.switches || f.routers {
		sets = append(sets, switches, routerBridges, zones, linkClients, linkServers, senderMarks, receiverMarks, routers, reflections)
		b.want("", f.linkACLChains()...)
	}
	if f.switches {
		sets = append(sets, switchSets...)
		b.want("", switchChains()...)
		b.want(learningOwner, learningObjects()...)
	}
	if f.ovs {
		sets = append(sets, ovsLinks)
	}
	if f.overlays {
		sets = append(sets, vnis, heardPeers, peerAddresses)
	}
	if f.flowLog {
		b.Objects = append(b.Objects, f.flowLogObjects()...)
	}
	for _, set := range sets {
		b.want("", set.Object())
	}
	// Changing the allowed mark makes connections that were allowed while a chain could not be written pass the ACLs again afterwards.
	sum := fnv.New64a()
	_, _ = sum.Write([]byte(strings.Join(b.FailedChains, "\n")))
	aclHash := (b.verdicts + sum.Sum64()) * 0x9e3779b97f4a7c15
	b.want("", slices.Concat(f.bridgeChains(), f.natChains(), f.aclChains(aclHash), f.forwardChains(aclHash), passingObjects(b.Host), f.nodeChains(aclHash))...)
}
