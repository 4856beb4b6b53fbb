package firewall

import (
	"slices"

	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/model/reserved"
	"github.com/holdfast-edge/holdfast/internal/sys/nft"
)

func (f features) forwardChains(aclHash uint64) []*nft.Object {
	onPath := paths.Has(nft.InLink, nft.OutLink)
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
			f.allowedRules(aclHash, notFlooded),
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
		nft.Inet.Chain("outbound", nil, slices.Concat(
			when(f.ipv6, nft.NewRule("neighbour discovery", findsNeighbours, toApps, onPath, unmark, nft.Accept)),
			rules(nft.NewRule("within the network or to its port", onPath, nft.Return)),
			each(f.versions, func(v *ipVersion) []nft.Rule {
				return v.forwardedRules("hairpin", nft.All(translated, uplinked.Has(nft.InLink), uplinked.Has(nft.OutLink)), nft.Return)
			}),
			rules(nft.NewRule("networks are isolated", nft.Drop)))...),
		nft.Inet.Chain("inbound", nil,
			nft.NewRule("not from the network's port", paths.Lacks(nft.OutLink, nft.InLink), nft.Drop),
			nft.NewRule("reply", isReply, nft.Return),
			nft.NewRule("a published port, or another program's DNAT", translated, nft.Return),
			nft.NewRule("apps are behind NAT", nft.Drop)),
	}
}
