// Package history keeps a node's recent configs, as the differences that lead back to them from
// the present one. So a generation takes only as much space as its changes.
package history

import (
	"cmp"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"time"

	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pubsub"
)

// kept is how many generations are listed, the present one included.
const kept = 20

const (
	entryTopic pubsub.Topic[Entry] = "history"
	undoTopic  pubsub.Topic[undo]  = "undo"
)

// Entry describes one generation.
type Entry struct {
	Generation uint64    `json:"generation"`
	Time       time.Time `json:"time"`
	Source     string    `json:"source"`
	// Added, Changed and Removed count objects, against the generation before.
	Added   int `json:"added"`
	Changed int `json:"changed"`
	Removed int `json:"removed"`
}

// undo records how one object was before a generation changed it. If no pointer is set, the object did not exist.
type undo struct {
	Generation uint64      `json:"generation"`
	Kind       config.Kind `json:"kind"`
	ID         string      `json:"id"`
	// Settings is set in the undo of the settings, which has no kind.
	Settings *store.Settings `json:"probe,omitempty"`
	Port     *config.Port    `json:"port,omitempty"`
	Network  *config.Network `json:"network,omitempty"`
	App      *config.App     `json:"app,omitempty"`
	Device   *config.Device  `json:"device,omitempty"`
}

// History is the history in one store.
type History struct {
	entries map[string]Entry
	// undos is cut into parts that never change, so that a new history can share them. Each part has one
	// generation, except in a history from [Follow].
	undos []map[string]undo
}

// Published returns the history that a publisher holds.
func Published(p *pubsub.Publisher) (History, error) {
	entries, err := entryTopic.Published(p)
	undos, undoErr := undoTopic.Published(p)
	parts := map[uint64]map[string]undo{}
	for key, u := range undos {
		if parts[u.Generation] == nil {
			parts[u.Generation] = map[string]undo{}
		}
		parts[u.Generation][key] = u
	}
	return History{entries, slices.Collect(maps.Values(parts))}, cmp.Or(err, undoErr)
}

// Follow returns a history that changes with each update of the subscriber. It is only for reading.
func Follow(s *pubsub.Subscriber) History {
	return History{entries: entryTopic.Table(s).Items(), undos: []map[string]undo{undoTopic.Table(s).Items()}}
}

// Entries lists the generations, oldest first.
func (h History) Entries() []Entry {
	return slices.SortedFunc(maps.Values(h.entries), func(a, b Entry) int { return int(a.Generation) - int(b.Generation) })
}

// Add adds the writes to a batch that record a new generation, and returns the new history. It drops the oldest generations,
// but if keepFrom is not nil, it keeps that generation and all later ones.
func (h History) Add(b *pubsub.Batch, entry Entry, before, after config.Config, keepFrom *uint64) History {
	added := map[string]undo{}
	next := History{entries: maps.Clone(h.entries), undos: append(slices.Clone(h.undos), added)}
	note := func(u undo) {
		u.Generation = entry.Generation
		key := fmt.Sprintf("%d/%s/%s", u.Generation, u.Kind, u.ID)
		added[key] = u
		undoTopic.Put(b, key, u)
	}
	if settings := store.SettingsOf(before); !settings.Equal(store.SettingsOf(after)) {
		entry.Changed++
		note(undo{Settings: &settings})
	}
	compare(&entry, before.Ports, after.Ports, func(x, y config.Port) bool { return reflect.DeepEqual(x, y) }, func(id string, was *config.Port) {
		note(undo{Kind: config.KindPort, ID: id, Port: was})
	})
	compare(&entry, before.Networks, after.Networks, config.Network.Equal, func(id string, was *config.Network) {
		note(undo{Kind: config.KindNetwork, ID: id, Network: was})
	})
	compare(&entry, before.Apps, after.Apps, config.App.Equal, func(id string, was *config.App) {
		note(undo{Kind: config.KindApp, ID: id, App: was})
	})
	compare(&entry, before.Devices, after.Devices, func(x, y config.Device) bool { return reflect.DeepEqual(x, y) }, func(id string, was *config.Device) {
		note(undo{Kind: config.KindDevice, ID: id, Device: was})
	})
	next.entries[strconv.FormatUint(entry.Generation, 10)] = entry

	if entries := next.Entries(); len(entries) > kept {
		oldest := entries[len(entries)-kept].Generation
		if keepFrom != nil {
			oldest = min(oldest, *keepFrom)
		}
		maps.DeleteFunc(next.entries, func(_ string, e Entry) bool { return e.Generation < oldest })
		next.undos = slices.DeleteFunc(next.undos, func(part map[string]undo) bool { return deleteUpTo(b, part, oldest) })
	}
	store.PutChanges(b, entryTopic, h.entries, next.entries, func(Entry, Entry) bool { return true })
	return next
}

// deleteUpTo adds the deletion of part, one generation's undos, to a batch, unless that generation is later than last. It
// reports whether part is deleted.
func deleteUpTo(b *pubsub.Batch, part map[string]undo, last uint64) bool {
	for key, u := range part {
		if u.Generation > last {
			return false
		}
		undoTopic.Delete(b, key)
	}
	return true
}

func compare[T interface{ Identity() config.Object }](entry *Entry, before, after []T, equal func(a, b T) bool, differs func(id string, was *T)) {
	old, changed := store.Differing(before, after, equal)
	for id := range changed {
		if was, existed := old[id]; existed {
			entry.Changed++
			differs(id, new(was))
		} else {
			entry.Added++
			differs(id, nil)
		}
		delete(old, id)
	}
	for id, was := range old {
		entry.Removed++
		differs(id, new(was))
	}
}

// Has reports whether a generation is listed.
func (h History) Has(generation uint64) bool {
	_, listed := h.entries[strconv.FormatUint(generation, 10)]
	return listed
}

// At returns the config of an earlier generation, given the present config.
func (h History) At(generation uint64, present config.Config) config.Config {
	ports, networks, apps := config.ByID(present.Ports), config.ByID(present.Networks), config.ByID(present.Apps)
	devices := config.ByID(present.Devices)
	var undos []undo
	for _, part := range h.undos {
		undos = slices.AppendSeq(undos, maps.Values(part))
	}
	slices.SortFunc(undos, func(a, b undo) int { return cmp.Compare(b.Generation, a.Generation) })
	for _, u := range undos {
		switch {
		case u.Generation <= generation:
		case u.Settings != nil:
			present.Probe, present.Silence = u.Settings.Probe, u.Settings.Silence
		case u.Kind == config.KindPort:
			restore(ports, u.ID, u.Port)
		case u.Kind == config.KindNetwork:
			restore(networks, u.ID, u.Network)
		case u.Kind == config.KindApp:
			restore(apps, u.ID, u.App)
		case u.Kind == config.KindDevice:
			restore(devices, u.ID, u.Device)
		}
	}
	present.Ports, present.Networks, present.Apps, present.Devices = store.Sorted(ports), store.Sorted(networks), store.Sorted(apps), store.Sorted(devices)
	return present
}

func restore[T any](objects map[string]T, id string, was *T) {
	if was == nil {
		delete(objects, id)
	} else {
		objects[id] = *was
	}
}
