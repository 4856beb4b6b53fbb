// Package counters reads the bytes, packets and drops of ports, networks and apps, for status, top, metrics and the controller.
//
// The kernel counts on each link, and a [Reader] asks the kernel only when it is called. A network's counters are the sum of its
// apps' counters, so they include the traffic between its apps on either back end. zedrouter's store says which links belong to
// each network, and keeps what departed apps had counted, so that the sum does not fall when an app leaves.
package counters

import (
	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/pubsub"
)

// Counters has the traffic of a port, a network or an app's interface, from the object's own point of view.
type Counters struct {
	Sent     Traffic `json:"sent"`
	Received Traffic `json:"received"`
}

// Traffic is the traffic in one direction.
type Traffic struct {
	Bytes   uint64 `json:"bytes"`
	Packets uint64 `json:"packets"`
	Errors  uint64 `json:"errors"`
	// LinkDrops were dropped by the link or its driver, ACLDrops by a rule or because none matched, and LimitDrops by a rule's limit.
	LinkDrops  uint64 `json:"link_drops"`
	ACLDrops   uint64 `json:"acl_drops"`
	LimitDrops uint64 `json:"limit_drops"`
}

// Drops returns the packets that were dropped for any cause.
func (t Traffic) Drops() uint64 { return t.LinkDrops + t.ACLDrops + t.LimitDrops }

func (t Traffic) combine(u Traffic, f func(a, b uint64) uint64) Traffic {
	return Traffic{
		f(t.Bytes, u.Bytes), f(t.Packets, u.Packets), f(t.Errors, u.Errors),
		f(t.LinkDrops, u.LinkDrops), f(t.ACLDrops, u.ACLDrops), f(t.LimitDrops, u.LimitDrops),
	}
}

func (c Counters) combine(d Counters, f func(a, b uint64) uint64) Counters {
	return Counters{c.Sent.combine(d.Sent, f), c.Received.combine(d.Received, f)}
}

// Plus adds each counter.
func (c Counters) Plus(d Counters) Counters {
	return c.combine(d, func(a, b uint64) uint64 { return a + b })
}

// Since returns how much each counter has risen since an earlier reading. A counter that has fallen has started again from zero.
func (c Counters) Since(earlier Counters) Counters {
	return c.combine(earlier, func(now, before uint64) uint64 {
		if now < before {
			return now
		}
		return now - before
	})
}

// excess returns by how much each counter is above the same counter of d.
func (c Counters) excess(d Counters) Counters {
	return c.combine(d, func(a, b uint64) uint64 { return a - min(a, b) })
}

func ofPort(l kernel.LinkCounters) Counters {
	return Counters{
		Sent:     Traffic{Bytes: l.TxBytes, Packets: l.TxPackets, Errors: l.TxErrors, LinkDrops: l.TxDropped},
		Received: Traffic{Bytes: l.RxBytes, Packets: l.RxPackets, Errors: l.RxErrors, LinkDrops: l.RxDropped},
	}
}

// OfApp converts the counters of the node's end of an app's link. What that end has received, the app has sent.
func OfApp(l kernel.LinkCounters) Counters {
	c := ofPort(l)
	return Counters{Sent: c.Received, Received: c.Sent}
}

// OfACL converts the drops of an interface's ACL.
func OfACL(d store.ACLDrops) Counters {
	return Counters{
		Sent:     Traffic{ACLDrops: d.FromApp, LimitDrops: d.LimitedFromApp},
		Received: Traffic{ACLDrops: d.ToApp, LimitDrops: d.LimitedToApp},
	}
}

const (
	// Links has the links of each app, by the app's ID.
	Links pubsub.Topic[[]Link] = "links"
	// Carried has, by a network's ID, the counts that are on none of its present links: the traffic of departed links, and all ACL drops.
	Carried pubsub.Topic[Counters] = "carried"
)

// Link is the node's end of an app's interface.
type Link struct {
	Name string `json:"name"`
	// Index is zero while the link does not exist.
	Index     int    `json:"index,omitempty"`
	NetworkID string `json:"network_id"`
	// Before is what the link had counted when it moved to this network.
	Before Counters `json:"before,omitzero"`
	// Dropped is the last reading of the ACL's drops.
	Dropped store.ACLDrops `json:"dropped,omitzero"`
}
