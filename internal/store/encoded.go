package store

import (
	"encoding/json"

	"github.com/holdfast-edge/holdfast/pubsub"
)

// Encoded is a topic whose values are decoded only when they are asked for. It is for
// a short-lived program that needs one value of many.
type Encoded[T any] map[string]json.RawMessage

// FollowEncoded returns a topic that changes with each update of the subscriber.
func FollowEncoded[T any](topic pubsub.Topic[T], s *pubsub.Subscriber) Encoded[T] {
	return pubsub.Topic[json.RawMessage](topic).Table(s).Items()
}

// PublishedEncoded returns the topic as a publisher holds it.
func PublishedEncoded[T any](topic pubsub.Topic[T], p *pubsub.Publisher) Encoded[T] {
	values, _ := pubsub.Topic[json.RawMessage](topic).Published(p) // Published fails only in decoding, which raw JSON does not need.
	return values
}

// Get returns the value of a key. It is zero if the key is absent, or if its value is not a T.
func (e Encoded[T]) Get(key string) (value T) {
	if data, exists := e[key]; exists && json.Unmarshal(data, &value) != nil {
		return *new(T)
	}
	return value
}
