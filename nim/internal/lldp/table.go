package lldp

import (
	"reflect"
	"slices"
	"time"

	"github.com/holdfast-edge/holdfast/pkg/status"
)

// maxNeighbours bounds the senders that are kept for a link. A link has several behind a switch that passes LLDP on.
const maxNeighbours = 8

// table has the neighbours of one link, in the order in which they were first heard.
type table struct {
	entries []entry
	// carrierChanges is the link's count of carrier changes when the entries were heard.
	carrierChanges int
	malformed      uint64
}

type entry struct {
	advertisement
	heard time.Time
}

// expire removes the neighbours whose TTL has passed, and all neighbours if the carrier has changed since they were heard. The caller's
// count of carrier changes may be older than the table's.
func (t *table) expire(carrierChanges int, now time.Time) {
	if carrierChanges > t.carrierChanges {
		t.entries, t.carrierChanges = nil, carrierChanges
	}
	t.entries = slices.DeleteFunc(t.entries, func(e entry) bool { return now.Sub(e.heard) >= e.ttl })
}

// hear takes an advertisement, and reports whether the link's neighbour has changed.
func (t *table) hear(a advertisement, carrierChanges int, now time.Time) bool {
	t.expire(carrierChanges, now)
	before, _ := t.neighbour()
	i := slices.IndexFunc(t.entries, func(e entry) bool {
		return e.neighbour.Chassis == a.neighbour.Chassis && e.neighbour.PortID == a.neighbour.PortID
	})
	if i >= 0 {
		t.entries[i] = entry{a, now}
	} else {
		t.entries = append(t.entries, entry{a, now})
	}
	t.expire(carrierChanges, now)
	t.entries = slices.Delete(t.entries, 0, max(len(t.entries)-maxNeighbours, 0))
	after, _ := t.neighbour()
	return !reflect.DeepEqual(before, after)
}

// neighbour returns the sender that was the last to appear, or nil, with its TTL. So a new switch shows at once, and two senders
// do not take turns.
func (t *table) neighbour() (*status.Neighbour, time.Duration) {
	if len(t.entries) == 0 {
		return nil, 0
	}
	newest := t.entries[len(t.entries)-1]
	newest.neighbour.Others = len(t.entries) - 1
	return &newest.neighbour, newest.ttl
}
