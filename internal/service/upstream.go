package service

import (
	"context"
	"maps"

	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/pubsub"
)

// Upstream follows one topic of another service's status.
type Upstream[T any] struct {
	// Items is the topic as last read from the other service in this boot. Sequence is the store's sequence number at that time.
	Items    map[string]T
	Sequence uint64

	status, health *pubsub.Subscriber
	items          *pubsub.Table[T]
	healths        *pubsub.Table[store.Health]
	// uncopied is true while the table has changes that Items lacks.
	uncopied bool
}

// Follow subscribes to a topic of another service's status, and wakes s whenever that status may have changed.
func Follow[T any](ctx context.Context, s *Service, other string, topic pubsub.Topic[T]) *Upstream[T] {
	status, health := s.Dirs.Status(other), s.Dirs.Health(other)
	u := &Upstream[T]{status: pubsub.NewSubscriber(status), health: pubsub.NewSubscriber(health)}
	u.items, u.healths = topic.Table(u.status), store.Healths.Table(u.health)
	pubsub.Watch(ctx, s.Wake, status, health)
	return u
}

// Update reads the topic again, and reports whether Items has changed. It ignores a status from
// another boot, and a status that damage has set back to an older version.
func (u *Upstream[T]) Update() bool {
	u.health.Update()
	state := u.status.Update()
	u.uncopied = u.uncopied || len(u.items.Changed()) > 0
	if state.Availability != pubsub.Readable || state.Stale || state.Sequence < u.healths.Items()[store.Only].Reported {
		return false
	}
	changed := u.uncopied
	if u.Sequence, u.uncopied = state.Sequence, false; changed {
		u.Items = maps.Clone(u.items.Items())
	}
	return changed
}
