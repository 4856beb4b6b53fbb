package journal

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/pubsub"
)

// Reader reads the events of all services. It needs no service to be running, and writes nothing. Only one goroutine may use it.
type Reader struct {
	dirs    store.Dirs
	now     clock
	sources []source
}

// source is one store of a service's events.
type source struct {
	service    string
	store      pubsub.Store
	subscriber *pubsub.Subscriber
	table      *pubsub.Table[record]
}

// NewReader returns a reader of a node's journal.
func NewReader(dirs store.Dirs) *Reader {
	r := &Reader{dirs: dirs, now: systemClock}
	for _, service := range store.Services {
		// A writer saves an event before it deletes the unsaved copy, so reading in this order misses no event.
		for _, s := range []pubsub.Store{dirs.UnsavedEvents(service), dirs.Events(service)} {
			subscriber := pubsub.NewSubscriber(s)
			r.sources = append(r.sources, source{service, s, subscriber, records.Table(subscriber)})
		}
	}
	return r
}

// Watch calls notify, from another goroutine and until ctx ends, when there may be new events.
func (r *Reader) Watch(ctx context.Context, notify func()) {
	var stores []pubsub.Store
	for _, s := range r.sources {
		stores = append(stores, s.store)
	}
	pubsub.Watch(ctx, notify, stores...)
}

// Read returns all events, oldest first. If a store cannot be read, Read returns the events of the other stores, and an error.
func (r *Reader) Read() ([]Event, error) {
	type id struct{ service, key string }
	var errs []error
	latest, boot := map[id]record{}, r.dirs.Boot()
	for _, s := range r.sources {
		state := s.subscriber.Update()
		if state.Availability == pubsub.Unreadable && (s.store.Durable || state.Failure != nil) {
			errs = append(errs, cmp.Or(state.Failure, errors.Join(state.Damage...)))
		}
		for key, found := range s.table.Items() {
			// After a reboot, the table still has the unsaved events of the last boot.
			if known, exists := latest[id{s.service, key}]; (s.store.Durable || found.BootID == boot) && (!exists || found.Uptime >= known.Uptime) {
				latest[id{s.service, key}] = found
			}
		}
	}
	events := make([]Event, 0, len(latest))
	for id, found := range latest {
		e := Event{Time: found.Time, Entry: found.Entry, Service: id.service, Position: found.Position}
		if found.Repeats > 0 {
			e.Count, e.Since = found.Repeats+1, found.Time.Add(-found.Span)
		}
		events = append(events, e)
	}
	now, uptime := r.now()
	return arrange(events, boot, now, uptime), errors.Join(errs...)
}

// Since returns the end of a result of [Reader.Read], from the first event that may be at most age old.
func Since(events []Event, age time.Duration) []Event {
	if first := slices.IndexFunc(events, func(e Event) bool { return e.age <= age }); first >= 0 {
		return events[first:]
	}
	return nil
}

// Cursor has, for each service, the position of the last event that a consumer has handled. It stays valid across restarts and
// reboots, and can be stored as JSON. The nil cursor is before all events.
type Cursor map[string]Position

// Unseen returns the events in a result of [Reader.Read] that are after the cursor. An event is returned again, with a higher
// Count, once more repeats have been folded into it.
func (c Cursor) Unseen(events []Event) []Event {
	var unseen []Event
	for _, e := range events {
		seen, newest := c[e.Service], events[len(events)-1]
		switch {
		case e.BootID == seen.BootID && e.Uptime <= seen.Uptime:
		// A boot of which nothing was saved passes its number on to the next boot, and a journal that was lost counts from 1 again.
		case e.BootID != seen.BootID && e.Boot < seen.Boot && seen.Boot <= newest.Boot:
		case e.BootID != seen.BootID && seen.BootID == newest.BootID:
		default:
			unseen = append(unseen, e)
		}
	}
	return unseen
}

// Past returns a copy of the cursor that is after the given events, which must be the first events of a result of [Cursor.Unseen].
func (c Cursor) Past(events ...Event) Cursor {
	next := Cursor{}
	maps.Copy(next, c)
	for _, e := range events {
		next[e.Service] = e.Position
	}
	return next
}
