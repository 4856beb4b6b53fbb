package flows

import (
	"encoding/binary"
	"encoding/hex"
	"slices"
	"time"

	"github.com/holdfast-edge/holdfast/internal/model/reserved"
	"github.com/holdfast-edge/holdfast/internal/sys/nft"
)

// byTag counts connections for a tag that allows, and packets for a tag that drops.
type byTag map[reserved.RuleTag]uint64

// lossCounter finds what nftables has counted for a rule, and has not listed.
type lossCounter struct {
	// last has the elements of the totals as of the last poll.
	last map[reserved.RuleTag]total
	// ahead is what the last poll has recorded beyond the totals, which it had read first.
	ahead byTag
	// unlisted is what the totals had beyond the records at the last poll. It counts as lost only after the present poll, because a listing
	// of a set can skip an element while packets add others.
	unlisted byTag
	// tails is from the last poll, and nextTails from the present one.
	tails, nextTails []tail
}

type total struct {
	packets uint64
	expires time.Time
	// missed is true if the latest poll has not found the element.
	missed bool
}

// tail is a stream of dropped packets whose element may expire before the next poll. The element's last packets are then only in the totals.
type tail struct {
	connection Connection
	expires    time.Time
	// most is twice the packets that the stream would send until the expiry at its mean rate. size is the mean size of its packets.
	most, size uint64
}

// increase returns by how much an element of the totals has grown. An element that has expired and been made again counts from zero.
func (l *lossCounter) increase(sink Sink, e nft.RecentElement, now time.Time) (reserved.RuleTag, uint64) {
	tag, name := reserved.RuleTag(binary.NativeEndian.Uint32(e.Key)), hex.EncodeToString(e.Key)
	last, known := l.last[tag]
	next := total{packets: e.Packets, expires: now.Add(nft.RecentTimeout - e.Age)}
	if renewed := next.expires.Sub(last.expires) > nft.RecentTimeout/2; known && renewed && (last.missed && now.After(last.expires) || e.Packets == last.packets) {
		sink.Increase(name, Reading{})
	}
	if l.last == nil {
		l.last = map[reserved.RuleTag]total{}
	}
	l.last[tag] = next
	return tag, sink.Increase(name, Reading{Count: Count{Packets: e.Packets}}).Packets
}

// noteDropped notes the element of a dropped connection.
func (l *lossCounter) noteDropped(c Connection, e nft.RecentElement, now time.Time) {
	if left := nft.RecentTimeout - e.Age; e.Packets > 1 && left <= longestRest+pollInterval {
		l.nextTails = append(l.nextTails, tail{c, now.Add(left), 1 + uint64(2*float64(e.Packets)*left.Seconds()/e.Age.Seconds()), e.Bytes / e.Packets})
	}
}

// count ends a poll: what the totals have beyond the records goes to the streams whose elements have expired, or else is lost unless the
// next poll lists it.
func (l *lossCounter) count(sink Sink, totals, recorded byTag, now time.Time) {
	for tag, last := range l.last {
		if _, found := totals[tag]; !found && now.Sub(last.expires) > nft.RecentTimeout {
			delete(l.last, tag)
		} else if !found {
			l.last[tag] = total{last.packets, last.expires, true}
		}
	}
	for tag, counted := range totals {
		counted -= min(counted, l.ahead[tag])
		totals[tag] = counted - min(counted, recorded[tag])
		recorded[tag] -= counted - totals[tag]
	}
	for _, t := range slices.DeleteFunc(l.tails, func(t tail) bool { return t.expires.After(now) }) {
		tag := tagOf(t.connection.Rule) | reserved.TagDropped
		packets := min(t.most, totals[tag])
		totals[tag] -= packets
		sink.Add(Sighting{Connection: t.connection, FromClient: Count{packets, packets * t.size}})
	}
	for tag, lost := range l.unlisted {
		late := min(lost, recorded[tag])
		if lost, recorded[tag] = lost-late, recorded[tag]-late; tag&reserved.TagDropped != 0 {
			sink.Unrecorded(ruleOf(tag), 0, lost)
		} else {
			sink.Unrecorded(ruleOf(tag), lost, 0)
		}
	}
	l.ahead, l.unlisted, l.tails, l.nextTails = recorded, totals, l.nextTails, nil
}
