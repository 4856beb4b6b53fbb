package linux

import (
	"maps"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
)

// everywhere stands for all namespaces, once events have been lost.
const everywhere = -1

// guestWatch says which apps' namespaces to read again, by their IDs. Each has a pace of its own,
// so an app that keeps changing its namespace delays only the repair of that one.
type guestWatch struct {
	mutex sync.Mutex
	// ends has the apps' ends of our veths, and paces the namespaces that they are in.
	ends  map[vethEnd]bool
	paces map[int]kernel.EventLimiter
	// due has the namespaces for the next reading, and waiting those that their pace holds back.
	due, waiting map[int]bool
	changes      uint64
}

type vethEnd struct{ namespace, index int }

// note takes an event, and reports whether it has made a reading due.
func (w *guestWatch) note(event kernel.Event, now time.Time) bool {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	id := event.Namespace
	pace, watched := w.paces[id]
	if event.Type != 0 && (id < 0 || !w.concernsUs(event)) || !watched || w.due[id] {
		return false
	}
	if !pace.Ready(now) {
		w.waiting[id] = true
		return false
	}
	w.makeDue(id)
	return true
}

// concernsUs is false of an app's other links, and of the link-local address that the kernel gives every link.
// The socket's filter has dropped the events of its other routes and rules.
func (w *guestWatch) concernsUs(event kernel.Event) bool {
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
	return w.ends[vethEnd{event.Namespace, event.Link()}]
}

func (w *guestWatch) makeDue(id int) {
	if w.due == nil {
		w.due = map[int]bool{}
	}
	w.due[id] = true
	delete(w.waiting, id)
	w.changes++
}

// touch makes a reading due whatever the pace. It is for our own changes.
func (w *guestWatch) touch(id int) {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	w.makeDue(id)
}

// putOff makes a reading due once the pace allows it.
func (w *guestWatch) putOff(id int) {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	w.waiting[id] = true
}

// version rises whenever a reading becomes due.
func (w *guestWatch) version(now time.Time) uint64 {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	for id := range w.waiting {
		if pace := w.paces[id]; pace.Ready(now) {
			w.makeDue(id)
		}
	}
	return w.changes
}

// behind reports whether a namespace has changes that are yet to be read, or has used up its pace.
func (w *guestWatch) behind(id int, now time.Time) bool {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	pace := w.paces[id]
	return w.due[id] || w.waiting[id] || w.due[everywhere] || w.waiting[everywhere] || !pace.Ready(now)
}

// begin comes before a reading. It watches the other ends of these veths from now on, and hands over what is due.
func (w *guestWatch) begin(veths []*kernel.Link) (due map[int]bool) {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	ends, paces := make(map[vethEnd]bool, len(veths)), make(map[int]kernel.EventLimiter, len(veths)+1)
	paces[everywhere] = w.paces[everywhere]
	for _, l := range veths {
		ends[vethEnd{l.PeerNamespace, l.Peer}], paces[l.PeerNamespace] = true, w.paces[l.PeerNamespace]
	}
	if w.waiting == nil {
		w.waiting = map[int]bool{}
	}
	maps.DeleteFunc(w.waiting, func(id int, _ bool) bool { _, watched := paces[id]; return !watched })
	due, w.due, w.ends, w.paces = w.due, nil, ends, paces
	return due
}

// charge comes after a reading, with the time that each namespace took.
func (w *guestWatch) charge(due map[int]bool, took map[int]time.Duration, now time.Time) {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	for id := range due {
		if pace, watched := w.paces[id]; watched {
			pace.ChargeRead(now, took[id])
			w.paces[id] = pace
		}
	}
}
