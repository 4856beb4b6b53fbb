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

// Driver is the way to one kind of item. Apply may run for several items at once, and beside
// Observe, unless the driver is a [Batcher].
type Driver[T Item] interface {
	// Observe returns the items that exist, by name. It is called often, so it should keep its
	// answer until the system changes, and never change a map that it has returned except in
	// a later call of Observe.
	Observe() (map[string]T, error)
	Compare(have, want T) Difference
	// Apply makes one change. Deleting what is absent succeeds.
	Apply(ctx context.Context, change Change[T]) error
}

// Batcher is a [Driver] that does better with many changes at once.
// Only one batch runs at a time, and Observe is not called meanwhile.
type Batcher[T Item] interface {
	// ApplyBatch returns nil, or one error or nil for each change.
	ApplyBatch(ctx context.Context, changes []Change[T]) []error
	// Atomic says that a batch is one transaction. It then gets puts and deletes together, and
	// items together with what they need of the same kind, in any order.
	Atomic() bool
}

// Tracker is a [Driver] that knows which of its items have changed. Without it, each pass compares all items of the kind.
type Tracker interface {
	// Changed is called after each Observe that succeeds. It returns the names of the items that have come, gone or
	// changed since it was last called, or else that any may have. It may name others too.
	Changed() (names []string, all bool)
}

// Claimer is a [Driver] whose items hold something that two cannot have at once.
// An item waits for each conflicting one that is on its way out.
type Claimer[T Item] interface {
	Conflicts(leaving, want T) bool
}

// Witness is a [Driver] that can tell why an item is no longer as it was left.
type Witness[T Item] interface {
	// SideEffect reports whether the system itself has made the change necessary, as when it takes
	// an item away along with something else. Such an item is put right, but not listed as drifted.
	SideEffect(change Change[T]) bool
}

// ErrAborted is for the changes of an atomic batch that failed only because another one did.
// They are tried again at once, without it. So are those that a batch has had no time left for.
var ErrAborted = errors.New("another change of the same transaction failed")
