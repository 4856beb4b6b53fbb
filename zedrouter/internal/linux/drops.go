package linux

import (
	"encoding/binary"
	"math"

	"github.com/holdfast-edge/holdfast/internal/model/ipam"
	"github.com/holdfast-edge/holdfast/internal/model/reserved"
	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/internal/sys/nft"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/zedrouter/internal/ovs"
)

// An ACL drops a packet by marking it and going to one chain, which counts it in a set by that mark. A
// chain's own counters would start anew with each edit, and a packet that is allowed meets none of this.

const deniedChain = "denied"

var dropCounts = newSet(nft.Inet, nft.CountsPrefix+"by_interface", nft.NoValues, nft.Mark)

func dropMark(i ipam.Interface) uint32 {
	return reserved.DropMark(i.Number, store.Hash(i.MAC[:]))
}

// deny is the verdict of one of an interface's ACLs. The mark is for a packet of the side that has opened the connection.
func deny(i ipam.Interface, direction config.Direction, kind uint32) nft.Expr {
	if direction == config.In {
		kind |= reserved.DropToApp
	}
	return nft.All(nft.SetMark(dropMark(i)|kind), nft.Goto(deniedChain))
}

func deniedRules() []nft.Rule {
	return rules(
		nft.NewRule("a reply goes the other way", isReply, nft.ChangeMark(math.MaxUint32, reserved.DropToApp)),
		nft.NewRule("count for the interface", dropCounts.Count(nft.Mark)),
		nft.NewRule("refused by an ACL", nft.Drop))
}

// dropReadings has the last counts that could be read, so that a failed reading takes none back.
type dropReadings struct {
	// firewall is by mark, and ovs by an interface's number.
	firewall map[uint32]uint64
	ovs      map[int]ovs.Drops
}

// Drops counts the packets that ACLs have dropped: in all for each back end that can be read, and by link.
// It also deletes the counts of interfaces that have gone.
func (b *Backend) Drops() (totals map[config.Backend]uint64, byLink map[string]store.ACLDrops) {
	totals, byLink = map[config.Backend]uint64{}, map[string]store.ACLDrops{}
	if packets, err := b.firewall.Count(nft.Inet, deniedChain); err == nil {
		totals[config.Linux] = packets
	}
	if counts, err := b.firewall.Counts(dropCounts); err == nil {
		b.drops.firewall = map[uint32]uint64{}
		for key, packets := range counts {
			b.drops.firewall[binary.NativeEndian.Uint32([]byte(key))] = packets
		}
	}
	if len(b.intended.onOVS) == 0 {
		b.drops.ovs = nil
	} else if packets, byNumber, err := b.ovs.Drops(); err == nil {
		totals[config.OVS], b.drops.ovs = packets, byNumber
	}
	if len(b.drops.firewall)+len(b.drops.ovs) == 0 || b.intended.site == nil {
		return totals, byLink
	}
	present := map[uint32]bool{}
	for _, n := range b.intended.site.Networks {
		for _, member := range n.Members {
			mark, counts, onOVS := dropMark(member.Allocation), b.drops.firewall, b.drops.ovs[member.Allocation.Number]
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
	var gone []nft.Sighting
	for mark := range b.drops.firewall {
		if !present[mark&^reserved.DropKinds] {
			gone = append(gone, nft.Sighting{Key: nft.Word(mark)})
		}
	}
	_ = b.firewall.Forget(dropCounts, gone) // The next call tries again.
	return totals, byLink
}
