package linux

import (
	"slices"

	"github.com/holdfast-edge/holdfast/internal/sys/nft"
)

const (
	// An interface can add this many addresses to the shared sets of seen addresses at once, and then
	// this many each second. Each sweep takes out its surplus, so it never fills the sets.
	newAddressBurst, newAddressRate = 32, 1

	// learningOwner is no object, so that a kernel without NFT_LIMIT holds up no network.
	learningOwner = "seen addresses"
)

var (
	seenRates = newSet(nft.Bridge, nft.SeenPrefix+"rates", nft.NoValues, nft.InLink)
	// learning leads to the chain that notes addresses. Through a map, no other chain has to wait for that one.
	learning = newSet(nft.Bridge, "learning", nft.Chains, nft.InGroup)
)

// learningObjects note the addresses that apps on switch networks use in ARP and neighbour discovery, or get by DHCP.
func learningObjects() []*nft.Object {
	learn := func(v *version, match nft.Expr, link, mac, address nft.Field) []nft.Rule {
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
			learn(ipv6, nft.All(discovery, ipv6.Source.Is(nobody...)), nft.InLink, nft.SourceMAC, nft.Target),
			learn(ipv4, nft.All(dhcpBetween(ipv4, 67, 68), nft.Leased.IsNot(0, 0, 0, 0)), nft.OutLink, nft.Lessee, nft.Leased))...),
		learning.Jump("learn", ownGroups),
	}
}
