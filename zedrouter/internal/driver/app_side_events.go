package driver

import (
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
)

// allNamespaces is the ID that stands for all namespaces, as when events have been lost.
const allNamespaces = -1

// namespaceWatch says which apps' namespaces to read again, by their IDs. Each has a rate limit of its own, so an app that
// keeps changing its namespace delays only its own repair.
type namespaceWatch struct {
	mutex sync.Mutex
	// ends has the indexes of the apps' ends of our veths, and limiters the rate limit of each namespace that they are in.
	ends     map[int][]int
	limiters map[int]kernel.EventLimiter
	// due has the namespaces for the next read, and waiting those that their rate limit delays.
	due, waiting map[int]bool
}

type vethEnd struct{ namespace, index int }

func endOf(veth *kernel.Link) vethEnd { return vethEnd{veth.PeerNamespace, veth.Peer} }

func newNamespaceWatch() *namespaceWatch {
	return &namespaceWatch{ends: map[int][]int{}, limiters: map[int]kernel.EventLimiter{allNamespaces: {}}, waiting: map[int]bool{}}
}

// add starts to watch the app's end of a veth. Call it before reading that end.
func (w *namespaceWatch) add(end vethEnd) {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	if !slices.Contains(w.ends[end.namespace], end.index) {
		w.ends[end.namespace] = append(w.ends[end.namespace], end.index)
	}
	if _, watched := w.limiters[end.namespace]; !watched {
		w.limiters[end.namespace] = kernel.EventLimiter{}
	}
}

func (w *namespaceWatch) remove(end vethEnd) {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	id := end.namespace
	if w.ends[id] = slices.DeleteFunc(w.ends[id], func(index int) bool { return index == end.index }); len(w.ends[id]) == 0 {
		delete(w.ends, id)
		delete(w.limiters, id)
		delete(w.waiting, id)
	}
}

// note records an event, and reports whether the event makes a read of its namespace due.
func (w *namespaceWatch) note(event kernel.Event, now time.Time) bool {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	id := event.Namespace
	limiter, watched := w.limiters[id]
	if event.Type != 0 && (id < 0 || !w.isRelevant(event)) || !watched || w.due[id] {
		return false
	}
	if !limiter.Ready(now) {
		w.waiting[id] = true
		return false
	}
	w.makeDue(id)
	return true
}

// isRelevant reports whether an event may concern what we have configured. Events of an app's other links, and of IPv6 link-local
// addresses, do not. The socket's filter has already dropped the events of the app's other routes and rules.
func (w *namespaceWatch) isRelevant(event kernel.Event) bool {
	const scopeAt = 3
	switch event.Type {
	case unix.RTM_NEWADDR, unix.RTM_DELADDR:
		if event.Data[0] == unix.AF_INET6 && event.Data[scopeAt] == unix.RT_SCOPE_LINK {
			return false
		}
	case unix.RTM_NEWLINK, unix.RTM_DELLINK:
	default:
		return true
	}
	return slices.Contains(w.ends[event.Namespace], event.Link())
}

func (w *namespaceWatch) makeDue(id int) {
	if w.due == nil {
		w.due = map[int]bool{}
	}
	w.due[id] = true
	delete(w.waiting, id)
}

// touch makes a read due whatever the rate limit. It is for our own changes.
func (w *namespaceWatch) touch(id int) {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	w.makeDue(id)
}

// postpone makes a read due once the rate limit allows it.
func (w *namespaceWatch) postpone(id int) {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	w.waiting[id] = true
}

// takeDue returns the namespaces that are to be read now.
func (w *namespaceWatch) takeDue(now time.Time) (due map[int]bool) {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	for id := range w.waiting {
		if limiter := w.limiters[id]; limiter.Ready(now) {
			w.makeDue(id)
		}
	}
	due, w.due = w.due, nil
	return due
}

// behind reports whether a namespace has changes that are yet to be read, or has reached its rate limit.
func (w *namespaceWatch) behind(id int, now time.Time) bool {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	limiter := w.limiters[id]
	return w.due[id] || w.waiting[id] || w.due[allNamespaces] || w.waiting[allNamespaces] || !limiter.Ready(now)
}

// charge is called after a read, and counts the time that each namespace took against its rate limit.
func (w *namespaceWatch) charge(due map[int]bool, took map[int]time.Duration, now time.Time) {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	for id := range due {
		if limiter, watched := w.limiters[id]; watched {
			limiter.ChargeRead(now, took[id])
			w.limiters[id] = limiter
		}
	}
}
