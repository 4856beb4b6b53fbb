// Package quota shares a bounded resource among owners, such as apps, so that an owner that asks for
// too much takes nothing from owners that ask for little.
package quota

// Table is a map whose entries each have an owner and a weight. When it is full, the owner that
// holds the most loses its least recently used entry. It is not safe for concurrent use.
type Table[Key comparable, Value any] struct {
	// Total bounds the weight of all entries, and PerOwner the weight of one owner's entries.
	Total, PerOwner int
	// Evicted, if set, is told of each entry that is removed to make room.
	Evicted func(Key, Value)

	entries map[Key]*entry[Key, Value]
	owners  map[string]*share[Key, Value]
	weight  int
}

type entry[Key comparable, Value any] struct {
	key          Key
	value        Value
	weight       int
	share        *share[Key, Value]
	older, newer *entry[Key, Value]
}

// share is one owner's entries, in a circular list in the order of use. head.newer is the oldest entry.
type share[Key comparable, Value any] struct {
	owner  string
	weight int
	head   entry[Key, Value]
}

func (e *entry[Key, Value]) link() {
	e.older, e.newer = e.share.head.older, &e.share.head
	e.older.newer, e.newer.older = e, e
}

func (e *entry[Key, Value]) unlink() { e.older.newer, e.newer.older = e.newer, e.older }

// Get returns a key's value, and counts that as a use.
func (t *Table[Key, Value]) Get(key Key) (value Value, found bool) {
	e := t.entries[key]
	if e == nil {
		return value, false
	}
	e.unlink()
	e.link()
	return e.value, true
}

// Put stores a value, adds its weight to the owner's share, and evicts entries until the table is within its bounds.
func (t *Table[Key, Value]) Put(owner string, key Key, value Value, weight int) {
	if t.entries == nil {
		t.entries, t.owners = map[Key]*entry[Key, Value]{}, map[string]*share[Key, Value]{}
	}
	t.Delete(key)
	s := t.owners[owner]
	if s == nil {
		s = &share[Key, Value]{owner: owner}
		s.head.older, s.head.newer, t.owners[owner] = &s.head, &s.head, s
	}
	e := &entry[Key, Value]{key: key, value: value, weight: weight, share: s}
	e.link()
	t.entries[key], s.weight, t.weight = e, s.weight+weight, t.weight+weight
	for s.weight > t.PerOwner {
		t.evict(s)
	}
	for t.weight > t.Total {
		t.evict(t.largestShare(s))
	}
}

// Admit is [Table.Put] with a weight of one, but refuses the entry if making room would evict an entry of the same
// owner. Use it for work in progress, where the oldest entry is the nearest to completion.
func (t *Table[Key, Value]) Admit(owner string, key Key, value Value) bool {
	if s := t.owners[owner]; s != nil && (s.weight >= t.PerOwner || t.weight >= t.Total && t.largestShare(s).weight <= s.weight+1) {
		return false
	}
	t.Put(owner, key, value, 1)
	return true
}

// Delete removes a key, if the table has it.
func (t *Table[Key, Value]) Delete(key Key) {
	e := t.entries[key]
	if e == nil {
		return
	}
	e.unlink()
	delete(t.entries, key)
	t.weight -= e.weight
	if e.share.weight -= e.weight; e.share.head.newer == &e.share.head {
		delete(t.owners, e.share.owner)
	}
}

// largestShare returns the share with the most weight. In a tie it returns a share other than newcomer.
func (t *Table[Key, Value]) largestShare(newcomer *share[Key, Value]) *share[Key, Value] {
	most := newcomer
	for _, s := range t.owners {
		if s.weight > most.weight || s.weight == most.weight && most == newcomer {
			most = s
		}
	}
	return most
}

func (t *Table[Key, Value]) evict(s *share[Key, Value]) {
	oldest := s.head.newer
	if t.Delete(oldest.key); t.Evicted != nil {
		t.Evicted(oldest.key, oldest.value)
	}
}
