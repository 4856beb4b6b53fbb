package failover

import (
	"context"
	"sync"
	"time"

	"github.com/holdfast-edge/holdfast/internal/reach"
)

const (
	// interval is between two attempts, and is also how long one may take.
	interval = time.Second
	// streak is how many attempts in a row it takes to change a verdict.
	streak = 3
)

// check is one thing to try through one port.
type check struct {
	link string
	// One of the two is set: a host to ping, or a host and port to connect to.
	ping, connect string
}

// health is the verdict on a check.
type health struct {
	known bool
	// problem is empty while the check passes.
	problem string
}

// watcher repeats a check.
type watcher struct {
	stop context.CancelFunc

	mutex sync.Mutex
	way   reach.Way
	health
	// contrary counts the last attempts that went against the verdict.
	contrary int
}

func (c check) attempt(ctx context.Context, way reach.Way) error {
	ctx, cancel := context.WithTimeout(ctx, interval)
	defer cancel()
	if c.ping != "" {
		return way.Ping(ctx, c.ping)
	}
	conn, err := way.Dial(ctx, c.connect)
	if err == nil {
		_ = conn.Close()
	}
	return err
}

func watch(ctx context.Context, c check, way reach.Way, changed func()) *watcher {
	w := &watcher{way: way}
	ctx, w.stop = context.WithCancel(ctx)
	go func() {
		ticks := time.NewTicker(interval)
		defer ticks.Stop()
		for ctx.Err() == nil {
			w.mutex.Lock()
			way := w.way
			w.mutex.Unlock()
			if err := c.attempt(ctx, way); ctx.Err() == nil && w.note(err) {
				changed()
			}
			select {
			case <-ticks.C:
			case <-ctx.Done():
			}
		}
	}()
	return w
}

// note takes the result of an attempt, and reports whether the verdict has changed.
func (w *watcher) note(err error) bool {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	if w.known && (err == nil) == (w.problem == "") {
		w.contrary = 0
		return false
	}
	if w.contrary++; w.contrary < streak && (w.known || err != nil) {
		return false
	}
	if w.health, w.contrary = (health{known: true}), 0; err != nil {
		w.problem = err.Error()
	}
	return true
}

// read returns the verdict, and gives the watcher the port as it is now.
func (w *watcher) read(way reach.Way) health {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	w.way = way
	return w.health
}
