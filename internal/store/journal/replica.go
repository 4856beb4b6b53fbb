package journal

import (
	"context"
	"time"

	"github.com/holdfast-edge/holdfast/pubsub"
)

// replica is one of a writer's two stores. Its zero value is a store that is not open.
type replica struct {
	publisher *pubsub.Publisher
	// has maps the key of each stored record to the record's uptime, which changes with each repeat.
	has map[string]time.Duration
}

// open opens the store, and returns its records.
func (r *replica) open(s pubsub.Store) (found []record, err error) {
	// An earlier process of the service may hold the lock while it exits.
	ctx, cancel := context.WithTimeout(context.Background(), 100*time.Millisecond)
	defer cancel()
	if r.publisher, err = pubsub.OpenPublisher(ctx, s); err != nil {
		return nil, err
	}
	stored, err := records.Published(r.publisher)
	if err != nil {
		// Records that cannot be decoded would keep readers from all later records too.
		var b pubsub.Batch
		records.Replace(&b, nil)
		if err := r.publisher.Commit(&b); err != nil {
			r.close()
			return nil, err
		}
	}
	r.has = map[string]time.Duration{}
	for key, one := range stored {
		one.key, r.has[key] = key, one.Uptime
		found = append(found, one)
	}
	return found, nil
}

func (r *replica) isOpen() bool { return r.publisher != nil }

func (r *replica) lacks(one record) bool {
	uptime, exists := r.has[one.key]
	return !exists || uptime != one.Uptime
}

// commit commits a batch together with the changes that leave the store with just the wanted records.
func (r *replica) commit(b *pubsub.Batch, wanted []record) error {
	next := make(map[string]time.Duration, len(wanted))
	for _, one := range wanted {
		if next[one.key] = one.Uptime; r.lacks(one) {
			records.Put(b, one.key, one)
		}
	}
	for key := range r.has {
		if _, stays := next[key]; !stays {
			records.Delete(b, key)
		}
	}
	err := r.publisher.Commit(b)
	if err == nil {
		r.has = next
	}
	return err
}

func (r *replica) close() {
	if r.isOpen() {
		_ = r.publisher.Close()
	}
	*r = replica{}
}
