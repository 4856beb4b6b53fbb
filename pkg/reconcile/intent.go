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

// hold keeps the items of a kind that match. If its key has a name, it applies to that item alone.
type hold struct {
	key     Key
	matches func(Item) bool
}

// Want adds items to an intent, each in place of any earlier one of its name.
func (k *Kind[T]) Want(intent *Intent, items ...T) {
	intent.wanted = slices.Grow(intent.wanted, len(items))
	for _, item := range items {
		intent.wanted = append(intent.wanted, wantedItem{Key{k.name, item.Name()}, item})
	}
}

// Hold keeps the observed items that match from being deleted for not being wanted.
// It is for what depends on something unknown.
//
// Every unwanted item of the kind is tested, so use [Kind.HoldNamed] where there would be a call for each item.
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

// kindIntent is what all scopes together say of one kind, and what the next plan must look at.
type kindIntent struct {
	wanted map[string]scopedItem
	// overruled has the versions of an item that other scopes want too.
	overruled map[string][]scopedItem
	// holds is by name. Those for any item are under "".
	holds map[string][]scopedHold

	// dirty has the names for which the next plan may have an operation, unless allDirty is true.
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

// addScope ignores what is of another reconciler's kinds.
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
	// A new hold needs no such care, as what it saves from deletion has an operation and so is dirty.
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

// withdraw removes a scope's version of an item, unless a newer one of the same scope has replaced that.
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

// noteChange marks an item as dirty, unless it is already as it is now wanted.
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

// setList keeps empty lists out of a map.
func setList[K comparable, T any](lists map[K][]T, key K, list []T) {
	if len(list) == 0 {
		delete(lists, key)
	} else {
		lists[key] = list
	}
}
