package fdb

import (
	"fmt"

	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pubsub"
)

const (
	maxEntries = 100_000
	// maxPeers, together with the config's peers, keeps the OVS flow that floods to all peers within one OpenFlow message.
	maxPeers = 500
)

// table is one network's entries while a feed changes them. For each address entry, it also has the entry of that address's MAC.
type table struct {
	network string
	entries map[string]Entry
	// addresses has the keys of each MAC's addresses.
	addresses map[config.MAC]map[string]bool
	// added has the keys that this feed has added and not removed. changed has the keys whose changes are not stored yet.
	added, changed map[string]bool
	// held counts the peers and MACs that this feed has not named.
	peers, held int
	// capacity is how many entries the other networks leave for this one.
	capacity int
}

func newTable(network string, added map[string]bool) *table {
	return &table{network: network, added: added, entries: map[string]Entry{}, addresses: map[config.MAC]map[string]bool{}, changed: map[string]bool{}}
}

// loadTable returns the table of one network, given the stored entries of all networks.
func loadTable(network string, stored map[string]Entry, added map[string]bool) *table {
	tables := map[string]*table{network: newTable(network, added)}
	for key, e := range stored {
		if tables[e.Network] == nil {
			tables[e.Network] = newTable(e.Network, nil)
		}
		tables[e.Network].insert(key, e)
	}
	own := tables[network]
	own.capacity = maxEntries + own.size()
	for _, t := range tables {
		own.capacity -= t.size()
	}
	return own
}

func isPeer(e Entry) bool { return e.MAC == config.MAC{} }

// size returns the number of entries that count towards maxEntries. A MAC and its first address count as one, and peers do not count.
func (t *table) size() int { return len(t.entries) - t.peers - len(t.addresses) }

func (t *table) count(key string, e Entry, step int) {
	if isPeer(e) {
		t.peers += step
	}
	if !e.IP.IsValid() && !t.added[key] {
		t.held += step
	}
}

func (t *table) insert(key string, e Entry) {
	t.entries[key] = e
	if t.count(key, e, 1); !e.IP.IsValid() {
		return
	}
	if t.addresses[e.MAC] == nil {
		t.addresses[e.MAC] = map[string]bool{}
	}
	t.addresses[e.MAC][key] = true
}

func (t *table) deleteOne(key string) {
	e, exists := t.entries[key]
	if !exists {
		return
	}
	delete(t.entries, key)
	t.changed[key] = true
	t.count(key, e, -1)
	// A feed may run for months, so drop the keys of deleted entries to keep memory bounded.
	delete(t.added, key)
	if !e.IP.IsValid() {
		return
	}
	if delete(t.addresses[e.MAC], key); len(t.addresses[e.MAC]) == 0 {
		delete(t.addresses, e.MAC)
	}
}

// deleteWithAddresses deletes an entry, and for a MAC also its addresses.
func (t *table) deleteWithAddresses(key string) {
	if e := t.entries[key]; !e.IP.IsValid() {
		for address := range t.addresses[e.MAC] {
			t.deleteOne(address)
		}
	}
	t.deleteOne(key)
}

func (t *table) deleteFunc(unwanted func(key string, e Entry) bool) {
	for key, e := range t.entries {
		if unwanted(key, e) {
			t.deleteWithAddresses(key)
		}
	}
}

// flush adds the changes since the last call to a batch.
func (t *table) flush(b *pubsub.Batch) {
	for key := range t.changed {
		if e, exists := t.entries[key]; exists {
			entryTopic.Put(b, key, e)
		} else {
			entryTopic.Delete(b, key)
		}
	}
	t.changed = map[string]bool{}
}

// entriesOf splits a line into entries: the peer, and then the MAC and the address if it has those.
func (t *table) entriesOf(l line) []Entry {
	entries := []Entry{{Network: t.network, Peer: l.Peer}}
	if l.MAC != (config.MAC{}) {
		entries = append(entries, Entry{Network: t.network, Peer: l.Peer, MAC: l.MAC})
	}
	if l.IP.IsValid() {
		entries = append(entries, Entry{Network: t.network, MAC: l.MAC, IP: l.IP})
	}
	return entries
}

func (t *table) add(l line) error {
	entries := t.entriesOf(l)
	lacks := func(index int) bool { return index < len(entries) && t.entries[keyOf(entries[index])] == Entry{} }
	extraAddress := l.IP.IsValid() && len(t.addresses[l.MAC]) > 0 && !t.addresses[l.MAC][keyOf(entries[2])]
	switch {
	case t.peers >= maxPeers && lacks(0):
		return fmt.Errorf("peer %s is past the limit of %d on one network", l.Peer, maxPeers)
	case t.size() >= t.capacity && (lacks(1) || extraAddress):
		return fmt.Errorf("it is past the limit of %d forwarding entries", maxEntries)
	}
	for _, e := range entries {
		key := keyOf(e)
		t.deleteOne(key)
		t.added[key], t.changed[key] = true, true
		t.insert(key, e)
	}
	return nil
}

// remove applies a "remove" line. It removes an address, a MAC with its addresses, or a peer with all of its MACs. Removing
// a MAC's last address also removes the MAC.
func (t *table) remove(l line) {
	entries := t.entriesOf(l)
	if l.MAC == (config.MAC{}) {
		t.deleteFunc(func(_ string, e Entry) bool { return e.Peer == l.Peer })
		return
	}
	// A MAC may have moved to another peer before the old peer withdraws it.
	if at := t.entries[keyOf(entries[1])].Peer; l.Peer.IsValid() && at != l.Peer {
		return
	}
	if l.IP.IsValid() && t.entries[keyOf(entries[2])].MAC == l.MAC {
		t.deleteWithAddresses(keyOf(entries[2]))
	}
	if !l.IP.IsValid() || len(t.addresses[l.MAC]) == 0 {
		t.deleteWithAddresses(keyOf(entries[1]))
	}
}
