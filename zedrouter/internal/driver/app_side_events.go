package driver

import (
	"maps"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
)

// allNamespaces stands for all namespaces, once events have been lost.
const allNamespaces = -1

// namespaceWatch says which apps' namespaces to read again, by their IDs. Each has a rate limit of its own, so an app that
// keeps changing its namespace delays only its own repair.
type namespaceWatch struct {
	mutex sync.Mutex
	// ends has the apps' ends of our veths, and paces the rate limit of each namespace that they are in.
	ends  map[vethEnd]bool
	paces map[int]kernel.EventLimiter
	// due has the namespaces for the next read, and waiting those that their rate limit delays.
	due, waiting map[int]bool
	changes      uint64
}

type vethEnd struct{ namespace, index int }

// note takes an event, and reports whether it has made a reading due.
func (b *namespaceWatch) note(event kernel.Event, now time.Time) bool {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	id := event.Namespace
	pace, watched := b.paces[id]
	if event.Type != 0 && (id < 0 || !b.isRelevant(event)) || !watched || b.due[id] {
		return false
	}
	if !pace.Ready(now) {
		b.waiting[id] = true
		return false
	}
	b.makeDue(id)
	return true
}

// isRelevant is false of an app's other links, and of the link-local address that the kernel gives every link.
// The socket's filter has dropped the events of its other routes and rules.
func (b *namespaceWatch) isRelevant(event kernel.Event) bool {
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
	return b.ends[vethEnd{event.Namespace, event.Link()}]
}

func (b *namespaceWatch) makeDue(id int) {
	if b.due == nil {
		b.due = map[int]bool{}
	}
	b.due[id] = true
	delete(b.waiting, id)
	b.changes++
}

// touch makes a read due whatever the rate limit. It is for our own changes.
func (b *namespaceWatch) touch(id int) {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	b.makeDue(id)
}

// postpone makes a read due once the rate limit allows it.
func (b *namespaceWatch) postpone(id int) {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	b.waiting[id] = true
}

// version rises whenever a reading becomes due.
func (b *namespaceWatch) version(now time.Time) uint64 {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	for id := range b.waiting {
		if pace := b.paces[id]; pace.Ready(now) {
			b.makeDue(id)
		}
	}
	return b.changes
}

// behind reports whether a namespace has changes that are yet to be read, or has reached its rate limit.
func (b *namespaceWatch) behind(id int, now time.Time) bool {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	pace := b.paces[id]
	return b.due[id] || b.waiting[id] || b.due[allNamespaces] || b.waiting[allNamespaces] || !pace.Ready(now)
}

// begin is called before a read. It watches the other ends of these veths from now on, and returns the namespaces that are due.
func (b *namespaceWatch) begin(veths []*kernel.Link) (due map[int]bool) {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	ends, paces := make(map[vethEnd]bool, len(veths)), make(map[int]kernel.EventLimiter, len(veths)+1)
	paces[allNamespaces] = b.paces[allNamespaces]
	for _, l := range veths {
		ends[vethEnd{l.PeerNamespace, l.Peer}], paces[l.PeerNamespace] = true, b.paces[l.PeerNamespace]
	}
	if b.waiting == nil {
		b.waiting = map[int]bool{}
	}
	maps.DeleteFunc(b.waiting, func(id int, _ bool) bool { _, watched := paces[id]; return !watched })
	due, b.due, b.ends, b.paces = b.due, nil, ends, paces
	return due
}

// charge is called after a read, and counts the time that each namespace took against its rate limit.
func (b *namespaceWatch) charge(due map[int]bool, took map[int]time.Duration, now time.Time) {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	for id := range due {
		if pace, watched := b.paces[id]; watched {
			pace.ChargeRead(now, took[id])
			b.paces[id] = pace
		}
	}
}
