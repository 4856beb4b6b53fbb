package firewall

import (
	"slices"

	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/model/acl"
	"github.com/holdfast-edge/holdfast/internal/model/reserved"
	"github.com/holdfast-edge/holdfast/internal/sys/nft"
)

const dstNAT = 1 << 5 // IPS_DST_NAT

// Another program, such as kube-proxy, may do DNAT too. The tag in the connection mark tells its connections from those of published ports.
var (
	translated    = nft.Status.HasAny(nft.Word(dstNAT)...)
	connectionTag = nft.ConnectionMark.Masked(nft.Word(reserved.TagBits)...)
	published     = nft.All(translated, connectionTag.Is(nft.Word(reserved.OwnTag)...))
	foreignDNAT   = nft.All(translated, connectionTag.IsNot(nft.Word(reserved.OwnTag)...))
	tagAsOwn      = nft.SetConnectionMark(reserved.OwnTag)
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
		nft.Inet.Chain("source_nat", &nft.Hook{NAT: true, Number: unix.NF_INET_POST_ROUTING, Priority: 100}, slices.Concat(
			rules(nft.NewRule("to the outside", notToApps, fromApps, nft.Masquerade)),
			when(f.localhost, nft.NewRule("from localhost", published, ipv4.Client.Within(acl.Loopback), nft.Masquerade)),
			each(f.versions, func(v *ipVersion) []nft.Rule {
				fromApp := nft.All(v.is, v.apps.Has(v.Source))
				return append(rules(nft.NewRule("hairpin", published, fromApp, nft.Masquerade)),
					// A reply straight from app to app would be in the network's own conntrack zone, which does not know the DNAT.
					when(f.routers, nft.NewRule("hairpin on a network with a router", translated, routerBridges.Has(nft.OutLink), fromApp, nft.Masquerade))...)
			}))...),
	}
	if f.localhost {
		chains = append(chains, localhostChains()...)
	}
	if f.replyMarks {
		chains = append(chains, nft.Inet.Chain("way_back", &nft.Hook{Number: unix.NF_INET_PRE_ROUTING, Priority: -90},
			each(f.versions, func(v *ipVersion) []nft.Rule {
				return rules(nft.NewRule("by the port that was dialled", translated, v.apps.Has(v.Server), v.returns.Dispatch(v.OriginalDestination)))
			})...))
	}
	return chains
}
