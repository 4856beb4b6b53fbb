package fdb

import (
	"fmt"
	"maps"

	"github.com/holdfast-edge/holdfast/pkg/config"
)

const (
	maxEntries = 100_000
	// maxPeers, with those of the config, keeps the flow that floods to all within one message.
	maxPeers = 500
)

// table is one network's entries while a feed changes them.
type table struct {
	network string
	entries map[string]Entry
	// said has the keys that this feed has added.
	said map[string]bool
	// room is how many more entries the node takes.
	room int
}

func (t *table) count(of func(Entry) bool) (n int) {
	for _, e := range t.entries {
		if of(e) {
			n++
		}
	}
	return n
}

func (e Entry) isPeer() bool { return e.MAC == config.MAC{} }

func (t *table) held() int {
	return t.count(func(e Entry) bool { return !e.IP.IsValid() && !t.said[e.key()] })
}

// facts splits a line into entries.
func (t *table) facts(l line) []Entry {
	facts := []Entry{{Network: t.network, Peer: l.Peer}}
	if l.MAC != (config.MAC{}) {
		facts = append(facts, Entry{Network: t.network, Peer: l.Peer, MAC: l.MAC})
	}
	if l.IP.IsValid() {
		facts = append(facts, Entry{Network: t.network, MAC: l.MAC, IP: l.IP})
	}
	return facts
}

func (t *table) add(l line) error {
	facts := t.facts(l)
	has := func(e Entry) bool { return t.entries[e.key()] != Entry{} }
	if !has(facts[0]) && t.count(Entry.isPeer) >= maxPeers {
		return fmt.Errorf("peer %s is past the limit of %d on one network", l.Peer, maxPeers)
	}
	// A MAC and its first address count as one entry.
	if last := facts[len(facts)-1]; len(facts) > 1 && !has(last) && (!has(facts[1]) || last.IP.IsValid()) {
		if t.room <= 0 {
			return fmt.Errorf("it is past the limit of %d forwarding entries", maxEntries)
		}
		t.room--
	}
	for _, e := range facts {
		t.entries[e.key()], t.said[e.key()] = e, true
	}
	return nil
}

// remove takes away an address, a MAC with its last address, or a peer with all that is there.
func (t *table) remove(l line) {
	facts := t.facts(l)
	if l.MAC == (config.MAC{}) {
		t.drop(func(e Entry) bool { return e.Peer == l.Peer })
		return
	}
	// A MAC may have moved on before its last peer says that it has gone.
	if at := t.entries[facts[1].key()].Peer; l.Peer.IsValid() && at != l.Peer {
		return
	}
	if l.IP.IsValid() && t.entries[facts[2].key()].MAC == l.MAC {
		delete(t.entries, facts[2].key())
	}
	if !l.IP.IsValid() || t.count(func(e Entry) bool { return e.MAC == l.MAC && e.IP.IsValid() }) == 0 {
		t.drop(func(e Entry) bool { return e.MAC == l.MAC })
	}
}

// drop leaves no address without its MAC.
func (t *table) drop(unwanted func(Entry) bool) {
	maps.DeleteFunc(t.entries, func(_ string, e Entry) bool { return unwanted(e) })
	maps.DeleteFunc(t.entries, func(_ string, e Entry) bool {
		return e.IP.IsValid() && t.entries[Entry{Network: t.network, MAC: e.MAC}.key()] == Entry{}
	})
}

// size counts addresses, and the MACs that have none.
func size(entries map[string]Entry) (n int) {
	addressed := map[Entry]bool{}
	for _, e := range entries {
		if e.IP.IsValid() {
			n, addressed[Entry{Network: e.Network, MAC: e.MAC}] = n+1, true
		}
	}
	for _, e := range entries {
		if !e.isPeer() && !e.IP.IsValid() && !addressed[Entry{Network: e.Network, MAC: e.MAC}] {
			n++
		}
	}
	return n
}
