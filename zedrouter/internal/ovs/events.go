package ovs

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"time"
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

// observe records a line of the monitor's output, and reports whether it shows a change that we did not make.
// Call it once for each line, as it removes the line's event from those that are awaited.
func (e *ownEvents) observe(line string) (unexpected bool) {
	e.mutex.Lock()
	defer e.mutex.Unlock()
	switch {
	case strings.HasPrefix(line, " event="):
	case strings.Contains(line, "MONITOR_PAUSED"):
		e.ownPause = len(e.awaited) > 0
		return false
	case strings.Contains(line, "MONITOR_RESUMED"):
		// After a pause OVS reports only the net change, which could hide another program's edit.
		if e.ownPause {
			time.AfterFunc(recheckDelay, e.recheck)
		}
		return !e.ownPause
	default:
		// The reply to the monitor's own request means a new connection, before which anything may have changed.
		return strings.Contains(line, "FLOW_MONITOR reply") && !strings.Contains(line, "(xid=0x0)")
	}
	cookie, _ := cookieOf(line)
	change := flowChange{cookie, strings.HasPrefix(line, " event=DELETED")}
	own, awaiting := e.awaited[change] && !strings.HasPrefix(line, " event=MODIFIED"), len(e.awaited) > 0
	if delete(e.awaited, change); awaiting && (!own || len(e.awaited) == 0) {
		e.awaited = nil
		e.ended <- own
	}
	return !own
}

// flowEvent reports whether a line of the monitor's output needs a pass. A learnt flow usually needs none, as OVS learns flows all the
// time. The exception is a learnt flow whose learn action a bundle has just deleted: OVS would keep it until it times out.
func (s *Switch) flowEvent(line string) bool {
	cookie, ours := cookieOf(line)
	if !ours || cookie&learntBit == 0 {
		return s.ownEvents.observe(line)
	}
	if strings.Contains(line, fmt.Sprintf(" table=%d ", seen)) {
		s.addressesLearnt.Add(1)
	}
	learntCookies := s.learntCookies.Load()
	return learntCookies != nil && !(*learntCookies)[cookie] && !strings.HasPrefix(line, " event=DELETED")
}
