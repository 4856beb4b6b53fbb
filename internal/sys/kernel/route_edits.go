package kernel

import (
	"sync"

	"golang.org/x/sys/unix"
)

const maxEdits = 4096

// routeEdits has the routes that another program has changed by its own netlink request, until we repair them. It tells such a
// change from one that the kernel made as a side effect.
type routeEdits struct {
	ownPort uint32

	mutex  sync.Mutex
	edited map[routeKey]bool
	// lost is true if events have been lost since the last listing of the routes, and unexplained if they were lost before
	// that listing. Every route then counts as edited, as nothing tells who has changed it.
	lost, unexplained bool
}

func (e *routeEdits) record(event Event) {
	ofRoute := event.Type == unix.RTM_NEWROUTE || event.Type == unix.RTM_DELROUTE
	if event.Type != 0 && (!ofRoute || event.Sender == 0 || event.Sender == e.ownPort) {
		return
	}
	e.mutex.Lock()
	defer e.mutex.Unlock()
	if !ofRoute || len(e.edited) >= maxEdits {
		e.edited, e.lost = nil, true
		return
	}
	if e.edited == nil {
		e.edited = map[routeKey]bool{}
	}
	r, _, _ := parseRoute(event.Data)
	e.edited[r.key()] = true
}

// beginListing is called before the routes are listed.
func (e *routeEdits) beginListing() {
	e.mutex.Lock()
	defer e.mutex.Unlock()
	e.lost, e.unexplained = false, e.lost
}

func (e *routeEdits) contains(r Route) bool {
	e.mutex.Lock()
	defer e.mutex.Unlock()
	return e.edited[r.key()] || e.lost || e.unexplained
}

func (e *routeEdits) forget(r Route) {
	e.mutex.Lock()
	defer e.mutex.Unlock()
	delete(e.edited, r.key())
}
