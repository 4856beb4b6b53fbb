package firewall

import (
	"slices"

	"github.com/google/nftables/expr"

	"github.com/holdfast-edge/holdfast/internal/sys/nft"
)

// routingPorts has the ports' links on which another program has switched IPv4 forwarding on.
var routingPorts = newSet(nft.Inet, "routing_ports", nft.NoValues, nft.InLink)

// passingObjects returns the chain for forwarded packets that are neither from nor to an app. The chain drops only packets that the
// node would not forward without holdfast's sysctls.
func passingObjects(host Host) (objects []*nft.Object) {
	if len(host.ForwardsIPv4) > 0 {
		objects = append(objects, routingPorts.Object())
	}
	for _, link := range host.ForwardsIPv4 {
		objects = append(objects, routingPorts.Element(nft.Name(link)))
	}
	const byOthers = "another program has switched forwarding on"
	fromPort, toPort := portLinks.Has(nft.InLink), portLinks.Has(nft.OutLink)
	dropUnsolicited := nft.All(nft.State.HasAny(nft.Word(expr.CtStateBitNEW)...), nft.Status.Masked(nft.Word(dstNAT)...).Is(zero...), nft.Drop)
	return append(objects, nft.Inet.Chain("passing", nil, slices.Concat(
		when(len(host.ForwardsIPv4) > 0, nft.NewRule(byOthers, ipv4.is, routingPorts.Has(nft.InLink), nft.Accept)),
		when(host.ForwardsIPv6, nft.NewRule(byOthers, ipv6.is, nft.Accept)),
		rules(nft.NewRule("within a port that is a bridge", paths.Has(nft.InLink, nft.OutLink), nft.Accept),
			nft.NewRule("between ports", fromPort, toPort, nft.Drop),
			nft.NewRule("ports forward only for apps", ipv4.is, fromPort, dropUnsolicited)),
		// The kernel forwards IPv6 on all links or on none.
		when(!host.ForwardsIPv6 && !host.SharesIPv6, nft.NewRule("ports forward only for apps", ipv6.is, fromPort, dropUnsolicited),
			nft.NewRule("ports forward only for apps", ipv6.is, toPort, dropUnsolicited)))...))
}
