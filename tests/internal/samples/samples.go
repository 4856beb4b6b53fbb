// Package samples compares what a release has stored with what this build makes of it.
package samples

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/holdfast-edge/holdfast/pubsub"
)

// Read returns the values of a store by topic and key. One that was never published has none.
func Read(store pubsub.Store) (map[string]map[string]json.RawMessage, error) {
	s, topics := pubsub.NewSubscriber(store), map[string]map[string]json.RawMessage{}
	s.Update()
	for _, name := range s.Topics() {
		topics[name] = pubsub.Topic[json.RawMessage](name).Table(s).Items()
	}
	state := s.Update()
	if state.Availability == pubsub.Unreadable {
		return nil, errors.Join(append(state.Damage, fmt.Errorf("%s is unreadable", store.Dir))...)
	}
	return topics, errors.Join(state.Damage...)
}

// Lost lists what one JSON value has and a later one lacks, or has otherwise. That may have more fields.
func Lost(path string, was, is json.RawMessage) (lost []string) {
	var fieldsWere, fieldsAre map[string]json.RawMessage
	var elementsWere, elementsAre []json.RawMessage
	switch {
	case bytes.Equal(was, is):
	case json.Unmarshal(was, &fieldsWere) == nil && json.Unmarshal(is, &fieldsAre) == nil:
		for name, value := range fieldsWere {
			lost = append(lost, Lost(path+"."+name, value, fieldsAre[name])...)
		}
	case json.Unmarshal(was, &elementsWere) == nil && json.Unmarshal(is, &elementsAre) == nil && len(elementsWere) == len(elementsAre):
		for i := range elementsWere {
			lost = append(lost, Lost(fmt.Sprintf("%s[%d]", path, i), elementsWere[i], elementsAre[i])...)
		}
	case is == nil:
		lost = append(lost, fmt.Sprintf("%s was %s, and is gone", path, was))
	default:
		lost = append(lost, fmt.Sprintf("%s was %s, and is %s", path, was, is))
	}
	return lost
}
