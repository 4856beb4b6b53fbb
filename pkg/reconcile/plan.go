package reconcile

import (
	"cmp"
	"maps"
	"slices"
)

// operation is the next thing to do to one item. A nil want is a delete.
type operation struct {
	key        Key
	have, want Item
	// intended is the item that the intent wanted when the operation began. Unlike want, it is also set for the delete of a replacement.
	intended Item
	// waits lists what must happen first.
	waits []Need
}

func (op *operation) verb() string {
	switch {
	case op.want == nil:
		return "delete"
	case op.have == nil:
		return "create"
	}
	return "update"
}

// plan is the difference between the intent and the last observation.
type plan struct {
	*Reconciler
	operations map[Key]*operation
	// leaving lists the items that are unwanted or must be replaced.
	leaving []Key
	// users caches the answers of usersOf.
	users map[Key][]Key
	// comingUsers has, for each key, the items that need it and are being put, or have been put since the last observation.
	comingUsers map[Key][]Key
}

// plan works out the operations that are needed. It compares only the dirty items, and an item that gets an operation stays dirty.
func (r *Reconciler) plan() *plan {
	p := &plan{Reconciler: r, operations: map[Key]*operation{}, users: map[Key][]Key{}}
	for name, of := range r.intents {
		if of.allDirty {
			p.compareAll(name)
		} else {
			for item := range of.dirty {
				p.compare(Key{name, item}, of.wanted[item].item)
			}
		}
		if of.allDirty = false; len(of.dirty) > 0 {
			of.dirty = map[string]bool{}
		}
	}
	for _, key := range p.leaving {
		p.remove(key)
	}
	// An item with a running operation stays in the plan, as the operation may change what was last observed.
	for key, running := range r.running {
		if p.operations[key] == nil {
			p.operations[key] = &operation{key: key, have: running.have, want: running.want}
		}
	}
	for key := range p.operations {
		r.intents[key.Kind].dirty[key.Name] = true
	}
	p.findWaits()
	return p
}

func (p *plan) compareAll(kind string) {
	k, of := p.kinds[kind], p.intents[kind]
	unwanted := k.count()
	for name, want := range of.wanted {
		if p.compare(Key{kind, name}, want.item) {
			unwanted--
		}
	}
	if unwanted == 0 {
		return
	}
	for name := range k.names() {
		if of.wanted[name].item == nil {
			p.compare(Key{kind, name}, nil)
		}
	}
}

// compare adds to the plan the operation that one item needs, if any, and reports whether the item exists.
func (p *plan) compare(key Key, want Item) (exists bool) {
	k := p.kinds[key.Kind]
	if want == nil {
		have := k.have(key.Name)
		if have != nil && !p.intents[key.Kind].held(key.Name, have) {
			p.leaving = append(p.leaving, key)
		}
		return have != nil
	}
	difference, exists := k.compare(key.Name, want)
	switch {
	case difference == Replace && k.observeError() == nil:
		p.leaving = append(p.leaving, key)
	case difference != Same || k.observeError() != nil:
		p.operations[key] = &operation{key: key, have: k.have(key.Name), want: want}
	}
	return exists
}

func (p *plan) observed(key Key) Item {
	if k := p.kinds[key.Kind]; k != nil {
		return k.have(key.Name)
	}
	return nil
}

// usersOf lists the items that need the item with this key, and that exist or are being put.
func (p *plan) usersOf(key Key) []Key {
	if users, known := p.users[key]; known {
		return users
	}
	if p.comingUsers == nil {
		p.comingUsers = map[Key][]Key{}
		for _, op := range slices.AppendSeq(slices.Clone(p.unseen), maps.Values(p.running)) {
			if op.want != nil {
				for _, need := range op.want.Needs() {
					p.comingUsers[need.Key] = append(p.comingUsers[need.Key], op.key)
				}
			}
		}
	}
	users := p.comingUsers[key]
	for _, kind := range p.order {
		for _, name := range p.kinds[kind].usersOf(key) {
			users = append(users, Key{kind, name})
		}
	}
	p.users[key] = users
	return users
}

// remove plans the delete of an item, and of all that would still need it afterwards.
func (p *plan) remove(key Key) {
	have := p.observed(key)
	if op := p.operations[key]; have == nil || op != nil && op.want == nil {
		return
	}
	p.operations[key] = &operation{key: key, have: have}
	for _, user := range p.usersOf(key) {
		op := p.operations[user]
		movesAway := op != nil && op.want != nil && !needs(op.want, key)
		if !movesAway {
			p.remove(user)
		}
	}
}

func (p *plan) findWaits() {
	leaving := map[string][]Item{}
	for key, op := range p.running {
		// A put for an earlier intent will have to be undone.
		if op.want != nil && !p.kinds[key.Kind].same(op.want, p.wanted(key)) {
			leaving[key.Kind] = append(leaving[key.Kind], op.want)
		}
	}
	for key, op := range p.operations {
		if op.waits = nil; op.want != nil {
			continue
		}
		leaving[key.Kind] = append(leaving[key.Kind], op.have)
		for _, user := range p.usersOf(key) {
			op.waits = append(op.waits, Need{user, "that still uses it"})
		}
	}
	for key, op := range p.operations {
		if op.want == nil {
			continue
		}
		for _, need := range op.want.Needs() {
			if p.operations[need.Key] != nil || p.observed(need.Key) == nil {
				op.waits = append(op.waits, need)
			}
		}
		if conflicts := p.kinds[key.Kind].conflicts(); conflicts != nil {
			for _, other := range leaving[key.Kind] {
				if other.Name() != key.Name && conflicts(other, op.want) {
					op.waits = append(op.waits, Need{Key{key.Kind, other.Name()}, "that conflicts with it and is being removed"})
				}
			}
		}
	}
}

// startable returns, by kind, the operations that can begin now.
func (p *plan) startable() map[string][]*operation {
	ready := map[Key]*operation{}
	for key, op := range p.operations {
		k := p.kinds[key.Kind]
		batched, atomic := k.batching()
		if k.observeError() != nil || p.running[key] != nil || batched && p.busy[key.Kind] > 0 || p.backingOff(op) {
			continue
		}
		if len(op.waits) == 0 || atomic {
			ready[key] = op
		}
	}
	// An atomic batch may include an operation that waits, if all operations that it waits for are in the same batch.
	for dropped := true; dropped; {
		dropped = false
		for key, op := range ready {
			if slices.ContainsFunc(op.waits, func(n Need) bool {
				other := ready[n.Key]
				return n.Key.Kind != key.Kind || other == nil || op.want != nil && other.want == nil
			}) {
				delete(ready, key)
				dropped = true
			}
		}
	}
	byKind := map[string][]*operation{}
	for _, key := range slices.SortedFunc(maps.Keys(ready), compareKeys) {
		byKind[key.Kind] = append(byKind[key.Kind], ready[key])
	}
	return byKind
}

// next returns what to start: puts if there are any, and else deletes.
func (p *plan) next() map[string][]*operation {
	ready := p.startable()
	if len(ready) == 0 && len(p.running) == 0 && p.untangle() {
		ready = p.startable()
	}
	puts := map[string][]*operation{}
	for kind, operations := range ready {
		_, atomic := p.kinds[kind].batching()
		only := slices.DeleteFunc(slices.Clone(operations), func(op *operation) bool { return op.want == nil })
		switch {
		case len(only) == 0:
		case atomic:
			puts[kind] = operations
		default:
			puts[kind] = only
		}
	}
	if len(puts) > 0 {
		return puts
	}
	return ready
}

// untangle breaks a deadlock in which the delete of an item waits for the update of a dependent item, and that update
// is blocked too. It plans the delete of each blocked dependent item, and reports whether there was any.
func (p *plan) untangle() bool {
	var stuck []Key
	for _, op := range p.operations {
		for _, wait := range op.waits {
			if user := p.operations[wait.Key]; op.want == nil && user != nil && user.want != nil && len(user.waits) > 0 {
				stuck = append(stuck, wait.Key)
			}
		}
	}
	for _, key := range stuck {
		p.remove(key)
	}
	if len(stuck) > 0 {
		p.findWaits()
	}
	return len(stuck) > 0
}

func compareKeys(a, b Key) int {
	return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Name, b.Name))
}
