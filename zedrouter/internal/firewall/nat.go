package firewall

import (
	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/sys/nft"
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
