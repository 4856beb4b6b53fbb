package upload

import (
	"encoding/json"
	"path/filepath"
	"time"

	"github.com/holdfast-edge/holdfast/internal/limit/bounded"
	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/internal/store/journal"
	"github.com/holdfast-edge/holdfast/persist"
)

const (
	positionFile = "logs-sent.json"
	// The position is written to flash at most once in saveInterval, after a burst of saveBurst writes.
	saveBurst, saveInterval = 10, 5 * time.Minute
)

// position says how much of the device logs has been sent.
type position struct {
	Events journal.Cursor `json:"events,omitempty"`
	// Lines has the number of the last line of each stream of the spool, and MessageID is that of the last entry. Both end with the boot.
	Lines     map[string]uint64 `json:"lines,omitempty"`
	MessageID uint64            `json:"message_id,omitempty"`
	// Unsaved is true if events have been sent since Events was written to flash.
	Unsaved bool `json:"unsaved,omitempty"`
}

// positionStore keeps the position under the runtime directory, and the events' part of it under persist too.
// It ignores errors, because a position that is lost only makes the node send some entries again.
type positionStore struct {
	position
	inRuntime, inPersist string
	// budgetFull is when a whole burst of writes to flash is allowed again.
	budgetFull time.Time
}

func loadPosition(dirs store.Dirs) *positionStore {
	p := &positionStore{
		inRuntime: filepath.Join(dirs.Runtime, store.Zedagent, positionFile), inPersist: filepath.Join(dirs.Persist, store.Zedagent, positionFile),
	}
	for _, path := range []string{p.inRuntime, p.inPersist} {
		var found position
		if data, err := bounded.ReadFile(path, bounded.MiB); err == nil && json.Unmarshal(data, &found) == nil {
			p.position = found
			break
		}
	}
	return p
}

// set replaces the position. sentEvents is true if events have been sent since the last position.
func (p *positionStore) set(next position, sentEvents bool) {
	next.Unsaved = p.Unsaved || sentEvents
	p.position = next
	p.saveIfAllowed()
	p.writeToRuntime()
}

func (p *positionStore) writeToRuntime() {
	data, _ := json.Marshal(p.position)
	_ = persist.WriteFileUnsynced(p.inRuntime, data)
}

func (p *positionStore) saveIfAllowed() {
	if owed := max(time.Until(p.budgetFull), 0) + saveInterval; p.Unsaved && owed <= saveBurst*saveInterval {
		p.budgetFull = time.Now().Add(owed)
		p.save()
	}
}

// save writes the events' position to flash, unless it is there already.
func (p *positionStore) save() {
	if data, _ := json.Marshal(position{Events: p.Events}); p.Unsaved && persist.WriteFile(p.inPersist, data) == nil {
		p.Unsaved = false
		p.writeToRuntime()
	}
}
