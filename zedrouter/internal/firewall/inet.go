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

var (
	dnsPort = nft.Short(acl.DNSPort)
	toACLs  = nft.Goto("judge")
)

// allowedRules accept the packets of connections that were allowed under the ACLs with this hash, if they also meet a condition. Only a
// connection with another program's DNAT needs the second rule.
func (f features) allowedRules(aclHash uint64, condition nft.Expr) []nft.Rule {
	if f.routers {
		// A router app could forge a packet of any connection, so the cached verdict is not trusted on its network.
		condition = nft.All(routerBridges.Lacks(nft.InLink), condition)
	}
	hasMark := func(tag uint32) nft.Expr {
		return nft.ConnectionMark.Is(nft.Word(reserved.AllowedMark(tag, aclHash))...)
	}
	return rules(nft.NewRule("allowed under these rules", hasMark(reserved.OwnTag), condition, nft.Accept),
		nft.NewRule("allowed under these rules, with another program's DNAT", hasMark(reserved.ForeignTag), condition, nft.Accept))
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

// aclChains run the ACLs. Each call of an ACL must go through [features.callACL], after which only an allowed packet is left.
func (f features) aclChains(aclHash uint64) []*nft.Object {
	clientACL := lists.Map(f.versions, func(v *ipVersion) nft.Rule { return nft.NewRule("the client's ACL", v.clients.Dispatch(v.Client)) })
	serverACL := lists.Map(f.versions, func(v *ipVersion) nft.Rule { return nft.NewRule("the server's ACL", v.servers.Dispatch(v.Server)) })
	chains := []*nft.Object{
		nft.Inet.Chain(DeniedChain, nil, deniedRules()...),
		nft.Inet.Chain("stray", nil, f.untrackedRules()...),
		nft.Inet.Chain("tag_published", nil, each(f.versions, func(v *ipVersion) []nft.Rule { return v.forwardedRules("a published port", nil, tagAsOwn) })...),
		nft.Inet.Chain("judge", nil, slices.Concat(rules(nft.NewRule("part of no connection", untracked, nft.Jump("stray"))), errorRules(f.versions),
			rules(nft.NewRule("DNAT without the tag of a published port", foreignDNAT, nft.Jump("tag_published"))),
			when(f.routers,
				nft.NewRule("from a network with a router", routerBridges.Has(nft.InLink), nft.Goto("judge_routed")),
				nft.NewRule("to a network with a router", routerBridges.Has(nft.OutLink), unmark, nft.Goto("judge_routed"))),
			f.callACL(clientACL...), f.callACL(serverACL...),
			rules(nft.NewRule("allowed for now", ownMarkBits.Is(nft.Word(reserved.ProvisionalMark)...), unmark, nft.Accept),
				nft.NewRule("allowed, with another program's DNAT", foreignDNAT, nft.SetConnectionMark(reserved.AllowedMark(reserved.ForeignTag, aclHash)), nft.Accept),
				nft.NewRule("allowed", nft.SetConnectionMark(reserved.AllowedMark(reserved.OwnTag, aclHash)), nft.Accept)))...),
		// The copies of a flooded frame share one conntrack entry, so none of them may mark it as allowed.
		nft.Inet.Chain("judge_flooded", nil, slices.Concat(
			rules(nft.NewRule("part of no connection", untracked, nft.Mark.IsNot(nft.Word(reserved.FloodMark)...), nft.Drop),
				nft.NewRule("a reply has one receiver", isReply, nft.Drop)),
			f.callACL(nft.NewRule("the receiver's ACL", receivers.Dispatch(nft.Mark))),
			each(f.versions, func(v *ipVersion) []nft.Rule {
				return append(f.callACL(nft.NewRule("the sender's ACL", v.is, v.clients.Dispatch(v.Source))),
					f.callACL(nft.NewRule("the ACL of an echo reply's receiver", invalid, v.is, v.servers.Dispatch(v.Destination)))...)
			}),
			rules(nft.NewRule("allowed", unmark, nft.Accept)))...),
	}
	if f.ovs {
		chains = append(chains, nft.Inet.Chain(DeniedOnOVSChain, nil, deniedRules()...))
	}
	if f.routers {
		chains = append(chains, f.routedACLChain())
	}
	return chains
}

// linkACLChains run the ACLs of the links that a packet's fwmark names. Any address may be forged on such networks, so
// every packet is checked. The sender of an untracked packet counts as the client.
func (f features) linkACLChains() []*nft.Object {
	return []*nft.Object{
		nft.Inet.Chain("judge_links", nil, slices.Concat(
			rules(nft.NewRule("a reply", isReply, nft.Goto("judge_link_replies"))),
			f.callACL(nft.NewRule("the client's ACL", linkClients.Dispatch(senderMark))),
			f.callACL(nft.NewRule("the server's ACL", linkServers.Dispatch(receiverMark))))...),
		nft.Inet.Chain("judge_link_replies", nil, slices.Concat(
			f.callACL(nft.NewRule("the server's ACL", linkServers.Dispatch(senderMark))),
			f.callACL(nft.NewRule("the client's ACL", linkClients.Dispatch(receiverMark))))...),
	}
}

// routedACLChain runs the ACLs on networks with a router app. If the fwmark lacks the link of one end of the connection, the chain finds
// that end's ACL by address.
func (f features) routedACLChain() *nft.Object {
	byAddress := routerBridges.Lacks(nft.InLink)
	return nft.Inet.Chain("judge_routed", nil, slices.Concat(
		rules(nft.NewRule("routed already", nft.Mark.Masked(nft.Word(reserved.KindBits)...).Is(nft.Word(reserved.RouteMark)...), nft.ChangeMark(senderAndKubeProxyBits, 0)),
			nft.NewRule("the ACLs", nft.Jump("judge_links")),
			nft.NewRule("bridged", hasReceiver, unmark, nft.Accept)),
		// OVS knows the sender's link but not the destination after DNAT, and here only the sender's address is known.
		when(f.ovs, each(f.versions, func(v *ipVersion) []nft.Rule {
			fromOVS := nft.All(foreignDNAT, isOriginal, senderMark.Is(zero...), routerBridges.Has(nft.InLink), v.is)
			return append(rules(nft.NewRule("DNAT for a host behind a router", fromOVS, v.apps.Lacks(v.Client), nft.Drop)),
				f.callACL(nft.NewRule("the client's ACL, after DNAT", fromOVS, v.clients.Dispatch(v.Client)))...)
		})...),
		each(f.versions, func(v *ipVersion) []nft.Rule {
			return slices.Concat(
				f.callACL(nft.NewRule("the client's ACL", byAddress, isOriginal, v.clients.Dispatch(v.Client)),
					nft.NewRule("the client's ACL", v.is, isReply, v.clients.Dispatch(v.NextHop))),
				f.callACL(nft.NewRule("the server's ACL", v.is, isOriginal, v.servers.Dispatch(v.NextHop)),
					nft.NewRule("the server's ACL", byAddress, isReply, v.servers.Dispatch(v.Server))))
		}),
		rules(nft.NewRule("allowed", unmark, nft.Accept)))...)
}

// nodeChains apply the ACLs to traffic between apps and the node itself.
func (f features) nodeChains(aclHash uint64) []*nft.Object {
	allowed := f.allowedRules(aclHash, nil)
	discovery := when(f.ipv6, nft.NewRule("neighbour discovery", findsNeighbours, nft.Accept))
	const reset = 4
	return []*nft.Object{
		nft.Inet.Chain("input", &nft.Hook{Number: unix.NF_INET_LOCAL_IN}, slices.Concat(when(f.overlays, tunnelInputRules()...), allowed,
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
			allowed, discovery,
			f.resolverRules(nft.SourcePort, func(v *ipVersion, isResolver nft.Expr) []nft.Rule {
				fromResolver := nft.All(isResolver, v.is, v.gateways.Has(v.Source))
				return rules(nft.NewRule("DNS", isUDP, fromResolver, nft.Accept), nft.NewRule("DNS", isTCP, fromResolver, nft.Accept))
			}),
			rules(nft.NewRule("DHCP", isUDP, nft.SourcePort.Is(nft.Short(acl.DHCPServerPort)...), nft.Accept), nft.NewRule("from the node", toACLs)))...),
	}
}
