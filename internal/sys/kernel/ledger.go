package kernel

import (
	"fmt"
	"maps"
	"strings"
	"sync"
)

// Ledger stands in for an owner mark on what cannot carry one. It notes, by item name, what
// holdfast changes on other owners' links and how it was before.
type Ledger struct {
	mutex   sync.Mutex
	entries map[string]string
	store   func(map[string]string) error
	// unstored is true while the entries in memory are ahead of those on disk.
	unstored bool
}

// NewLedger returns a ledger with the entries that store was last given.
func NewLedger(entries map[string]string, store func(map[string]string) error) *Ledger {
	return &Ledger{entries: maps.Clone(entries), store: store}
}

// Get returns an entry.
func (l *Ledger) Get(name string) (before string, noted bool) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	before, noted = l.entries[name]
	return before, noted
}

// Note adds an entry, unless there is one.
func (l *Ledger) Note(name, before string) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	if _, noted := l.entries[name]; !noted {
		l.entries[name], l.unstored = before, true
	}
}

// Forget drops an entry, if there is one.
func (l *Ledger) Forget(name string) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	if _, noted := l.entries[name]; noted {
		delete(l.entries, name)
		l.unstored = true
	}
}

// Prune drops the entries that are no longer needed.
func (l *Ledger) Prune(needed func(name string) bool) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	for name := range l.entries {
		if !strings.HasPrefix(name, identityEntry) && !needed(name) {
			delete(l.entries, name)
			l.unstored = true
		}
	}
}

// Store makes the entries durable. Call it between noting a change and making it.
func (l *Ledger) Store() error {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	if !l.unstored {
		return nil
	}
	err := l.store(l.entries)
	l.unstored = err != nil
	return err
}

// Entries returns a copy of the entries.
func (l *Ledger) Entries() map[string]string {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	return maps.Clone(l.entries)
}

// identityEntry begins the entry that says which link had a name when changes to it were noted.
const identityEntry = "identity of "

func identityOf(link *Link) string { return fmt.Sprint(link.Index, " ", link.PermanentMAC) }

// Follow makes the entries named "… on LINK" stay with their links when those are renamed.
func (l *Ledger) Follow(links Links) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	next := map[string]string{}
	for _, moved := range []bool{false, true} { // What moves takes the place of what an earlier holder of the name has left.
		for name, before := range l.entries {
			what, was, onLink := strings.Cut(name, " on ")
			if !onLink || strings.Contains(what, " ") {
				if !strings.HasPrefix(name, identityEntry) {
					next[name] = before
				}
				continue
			}
			identity, index := l.entries[identityEntry+was], 0
			_, _ = fmt.Sscan(identity, &index)
			now := was
			if link := links.ByIndex[index]; link != nil && identityOf(link) == identity {
				now = link.Name
			}
			if moved != (now != was) {
				continue
			}
			if next[what+" on "+now] = before; links.ByName[now] != nil {
				next[identityEntry+now] = identityOf(links.ByName[now])
			}
		}
	}
	if !maps.Equal(next, l.entries) {
		l.entries, l.unstored = next, true
	}
}
