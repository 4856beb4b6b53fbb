package service

import (
	"reflect"

	"github.com/sirupsen/logrus"

	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/status"
	"github.com/holdfast-edge/holdfast/pubsub"
)

// StatusPublisher publishes the statuses of one kind of object. If Object is set, it also logs each change of state.
type StatusPublisher[T any] struct {
	Topic  pubsub.Topic[T]
	Kind   config.Kind
	Object func(T) status.Object
	// shown has the committed statuses, and is nil before the first commit. pending has the uncommitted changes; nil is a deletion.
	shown   map[string]T
	pending map[string]*T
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
func (p *StatusPublisher[T]) Flush(b *pubsub.Batch, log logrus.FieldLogger) (committed func()) {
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
				p.logChange(log, p.Object(p.shown[id]), p.Object(*next))
			}
			p.shown[id] = *next
		}
		p.pending = nil
	}
}

// Put sets the given statuses, deletes all others, and calls [StatusPublisher.Flush].
func (p *StatusPublisher[T]) Put(b *pubsub.Batch, log logrus.FieldLogger, statuses map[string]T) (committed func()) {
	p.pending = nil
	for id, old := range p.shown {
		if _, stays := statuses[id]; !stays {
			p.Set(id, old, false)
		}
	}
	for id, next := range statuses {
		p.Set(id, next, true)
	}
	return p.Flush(b, log)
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
