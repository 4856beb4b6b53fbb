package reconcile

import (
	"context"
	"errors"
)

// Key names an item.
type Key struct{ Kind, Name string }

func (k Key) String() string { return k.Kind + " " + k.Name }

// Need is one item's dependence on another.
type Need struct {
	Key Key
	// Why completes the sentence "it waits for the key, because …".
	Why string
}

// Item is one thing in the system, as wanted or as observed.
type Item interface {
	// Name is unique within the item's kind, and means something to an operator.
	Name() string
	// Owner groups items in a [Report].
	Owner() string
	// Needs lists what must exist for as long as the item does.
	Needs() []Need
}

// Difference says what it takes to turn an observed item into the wanted one.
type Difference int

const (
	// Same needs nothing.
	Same Difference = iota
	// Update needs a put.
	Update
	// Replace needs a delete, and then a put.
	Replace
)

// Change is one operation on an item. Have is nil for a new item, and Want for a delete.
type Change[T Item] struct{ Have, Want *T }

// Driver observes and changes the items of one kind. Apply may run for several items at once, and concurrently with
// Observe, unless the driver is a [Batcher].
type Driver[T Item] interface {
	// Observe returns the items that exist, by name. It is called often, so it should cache its
	// result until the system changes. A map that it has returned may be modified only during
	// a later call of Observe.
	Observe() (map[string]T, error)
	Compare(have, want T) Difference
	// Apply makes one change. Deleting what is absent succeeds.
	Apply(ctx context.Context, change Change[T]) error
}

// Batcher is a [Driver] that applies many changes in one call.
// Only one batch runs at a time, and Observe is not called meanwhile.
type Batcher[T Item] interface {
	// ApplyBatch makes the changes. It returns nil if all succeed, or else a slice with each change's error or nil.
	ApplyBatch(ctx context.Context, changes []Change[T]) []error
	// Atomic reports whether a batch is one transaction. An atomic batch may mix puts and deletes, and may contain
	// an item together with the items of the same kind that it needs, in any order.
	Atomic() bool
}

// Tracker is a [Driver] that knows which of its items have changed. Without it, each pass compares all items of the kind.
type Tracker interface {
	// Changed is called after each Observe that succeeds. It returns the names of the items that were added, removed or changed
	// since the last call, and may include unchanged items. It returns all as true if any item may have changed.
	Changed() (names []string, all bool)
}

// Claimer is a [Driver] whose items use a resource that two items cannot share.
// The put of an item waits until each conflicting item that is being removed is gone.
type Claimer[T Item] interface {
	Conflicts(leaving, want T) bool
}

// Witness is a [Driver] that can tell a side effect in the system from a change made by another program.
type Witness[T Item] interface {
	// SideEffect reports whether the system itself has made the change necessary, as when it removes an item
	// along with something else. The item is then repaired, but not listed in [Report.Drifted].
	SideEffect(change Change[T]) bool
}

// ErrAborted is the error for a change of an atomic batch that failed only because another change failed. Aborted changes are
// retried at once, without the failed change. Changes that ran out of time in a partly successful batch are retried in the same way.
var ErrAborted = errors.New("another change of the same transaction failed")
