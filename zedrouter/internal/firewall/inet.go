package firewall

import (
	"slices"

	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/lists"
	"github.com/holdfast-edge/holdfast/internal/model/acl"
	"github.com/holdfast-edge/holdfast/internal/model/reserved"
	"github.com/holdfast-edge/holdfast/internal/sys/nft"
)

const allowedNote = "allowed under these rules"

var (
	dnsPort = nft.Short(acl.DNSPort)
	toACLs  = nft.Goto("judge")
)

// natChains do DNAT for published ports, and masquerade outbound and hairpin traffic.
func (f features) natChains() []*nft.Object {
	publishedAt := func(link nft.Field) []nft.Rule {
		return each(f.versions, func(v *ipVersion) []nft.Rule {
			return rules(nft.NewRule("published ports", v.is, v.publishedAt.Dispatch(link, v.Destination)))
		})
	}
	hairpins := each(f.versions, func(v *ipVersion) []nft.Rule {
		return rules(nft.NewRule("published ports, for apps", v.is, uplinked.Has(nft.InLink), v.hairpins.Dispatch(v.Destination)))
	})
	chains := []*nft.Object{
		nft.Inet.Chain("publish", &nft.Hook{NAT: true, Number: unix.NF_INET_PRE_ROUTING, Priority: -100}, append(publishedAt(nft.InLink), hairpins...)...),
		nft.Inet.Chain("publish_to_node", &nft.Hook{NAT: true, Number: unix.NF_INET_LOCAL_OUT, Priority: -100}, publishedAt(nft.OutLink)...),
		nft.Inet.Chain("source_nat", &nft.Hook{NAT: true, Number: unix.NF_INET_POST_ROUTING, Priority: 100}, append(
			rules(nft.NewRule("to the outside", notToApps, fromApps, nft.Masquerade)),
			each(f.versions, func(v *ipVersion) []nft.Rule {
				return rules(nft.NewRule("hairpin", published, v.is, v.apps.Has(v.Source), nft.Masquerade))
			})...)...),
	}
	if f.replyMarks {
		chains = append(chains, nft.Inet.Chain("way_back", &nft.Hook{Number: unix.NF_INET_PRE_ROUTING, Priority: -90},
			each(f.versions, func(v *ipVersion) []nft.Rule {
				return rules(nft.NewRule("by the port that was dialled", published, v.apps.Has(v.Server), v.returns.Dispatch(v.OriginalDestination)))
			})...))
	}
	return chains
}

// errorRules accept ICMP errors that are related to a connection. ACLs do not apply to those.
func errorRules(versions []*ipVersion) []nft.Rule {
	return each(versions, func(v *ipVersion) []nft.Rule {
		return rules(nft.NewRule("an error about a connection", v.isICMP(), nft.State.HasAny(nft.Word(expr.CtStateBitRELATED)...), unmark, nft.Accept))
	})
}

// untrackedRules drop packets that conntrack has no connection for, since NAT could not translate them. The exception is
// an echo reply that is bridged from one link to one other, which goes on to the ACLs.
func (f features) untrackedRules() []nft.Rule {
	// br_netfilter shows each unicast frame to the inet table as addressed to this host.
	unicast := nft.PacketType.Is(unix.PACKET_HOST)
	return append(when(f.routers, each(f.versions, func(v *ipVersion) []nft.Rule {
		return rules(nft.NewRule("an echo reply between apps", v.isEchoReply, unicast, routerBridges.Has(nft.InLink), hasSender, hasReceiver, nft.Return))
	})...), nft.NewRule("part of no connection", nft.Drop))
}

// aclChains run the ACLs. An ACL either drops a packet, or returns to allow it.
func (f features) aclChains(allowedMark uint32) []*nft.Object {
	clientACL := lists.Map(f.versions, func(v *ipVersion) nft.Rule { return nft.NewRule("the client's ACL", v.clients.Dispatch(v.Client)) })
	serverACL := lists.Map(f.versions, func(v *ipVersion) nft.Rule { return nft.NewRule("the server's ACL", v.servers.Dispatch(v.Server)) })
	chains := []*nft.Object{
		nft.Inet.Chain(DeniedChain, nil, deniedRules()...),
		nft.Inet.Chain("stray", nil, f.untrackedRules()...),
		nft.Inet.Chain("judge", nil, slices.Concat(rules(nft.NewRule("part of no connection", untracked, nft.Jump("stray"))), errorRules(f.versions),
			when(f.routers,
				nft.NewRule("from a network with a router", routerBridges.Has(nft.InLink), nft.Goto("judge_routed")),
				nft.NewRule("to a network with a router", routerBridges.Has(nft.OutLink), unmark, nft.Goto("judge_routed"))),
			clientACL, serverACL,
			rules(nft.NewRule("allowed for now", nft.Mark.Is(nft.Word(reserved.ProvisionalMark)...), unmark, nft.Accept),
				nft.NewRule("allowed", nft.SetConnectionMark(allowedMark), nft.Accept)))...),
		// The copies of a flooded frame share one conntrack entry, so none of them may mark it as allowed.
		nft.Inet.Chain("judge_flooded", nil, slices.Concat(
			rules(nft.NewRule("part of no connection", untracked, nft.Mark.IsNot(nft.Word(reserved.FloodMark)...), nft.Drop),
				nft.NewRule("a reply has one receiver", isReply, nft.Drop), nft.NewRule("the receiver's ACL", receivers.Dispatch(nft.Mark))),
			each(f.versions, func(v *ipVersion) []nft.Rule {
				return rules(nft.NewRule("the sender's ACL", v.is, v.clients.Dispatch(v.Source)),
					nft.NewRule("the ACL of an echo reply's receiver", invalid, v.is, v.servers.Dispatch(v.Destination)))
			}),
			rules(nft.NewRule("allowed", unmark, nft.Accept)))...),
	}
	if f.routers {
		chains = append(chains, f.routedACLChain())
	}
	return chains
}

// linkACLChains run the ACLs of the links that a packet's fwmark names. Any address may be forged on such networks, so
// every packet is checked. The sender of an untracked packet counts as the client.
func linkACLChains() []*nft.Object {
	return []*nft.Object{
		nft.Inet.Chain("judge_links", nil,
			nft.NewRule("a reply", isReply, nft.Goto("judge_link_replies")),
			nft.NewRule("the client's ACL", linkClients.Dispatch(senderMark)),
			nft.NewRule("the server's ACL", linkServers.Dispatch(receiverMark))),
		nft.Inet.Chain("judge_link_replies", nil,
			nft.NewRule("the server's ACL", linkServers.Dispatch(senderMark)),
			nft.NewRule("the client's ACL", linkClients.Dispatch(receiverMark))),
	}
}

// routedACLChain runs the ACLs on networks with a router app. If the fwmark lacks the link of one end of the connection, the chain finds
// that end's ACL by address.
func (f features) routedACLChain() *nft.Object {
	byAddress := routerBridges.Lacks(nft.InLink)
	return nft.Inet.Chain("judge_routed", nil, slices.Concat(
		rules(nft.NewRule("routed already", nft.Mark.Masked(nft.Word(reserved.KindBits)...).Is(nft.Word(reserved.RouteMark)...), nft.ChangeMark(reserved.SenderBits, 0)),
			nft.NewRule("the ACLs", nft.Jump("judge_links")),
			nft.NewRule("bridged", hasReceiver, unmark, nft.Accept)),
		each(f.versions, func(v *ipVersion) []nft.Rule {
			return rules(
				nft.NewRule("the server's ACL", v.is, isOriginal, v.servers.Dispatch(v.NextHop)),
				nft.NewRule("the client's ACL", v.is, isReply, v.clients.Dispatch(v.NextHop)),
				nft.NewRule("the client's ACL", byAddress, isOriginal, v.clients.Dispatch(v.Client)),
				nft.NewRule("the server's ACL", byAddress, isReply, v.servers.Dispatch(v.Server)))
		}),
		rules(nft.NewRule("allowed", unmark, nft.Accept)))...)
}

func (f features) forwardChains(isAllowed nft.Expr, host Host) []*nft.Object {
	fromPort, toPort, onPath := portLinks.Has(nft.InLink), portLinks.Has(nft.OutLink), paths.Has(nft.InLink, nft.OutLink)
	dropUnsolicited := nft.All(nft.State.HasAny(nft.Word(expr.CtStateBitNEW)...), nft.Status.Masked(nft.Word(dstNAT)...).Is(zero...), nft.Drop)
	flooded, notFlooded := nft.Mark.Masked(topHalf...).Is(nft.Word(reserved.FloodMark)...), nft.Mark.Masked(topHalf...).IsNot(nft.Word(reserved.FloodMark)...)
	var byAddress nft.Expr
	if f.routers {
		byAddress = routerBridges.Lacks(nft.InLink)
	}
	return []*nft.Object{
		nft.Inet.Chain("prerouting", &nft.Hook{Number: unix.NF_INET_PRE_ROUTING, Priority: -300}, slices.Concat(
			when(f.ovs, nft.NewRule("for OVS alone", ovsLinks.Has(nft.InLink), nft.Drop)),
			when(f.switches, nft.NewRule("only passing", nft.State.HasAny(nft.Word(expr.CtStateBitUNTRACKED)...), nft.Accept)),
			when(f.switches || f.routers, nft.NewRule("tracked apart", zones.Dispatch(nft.InLink))),
			each(f.versions, func(v *ipVersion) []nft.Rule {
				return rules(nft.NewRule("an app's address from outside", notFromApps, v.is, v.apps.Has(v.Source), notFromNode, nft.Drop))
			}))...),
		nft.Inet.Chain("forward", &nft.Hook{Number: unix.NF_INET_FORWARD}, slices.Concat(
			when(f.overlays, tunnelForwardRules()...),
			when(f.clamps, clampRule),
			rules(nft.NewRule(allowedNote, isAllowed, notFlooded, nft.Accept)),
			each(f.versions, func(v *ipVersion) []nft.Rule {
				return rules(nft.NewRule("an echo reply between apps", invalid, v.isEchoReply, notFlooded, fromApps, toApps, onPath, byAddress, nft.SetMark(reserved.FloodMark)))
			}),
			rules(nft.NewRule("flooded", flooded, nft.Goto("judge_flooded"))),
			when(f.switches, nft.NewRule("on a switch network", switches.Has(nft.InLink), nft.Goto("judge_switched"))),
			// Keep a single jump to the ACLs: at each commit nftables validates every chain once for each path to it.
			rules(nft.NewRule("of no app", notFromApps, notToApps, nft.Goto("passing")),
				nft.NewRule("from an app", fromApps, nft.Jump("outbound")),
				nft.NewRule("to an app", notFromApps, nft.Jump("inbound")),
				nft.NewRule("on its way", toACLs)))...),
		nft.Inet.Chain("passing", nil, slices.Concat(
			rules(nft.NewRule("within a port that is a bridge", onPath, nft.Accept),
				nft.NewRule("between ports", fromPort, toPort, nft.Drop)),
			when(!host.ForwardsIPv4, nft.NewRule("ports forward only for apps", ipv4.is, fromPort, dropUnsolicited)),
			// The kernel forwards IPv6 on all links or on none.
			when(!host.ForwardsIPv6, nft.NewRule("ports forward only for apps", ipv6.is, fromPort, dropUnsolicited),
				nft.NewRule("ports forward only for apps", ipv6.is, toPort, dropUnsolicited)))...),
		nft.Inet.Chain("outbound", nil, slices.Concat(
			when(f.ipv6, nft.NewRule("neighbour discovery", findsNeighbours, toApps, onPath, unmark, nft.Accept)),
			rules(nft.NewRule("within the network or to its port", onPath, nft.Return),
				nft.NewRule("hairpin", published, uplinked.Has(nft.InLink), uplinked.Has(nft.OutLink), nft.Return),
				nft.NewRule("networks are isolated", nft.Drop)))...),
		nft.Inet.Chain("inbound", nil,
			nft.NewRule("not from the network's port", paths.Lacks(nft.OutLink, nft.InLink), nft.Drop),
			nft.NewRule("reply", isReply, nft.Return),
			nft.NewRule("published port", published, nft.Return),
			nft.NewRule("apps are behind NAT", nft.Drop)),
	}
}

// nodeChains apply the ACLs to traffic between apps and the node itself.
func (f features) nodeChains(isAllowed nft.Expr) []*nft.Object {
	allowed := nft.NewRule(allowedNote, isAllowed, nft.Accept)
	discovery := when(f.ipv6, nft.NewRule("neighbour discovery", findsNeighbours, nft.Accept))
	const reset = 4
	return []*nft.Object{
		nft.Inet.Chain("input", &nft.Hook{Number: unix.NF_INET_LOCAL_IN}, slices.Concat(when(f.overlays, tunnelInputRules()...), rules(allowed),
			each(f.versions, func(v *ipVersion) []nft.Rule {
				return rules(nft.NewRule("another network's gateway", v.is, v.gateways.Has(v.Destination),
					v.ownGateways.Lacks(nft.InLink, v.Destination), notFromNode, nft.Drop))
			}),
			rules(nft.NewRule("not from an app", notFromApps, nft.Accept), nft.NewRule("DHCP", ipv4.is, toPort(acl.DHCPServerPort), nft.Accept)), discovery,
			f.resolverRules(nft.DestinationPort, func(v *ipVersion, isResolver nft.Expr) []nft.Rule {
				toResolver := nft.All(isResolver, v.is, v.ownGateways.Has(nft.InLink, v.Destination))
				return rules(nft.NewRule("DNS", isUDP, toResolver, nft.Accept), nft.NewRule("DNS", isTCP, toResolver, nft.Accept))
			}),
			rules(nft.NewRule("to the node", toACLs)))...),
		nft.Inet.Chain("output", &nft.Hook{Number: unix.NF_INET_LOCAL_OUT}, append(
			each(f.versions, func(v *ipVersion) []nft.Rule {
				return rules(nft.NewRule("to an app", v.is, v.apps.Has(v.Destination), nft.Goto("from_node")))
			}),
			when(f.routers, nft.NewRule("perhaps through a router", routerBridges.Has(nft.OutLink), nft.Goto("from_node")))...)...),
		nft.Inet.Chain("from_node", nil, slices.Concat(
			// While zedrouter restarts, drop the kernel's TCP resets and ICMP errors for DNS: a client retries after a
			// timeout, but fails on those.
			f.resolverRules(nft.SourcePort, func(v *ipVersion, isResolver nft.Expr) []nft.Rule {
				return rules(nft.NewRule("DNS refusal", isTCP, isResolver, v.is, v.gateways.Has(v.Source), nft.TCPFlags.HasAny(reset), nft.Drop))
			}),
			each(f.versions, func(v *ipVersion) []nft.Rule {
				return rules(nft.NewRule("DNS refusal", v.isICMP(), nft.ICMPType.Is(v.unreachable), nft.OriginalPort.Is(dnsPort...), v.gateways.Has(v.OriginalDestination), nft.Drop))
			}),
			rules(allowed), discovery,
			f.resolverRules(nft.SourcePort, func(v *ipVersion, isResolver nft.Expr) []nft.Rule {
				fromResolver := nft.All(isResolver, v.is, v.gateways.Has(v.Source))
				return rules(nft.NewRule("DNS", isUDP, fromResolver, nft.Accept), nft.NewRule("DNS", isTCP, fromResolver, nft.Accept))
			}),
			rules(nft.NewRule("DHCP", isUDP, nft.SourcePort.Is(nft.Short(acl.DHCPServerPort)...), nft.Accept), nft.NewRule("from the node", toACLs)))...),
	}
}
