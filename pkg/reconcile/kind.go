package reconcile

import (
	"context"
	"fmt"
)

// Kind is a registered kind of item.
type Kind[T Item] struct {
	name   string
	driver Driver[T]
	// observed is the last good answer of the driver.
	observed   map[string]T
	err        error
	background bool
}

// Register adds a kind to a reconciler, before its first pass.
func Register[T Item](r *Reconciler, name string, driver Driver[T]) *Kind[T] {
	k := &Kind[T]{name: name, driver: driver}
	r.kinds[name] = k
	r.order = append(r.order, name)
	return k
}

// InBackground makes passes never wait for the kind's operations. It returns the kind.
func (k *Kind[T]) InBackground() *Kind[T] {
	k.background = true
	return k
}

func (k *Kind[T]) awaited() bool { return !k.background }

// Observed returns what the last pass saw of the kind. Do not change the map.
func (k *Kind[T]) Observed() map[string]T { return k.observed }

// Intent is what should exist. Its zero value wants nothing.
// It must not change once a reconciler has been given it.
type Intent struct {
	kinds map[string]*kindIntent
}

type kindIntent struct {
	wanted map[string]Item
	holds  []func(Item) bool
}

var wantsNothing = &kindIntent{}

func (i *Intent) of(kind string) *kindIntent {
	if i == nil || i.kinds[kind] == nil {
		return wantsNothing
	}
	return i.kinds[kind]
}

func (i *Intent) edit(kind string, size int) *kindIntent {
	if i.kinds == nil {
		i.kinds = map[string]*kindIntent{}
	}
	if i.kinds[kind] == nil {
		i.kinds[kind] = &kindIntent{wanted: make(map[string]Item, size)}
	}
	return i.kinds[kind]
}

// Want adds items to an intent, each in place of any earlier one of its name.
func (k *Kind[T]) Want(intent *Intent, items ...T) {
	wanted := intent.edit(k.name, k.count()).wanted
	for _, item := range items {
		wanted[item.Name()] = item
	}
}

// Hold keeps the observed items that match from being deleted for not being wanted.
// It is for what depends on something unknown.
func (k *Kind[T]) Hold(intent *Intent, matches func(T) bool) {
	of := intent.edit(k.name, k.count())
	of.holds = append(of.holds, func(item Item) bool { return matches(item.(T)) })
}

// kind is a [Kind] of any type.
type kind interface {
	observe()
	observeError() error
	awaited() bool
	count() int
	have(name string) Item
	eachObserved(visit func(name string, item func() Item))
	// compare reports how the wanted item differs from the observed one, if there is one.
	compare(name string, want Item) (difference Difference, exists bool)
	same(a, b Item) bool
	sideEffect(op *operation) bool
	conflicts() func(leaving, want Item) bool
	batching() (batched, atomic bool)
	apply(ctx context.Context, operations []*operation) []error
}

func (k *Kind[T]) observe() {
	observed, err := k.driver.Observe()
	if k.err = err; err == nil {
		k.observed = observed
	}
}

func (k *Kind[T]) observeError() error { return k.err }

func (k *Kind[T]) count() int { return len(k.observed) }

func (k *Kind[T]) have(name string) Item {
	if item, exists := k.observed[name]; exists {
		return item
	}
	return nil
}

// eachObserved hands out items lazily, as making an interface of one allocates.
func (k *Kind[T]) eachObserved(visit func(string, func() Item)) {
	var current string
	item := func() Item { return k.observed[current] }
	for current = range k.observed {
		visit(current, item)
	}
}

func (k *Kind[T]) compare(name string, want Item) (Difference, bool) {
	have, exists := k.observed[name]
	if !exists {
		return Update, false
	}
	return k.driver.Compare(have, want.(T)), true
}

func (k *Kind[T]) same(a, b Item) bool {
	if a == nil || b == nil {
		return a == nil && b == nil
	}
	return k.driver.Compare(a.(T), b.(T)) == Same
}

func (k *Kind[T]) sideEffect(op *operation) bool {
	witness, knows := k.driver.(Witness[T])
	return knows && witness.SideEffect(changeOf[T](op))
}

func changeOf[T Item](op *operation) (change Change[T]) {
	if op.have != nil {
		change.Have = new(op.have.(T))
	}
	if op.want != nil {
		change.Want = new(op.want.(T))
	}
	return change
}

func (k *Kind[T]) conflicts() func(leaving, want Item) bool {
	claimer, claims := k.driver.(Claimer[T])
	if !claims {
		return nil
	}
	return func(leaving, want Item) bool { return claimer.Conflicts(leaving.(T), want.(T)) }
}

func (k *Kind[T]) batching() (batched, atomic bool) {
	batcher, batched := k.driver.(Batcher[T])
	return batched, batched && batcher.Atomic()
}

func (k *Kind[T]) apply(ctx context.Context, operations []*operation) []error {
	changes := make([]Change[T], len(operations))
	for i, op := range operations {
		changes[i] = changeOf[T](op)
	}
	batcher, batched := k.driver.(Batcher[T])
	if !batched {
		return []error{k.driver.Apply(ctx, changes[0])}
	}
	errs := batcher.ApplyBatch(ctx, changes)
	if errs == nil {
		return make([]error, len(changes))
	}
	if len(errs) != len(changes) {
		panic(fmt.Sprintf("reconcile: driver of %s returned %d results for %d changes", k.name, len(errs), len(changes)))
	}
	return errs
}
