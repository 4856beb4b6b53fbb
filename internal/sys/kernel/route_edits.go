package kernel

import (
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

const (
	maxEdits = 4096
	// doubtTime is for how long after a loss of events any route may have been edited. It outlasts the longest rest between sweeps.
	doubtTime = 15 * time.Second
)

// routeEdits has the routes that another program has changed by a request of its own, until we put them right.
type routeEdits struct {
	ownPort uint32

	mutex  sync.Mutex
	edited map[routeKey]bool
	lost   time.Time
}

func (e *routeEdits) note(event Event, now time.Time) {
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

func (e *routeEdits) include(r Route, now time.Time) bool {
	e.mutex.Lock()
	defer e.mutex.Unlock()
	return e.edited[r.key()] || now.Sub(e.lost) < doubtTime
}

func (e *routeEdits) forget(r Route) {
	e.mutex.Lock()
	defer e.mutex.Unlock()
	delete(e.edited, r.key())
}
