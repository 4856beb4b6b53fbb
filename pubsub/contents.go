package pubsub

import (
	"bytes"
	"maps"
	"slices"
)

// contents is the JSON of each key of each topic.
type contents map[string]map[string][]byte

func (c contents) apply(changes []change) {
	for i, ch := range changes {
		if ch.value == nil {
			delete(c[ch.topic], ch.key)
			continue
		}
		if c[ch.topic] == nil {
			c[ch.topic] = make(map[string][]byte, leadingOfTopic(changes[i:]))
		}
		c[ch.topic][ch.key] = ch.value
	}
}

// leadingOfTopic counts the changes that come before the first one of another topic.
func leadingOfTopic(changes []change) int {
	if other := slices.IndexFunc(changes, func(c change) bool { return c.topic != changes[0].topic }); other >= 0 {
		return other
	}
	return len(changes)
}

// snapshot returns the puts that build c from nothing, in a fixed order.
func (c contents) snapshot() []change {
	var changes []change
	for _, topic := range slices.Sorted(maps.Keys(c)) {
		for _, key := range slices.Sorted(maps.Keys(c[topic])) {
			changes = append(changes, change{topic, key, c[topic][key]})
		}
	}
	return changes
}

// changesTo returns what turns c into target.
func (c contents) changesTo(target contents) []change {
	var changes []change
	for topic, values := range target {
		changes = slices.Grow(changes, max(len(values)-len(c[topic]), 0))
		for key, value := range values {
			if !bytes.Equal(c[topic][key], value) {
				changes = append(changes, change{topic, key, value})
			}
		}
	}
	for topic, values := range c {
		for key := range values {
			if target[topic][key] == nil {
				changes = append(changes, change{topic: topic, key: key})
			}
		}
	}
	return changes
}

// inverse returns the changes that undo the given changes. Call it before they are applied; they must name each key only once.
func (c contents) inverse(changes []change) []change {
	undo := make([]change, len(changes))
	for i, ch := range changes {
		undo[i] = change{ch.topic, ch.key, c[ch.topic][ch.key]}
	}
	return undo
}
