package firewall

import (
	"fmt"
	"math"
	"slices"

	"github.com/holdfast-edge/holdfast/internal/model/site"
	"github.com/holdfast-edge/holdfast/internal/sys/nft"
)

// MSS clamping makes TCP work where path MTU discovery does not. A forwarded SYN or SYN-ACK gets the MSS
// that fits both the link that it came in on and the one that it leaves by. The MTU of the route would
// not do: for the way back the kernel looks in the node's own routes, which may use another port.

const (
	clampChain = "clamp_mss"
	// mssPrefix, followed by an MTU, is the name of the chain that clamps the MSS for that MTU.
	mssPrefix = "mss_for_"
	synFlag   = 2
)

var (
	// mssLimits maps a link to the chain for its MTU.
	mssLimits = newSet(nft.Inet, "mss_limits", nft.Chains, nft.InLink)
	// unclamped has the bridges of the networks with clamp_mss: false.
	unclamped = newSet(nft.Inet, "unclamped", nft.NoValues, nft.InLink)

	clampRule = nft.NewRule("TCP handshake", isTCP, nft.TCPFlags.HasAny(synFlag), nft.Jump(clampChain))
)

// clampMSS adds MSS clamping for the local networks that have it.
func (b *builder) clampMSS(networks []*site.Network) {
	if b.features.clamps = slices.ContainsFunc(networks, func(n *site.Network) bool { return !n.NoMSSClamp }); !b.features.clamps {
		return
	}
	mtus := map[string]int{}
	for _, n := range networks {
		if n.NoMSSClamp {
			b.want(n.Bridge, unclamped.Element(nft.Name(n.Bridge)))
			continue
		}
		if n.LinkMTU != 0 {
			mtus[n.Bridge] = n.LinkMTU
		}
		for _, port := range n.Ports {
			if port.Present() {
				mtus[port.Status.Link()] = port.Status.MTU
			}
		}
	}
	chains := map[int]string{}
	for link, mtu := range mtus {
		if chains[mtu] == "" {
			chains[mtu] = fmt.Sprint(mssPrefix, mtu)
			b.want("", mssChain(chains[mtu], mtu))
		}
		b.want("", mssLimits.Jump(chains[mtu], nft.Name(link)))
	}
	if !site.Known(b.site.Ports) {
		b.keep(func(o *nft.Object) bool { return o.In(mssLimits) || o.IsChain(nft.Inet, mssPrefix) })
	}
	b.want("", mssLimits.Object(), unclamped.Object(), nft.Inet.Chain(clampChain, nil, slices.Concat(
		rules(nft.NewRule("of no app", notFromApps, notToApps, nft.Return)),
		when(slices.ContainsFunc(networks, func(n *site.Network) bool { return n.NoMSSClamp }),
			nft.NewRule("from a network without clamping", unclamped.Has(nft.InLink), nft.Return),
			nft.NewRule("to a network without clamping", unclamped.Has(nft.OutLink), nft.Return)),
		rules(nft.NewRule("the link that it came in on", mssLimits.Dispatch(nft.InLink)),
			nft.NewRule("the link that it leaves by", mssLimits.Dispatch(nft.OutLink))))...))
}

func mssChain(name string, mtu int) *nft.Object {
	const ipv4AndTCPHeaders, ipv6AndTCPHeaders = 40, 60
	mtu = min(mtu, math.MaxUint16)
	return nft.Inet.Chain(name, nil,
		nft.NewRule("IPv4", ipv4.is, nft.ClampMSS(uint16(mtu-ipv4AndTCPHeaders)), nft.Return),
		nft.NewRule("IPv6", ipv6.is, nft.ClampMSS(uint16(mtu-ipv6AndTCPHeaders))))
}
