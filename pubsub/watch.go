package pubsub

import (
	"context"
	"errors"
	"io/fs"
	"path/filepath"
	"time"

	"github.com/fsnotify/fsnotify"
)

// The stores are also polled, in case inotify is unavailable or a watch was lost. While inotify works and
// nothing changes, the polling interval doubles from shortestRecheck up to longestRecheck.
const shortestRecheck, longestRecheck = time.Second, 16 * time.Second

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
		recheck := time.NewTimer(shortestRecheck)
		defer recheck.Stop()
		for pause := shortestRecheck; ; {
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
				if pause = min(2*pause, longestRecheck); !w.addWatches() {
					pause = shortestRecheck
				}
				recheck.Reset(pause)
			}
			if w.changed() {
				pause = shortestRecheck
				recheck.Reset(pause)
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

// addWatches reports whether every store is watched.
func (w *watcher) addWatches() bool {
	watched := w.files != nil
	for i := 0; w.files != nil && i < len(w.stores); i++ {
		watched = w.watchNearest(w.stores[i].Dir) && watched
		if overflow := w.stores[i].Overflow; overflow != "" {
			watched = w.watchNearest(overflow) && watched
		}
	}
	return watched
}

// watchNearest watches dir, or its nearest existing ancestor if dir does not exist yet. It reports whether that has worked.
func (w *watcher) watchNearest(dir string) bool {
	err, parent := w.files.Add(dir), filepath.Dir(dir)
	if err == nil || parent == dir {
		return err == nil
	}
	watched := w.watchNearest(parent)
	err = w.files.Add(dir) // It may have appeared before its parent was watched.
	return err == nil || watched && errors.Is(err, fs.ErrNotExist)
}
