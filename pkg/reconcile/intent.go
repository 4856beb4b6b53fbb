package reconcile

import (
	"cmp"
	"slices"
)

// Intent is what should exist. Its zero value wants nothing.
// It must not change once a reconciler has been given it.
type Intent struct {
	wanted []wantedItem
	holds  []hold
}

type wantedItem struct {
	key  Key
	item Item
}

// hold protects the matching items of a kind from deletion. If its key has a name, it applies only to the item with that name.
type hold struct {
	key     Key
	matches func(Item) bool
}

// Want adds items to an intent. Each replaces any item of this kind with the same name that was added earlier.
func (k *Kind[T]) Want(intent *Intent, items ...T) {
	intent.wanted = slices.Grow(intent.wanted, len(items))
	for _, item := range items {
		intent.wanted = append(intent.wanted, wantedItem{Key{k.name, item.Name()}, item})
	}
}

// Hold protects the observed items that match from deletion, even though the intent does not want them.
// Use it when the information needed to decide whether they are wanted is not available.
//
// The function is called for every unwanted item of the kind. To hold many single items, use [Kind.HoldNamed] for each.
func (k *Kind[T]) Hold(intent *Intent, matches func(T) bool) { k.HoldNamed(intent, "", matches) }

// HoldNamed is [Kind.Hold] for the item with this name. A nil function matches it whatever its state.
func (k *Kind[T]) HoldNamed(intent *Intent, name string, matches func(T) bool) {
	intent.holds = append(intent.holds, hold{Key{k.name, name}, func(item Item) bool { return matches == nil || matches(item.(T)) }})
}

// scope is a named part of the whole intent.
type scope struct {
	name string
	*Intent
}

type scopedItem struct {
	item  Item
	scope *scope
}

type scopedHold struct {
	matches func(Item) bool
	scope   *scope
}

// kindIntent merges the intents of all scopes for one kind, and tracks which items the next plan must compare.
type kindIntent struct {
	wanted map[string]scopedItem
	// overruled has, for an item that several scopes want, the versions that lost to the version in wanted.
	overruled map[string][]scopedItem
	// holds is keyed by item name. The holds that apply to all items of the kind are under "".
	holds map[string][]scopedHold

	// dirty has the names of the items that the next plan must compare. If allDirty is true, the plan compares all items.
	dirty    map[string]bool
	allDirty bool
}

func newKindIntent() *kindIntent {
	return &kindIntent{
		wanted: map[string]scopedItem{}, overruled: map[string][]scopedItem{}, holds: map[string][]scopedHold{},
		dirty: map[string]bool{}, allDirty: true,
	}
}

// SetScope replaces one part of what the reconciler is to bring about, and leaves the other parts as they are. Nil removes
// the part. If several scopes want an item, the version of the scope whose name sorts last counts.
//
// The intent that [Reconciler.Reconcile] takes is the scope with the empty name.
func (r *Reconciler) SetScope(name string, intent *Intent) {
	old := cmp.Or(r.scopes[name], &scope{name: name})
	if old.Intent == intent {
		return
	}
	r.intentChanged = true
	if delete(r.scopes, name); intent != nil {
		r.scopes[name] = &scope{name, intent}
		r.addScope(r.scopes[name])
	}
	if old.Intent != nil {
		r.removeScope(old)
	}
}

// addScope adds a scope's wanted items and holds. It skips those whose kind is not registered with this reconciler.
func (r *Reconciler) addScope(next *scope) {
	for _, w := range next.wanted {
		if r.intents[w.key.Kind] != nil {
			r.want(w.key, scopedItem{w.item, next})
		}
	}
	for _, h := range next.holds {
		if of := r.intents[h.key.Kind]; of != nil {
			of.holds[h.key.Name] = append(of.holds[h.key.Name], scopedHold{h.matches, next})
		}
	}
}

func (r *Reconciler) removeScope(old *scope) {
	for _, w := range old.wanted {
		if r.intents[w.key.Kind] != nil {
			r.withdraw(w.key, old)
		}
	}
	// Removing a hold marks its items dirty. Adding a hold need not: an item that was to be deleted is dirty already.
	for _, h := range old.holds {
		if of := r.intents[h.key.Kind]; of != nil {
			setList(of.holds, h.key.Name, slices.DeleteFunc(of.holds[h.key.Name], func(other scopedHold) bool { return other.scope == old }))
			of.dirty[h.key.Name], of.allDirty = true, of.allDirty || h.key.Name == ""
		}
	}
}

func (r *Reconciler) want(key Key, next scopedItem) {
	of := r.intents[key.Kind]
	present, exists := of.wanted[key.Name]
	switch {
	case !exists || present.scope.name == next.scope.name:
	case present.scope.name > next.scope.name:
		of.overruled[key.Name] = append(of.overruled[key.Name], next)
		return
	default:
		of.overruled[key.Name] = append(of.overruled[key.Name], present)
	}
	of.wanted[key.Name] = next
	r.noteChange(key, present.item, next.item)
}

// withdraw removes a scope's version of an item, unless a newer intent with the same scope name has already replaced that version.
func (r *Reconciler) withdraw(key Key, from *scope) {
	of := r.intents[key.Kind]
	others := slices.DeleteFunc(of.overruled[key.Name], func(other scopedItem) bool { return other.scope == from })
	if present := of.wanted[key.Name]; present.scope == from {
		delete(of.wanted, key.Name)
		if len(others) > 0 {
			slices.SortStableFunc(others, func(a, b scopedItem) int { return cmp.Compare(a.scope.name, b.scope.name) })
			of.wanted[key.Name], others = others[len(others)-1], others[:len(others)-1]
		}
		r.noteChange(key, present.item, of.wanted[key.Name].item)
	}
	setList(of.overruled, key.Name, others)
}

// noteChange marks an item as dirty, unless the observed item already matches the newly wanted version.
func (r *Reconciler) noteChange(key Key, before, now Item) {
	if now != nil {
		if difference, _ := r.kinds[key.Kind].compare(key.Name, now); difference == Same {
			return
		}
	}
	r.intents[key.Kind].dirty[key.Name] = true
	if _, noted := r.wantedBefore[key]; !noted {
		r.wantedBefore[key] = before
	}
}

func (r *Reconciler) wanted(key Key) Item { return r.intents[key.Kind].wanted[key.Name].item }

// held reports whether an observed item is to stay although no scope wants it.
func (of *kindIntent) held(name string, have Item) bool {
	matches := func(h scopedHold) bool { return h.matches(have) }
	return slices.ContainsFunc(of.holds[name], matches) || slices.ContainsFunc(of.holds[""], matches)
}

// setList stores a list in a map, or deletes the key if the list is empty.
func setList[K comparable, T any](lists map[K][]T, key K, list []T) {
	if len(list) == 0 {
		delete(lists, key)
	} else {
		lists[key] = list
	}
}
