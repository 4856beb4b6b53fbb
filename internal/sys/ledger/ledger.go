// Package ledger records what a service changes on things that cannot carry an owner tag, such as the
// addresses and sysctls of a physical port, so that it can undo exactly that later, also after a crash.
// An entry keeps the value from before the first change, and follows its link through a rename.
package ledger

import (
	"maps"
	"sync"
)

// Ledger is one service's record. Any goroutine may use it.
type Ledger struct {
	mutex   sync.Mutex
	entries map[Key]string
	store   func(map[string]string) error
	// dirty is true while the entries in memory are ahead of those on disk.
	dirty bool
}

// New returns a ledger that starts with the stored entries. [Ledger.Store] calls store to save them.
func New(stored map[string]string, store func(map[string]string) error) *Ledger {
	l := &Ledger{entries: map[Key]string{}, store: store}
	for text, before := range stored {
		l.entries[parseKey(text)] = before
	}
	return l
}

// Get returns an entry's earlier value, and whether there is such an entry.
func (l *Ledger) Get(key Key) (before string, found bool) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	before, found = l.entries[key]
	return before, found
}

// Note adds an entry with its earlier value, unless the key already has an entry.
func (l *Ledger) Note(key Key, before string) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	if _, found := l.entries[key]; !found {
		l.entries[key], l.dirty = before, true
	}
}

// Forget drops an entry, if there is one.
func (l *Ledger) Forget(key Key) { l.Prune(func(other Key) bool { return other != key }) }

// Prune drops the entries that are no longer needed.
func (l *Ledger) Prune(needed func(Key) bool) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	for key := range l.entries {
		if key.Kind != identity && !needed(key) {
			delete(l.entries, key)
			l.dirty = true
		}
	}
}

// Store makes the entries durable. Call it between noting a change and making it.
func (l *Ledger) Store() error {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	if !l.dirty {
		return nil
	}
	stored := make(map[string]string, len(l.entries))
	for key, before := range l.entries {
		stored[key.String()] = before
	}
	err := l.store(stored)
	l.dirty = err != nil
	return err
}

// Entries returns a copy of the entries of one kind.
func (l *Ledger) Entries(kind Kind) map[Key]string {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	entries := map[Key]string{}
	for key, before := range l.entries {
		if key.Kind == kind {
			entries[key] = before
		}
	}
	return entries
}

// Links translates between the names of the present links and identities that outlast a rename.
// Both methods return "" if there is no such link.
type Links interface {
	Identity(name string) string
	NameOf(identity string) string
}

// Follow moves the entries of each link that has been renamed to its new name.
func (l *Ledger) Follow(links Links) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	identities, moved := map[Key]string{}, map[Key]string{}
	for key, before := range l.entries {
		if key.Link == "" {
			continue
		}
		if name := links.NameOf(l.entries[Key{Kind: identity, Name: key.Link}]); name != "" && name != key.Link {
			delete(l.entries, key)
			key.Link = name
			moved[key], l.dirty = before, true
		}
		if id := links.Identity(key.Link); id != "" {
			identities[Key{Kind: identity, Name: key.Link}] = id
		}
	}
	for key := range l.entries {
		if key.Kind == identity && identities[key] == "" {
			delete(l.entries, key)
			l.dirty = true
		}
	}
	for key, id := range identities {
		l.entries[key], l.dirty = id, l.dirty || l.entries[key] != id
	}
	// A renamed link's entries replace those that an earlier link of that name has left.
	maps.Copy(l.entries, moved)
}
