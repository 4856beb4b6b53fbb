package reconcile

import (
	"context"
	"fmt"
	"iter"
	"maps"
	"slices"
)

// Kind is a registered kind of item.
type Kind[T Item] struct {
	name   string
	driver Driver[T]
	// observed is the result of the driver's last successful Observe.
	observed   map[string]T
	err        error
	background bool
	// users has, for each key, the names of the observed items that need it. It is made when first asked for, and then
	// only added to, so it may list an item twice or one that no longer needs the key. additions counts those later entries.
	users     map[Key][]string
	additions int
}

// Register adds a kind to a reconciler, before its first pass.
func Register[T Item](r *Reconciler, name string, driver Driver[T]) *Kind[T] {
	k := &Kind[T]{name: name, driver: driver}
	r.kinds[name], r.intents[name] = k, newKindIntent()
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

// kind is a [Kind] of any type.
type kind interface {
	// observe calls the driver's Observe. It returns the names of the items that may have changed, or all as true if any item may have.
	observe() (changed []string, all bool)
	observeError() error
	awaited() bool
	count() int
	have(name string) Item
	names() iter.Seq[string]
	// usersOf returns the names of the observed items that need the item with this key.
	usersOf(key Key) []string
	forgetUsers()
	// compare reports how the wanted item differs from the observed one, if there is one.
	compare(name string, want Item) (difference Difference, exists bool)
	same(a, b Item) bool
	sideEffect(op *operation) bool
	conflicts() func(leaving, want Item) bool
	batching() (batched, atomic bool)
	apply(ctx context.Context, operations []*operation) []error
}

func (k *Kind[T]) observe() (changed []string, all bool) {
	observed, err := k.driver.Observe()
	all = true
	if tracker, tracks := k.driver.(Tracker); tracks && err == nil {
		changed, all = tracker.Changed()
	}
	if all, k.err = all || k.err != nil, err; err == nil {
		k.observed = observed
	}
	if k.additions += len(changed); all || k.additions > len(k.observed) {
		k.forgetUsers()
	} else if k.users != nil {
		k.addUsers(slices.Values(changed))
	}
	return changed, all
}

func (k *Kind[T]) forgetUsers() { k.users, k.additions = nil, 0 }

func (k *Kind[T]) addUsers(names iter.Seq[string]) {
	for name := range names {
		if item, exists := k.observed[name]; exists {
			for _, need := range item.Needs() {
				k.users[need.Key] = append(k.users[need.Key], name)
			}
		}
	}
}

func (k *Kind[T]) usersOf(key Key) []string {
	if k.users == nil {
		k.users, k.additions = map[Key][]string{}, 0
		k.addUsers(k.names())
	}
	names := k.users[key]
	if len(names) == 0 || k.additions == 0 {
		return names
	}
	slices.Sort(names)
	names = slices.DeleteFunc(slices.Compact(names), func(name string) bool {
		item, exists := k.observed[name]
		return !exists || !needs(item, key)
	})
	setList(k.users, key, names)
	return names
}

func needs(item Item, key Key) bool {
	return slices.ContainsFunc(item.Needs(), func(n Need) bool { return n.Key == key })
}

func (k *Kind[T]) observeError() error { return k.err }

func (k *Kind[T]) count() int { return len(k.observed) }

func (k *Kind[T]) have(name string) Item {
	if item, exists := k.observed[name]; exists {
		return item
	}
	return nil
}

func (k *Kind[T]) names() iter.Seq[string] { return maps.Keys(k.observed) }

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
