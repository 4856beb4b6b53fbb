package kernel

import (
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

const (
	maxEdits = 4096
	// overflowGrace is how long every route counts as edited after events were lost. It is longer than the longest pause between sweeps.
	overflowGrace = 15 * time.Second
)

// routeEdits has the routes that another program has changed by its own netlink request, until we repair them. It tells such a
// change from one that the kernel made as a side effect.
type routeEdits struct {
	ownPort uint32

	mutex  sync.Mutex
	edited map[routeKey]bool
	lost   time.Time
}

func (e *routeEdits) record(event Event, now time.Time) {
	ofRoute := event.Type == unix.RTM_NEWROUTE || event.Type == unix.RTM_DELROUTE
	if event.Type != 0 && (!ofRoute || event.Sender == 0 || event.Sender == e.ownPort) {
		return
	}
	e.mutex.Lock()
	defer e.mutex.Unlock()
	if !ofRoute || len(e.edited) >= maxEdits {
		e.edited, e.lost = nil, now
		return
	}
	if e.edited == nil {
		e.edited = map[routeKey]bool{}
	}
	r, _, _ := parseRoute(event.Data)
	e.edited[r.key()] = true
}

func (e *routeEdits) contains(r Route, now time.Time) bool {
	e.mutex.Lock()
	defer e.mutex.Unlock()
	return e.edited[r.key()] || now.Sub(e.lost) < overflowGrace
}

func (e *routeEdits) forget(r Route) {
	e.mutex.Lock()
	defer e.mutex.Unlock()
	delete(e.edited, r.key())
}
