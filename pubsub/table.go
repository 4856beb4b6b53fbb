package pubsub

import "slices"

// Table is a subscriber's decoded view of one topic. It changes only in [Subscriber.Update].
type Table[T any] struct {
	topic   Topic[T]
	items   map[string]T
	changed []string
	// catchUp is the subscriber whose earlier contents the table still has to load.
	// It is set only in a table that was created after the subscriber had read a commit.
	catchUp *Subscriber
}

// Table returns the subscriber's view of the topic, which is filled by its next update.
func (t Topic[T]) Table(s *Subscriber) *Table[T] {
	view := &Table[T]{topic: t, items: map[string]T{}}
	if s.end.sequence > 0 {
		// Make the next update reload the store, so that all tables show the same commit.
		view.catchUp, s.seen, s.following = s, signatures{}, false
	}
	s.tables = append(s.tables, view)
	return view
}

// Items returns the topic's values by key. The map is the table's own: do not change it.
func (t *Table[T]) Items() map[string]T { return t.items }

// Changed lists, in order, the keys that the last update put or deleted.
func (t *Table[T]) Changed() []string {
	slices.Sort(t.changed)
	t.changed = slices.Compact(t.changed)
	return t.changed
}

func (t *Table[T]) resetChanged() { t.changed = nil }

func (t *Table[T]) topicName() string { return string(t.topic) }

func (t *Table[T]) prepare(changes []change) (func(), error) {
	type decoded struct {
		key     string
		value   T
		deleted bool
	}
	if topic := string(t.topic); t.catchUp != nil {
		changes = append(contents{topic: t.catchUp.contents[topic]}.snapshot(), changes...)
	}
	count := 0
	for _, c := range changes {
		if c.topic == string(t.topic) {
			count++
		}
	}
	prepared := make([]decoded, 0, count)
	for _, c := range changes {
		if c.topic != string(t.topic) {
			continue
		}
		next := decoded{key: c.key, deleted: c.value == nil}
		if !next.deleted {
			var err error
			if next.value, err = t.topic.decode(c.key, c.value); err != nil {
				return nil, err
			}
		}
		prepared = append(prepared, next)
	}
	return func() {
		t.catchUp, t.changed = nil, slices.Grow(t.changed, count)
		for _, d := range prepared {
			if d.deleted {
				delete(t.items, d.key)
			} else {
				t.items[d.key] = d.value
			}
			t.changed = append(t.changed, d.key)
		}
	}, nil
}
