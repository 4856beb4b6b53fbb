package upload

import (
	"cmp"
	"context"
	"encoding/json"
	"math"
	"net/netip"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/holdfast-edge/holdfast/internal/limit/bounded"
	"github.com/holdfast-edge/holdfast/internal/lists"
	"github.com/holdfast-edge/holdfast/internal/proto/eveapi"
	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/internal/store/flowlog"
	"github.com/holdfast-edge/holdfast/internal/wakeup"
	"github.com/holdfast-edge/holdfast/persist"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/status"
	"github.com/holdfast-edge/holdfast/pubsub"
)

// With this many new records or answers, they are collected before the interval is over, so that the flow log need not drop any.
const manyRecords = 1000

// FlowLogs collects ended connections and DNS answers from zedrouter's flow log, and sends them.
type FlowLogs struct {
	*Sender
	flowQueue
	aclHistory
	dirs store.Dirs
	// reconfigured wakes the collector.
	reconfigured wakeup.Signal

	// summary follows only the flow log's head and losses, so the records take memory only while they are collected.
	summary *pubsub.Subscriber
	head    *pubsub.Table[flowlog.Cursor]
	losses  *pubsub.Table[flowlog.Losses]
	// countedLosses has the losses that are already in the queue's counts.
	countedLosses map[string]flowlog.Losses
	// collected is the cursor after the last collection. sent is the stored cursor, up to which all has left the queue.
	collected, sent flowlog.Cursor
	lastRound       time.Time
	// bridges has the last known bridge of each network, by its ID.
	bridges map[string]string
}

// NewFlowLogs returns the sender of a node's flow logs. It reads nothing until [FlowLogs.SetACLs] has named an app.
func NewFlowLogs(dirs store.Dirs, post Post) *FlowLogs {
	f := &FlowLogs{dirs: dirs, reconfigured: wakeup.New(), summary: pubsub.NewSubscriber(dirs.FlowLog())}
	f.Sender = newSender(&f.flowQueue, post, "flowlog", "flow logs")
	f.head, f.losses = flowlog.Head.Table(f.summary), flowlog.Lost.Table(f.summary)
	if data, err := bounded.ReadFile(f.cursorPath(), bounded.KiB); err == nil && json.Unmarshal(data, &f.sent) == nil {
		f.collected = f.sent
	}
	return f
}

func (f *FlowLogs) cursorPath() string {
	return filepath.Join(f.dirs.Runtime, store.Zedagent, "flows-sent.json")
}

// SetACLs names the apps whose flows are sent, and gives their present ACLs, by the app's ID.
func (f *FlowLogs) SetACLs(present map[string]AppACLs) {
	f.set(present)
	f.reconfigured.Notify()
}

// SetContact is [Sender.SetContact]. A new interval takes effect at once.
func (f *FlowLogs) SetContact(c Contact) {
	before := f.interval()
	if f.Sender.SetContact(c); f.interval() != before {
		f.reconfigured.Notify()
	}
}

func (f *FlowLogs) interval() time.Duration {
	return f.present().Settings.Timer(eveapi.FlowLogInterval)
}

// Run collects and sends until ctx ends. It keeps collecting while the controller is away, or an upload is stuck.
func (f *FlowLogs) Run(ctx context.Context) {
	var sending sync.WaitGroup
	sending.Go(func() { f.run(ctx) })
	for ctx.Err() == nil {
		var tick <-chan time.Time
		if !f.isEmpty() {
			interval := f.interval()
			f.collectIfDue(interval)
			tick = time.After(min(interval, checkInterval))
		}
		select {
		case <-ctx.Done():
		case <-f.reconfigured:
		case <-tick:
		}
	}
	sending.Wait()
	f.storeCursor()
}

func (f *FlowLogs) collectIfDue(interval time.Duration) {
	f.storeCursor()
	f.summary.Update()
	f.countLosses()
	head, due := f.head.Items()[store.Only], time.Since(f.lastRound) >= interval
	if head.Log != "" && head != f.collected && (due || head.Records+head.Answers-f.collected.Records-f.collected.Answers >= manyRecords) {
		f.collect()
	}
	if due {
		f.lastRound = time.Now()
		f.hurry()
	}
	f.woken.Notify()
}

// storeCursor notes under the runtime directory that the queue is empty. After a restart, zedagent collects again
// what has come since. If the write fails, more records are sent twice.
func (f *FlowLogs) storeCursor() {
	if f.sent != f.collected && f.isDrained() {
		data, _ := json.Marshal(f.collected)
		_ = persist.WriteFileUnsynced(f.cursorPath(), data)
		f.sent = f.collected
	}
}

// countLosses counts the connections, dropped packets and answers of which zedrouter has made no record.
func (f *FlowLogs) countLosses() {
	counted := map[string]flowlog.Losses{}
	for key, now := range f.losses.Items() {
		before := f.countedLosses[key]
		if now.Connections < before.Connections || now.Drops < before.Drops || now.Answers < before.Answers {
			before = flowlog.Losses{}
		}
		if _, known := f.find(now.Endpoint, math.MaxUint64, time.Time{}); known {
			f.countLost(now.Connections-before.Connections+now.Drops-before.Drops, now.Answers-before.Answers)
		}
		counted[key] = now
	}
	f.countedLosses = counted
}

func (f *FlowLogs) collect() {
	reader := flowlog.NewReader(f.dirs)
	if reader.Update() != nil {
		return
	}
	news := reader.Since(f.collected)
	if news.Next.Log == "" {
		return
	}
	f.collected = news.Next
	f.countLost(news.MissedRecords, news.MissedAnswers)
	f.readBridges()
	about := func(e flowlog.Endpoint, name string) scope {
		return scope{app: e.AppID, name: name, bridge: cmp.Or(f.bridges[e.NetworkID], e.Link), network: e.NetworkID}
	}
	for _, r := range news.Records {
		list, known := f.find(r.Endpoint, r.Generation, r.Start)
		if id, logged := entryID(list, r); known && logged {
			f.add(about(r.Endpoint, list.Name), &eveapi.FlowMessage{Flows: []*eveapi.FlowRecord{flowRecord(r, id)}})
		}
	}
	for _, a := range news.Answers {
		if list, known := f.find(a.Endpoint, math.MaxUint64, a.Time); known {
			f.add(about(a.Endpoint, list.Name), &eveapi.FlowMessage{DnsReqs: []*eveapi.DnsRequest{{
				HostName: strings.ToValidUTF8(a.Name, "?"), Addrs: lists.Map(a.Addresses, netip.Addr.String), RequestTime: timestamppb.New(a.Time),
			}}})
		}
	}
}

// readBridges reads the networks' bridges from zedrouter's status. A record of a network that has since been removed names the app's link instead.
func (f *FlowLogs) readBridges() {
	zedrouter := pubsub.NewSubscriber(f.dirs.Status(store.Zedrouter))
	networks := status.Networks.Table(zedrouter)
	zedrouter.Update()
	f.bridges = map[string]string{}
	for id, network := range networks.Items() {
		f.bridges[id] = network.Bridge
	}
}

func flowRecord(r flowlog.Record, id int32) *eveapi.FlowRecord {
	action := eveapi.ACLAction_ActionDrop
	if r.Verdict == config.Allow {
		action = eveapi.ACLAction_ActionAccept
	}
	return &eveapi.FlowRecord{
		Flow: &eveapi.IpFlow{
			Src: r.Local.Addr().String(), SrcPort: int32(r.Local.Port()),
			Dest: r.Remote.Addr().String(), DestPort: int32(r.Remote.Port()), Protocol: int32(r.Protocol),
		},
		Inbound: r.Direction == config.In, AclId: id, Action: action, StartTime: timestamppb.New(r.Start), EndTime: timestamppb.New(r.End),
		TxBytes: int64(r.SentBytes), TxPkts: int64(r.SentPackets), RxBytes: int64(r.ReceivedBytes), RxPkts: int64(r.ReceivedPackets),
	}
}
