package firewall

import (
	"math"

	"github.com/holdfast-edge/holdfast/internal/model/acl"
	"github.com/holdfast-edge/holdfast/internal/model/ipam"
	"github.com/holdfast-edge/holdfast/internal/model/reserved"
	"github.com/holdfast-edge/holdfast/internal/model/site"
	"github.com/holdfast-edge/holdfast/internal/sys/nft"
	"github.com/holdfast-edge/holdfast/pkg/config"
)

// An ACL drops a packet by setting its fwmark and going to DeniedChain, which counts the packet in a set by that fwmark. Counters in the
// ACL's own chain would restart with each edit. An allowed packet passes through none of this.

const (
	// DeniedChain counts and drops the packets that ACLs refuse.
	DeniedChain = "denied"
	// DeniedOnOVSChain does the same for the apps on Open vSwitch, so that each back end has its own total. nftables filters the traffic of
	// those apps through the gateway.
	DeniedOnOVSChain = "denied_on_ovs"
)

// DropCounts has a counter for each fwmark of a dropped packet.
var DropCounts = newSet(nft.Inet, nft.CountsPrefix+"by_interface", nft.NoValues, nft.Mark)

// DropMark returns the fwmark of an interface's dropped packets, without the bits of DropKinds.
func DropMark(i ipam.Interface) uint32 {
	return reserved.DropMark(i.Number, reserved.Hash(i.MAC[:]))
}

// allow is the verdict of a term that lets a packet go on.
func (at aclContext) allow(i *site.Interface, direction config.Direction, id acl.ID) nft.Expr {
	if at.logged {
		return nft.All(nft.ChangePriority(reserved.KeptPriorityBits, uint32(tagOf(i, direction, id))), nft.Return)
	}
	return nft.Return
}

// deny is the drop verdict of one of an interface's ACLs. The direction in the fwmark is that of packets from the side that opened the
// connection. DeniedChain reverses it for replies.
func (at aclContext) deny(i *site.Interface, direction config.Direction, id acl.ID, kind uint32) nft.Expr {
	if direction == config.In {
		kind |= reserved.DropToApp
	}
	chain, tag := DeniedChain, tagOf(i, direction, id)
	if i.Net.Backend == config.OVS {
		chain, tag = DeniedOnOVSChain, tag|reserved.TagOnOVS
	}
	mark := nft.SetMark(DropMark(i.Allocation) | kind)
	if at.logged {
		return nft.All(mark, nft.ChangePriority(uint32(reserved.TagCallerDrops), uint32(tag)), nft.Goto(refusedChain))
	}
	return nft.All(mark, nft.Goto(chain))
}

func deniedRules() []nft.Rule {
	return rules(
		nft.NewRule("a reply goes the other way", isReply, nft.ChangeMark(math.MaxUint32, reserved.DropToApp)),
		nft.NewRule("count for the interface", DropCounts.Count(nft.Mark)),
		nft.NewRule("refused by an ACL", nft.Drop))
}
