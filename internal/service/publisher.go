package service

import (
	"cmp"
	"reflect"
	"slices"

	"github.com/sirupsen/logrus"

	"github.com/holdfast-edge/holdfast/internal/service/transition"
	"github.com/holdfast-edge/holdfast/internal/store/journal"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/status"
	"github.com/holdfast-edge/holdfast/pubsub"
)

// StatusPublisher publishes the statuses of one kind of object. If Object is set, it also logs and records each change of state.
type StatusPublisher[T any] struct {
	Topic  pubsub.Topic[T]
	Kind   config.Kind
	Object func(T) status.Object
	// Events may give further events for a change of a status. For a new object, before is the zero value.
	Events func(before, now T) []journal.Entry
	// shown has the committed statuses, and is nil before the first commit. pending has the uncommitted changes; nil is a deletion.
	shown   map[string]T
	pending map[string]*T
	// recorded has the statuses that the journal reflects, where they differ from shown: those of an earlier process, or of a commit
	// that has failed.
	recorded map[string]*T
}

// Set stages one status for the next call of [StatusPublisher.Flush]. If exists is false, it stages the status's deletion.
func (p *StatusPublisher[T]) Set(id string, value T, exists bool) {
	if p.pending == nil {
		p.pending = map[string]*T{}
	}
	switch old, shown := p.shown[id]; {
	case shown == exists && (!exists || reflect.DeepEqual(old, value)):
		delete(p.pending, id)
	case exists:
		p.pending[id] = new(value)
	default:
		p.pending[id] = nil
	}
}

// Get returns a status as it was last set.
func (p *StatusPublisher[T]) Get(id string) (value T, exists bool) {
	if next, pending := p.pending[id]; next != nil {
		return *next, true
	} else if pending {
		return value, false
	}
	value, exists = p.shown[id]
	return value, exists
}

// Pending reports whether a status differs from what has been committed.
func (p *StatusPublisher[T]) Pending() bool { return len(p.pending) > 0 }

// Flush adds the changes to a batch. The first batch also deletes what an earlier process has published. Call the
// result once the batch is committed.
func (p *StatusPublisher[T]) Flush(b *pubsub.Batch, s *Service) (committed func()) {
	if p.Object != nil {
		p.record(s)
	}
	if p.shown == nil {
		p.Topic.Replace(b, nil)
	}
	for id, next := range p.pending {
		if next != nil {
			p.Topic.Put(b, id, *next)
		} else {
			p.Topic.Delete(b, id)
		}
	}
	return func() {
		if p.shown == nil {
			p.shown = make(map[string]T, len(p.pending))
		}
		for id, next := range p.pending {
			if next == nil {
				delete(p.shown, id)
				continue
			}
			if p.Object != nil {
				p.logChange(s.Log, p.Object(p.shown[id]), p.Object(*next))
			}
			p.shown[id] = *next
		}
		p.pending, p.recorded = nil, nil
	}
}

// record adds the events for the pending changes to the journal.
func (p *StatusPublisher[T]) record(s *Service) {
	if p.recorded == nil {
		p.recorded = map[string]*T{}
		if p.shown == nil {
			// This is empty after a boot. A status that cannot be decoded is announced again.
			earlier, _ := p.Topic.Published(s.status)
			for id, value := range earlier {
				p.recorded[id] = &value
			}
		}
	}
	for id := range p.pending {
		if _, known := p.recorded[id]; !known {
			p.recorded[id] = pointerIfExists(p.shown, id)
		}
	}
	var entries []journal.Entry
	for id, before := range p.recorded {
		now, pending := p.pending[id]
		if !pending {
			now = pointerIfExists(p.shown, id)
		}
		if p.Events != nil && now != nil {
			entries = append(entries, p.Events(*cmp.Or(before, new(T)), *now)...)
		}
		entries, p.recorded[id] = append(entries, transition.State(p.Kind, p.objectOf(before), p.objectOf(now))...), now
	}
	slices.SortStableFunc(entries, func(a, b journal.Entry) int { return cmp.Compare(a.Object, b.Object) })
	s.Record(entries...)
}

func pointerIfExists[T any](values map[string]T, id string) *T {
	if value, exists := values[id]; exists {
		return new(value)
	}
	return nil
}

func (p *StatusPublisher[T]) objectOf(value *T) *status.Object {
	if value == nil {
		return nil
	}
	return new(p.Object(*value))
}

// Put sets the given statuses, deletes all others, and calls [StatusPublisher.Flush].
func (p *StatusPublisher[T]) Put(b *pubsub.Batch, s *Service, statuses map[string]T) (committed func()) {
	p.pending = nil
	for id, old := range p.shown {
		if _, stays := statuses[id]; !stays {
			p.Set(id, old, false)
		}
	}
	for id, next := range statuses {
		p.Set(id, next, true)
	}
	return p.Flush(b, s)
}

func (p *StatusPublisher[T]) logChange(log logrus.FieldLogger, before, now status.Object) {
	if now.State == before.State && now.Reason == before.Reason {
		return
	}
	if entry := log.WithField(string(p.Kind), now.Name); now.State == status.Error {
		entry.Error(now.Reason)
	} else {
		entry.WithField("reason", now.Reason).Debug(now.State)
	}
}
