package advertise

import (
	"encoding/json"
	"maps"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/holdfast-edge/holdfast/internal/lists"
	"github.com/holdfast-edge/holdfast/persist"
	"github.com/holdfast-edge/holdfast/pkg/config"
)

// maxWithdrawn bounds what is withdrawn from one client at a time. Older items are left to expire.
const maxWithdrawn = 128

// History remembers what each client has been told. A client keeps a prefix, route, resolver or domain that
// advertisements merely leave out, so a removed item is advertised with a lifetime of zero for as long as the
// client could still have it. All networks share one history, as a VM may move between them.
//
// The zero value keeps the history in memory only.
type History struct {
	mutex sync.Mutex
	// advertised has each client's items, the latest first.
	advertised map[config.MAC][]advertisedItem
	path       string
	unsaved    bool
}

type advertisedItem struct {
	item
	// expires is when the last lifetime that the client was given ends.
	expires time.Time
}

// OpenHistory loads the history from an earlier process's file, which need not survive a reboot. If the file
// cannot be read, clients keep the items that were removed meanwhile until those expire.
func OpenHistory(path string) *History {
	h := &History{path: path}
	if data, err := os.ReadFile(path); err != nil || json.Unmarshal(data, &h.advertised) != nil {
		h.advertised = nil
	}
	for mac, items := range h.advertised {
		for i := range items {
			items[i].expires = time.Now().Add(validTime)
		}
		h.advertised[mac] = slices.DeleteFunc(items, func(i advertisedItem) bool { return i.Option == routeOption && !i.Prefix.IsValid() })
	}
	return h
}

// record notes that a client is told these items now, and returns the ones to withdraw from it.
func (h *History) record(mac config.MAC, items []item, now time.Time) (withdrawn []item) {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	next := lists.Map(items, func(i item) advertisedItem { return advertisedItem{i, now.Add(validTime)} })
	for _, old := range h.advertised[mac] {
		if now.Before(old.expires) && len(withdrawn) < maxWithdrawn && !slices.Contains(items, old.item) {
			next, withdrawn = append(next, old), append(withdrawn, old.item)
		}
	}
	if h.advertised == nil {
		h.advertised = map[config.MAC][]advertisedItem{}
	}
	h.unsaved = h.unsaved || !slices.EqualFunc(h.advertised[mac], next, func(a, b advertisedItem) bool { return a.item == b.item })
	h.advertised[mac] = next
	return withdrawn
}

// save writes the file if any client's items have changed. It then also forgets the clients that have gone.
func (h *History) save(now time.Time) {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	if !h.unsaved {
		return
	}
	maps.DeleteFunc(h.advertised, func(_ config.MAC, items []advertisedItem) bool { return len(items) == 0 || now.After(items[0].expires) })
	if data, err := json.Marshal(h.advertised); err == nil && h.path != "" {
		h.unsaved = persist.WriteFileUnsynced(h.path, data) != nil
	}
}
