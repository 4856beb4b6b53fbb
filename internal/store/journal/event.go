// Package journal keeps the events of a node: what has happened, in order, across restarts and power cuts.
//
// Each service has a [Writer] and its own stores, and a [Reader] merges them into one journal. The package guarantees that:
//
//   - Events are ordered by the number of their boot and by the time since that boot, never by the wall clock.
//   - An event can be read as soon as it is committed, even while persist takes no writes.
//   - Each service keeps a bounded number of events, and the noisiest objects lose their events first.
//   - Repeats are folded into one event with a count, and writes to persist have a bounded rate.
package journal

import (
	"fmt"
	"strings"
	"time"

	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/pkg/status"
	"github.com/holdfast-edge/holdfast/pubsub"
)

// Entry is what a service says about an event.
type Entry struct {
	// Object is KIND/NAME.
	Object  string      `json:"object"`
	Code    status.Code `json:"code"`
	Message string      `json:"message"`
}

// Node is the object of events that concern the whole node.
const Node = "node/self"

// Object returns the name of an object in the journal.
func Object[Kind ~string](kind Kind, name string) string { return string(kind) + "/" + name }

// Entryf returns an entry with a formatted message.
func Entryf(object string, code status.Code, format string, args ...any) Entry {
	return Entry{object, code, fmt.Sprintf(format, args...)}
}

// Kind returns the first part of the entry's object.
func (e Entry) Kind() string {
	kind, _, _ := strings.Cut(e.Object, "/")
	return kind
}

// Name returns the entry's object without its kind.
func (e Entry) Name() string {
	_, name, _ := strings.Cut(e.Object, "/")
	return name
}

// About reports whether the entry's object has this NAME, KIND/NAME or KIND/.
func (e Entry) About(name string) bool {
	return name == e.Name() || name == e.Object || name == e.Kind()+"/"
}

// Event is an entry with its place in the journal. Its JSON is a line of "holdfast events --json".
// Object and Message may have text from the network, with control characters.
type Event struct {
	// Time is by the last known setting of the clock in the event's boot. For repeats it is the time of the last repeat.
	Time time.Time `json:"time"`
	Entry
	// Count is set if the event stands for several repeats. Since is then the time of the first of those repeats.
	Count int       `json:"count,omitempty"`
	Since time.Time `json:"since,omitzero"`
	// Service has recorded the event.
	Service string `json:"service"`
	Position
	// age is how long before the read the event has happened, as far as that is known.
	age time.Duration
}

// Position orders the events of all services.
type Position struct {
	// Boot counts the node's boots. It is zero while the journal under persist cannot be read.
	Boot   uint64 `json:"boot"`
	BootID string `json:"boot_id"`
	// Uptime is the time since the boot. No two events of one service and boot have the same uptime.
	Uptime time.Duration `json:"uptime_ns"`
}

// record is the stored form of an event.
type record struct {
	Entry
	Position
	// Time is what the wall clock showed.
	Time time.Time `json:"time"`
	// Earlier counts the equal events before this record that were not folded. See [Writer.Add].
	Earlier int `json:"earlier,omitempty"`
	// Repeats counts the later events that were folded into this record. Span is the time from the first event to the last.
	Repeats int           `json:"repeats,omitempty"`
	Span    time.Duration `json:"span,omitempty"`
	// key is the record's key in the stores. It stays the same when a repeat is folded into the record.
	key string
}

// records is in both of a service's event stores. A record in the runtime directory replaces the record under persist with the same key.
const records pubsub.Topic[record] = store.EventTopic

// bootTime returns when the boot has happened, according to the wall clock at the time of the record.
func (r record) bootTime() time.Time { return r.Time.Add(-r.Uptime) }

// clockTolerance is the largest difference between two readings of the boot time that does not count as a step of the wall clock.
const clockTolerance = 2 * time.Second

// clock returns the wall clock, without a monotonic reading, and the time since the boot.
type clock func() (time.Time, time.Duration)

func systemClock() (time.Time, time.Duration) {
	for {
		// If the process is paused between the readings, their difference looks like a step of the wall clock.
		before, now := store.SinceBoot(), time.Now()
		if store.SinceBoot()-before < time.Millisecond {
			return now.UTC().Round(0), before
		}
	}
}
