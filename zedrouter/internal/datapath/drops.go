package datapath

import (
	"encoding/binary"

	"github.com/holdfast-edge/holdfast/internal/model/reserved"
	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/internal/sys/nft"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/zedrouter/internal/firewall"
	"github.com/holdfast-edge/holdfast/zedrouter/internal/ovs"
)

// dropReadings has the last counts that could be read, so that a failed read never lowers a counter.
type dropReadings struct {
	// firewall is keyed by fwmark, and ovs by an interface's number.
	firewall map[uint32]uint64
	ovs      map[int]ovs.Drops
}

// Drops counts the packets that ACLs have dropped: a total for each back end that can be read, and a count for each link.
// It also deletes the counts of interfaces that have gone.
func (b *Backend) Drops() (totals map[config.Backend]uint64, byLink map[string]store.ACLDrops) {
	totals, byLink = map[config.Backend]uint64{}, map[string]store.ACLDrops{}
	if packets, err := b.drivers.Nftables.Count(nft.Inet, firewall.DeniedChain); err == nil {
		totals[config.Linux] = packets
	}
	if counts, err := b.drivers.Nftables.Counts(firewall.DropCounts); err == nil {
		b.drops.firewall = map[uint32]uint64{}
		for key, packets := range counts {
			b.drops.firewall[binary.NativeEndian.Uint32([]byte(key))] = packets
		}
	}
	if len(b.onOVS) == 0 {
		b.drops.ovs = nil
	} else if packets, byNumber, err := b.ovs.Drops(); err == nil {
		b.drops.ovs = byNumber
		if atGateway, err := b.drivers.Nftables.Count(nft.Inet, firewall.DeniedOnOVSChain); err == nil {
			totals[config.OVS] = packets + atGateway
		}
	}
	if len(b.drops.firewall)+len(b.drops.ovs) == 0 || b.site == nil {
		return totals, byLink
	}
	present := map[uint32]bool{}
	for _, n := range b.site.Networks {
		for _, member := range n.Members {
			mark, counts, onOVS := firewall.DropMark(member.Allocation), b.drops.firewall, b.drops.ovs[member.Allocation.Number]
			present[mark] = true
			drops := store.ACLDrops{
				FromApp: counts[mark] + onOVS.FromApp, ToApp: counts[mark|reserved.DropToApp] + onOVS.ToApp,
				LimitedFromApp: counts[mark|reserved.DropOverLimit], LimitedToApp: counts[mark|reserved.DropOverLimit|reserved.DropToApp],
			}
			if drops != (store.ACLDrops{}) {
				byLink[member.Allocation.Link()] = drops
			}
		}
	}
	var gone []nft.SeenElement
	for mark := range b.drops.firewall {
		if !present[mark&^reserved.DropKinds] {
			gone = append(gone, nft.SeenElement{Key: nft.Word(mark)})
		}
	}
	_ = b.drivers.Nftables.Forget(firewall.DropCounts, gone) // The next call tries again.
	return totals, byLink
}
