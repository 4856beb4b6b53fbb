package ovs

import (
	"context"
	"sync"
	"time"

	"github.com/holdfast-edge/holdfast/internal/sys/openflow"
)

// recheckDelay postpones a comparison of flows that is unlikely to find anything, so that the ports and the status are updated first.
const recheckDelay = 2 * time.Second

// flowChange is one event of OVS's flow monitor.
type flowChange struct {
	cookie  uint64
	deleted bool
}

// ownEvents separates the monitor events that our own OpenFlow bundle causes from all others. If all of our events have come and no other
// event has, the bridge has exactly the flows that we expect, and need not be compared again.
type ownEvents struct {
	mutex   sync.Mutex
	awaited map[flowChange]bool
	// ended receives whether all events came as expected.
	ended chan bool
	// ownPause is true if OVS has paused the monitor because of our own bundle.
	ownPause bool
	// recheck asks for a comparison.
	recheck func()
}

// expect notes the events that a bundle will cause. Call it before sending the bundle, and with nil afterwards.
func (e *ownEvents) expect(changes map[flowChange]bool) {
	e.mutex.Lock()
	defer e.mutex.Unlock()
	if e.awaited, e.ended = changes, make(chan bool, 1); len(changes) == 0 {
		e.ended <- true
	}
}

// await reports whether the expected events have come in time.
func (e *ownEvents) await(ctx context.Context, timeout time.Duration) bool {
	select {
	case all := <-e.ended:
		return all
	case <-time.After(timeout):
	case <-ctx.Done():
	}
	return false
}

// observe records an event, and reports whether it shows a change that we did not make.
// Call it once for each event, as it removes the event from those that are awaited.
func (e *ownEvents) observe(event openflow.Event) (unexpected bool) {
	e.mutex.Lock()
	defer e.mutex.Unlock()
	switch event.Kind {
	case openflow.Paused:
		e.ownPause = len(e.awaited) > 0
		return false
	case openflow.Resumed:
		// After a pause OVS reports only the net change, which could hide another program's edit.
		if e.ownPause {
			time.AfterFunc(recheckDelay, e.recheck)
		}
		return !e.ownPause
	case openflow.Started:
		// Anything may have changed before a new connection.
		return true
	}
	change := flowChange{event.Cookie, event.Kind == openflow.Deleted}
	own, awaiting := e.awaited[change] && event.Kind != openflow.Modified, len(e.awaited) > 0
	if delete(e.awaited, change); awaiting && (!own || len(e.awaited) == 0) {
		e.awaited = nil
		e.ended <- own
	}
	return !own
}

// flowEvent reports whether an event needs a pass. A learnt flow usually needs none, as OVS learns flows all the
// time. The exception is a learnt flow whose learn action a bundle has just deleted: OVS would keep it until it times out.
func (s *Switch) flowEvent(e openflow.Event) bool {
	if !isOurs(e.Cookie) || e.Cookie&learntBit == 0 {
		return s.ownEvents.observe(e)
	}
	if table(e.Table) == seen {
		s.addressesLearnt.Add(1)
	}
	learntCookies := s.learntCookies.Load()
	return learntCookies != nil && !(*learntCookies)[e.Cookie] && e.Kind != openflow.Deleted
}
