package firewall

import (
	"slices"

	"github.com/google/nftables/expr"

	"github.com/holdfast-edge/holdfast/internal/sys/nft"
)

// routingPorts has the ports' links on which another program has switched IPv4 forwarding on.
var routingPorts = newSet(nft.Inet, "routing_ports", nft.NoValues, nft.InLink)

// These empty chains record the fields of [Host] that only rules would show otherwise, for [Installed] to read.
const forwardsIPv6, nodeWideIPv4, nodeWideIPv6 = "others_forward_ipv6", "others_enabled_ipv4", "others_enabled_ipv6"

// Installed reports whether the kernel's ruleset has the object with a name. Its methods tell what that ruleset was compiled from.
type Installed func(name string) bool

func (has Installed) chain(name string) bool { return has(nft.Inet.Chain(name, nil).Name()) }

// HasPort reports whether the ruleset treats a link as a port's.
func (has Installed) HasPort(link string) bool { return has(portLinks.Element(nft.Name(link)).Name()) }

// GuardsIPv4 reports whether the ruleset keeps a port's link from forwarding IPv4 for anything but apps, and returns [Host.NodeWideIPv4].
func (has Installed) GuardsIPv4(link string) (guards, nodeWide bool) {
	return has.HasPort(link) && !has(routingPorts.Element(nft.Name(link)).Name()), has.chain(nodeWideIPv4)
}

// GuardsIPv6 reports whether the ruleset keeps the node from routing IPv6 between ports, and returns [Host.NodeWideIPv6].
func (has Installed) GuardsIPv6() (guards, nodeWide bool) {
	return has.chain("passing") && !has.chain(forwardsIPv6), has.chain(nodeWideIPv6)
}

// passingObjects returns the chain for forwarded packets that are neither from nor to an app. The chain drops only packets that the
// node would not forward without holdfast's sysctls.
func passingObjects(host Host) (objects []*nft.Object) {
	if len(host.ForwardsIPv4) > 0 {
		objects = append(objects, routingPorts.Object())
	}
	for _, link := range host.ForwardsIPv4 {
		objects = append(objects, routingPorts.Element(nft.Name(link)))
	}
	record := func(chain string, holds bool) {
		if holds {
			objects = append(objects, nft.Inet.Chain(chain, nil))
		}
	}
	record(forwardsIPv6, host.ForwardsIPv6)
	record(nodeWideIPv4, host.NodeWideIPv4)
	record(nodeWideIPv6, host.NodeWideIPv6)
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
