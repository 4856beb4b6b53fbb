package pubsub

import (
	"context"
	"path/filepath"
	"time"

	"github.com/fsnotify/fsnotify"
)

// watchRecheck bounds the delay where file events cannot be had or a watch was lost.
const watchRecheck = time.Second

// Watch calls notify, from another goroutine and until ctx ends, soon after any of the stores may
// have changed. A call only means "update now": there may be several for one commit, or one for
// many. Changes made after Watch returns are never missed. The stores need not exist yet.
func Watch(ctx context.Context, notify func(), stores ...Store) {
	w := &watcher{stores: stores, seen: make([]signatures, len(stores))}
	w.changed()
	var events <-chan fsnotify.Event
	var errs <-chan error
	// Without a watcher, as when the user has used up its inotify instances, polling is left.
	if files, err := fsnotify.NewWatcher(); err == nil {
		w.files, events, errs = files, files.Events, files.Errors
		w.addWatches()
	}
	go func() {
		if w.files != nil {
			defer w.files.Close()
		}
		recheck := time.NewTicker(watchRecheck)
		defer recheck.Stop()
		for {
			select {
			case <-ctx.Done():
				return
			case event := <-events:
				if event.Op != fsnotify.Write {
					w.addWatches()
				}
			case <-errs:
				w.addWatches()
			case <-recheck.C:
				w.addWatches()
			}
			if w.changed() {
				notify()
			}
		}
	}()
}

type watcher struct {
	stores []Store
	files  *fsnotify.Watcher
	seen   []signatures
}

func (w *watcher) changed() bool {
	changed := false
	for i, store := range w.stores {
		if now := store.signatures(); now != w.seen[i] {
			w.seen[i], changed = now, true
		}
	}
	return changed
}

func (w *watcher) addWatches() {
	if w.files == nil {
		return
	}
	for _, store := range w.stores {
		w.watchNearest(store.Dir)
		if store.Overflow != "" {
			w.watchNearest(store.Overflow)
		}
	}
}

// watchNearest watches dir, or else the ancestor in which the way to it will appear.
func (w *watcher) watchNearest(dir string) {
	if parent := filepath.Dir(dir); w.files.Add(dir) != nil && parent != dir {
		w.watchNearest(parent)
		_ = w.files.Add(dir) // It may have appeared before its parent was watched.
	}
}
