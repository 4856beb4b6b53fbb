package ovs

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"time"
)

// doubtDelay lets ports and the status go before a comparison that will hardly find anything.
const doubtDelay = 2 * time.Second

// flowChange is what OVS's monitor says of one flow.
type flowChange struct {
	cookie  uint64
	deleted bool
}

// echo tells the events that our own bundle causes from all others. When those have all come, and no
// other, the bridge has just what the bundle has made of it, and need not be compared again.
type echo struct {
	mutex   sync.Mutex
	awaited map[flowChange]bool
	// ended gets whether all came as expected.
	ended chan bool
	// ownPause is true if the monitor has fallen behind on account of our bundle.
	ownPause bool
	// doubt asks for a comparison.
	doubt func()
}

// expect comes before the bundle is sent.
func (e *echo) expect(changes map[flowChange]bool) {
	e.mutex.Lock()
	defer e.mutex.Unlock()
	if e.awaited, e.ended = changes, make(chan bool, 1); len(changes) == 0 {
		e.ended <- true
	}
}

// await reports whether the expected events have come in time, and expects none from then on.
func (e *echo) await(ctx context.Context, patience time.Duration) bool {
	defer e.expect(nil)
	select {
	case all := <-e.ended:
		return all
	case <-time.After(patience):
	case <-ctx.Done():
	}
	return false
}

// isNews takes a line of the monitor.
func (e *echo) isNews(line string) bool {
	e.mutex.Lock()
	defer e.mutex.Unlock()
	switch {
	case strings.HasPrefix(line, " event="):
	case strings.Contains(line, "MONITOR_PAUSED"):
		e.ownPause = len(e.awaited) > 0
		return false
	case strings.Contains(line, "MONITOR_RESUMED"):
		// OVS has told only the sum of what happened, in which another program's edit could hide.
		if e.ownPause {
			time.AfterFunc(doubtDelay, e.doubt)
		}
		return !e.ownPause
	default:
		isAnswer := strings.Contains(line, "FLOW_MONITOR reply") && !strings.Contains(line, "(xid=0x0)")
		return isAnswer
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

// flowEvent passes over what wanted flows learn, which never rests. OVS may still learn for a flow that
// a bundle has just deleted, and would keep that until it times out.
func (s *Switch) flowEvent(line string) bool {
	cookie, ours := cookieOf(line)
	if !ours || cookie&learntBit == 0 {
		return s.echo.isNews(line)
	}
	if strings.Contains(line, fmt.Sprintf(" table=%d ", seen)) {
		s.addressesLearnt.Add(1)
	}
	learning := s.learning.Load()
	return learning != nil && !(*learning)[cookie] && !strings.HasPrefix(line, " event=DELETED")
}
