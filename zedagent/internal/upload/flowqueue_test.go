package upload

import (
	"fmt"
	"slices"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/holdfast-edge/holdfast/internal/proto/eveapi"
)

func addFlows(q *flowQueue, app, name string, count int) {
	for i := range count {
		flow := &eveapi.IpFlow{Src: "10.1.0.2", SrcPort: int32(i), Dest: "198.51.100.1", DestPort: 443, Protocol: 6}
		q.add(scope{app: app, name: name}, &eveapi.FlowMessage{Flows: []*eveapi.FlowRecord{{Flow: flow}}})
	}
}

// drain delivers all that is due, and returns the messages and their total size.
func drain(t *testing.T, q *flowQueue, c Contact) (messages []*eveapi.FlowMessage, size int) {
	for payload := q.next(c); payload != nil; payload = q.next(c) {
		m := &eveapi.FlowMessage{}
		if err := proto.Unmarshal(payload, m); err != nil {
			t.Fatal(err)
		}
		messages, size = append(messages, m), size+len(payload)
		q.done(delivered)
	}
	return messages, size
}

func TestAFullQueueCostsOnlyTheNoisyAppItsOldestRecords(t *testing.T) {
	var q flowQueue
	addFlows(&q, "quiet", "eth0", 3)
	addFlows(&q, "noisy", "eth0", 50_000)
	addFlows(&q, "quiet", "eth1", 2)
	addFlows(&q, "late", "eth0", 1)
	if q.size > queueSize {
		t.Errorf("the queue has %d bytes", q.size)
	}
	q.hurry()
	messages, _ := drain(t, &q, Contact{})
	var first []string
	for _, m := range messages[:5] {
		first = append(first, fmt.Sprint(m.GetScope().GetUuid(), " ", m.GetScope().GetIntf(), " ", len(m.GetFlows())))
	}
	if want := []string{"quiet eth0 3", "noisy eth0 125", "late eth0 1", "quiet eth1 2", "noisy eth0 125"}; !slices.Equal(first, want) {
		t.Errorf("the first messages are %q, want %q", first, want)
	}
	counts := q.Metric().GetFlows()
	if oldest := messages[1].GetFlows()[0].GetFlow().GetSrcPort(); counts.GetDrops() != uint64(oldest) || counts.GetDrops()+counts.GetSuccess() != 50_006 {
		t.Errorf("the oldest record is number %d, and the counts are %v", oldest, counts)
	}
}

func TestFlowsWaitForTheIntervalAndACostlyPortCarriesFew(t *testing.T) {
	var q flowQueue
	addFlows(&q, "web", "eth0", 1)
	if messages, _ := drain(t, &q, Contact{}); messages != nil {
		t.Error("a record was sent before the interval was over")
	}
	addFlows(&q, "web", "eth0", 10_000)
	for range 2 {
		q.hurry()
		if _, size := drain(t, &q, Contact{Costly: true}); size == 0 || size > costlyRound {
			t.Errorf("%d bytes went through a costly port", size)
		}
	}
	if drain(t, &q, Contact{}); q.size != 0 {
		t.Errorf("a queue that was over half full still has %d bytes", q.size)
	}
}

func TestFailedAndAbandonedMessagesAreCounted(t *testing.T) {
	var q flowQueue
	addFlows(&q, "web", "eth0", 2)
	q.add(scope{app: "web", name: "eth0"}, &eveapi.FlowMessage{DnsReqs: []*eveapi.DnsRequest{{HostName: "example.com"}}})
	q.hurry()
	for _, result := range []outcome{failed, givenUp} {
		if q.next(Contact{}) == nil {
			t.Fatal("there is no message")
		}
		q.done(result)
	}
	want := &eveapi.FlowlogMetric{
		Messages: &eveapi.FlowlogCounters{Drops: 1, FailedAttempts: 2}, Flows: &eveapi.FlowlogCounters{Drops: 2, FailedAttempts: 4},
		DnsRequests: &eveapi.FlowlogCounters{Drops: 1, FailedAttempts: 2},
	}
	if got := q.Metric(); !proto.Equal(got, want) || q.next(Contact{}) != nil {
		t.Errorf("got %v, want %v", got, want)
	}
}
