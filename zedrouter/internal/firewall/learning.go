package firewall

import (
	"slices"

	"github.com/holdfast-edge/holdfast/internal/model/acl"
	"github.com/holdfast-edge/holdfast/internal/sys/nft"
)

const (
	// An interface can add newAddressBurst addresses to the shared sets of seen addresses at once, and then newAddressRate a
	// second. Each poll deletes the interface's excess addresses, so one interface never fills the sets.
	newAddressBurst, newAddressRate = 32, 1

	// learningOwner owns the objects that learn addresses. It is no network or app, so that a kernel without NFT_LIMIT delays neither.
	learningOwner = "seen addresses"
)

var (
	seenRates = newSet(nft.Bridge, nft.SeenPrefix+"rates", nft.NoValues, nft.InLink)
	// learning is a verdict map that jumps to the chain that records addresses. Going through a map keeps other chains
	// from depending on that chain.
	learning = newSet(nft.Bridge, "learning", nft.Chains, nft.InGroup)
)

// learningObjects record the addresses that apps on switch networks use in ARP and neighbour discovery, or get by DHCP.
func learningObjects() []*nft.Object {
	learn := func(v *ipVersion, match nft.Expr, link, mac, address nft.Field) []nft.Rule {
		match, remember := nft.All(match, stations.Has(link, mac)), v.seen.Remember(link, mac, address)
		return rules(
			nft.NewRule("a known address", match, v.seen.Has(link, mac, address), remember, nft.Return),
			nft.NewRule("a new address", match, seenRates.Metered(newAddressRate, newAddressBurst, link), remember, nft.Return))
	}
	discovery, nobody := nft.All(inner(ipv6.etherType), findsNeighbours), make([]byte, 16)
	return []*nft.Object{
		nft.Bridge.Chain("learn", nil, slices.Concat(
			learn(ipv4, nft.All(inner(arpType), nft.ARPSender.IsNot(0, 0, 0, 0)), nft.InLink, nft.SourceMAC, nft.ARPSender),
			learn(ipv6, nft.All(discovery, ipv6.Source.IsNot(nobody...)), nft.InLink, nft.SourceMAC, ipv6.Source),
			learn(ipv6, nft.All(discovery, ipv6.Source.Is(nobody...)), nft.InLink, nft.SourceMAC, nft.NDTarget),
			learn(ipv4, nft.All(dhcpBetween(ipv4, acl.DHCPServerPort, acl.DHCPClientPort), nft.DHCPAddress.IsNot(0, 0, 0, 0)), nft.OutLink, nft.DHCPClientMAC, nft.DHCPAddress))...),
		learning.Jump("learn", ownGroups),
	}
}

// SeenAddresses has the sets of the IPv4 and of the IPv6 addresses that apps use on switch networks.
var SeenAddresses = [2]nft.Set{ipv4.seen, ipv6.seen}
