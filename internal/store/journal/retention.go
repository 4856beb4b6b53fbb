package journal

import (
	"slices"
	"time"
)

const (
	// capacity is the number of events that each service keeps.
	capacity = 400
	// objectShare is the number of events that an object can keep when its kind has to lose an event.
	objectShare = 40
)

// victim returns the index of the record to drop from a full journal, whose records are oldest first. The kind with the most
// records loses a record, so that containers that come and go do not push out the ports' events. Within that kind, the
// object with the most records loses its oldest, if it has more than its share. Otherwise the kind's oldest record is dropped.
func victim(all []record) int {
	ofKind, ofObject := map[string]int{}, map[string]int{}
	var kind, object string
	for _, r := range all {
		if ofKind[r.Kind()]++; ofKind[r.Kind()] > ofKind[kind] {
			kind = r.Kind()
		}
	}
	for _, r := range all {
		if r.Kind() != kind {
			continue
		}
		if ofObject[r.Object]++; ofObject[r.Object] > max(ofObject[object], objectShare) {
			object = r.Object
		}
	}
	return slices.IndexFunc(all, func(r record) bool { return r.Object == object || object == "" && r.Kind() == kind })
}

// budget limits the rate of saves to persist. It has two token buckets, each as the uptime at which the bucket is full again.
// It is kept in the runtime directory, so that a service that keeps crashing gets no new budget.
type budget struct {
	Routine   time.Duration `json:"routine"`
	Important time.Duration `json:"important"`
}

// Each bucket allows a burst of saves, and then one save in each interval.
const saveBurst, saveInterval = 30, 2 * time.Minute

// spend returns the budget after a save for an event of this urgency, and whether the save is allowed.
func (b budget) spend(u urgency, uptime time.Duration) (budget, bool) {
	if u == essential {
		return b, true
	}
	bucket := &b.Routine
	if u == important {
		bucket = &b.Important
	}
	*bucket = max(*bucket, uptime) + saveInterval
	return b, *bucket-uptime <= saveBurst*saveInterval
}
