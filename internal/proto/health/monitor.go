// Package health repeats checks through the node's ports, and damps their results into a stable state for each check. nim uses
// it for the health of ports, and zedrouter for the probes of routes.
//
// A check fails after three failed attempts in a row. These attempts are a second apart, whatever the check's
// interval. It passes again only after a hold-down, which doubles while the check keeps flapping.
package health

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/holdfast-edge/holdfast/internal/proto/reach"
	"github.com/holdfast-edge/holdfast/internal/wakeup"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/status"
)

// Check is a connectivity test that is repeated through one port.
type Check struct {
	// Link is the interface that has the port's addresses.
	Link string
	Target
	Timing
}

// Target says what a check tries. One of its fields is set.
type Target struct {
	// Neighbour is asked for its MAC, by ARP or neighbour discovery.
	Neighbour netip.Addr
	// Ping is a host to ping, and Connect is a host:port to open a TCP connection to.
	Ping, Connect string
	// Fetch has a URL to request, as the trial of a config does.
	Fetch config.Probe
	// Resolvers is true to query the port's resolvers. The check passes if any of them answers.
	Resolvers bool
}

// Path is the port, and the proxy if any, that a check's packets use.
type Path struct {
	reach.Sender
	// Proxy is for [Target.Fetch] alone.
	Proxy *config.Proxy
}

// Down returns why nothing can be sent through the port, or nil.
func (p Path) Down() *reach.Failure {
	switch {
	case !p.Carrier:
		return &reach.Failure{Stage: status.StageLink, Err: errors.New("it has no carrier")}
	case len(p.Addresses) == 0:
		return &reach.Failure{Stage: status.StageAddress, Err: errors.New("it has no address")}
	}
	return nil
}

// Monitor runs each check for as long as its owner keeps calling [Monitor.Watch] for it. Only one goroutine may use it.
type Monitor struct {
	changed  func()
	watchers map[Check]*watcher
	asked    map[Check]bool
}

// NewMonitor returns a monitor that calls changed, from other goroutines, when a verdict changes.
func NewMonitor(changed func()) *Monitor {
	return &Monitor{changed: changed, watchers: map[Check]*watcher{}, asked: map[Check]bool{}}
}

// Watch returns the verdict on a check, and starts the check if it does not run yet. It runs until
// ctx ends or [Monitor.Sweep] stops it.
func (m *Monitor) Watch(ctx context.Context, c Check, path Path) Verdict {
	w := m.watchers[c]
	if w == nil {
		w = &watcher{check: c, changed: m.changed, woken: wakeup.New(), path: path}
		ctx, w.stop = context.WithCancel(ctx)
		m.watchers[c] = w
		go w.run(ctx)
	}
	m.asked[c] = true
	return w.update(path)
}

// Refresh has a running check make an attempt now, unless it has begun one since the given time.
func (m *Monitor) Refresh(c Check, since time.Time) {
	if w := m.watchers[c]; w != nil {
		w.mutex.Lock()
		defer w.mutex.Unlock()
		if w.lastBegan.Before(since) {
			w.expedite()
		}
	}
}

// Sweep stops the checks that have not been watched since the last sweep.
func (m *Monitor) Sweep() {
	for c, w := range m.watchers {
		if !m.asked[c] {
			w.stop()
			delete(m.watchers, c)
		}
	}
	clear(m.asked)
}

// watcher repeats one check.
type watcher struct {
	check     Check
	neighbour reach.Neighbour
	changed   func()
	stop      context.CancelFunc
	woken     wakeup.Signal

	mutex sync.Mutex
	path  Path
	damper
	lastBegan time.Time
	underWay  int
	// expedited is true if the next attempt is to start at once, and its result is to be reported.
	expedited bool
}

func (w *watcher) expedite() {
	w.expedited = true
	w.woken.Notify()
}

// update gives the watcher the port as it is now, and returns the verdict.
func (w *watcher) update(path Path) Verdict {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	before := w.path
	w.path = path
	if path.Carrier != before.Carrier || path.Gateway != before.Gateway || path.Gateway6 != before.Gateway6 ||
		!slices.Equal(path.Addresses, before.Addresses) || !slices.Equal(path.DNS, before.DNS) {
		w.expedite()
	}
	// Record a port that is down here, without an attempt, so that even the shortest loss of carrier counts towards the hold-down.
	if down := path.Down(); down != nil {
		w.record(result{began: time.Now(), err: down, certain: true}, w.check.Timing)
	}
	return w.Verdict
}

func (w *watcher) run(ctx context.Context) {
	timer := time.NewTimer(0)
	defer timer.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-w.woken:
		case <-timer.C:
		}
		timer.Reset(w.beginIfDue(ctx))
	}
}

// beginIfDue starts an attempt if it is time for one, and returns how long it is until the next.
func (w *watcher) beginIfDue(ctx context.Context) time.Duration {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	if w.path.Down() != nil || w.underWay >= failuresToFail {
		return time.Hour // A change of the path, or the end of an attempt, wakes the watcher.
	}
	if left := w.pause(w.check.Timing, w.underWay > 0) - time.Since(w.lastBegan); left > 0 && !w.expedited {
		return left
	}
	w.lastBegan = time.Now()
	w.underWay++
	go w.runAttempt(ctx, w.path, w.lastBegan, w.expedited)
	w.expedited = false
	return w.pause(w.check.Timing, true)
}

// runAttempt makes one attempt. If it was expedited, it calls w.changed even if the verdict stays the same.
func (w *watcher) runAttempt(ctx context.Context, path Path, began time.Time, expedited bool) {
	err := w.attempt(ctx, path)
	if ctx.Err() != nil {
		return
	}
	w.mutex.Lock()
	before := w.Verdict
	w.record(result{began: began, err: err}, w.check.Timing)
	changed := expedited || w.Known != before.Known || w.Failure != before.Failure || w.Recovering != before.Recovering
	w.underWay--
	w.mutex.Unlock()
	if w.woken.Notify(); changed {
		w.changed()
	}
}

// attempt tries the check once. Several attempts may run at the same time.
func (w *watcher) attempt(ctx context.Context, path Path) error {
	c := w.check
	if c.Fetch.URL != "" {
		return path.Get(ctx, c.Fetch, path.Proxy, c.Timeout)
	}
	ctx, cancel := context.WithTimeout(ctx, c.Timeout)
	defer cancel()
	switch {
	case c.Neighbour.IsValid():
		return w.neighbour.Ask(ctx, path.Sender, c.Neighbour)
	case c.Resolvers:
		return path.Resolves(ctx)
	case c.Ping != "":
		return path.Ping(ctx, c.Ping)
	}
	conn, err := path.Dial(ctx, c.Connect)
	if err == nil {
		_ = conn.Close()
	}
	return err
}
