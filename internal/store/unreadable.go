package store

import (
	"cmp"
	"errors"

	"github.com/holdfast-edge/holdfast/pubsub"
)

// Unreadable returns why a store cannot be read, or nil. Unlike [pubsub.State.Err] it counts damage too, for a
// reader to which empty tables would mean that something is free.
func Unreadable(state pubsub.State) error {
	if state.Availability != pubsub.Unreadable {
		return nil
	}
	return cmp.Or(state.Failure, errors.Join(state.Damage...), errors.New("the store is unreadable"))
}
