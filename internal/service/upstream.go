package service

import (
	"context"
	"maps"

	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/pubsub"
)

// Upstream follows one topic of another service's status.
type Upstream[T any] struct {
	// Items is the last that the service was heard to say in this boot, and Sequence numbers it.
	Items    map[string]T
	Sequence uint64

	status, health *pubsub.Subscriber
	items          *pubsub.Table[T]
	healths        *pubsub.Table[store.Health]
	// uncopied is true while the table has changes that Items lacks.
	uncopied bool
}

// Follow wakes s whenever another service's status may have changed.
func Follow[T any](ctx context.Context, s *Service, other string, topic pubsub.Topic[T]) *Upstream[T] {
	status, health := s.Dirs.Status(other), s.Dirs.Health(other)
	u := &Upstream[T]{status: pubsub.NewSubscriber(status), health: pubsub.NewSubscriber(health)}
	u.items, u.healths = topic.Table(u.status), store.Healths.Table(u.health)
	pubsub.Watch(ctx, s.Wake, status, health)
	return u
}

// Update reports whether Items has changed. It takes nothing from another boot, or that damage
// has made old.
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
