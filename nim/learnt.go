package nim

import (
	"time"

	"golang.org/x/time/rate"

	"github.com/holdfast-edge/holdfast/pubsub"
)

// After learntBurst changes of one port's value, at most one every learntInterval is written to flash.
const learntBurst, learntInterval = 16, 10 * time.Minute

// learntTopic stores what ports learn from their LANs, by selector. It limits how often each value
// is written, as the LAN decides how often it changes.
type learntTopic[T any] struct {
	topic  pubsub.Topic[T]
	same   func(a, b T) bool
	stored map[string]T
	limits map[string]*rate.Limiter
}

func openLearntTopic[T any](store *pubsub.Publisher, topic pubsub.Topic[T], same func(a, b T) bool) (*learntTopic[T], error) {
	stored, err := topic.Published(store)
	return &learntTopic[T]{topic: topic, same: same, stored: stored}, err
}

// put takes a value for each port that can learn one; a zero value is not stored. A change that is
// past the limit is stored by a later call.
func (t *learntTopic[T]) put(b *pubsub.Batch, values map[string]T) {
	var zero T
	stored, limits := map[string]T{}, map[string]*rate.Limiter{}
	for selector, value := range values {
		if limits[selector] = t.limits[selector]; limits[selector] == nil {
			limits[selector] = rate.NewLimiter(rate.Every(learntInterval), learntBurst)
		}
		if earlier := t.stored[selector]; t.same(value, earlier) || !limits[selector].Allow() {
			value = earlier
		}
		if !t.same(value, zero) {
			stored[selector] = value
		}
	}
	t.stored, t.limits = stored, limits
	t.topic.Replace(b, stored)
}
