package upload

import (
	"slices"
	"sync"
	"unique"

	"google.golang.org/protobuf/proto"

	"github.com/holdfast-edge/holdfast/internal/proto/eveapi"
)

const (
	// queueSize bounds the memory of all queued records, in bytes. A record takes recordOverhead more than its encoding.
	queueSize, recordOverhead = 1 << 20, 64
	// maxRecords is the number of records in one message, as in EVE.
	maxRecords = 125
	// costlyRound is how many bytes are sent in one interval through a port that is metered or has a cost.
	// Each request counts as requestOverhead more than its message.
	costlyRound, requestOverhead = 32 << 10, 512
)

// scope is the app interface that a flow message is about.
type scope struct{ app, name, bridge, network string }

// record is an ended connection or a DNS request.
type record struct {
	scope unique.Handle[scope]
	// encoded is a flow message with only this record. Protobuf messages are merged by joining their bytes.
	encoded []byte
	isDNS   bool
}

func (r record) size() int { return len(r.encoded) + recordOverhead }

// appRecords has one app's records, oldest first.
type appRecords struct {
	records []record
	size    int
}

// flowQueue holds flow records in memory until they are sent. When it is full, the app with the most
// bytes loses its oldest records, and the apps take turns in sending. It is safe for concurrent use.
type flowQueue struct {
	mutex sync.Mutex
	apps  map[string]*appRecords
	// turns has the keys of apps, in the order in which they send.
	turns []string
	size  int
	// pending has the records of the message that is being sent. They no longer count in size.
	pending []record
	// A round sends what was queued when the round began. allowance is the size that the present round may still send.
	roundDue  bool
	allowance int

	messages, flows, requests counters
}

type counters struct{ sent, dropped, failedAttempts uint64 }

func (c *counters) count(result outcome) {
	switch result {
	case delivered:
		c.sent++
	case failed:
		c.failedAttempts++
	case givenUp:
		c.failedAttempts++
		c.dropped++
	}
}

func (c *counters) metric() *eveapi.FlowlogCounters {
	return &eveapi.FlowlogCounters{Success: c.sent, Drops: c.dropped, FailedAttempts: c.failedAttempts}
}

// Metric returns the counts of messages and records since zedagent has started.
func (q *flowQueue) Metric() *eveapi.FlowlogMetric {
	q.mutex.Lock()
	defer q.mutex.Unlock()
	return &eveapi.FlowlogMetric{Messages: q.messages.metric(), Flows: q.flows.metric(), DnsRequests: q.requests.metric()}
}

func (q *flowQueue) countersOf(r record) *counters {
	if r.isDNS {
		return &q.requests
	}
	return &q.flows
}

// countLost counts records that were lost before they reached the queue.
func (q *flowQueue) countLost(flows, requests uint64) {
	q.mutex.Lock()
	defer q.mutex.Unlock()
	q.flows.dropped += flows
	q.requests.dropped += requests
}

// add queues the one flow or DNS request that a message has.
func (q *flowQueue) add(about scope, one *eveapi.FlowMessage) {
	encoded, err := proto.Marshal(one)
	r := record{scope: unique.Make(about), encoded: encoded, isDNS: len(one.GetDnsReqs()) > 0}
	q.mutex.Lock()
	defer q.mutex.Unlock()
	if err != nil {
		q.countersOf(r).dropped++
		return
	}
	app := q.apps[about.app]
	if app == nil {
		if q.apps == nil {
			q.apps = map[string]*appRecords{}
		}
		app = &appRecords{}
		q.apps[about.app], q.turns = app, append(q.turns, about.app)
	}
	app.records, app.size, q.size = append(app.records, r), app.size+r.size(), q.size+r.size()
	for q.size > queueSize {
		q.shrinkLargest()
	}
}

// shrinkLargest drops the oldest sixteenth of the largest app's records, so that the search for that app is rare.
func (q *flowQueue) shrinkLargest() {
	id := slices.MaxFunc(q.turns, func(a, b string) int { return q.apps[a].size - q.apps[b].size })
	for _, r := range q.take(id, len(q.apps[id].records)/16+1, func(record) bool { return true }) {
		q.countersOf(r).dropped++
	}
}

// take removes and returns an app's oldest records that match, up to a limit.
func (q *flowQueue) take(id string, limit int, match func(record) bool) (taken []record) {
	app := q.apps[id]
	app.records = slices.DeleteFunc(app.records, func(r record) bool {
		if len(taken) == limit || !match(r) {
			return false
		}
		taken, app.size, q.size = append(taken, r), app.size-r.size(), q.size-r.size()
		return true
	})
	if len(app.records) == 0 {
		delete(q.apps, id)
		q.turns = slices.DeleteFunc(q.turns, func(other string) bool { return other == id })
	} else if len(app.records) < cap(app.records)/2 {
		app.records = slices.Clone(app.records)
	}
	return taken
}

func (q *flowQueue) hurry() {
	q.mutex.Lock()
	defer q.mutex.Unlock()
	q.roundDue = q.size > 0
}

func (q *flowQueue) isDrained() bool {
	q.mutex.Lock()
	defer q.mutex.Unlock()
	return q.size == 0 && q.pending == nil
}

func (q *flowQueue) next(c Contact) []byte {
	q.mutex.Lock()
	defer q.mutex.Unlock()
	if q.pending == nil {
		if q.size == 0 {
			q.roundDue, q.allowance = false, 0
			return nil
		}
		if q.roundDue || q.allowance <= 0 && q.size > queueSize/2 && !c.Costly {
			q.roundDue, q.allowance = false, q.size
		}
		if q.allowance <= 0 {
			return nil
		}
		q.takeMessage(c.Costly)
	}
	about := q.pending[0].scope.Value()
	message, _ := proto.Marshal(&eveapi.FlowMessage{
		DevId: c.UUID, Scope: &eveapi.ScopeInfo{Uuid: about.app, Intf: about.name, LocalIntf: about.bridge, NetInstUUID: about.network},
	})
	for _, r := range q.pending {
		message = append(message, r.encoded...)
	}
	return message
}

// takeMessage moves the records of one interface of the app whose turn it is to pending.
func (q *flowQueue) takeMessage(costly bool) {
	id := q.turns[0]
	q.turns = append(q.turns[1:], id)
	first := q.apps[id].records[0].scope
	q.pending = q.take(id, maxRecords, func(r record) bool { return r.scope == first })
	if costly {
		q.allowance = min(q.allowance, costlyRound) - requestOverhead
	}
	for _, r := range q.pending {
		q.allowance -= r.size()
	}
}

func (q *flowQueue) done(result outcome) {
	q.mutex.Lock()
	defer q.mutex.Unlock()
	q.messages.count(result)
	for _, r := range q.pending {
		q.countersOf(r).count(result)
	}
	if result != failed {
		q.pending = nil
	}
}
