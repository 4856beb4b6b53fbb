package linux

import (
	"cmp"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/zedrouter/internal/nft"
)

// maxLearnt bounds the addresses of each IP version that are shown for one interface.
const maxLearnt = 8

// Station is an interface on a switch network.
type Station struct {
	Link string
	MAC  config.MAC
}

// Sightings has the addresses that apps on switch networks were seen to use, the latest of each IP version first.
type Sightings map[Station][]netip.Addr

// add keeps a few of each version, so that many of one do not hide the other.
func (s Sightings) add(station Station, address netip.Addr) {
	if (address.Is4() || address.IsGlobalUnicast()) && len(versionOf(address).only(s[station])) < maxLearnt {
		s[station] = append(s[station], address)
	}
}

// Seen reads them from OVS and the firewall.
func (b *Backend) Seen() Sightings {
	seen := Sightings{}
	for _, n := range b.intended.onOVS {
		if n.Type == config.Local {
			continue
		}
		for _, member := range n.Members {
			for _, address := range b.ovs.Seen(member.Given.Number) {
				seen.add(Station{member.Given.Link(), member.Given.MAC}, address)
			}
		}
	}
	if !b.intended.features.switches {
		return seen
	}
	for _, v := range bothVersions {
		sightings, _ := b.firewall.Seen(v.seen) // A set that is missing shows in the reconciler's report.
		slices.SortFunc(sightings, func(a, b nft.Sighting) int { return cmp.Compare(a.Age, b.Age) })
		for _, s := range sightings {
			const macAt, addressAt = unix.IFNAMSIZ, unix.IFNAMSIZ + 8
			if address, ok := netip.AddrFromSlice(s.Key[min(addressAt, len(s.Key)):]); ok {
				seen.add(Station{unix.ByteSliceToString(s.Key[:macAt]), config.MAC(s.Key[macAt:])}, address)
			}
		}
	}
	return seen
}
