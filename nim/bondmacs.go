package nim

import (
	"cmp"

	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pubsub"
)

// bondMACTopic is keyed by the bond's interface.
const bondMACTopic pubsub.Topic[config.MAC] = "bond-macs"

// chooseBondMACs gives each bond its first member's MAC, and the one that it last had while that
// member is missing. So its DHCP server knows it, whichever member comes up first.
func chooseBondMACs(topo *topology, last map[string]config.MAC) map[string]config.MAC {
	macs, others := map[string]config.MAC{}, map[config.MAC]*port{}
	for _, p := range topo.ports {
		if p.link != nil && !p.isVirtual() {
			others[p.link.PermanentMAC] = p
		}
	}
	for _, p := range topo.ports {
		if p.Bond == nil {
			continue
		}
		mac := last[p.name]
		if owner := others[mac]; owner != nil && owner.bond() != p {
			mac = config.MAC{}
		}
		for i, member := range p.lower {
			if member.link != nil && i == 0 {
				mac = member.link.PermanentMAC
			} else if member.link != nil {
				mac = cmp.Or(mac, member.link.PermanentMAC)
			}
		}
		macs[p.name] = mac
	}
	return macs
}
