package flows

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/holdfast-edge/holdfast/internal/model/reserved"
	"github.com/holdfast-edge/holdfast/internal/model/site"
	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/internal/store/flowlog"
	"github.com/holdfast-edge/holdfast/internal/sys/nft"
	"github.com/holdfast-edge/holdfast/internal/testkit/golden"
	"github.com/holdfast-edge/holdfast/pkg/config"
)

// The numbers of the links of the sample's two apps.
const mute, web = 1, 2

var remote = netip.MustParseAddr("198.18.0.1")

type sourceFunc func(Sink)

func (f sourceFunc) Poll(s Sink) error { f(s); return nil }

// bench is a collector without a goroutine, whose polls the test makes.
type bench struct {
	*Collector
	t    *testing.T
	dirs store.Dirs
	site *site.Site
}

func newBench(t *testing.T) *bench {
	b := &bench{t: t, dirs: store.Dirs{Runtime: t.TempDir()}, site: golden.Load(t, "local").Site()}
	b.restart()
	t.Cleanup(func() { b.log.close() })
	return b
}

func (b *bench) restart() {
	if b.Collector != nil {
		b.log.close()
	}
	b.Collector = New(b.dirs.FlowLog())
	b.stop = func() {}
	b.SetSite(b.site, 1)
}

func (b *bench) tryPoll(now time.Time, source sourceFunc) error {
	b.sources = []namedSource{{source, "test"}}
	_, err := b.Collector.poll(now)
	return err
}

func (b *bench) poll(source sourceFunc) *flowlog.Reader {
	b.t.Helper()
	reader := flowlog.NewReader(b.dirs)
	if err := b.tryPoll(time.Now(), source); err != nil || reader.Update() != nil {
		b.t.Fatal(err, reader.Update())
	}
	return reader
}

func packet(link, port int, dropped, ended bool) Sighting {
	return Sighting{FromClient: Count{1, 100}, Ended: ended, Connection: Connection{
		Rule{link, config.Out, 1}, dropped, config.UDP, netip.MustParseAddrPort("10.1.0.10:9"), netip.AddrPortFrom(remote, uint16(port)),
	}}
}

func census(records []flowlog.Record) string {
	counts := map[string]int{}
	for _, r := range records {
		counts[fmt.Sprintf("%s %s open=%t", r.App, r.Verdict, r.Open)]++
	}
	return fmt.Sprint(counts)
}

func TestAFullLogEvictsOnlyFromTheLargestShare(t *testing.T) {
	b := newBench(t)
	cursor := b.poll(func(s Sink) {
		s.Add(packet(mute, 1, false, true))
		s.Add(packet(mute, 2, false, false))
		s.Add(packet(web, 1, true, true))
	}).Since(flowlog.Cursor{}).Next
	b.restart()
	const flood = 10000
	reader := b.poll(func(s Sink) {
		for port := range flood {
			s.Add(packet(web, port, false, false))
		}
	})
	want := fmt.Sprint(map[string]int{
		"mute allow open=false": 1, "mute allow open=true": 1, "web drop open=false": 1,
		"web allow open=false": maxEndedAllowed - 1, "web allow open=true": maxOpenAllowed - 1,
	})
	if got := census(reader.Records()); got != want {
		t.Errorf("the log has %s, want %s", got, want)
	}
	news := reader.Since(cursor)
	if ended := uint64(len(news.Records)) + news.MissedRecords; ended != flood-(maxOpenAllowed-1) || !news.Records[0].Truncated {
		t.Errorf("%d records have ended or are missed, and the first is %+v", ended, news.Records[0])
	}
	if again := reader.Since(news.Next); len(again.Records) > 0 || again.MissedRecords > 0 {
		t.Errorf("after the last cursor there is %+v", again)
	}
	if rebooted := reader.Since(flowlog.Cursor{Log: "of an earlier boot", Records: news.Next.Records}); len(rebooted.Records) != maxEndedAllowed+1 {
		t.Errorf("a cursor of another log gets %d records", len(rebooted.Records))
	}
}

func TestARestartCountsNothingTwice(t *testing.T) {
	b, made := newBench(t), time.Now()
	for _, step := range []struct {
		packets, want uint64
		since         time.Time
	}{{5, 5, made}, {5, 5, made}, {7, 7, made}, {2, 9, made}, {2, 11, made.Add(time.Minute)}} {
		b.restart()
		records := b.poll(func(s Sink) {
			seen := packet(web, 1, true, false)
			seen.FromClient = s.Increase("element", Reading{Count{step.packets, 100 * step.packets}, step.since})
			s.Add(seen)
		}).Records()
		counters, _ := flowlog.ReadCounters(b.dirs)
		if len(records) != 1 || records[0].SentPackets != step.want || counters.Rules[0].Drops != step.want {
			t.Fatalf("want %d packets, got %+v and %+v", step.want, records, counters)
		}
	}
}

func TestASilentDropEnds(t *testing.T) {
	b, idle := newBench(t), func(Sink) {}
	b.poll(func(s Sink) { s.Add(packet(web, 1, true, false)) })
	for _, silence := range []time.Duration{dropSilence / 2, 2 * dropSilence} {
		if err := b.tryPoll(time.Now().Add(silence), idle); err != nil {
			t.Fatal(err)
		}
		if r := b.poll(idle).Records()[0]; r.Open != (silence < dropSilence) {
			t.Errorf("after %s the record is %+v", silence, r)
		}
	}
}

func TestAConnectionGetsTheNameOfItsTime(t *testing.T) {
	b, began := newBench(t), time.Now().Add(-time.Minute)
	second := func(n int) time.Time { return began.Add(time.Duration(n) * time.Second) }
	app := b.sites[0].find(web).Interface
	for i, name := range []string{"a.example", "a.example", "b.example"} {
		b.names.answered(app, name, []netip.Addr{remote}, second(2*i+1))
	}
	if answers := b.poll(func(Sink) {}).Since(flowlog.Cursor{}).Answers; len(answers) != 2 {
		t.Errorf("the answers are %+v", answers)
	}
	b.restart()
	records := b.poll(func(s Sink) {
		for n, link := range []int{web, web, web, web, mute} {
			seen := packet(link, n, false, true)
			seen.Start = second(2 * n)
			s.Add(seen)
		}
	}).Records()
	for n, want := range []string{"", "a.example", "a.example", "b.example", ""} {
		if records[n].Host != want {
			t.Errorf("connection %d is to %q, want %q", n, records[n].Host, want)
		}
	}
}

func TestAConnectionKeepsTheConfigOfItsTime(t *testing.T) {
	b, before := newBench(t), time.Now().Add(-time.Second)
	b.sites[0].from = before
	edited := golden.Load(t, "local").Site()
	edited.Networks[0].Members = edited.Networks[0].Members[1:]
	edited.Networks[0].Members[0].ACL = []config.Rule{{Action: config.Drop}}
	b.SetSite(edited, 2)
	records := b.poll(func(s Sink) {
		for _, link := range []int{mute, web} {
			seen := packet(link, 1, false, true)
			seen.Start = before
			s.Add(seen)
		}
		s.Add(packet(web, 2, true, true))
	}).Records()
	counters, _ := flowlog.ReadCounters(b.dirs)
	if len(records) != 3 || records[0].App != "mute" || records[1].Generation != 1 || records[2].Generation != 2 {
		t.Errorf("the records are %+v", records)
	}
	if len(counters.Rules) != 1 || counters.Rules[0].Connections != 0 || counters.Rules[0].Drops != 1 {
		t.Errorf("the counters are %+v", counters)
	}
}

func TestNothingIsWrittenWithoutTrafficOrLostWhileTheStoreFails(t *testing.T) {
	b := newBench(t)
	b.poll(func(Sink) {})
	obstacle := filepath.Dir(b.dirs.FlowLog().Dir)
	if err := os.WriteFile(obstacle, nil, 0o600); err != nil {
		t.Fatalf("an idle collector has made its directory: %v", err)
	}
	polls := 0
	for range 3 {
		if b.tryPoll(time.Now(), func(s Sink) { polls++; s.Add(packet(web, polls, false, true)) }) == nil {
			t.Fatal("the failure is not reported")
		}
	}
	if err := os.Remove(obstacle); err != nil {
		t.Fatal(err)
	}
	if records := b.poll(func(Sink) {}).Records(); polls != 1 || len(records) != 1 {
		t.Errorf("%d polls have left %+v", polls, records)
	}
}

func TestADroppedStreamGetsANewRecordAfterAnEdit(t *testing.T) {
	b, drop := newBench(t), func(s Sink) { s.Add(packet(web, 1, true, false)) }
	b.poll(drop)
	edited := golden.Load(t, "local").Site()
	edited.Networks[0].Members[1].ACL = []config.Rule{{Action: config.Drop}}
	b.SetSite(edited, 2)
	records := b.poll(drop).Records()
	if counters, _ := flowlog.ReadCounters(b.dirs); len(records) != 2 || records[1].Generation != 2 || len(counters.Rules) != 1 {
		t.Errorf("got %+v and %+v", records, counters)
	}
}

func TestAVerdictFromBeforeARestartKeepsItsGeneration(t *testing.T) {
	b := newBench(t)
	b.poll(func(s Sink) { s.Add(packet(web, 1, true, true)) })
	b.restart()
	b.sites[0].generation = 2
	records := b.poll(func(s Sink) {
		seen := packet(web, 2, true, true)
		seen.Start = time.Now().Add(-time.Minute)
		s.Add(seen)
		s.Add(packet(web, 3, true, true))
	}).Records()
	if records[0].Generation != 1 || records[2].Generation != 2 {
		t.Errorf("the records are %+v", records)
	}
}

func TestExpiryInTheKernelNeitherHidesNorInventsLosses(t *testing.T) {
	b, losses, began, stream := newBench(t), lossCounter{}, time.Now(), packet(web, 1, true, false).Connection
	tag := tagOf(stream.Rule) | reserved.TagDropped
	for _, step := range []struct {
		second                int
		total, recorded, lost uint64
		age                   time.Duration
	}{
		{0, 140, 140, 0, 0}, {2, 160, 10, 0, 0}, // The stream's element expires between these polls.
		{16, 160, 0, 0, 14 * time.Second}, {18, 160, 0, 0, 0}, // So does the element of the totals, and a scan makes it again.
		{19, 160, 1, 159, time.Second}, {20, 160, 0, 159, 2 * time.Second}, // The last listing has skipped one of the scan's elements.
	} {
		now := began.Add(time.Duration(step.second) * time.Second)
		b.poll(func(s Sink) {
			_, increase := losses.increase(s, nft.RecentElement{Key: nft.Word(uint32(tag)), Packets: step.total, Age: step.age}, now)
			if step.second == 0 {
				losses.noteDropped(stream, nft.RecentElement{Packets: 140, Bytes: 14000, Age: 14 * time.Second}, now)
			}
			losses.count(s, byTag{tag: increase}, byTag{tag: step.recorded}, now)
		})
		var lost uint64
		if counters, _ := flowlog.ReadCounters(b.dirs); len(counters.Losses) > 0 {
			lost = counters.Losses[0].Drops
		}
		if lost != step.lost {
			t.Errorf("at second %d, %d packets are lost, want %d", step.second, lost, step.lost)
		}
	}
}
