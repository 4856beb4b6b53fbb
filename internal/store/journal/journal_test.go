package journal

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/holdfast-edge/holdfast/internal/lists"
	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/pkg/status"
	"github.com/holdfast-edge/holdfast/pubsub"
)

var (
	epoch = time.Unix(0, 0).UTC()
	today = time.Date(2026, 3, 1, 2, 0, 0, 0, time.UTC)
)

// node is a node whose clocks move only when the test says so.
type node struct {
	testing.TB
	dirs    store.Dirs
	wall    time.Time
	uptime  time.Duration
	writers map[string]*Writer
}

func newNode(t testing.TB) *node {
	n := &node{TB: t, dirs: store.Dirs{Persist: t.TempDir(), Runtime: filepath.Join(t.TempDir(), "run")}}
	n.boot(today)
	t.Cleanup(n.kill)
	return n
}

func (n *node) must(err error) {
	if n.Helper(); err != nil {
		n.Fatal(err)
	}
}

func (n *node) clock() (time.Time, time.Duration) { return n.wall, n.uptime }

func (n *node) pass(d time.Duration) { n.wall, n.uptime = n.wall.Add(d), n.uptime+d }

// kill ends the services, which commit nothing more.
func (n *node) kill() {
	for _, w := range n.writers {
		w.saved.close()
		w.unsaved.close()
	}
	n.writers = map[string]*Writer{}
}

// boot cuts the power, and boots with the clock at the given time.
func (n *node) boot(wall time.Time) {
	n.kill()
	n.must(os.RemoveAll(n.dirs.Runtime))
	n.must(n.dirs.EnsureBootID())
	var err error
	n.dirs, err = n.dirs.WithBoot()
	n.must(err)
	n.wall, n.uptime = wall, time.Second
}

func (n *node) writer(service string) *Writer {
	if n.writers[service] == nil {
		n.writers[service] = newWriter(n.dirs, service, n.clock)
		n.writers[service].Commit()
	}
	return n.writers[service]
}

// record commits an event a second later.
func (n *node) record(service, object string, code status.Code, message string) {
	w := n.writer(service)
	n.pass(time.Second)
	w.Add(Entry{object, code, message})
	w.Commit()
}

func (n *node) say(service, message string) { n.record(service, "port/wan", Online, message) }

func (n *node) tryRead() ([]Event, error) {
	r := NewReader(n.dirs)
	r.now = n.clock
	return r.Read()
}

func (n *node) read() []Event {
	n.Helper()
	events, err := n.tryRead()
	n.must(err)
	return events
}

// saves returns the number of commits under persist.
func (n *node) saves(service string) uint64 {
	return pubsub.NewSubscriber(n.dirs.Events(service)).Update().Sequence
}

// story returns the messages of the events, with the code in place of the message for the node's own events.
func story(events []Event) string {
	return strings.Join(lists.Map(events, func(e Event) string {
		switch {
		case e.Object == Node:
			return string(e.Code)
		case e.Count > 0:
			return fmt.Sprint(e.Message, "*", e.Count)
		}
		return e.Message
	}), " ")
}

func (n *node) expect(events []Event, want string) {
	if n.Helper(); story(events) != want {
		n.Errorf("got  %s\nwant %s", story(events), want)
	}
}

func TestOrderHoldsAcrossServicesRestartsBootsAndClockSteps(t *testing.T) {
	n := newNode(t)
	n.say(store.Nim, "a")
	n.wall = n.wall.Add(-time.Hour)
	n.say(store.Zedrouter, "b")
	n.kill()
	n.wall = n.wall.Add(-time.Hour)
	n.say(store.Nim, "c")
	n.boot(epoch)
	n.say(store.Zedagent, "d")
	n.say(store.Nim, "e")
	n.boot(epoch.Add(-time.Hour))
	n.say(store.Zedrouter, "f")
	n.boot(today)
	events := n.read()
	n.expect(events, "boot a b c boot-unclean d e boot-unclean f")
	if !slices.IsSortedFunc(events[:4], func(a, b Event) int { return a.Time.Compare(b.Time) }) || events[len(events)-1].Boot != 3 {
		t.Errorf("the times of a boot go back, or the boots are not counted: %v", events)
	}
}

func TestTimesBeforeTheClockWasSetAreCorrected(t *testing.T) {
	n := newNode(t)
	n.boot(epoch)
	n.say(store.Nim, "early")
	n.writer(store.Zedagent).Add(Entry{"service/zedagent", ServiceStarted, "started"})
	n.pass(time.Minute)
	n.wall = today
	check := func() {
		t.Helper()
		if got := n.read()[1]; got.Message != "early" || !got.Time.Equal(today.Add(-time.Minute)) {
			t.Errorf("got %v", got)
		}
	}
	check()
	for range 2 {
		n.writer(store.Zedagent).NoteClock()
		n.writer(store.Zedagent).Commit()
	}
	n.boot(epoch)
	check()
	n.expect(n.read(), "boot early started clock-set")
}

func TestSinceLeavesOutNothingThatMayBeRecent(t *testing.T) {
	n := newNode(t)
	n.say(store.Nim, "a")
	n.boot(today.Add(24 * time.Hour))
	n.say(store.Nim, "b")
	n.boot(epoch) // The clock is never set in this boot.
	n.say(store.Nim, "c")
	n.pass(time.Hour)
	n.say(store.Nim, "d")
	n.boot(epoch)
	n.say(store.Nim, "e")
	n.pass(10 * time.Minute)
	n.say(store.Nim, "f")
	// Only the uptimes are known.
	n.expect(Since(n.read(), time.Minute), "f")
	n.expect(Since(n.read(), 30*time.Minute), "d boot-unclean e f")
	n.wall = today.Add(48 * time.Hour)
	n.expect(Since(n.read(), time.Minute), "f")
	n.expect(Since(n.read(), 2*time.Hour), "boot-unclean c d boot-unclean e f")
	n.expect(Since(n.read(), 25*time.Hour), "boot-unclean b boot-unclean c d boot-unclean e f")
}

func TestABootSaysWhichServicesHadNotStopped(t *testing.T) {
	n := newNode(t)
	n.record(store.Nim, "service/nim", ServiceStopped, "stopped")
	n.boot(today)
	n.record(store.Nim, "service/nim", ServiceStopped, "stopped")
	n.record(store.Zedrouter, "service/zedrouter", ServiceStarted, "started")
	n.boot(today)
	n.writer(store.Devicemgr)
	events := n.read()
	n.expect(events, "boot stopped boot stopped started boot-unclean")
	if last := events[len(events)-1].Message; !strings.HasSuffix(last, ": zedrouter had not stopped") {
		t.Error(last)
	}
}

func TestFlappingIsFoldedAndRarelyWritten(t *testing.T) {
	n := newNode(t)
	const flaps = 1800
	for i := range flaps {
		n.record(store.Nim, "port/wan", CarrierDown, "down")
		n.record(store.Nim, "port/lte", Failover, "lte")
		n.record(store.Nim, "port/wan", CarrierUp, "up")
		n.must(n.writer(store.Nim).Sweep())
		if i%50 == 0 {
			n.kill() // A crash gives no new budget, and loses no event.
		}
	}
	n.expect(n.read(), "boot down lte up down lte up down lte up down*1797 lte*1797 up*1797")
	if saves, most := n.saves(store.Nim), uint64(saveBurst+n.uptime/saveInterval)+unfolded+1; saves > most {
		t.Errorf("%d saves, want at most %d", saves, most)
	}
	if last := n.read()[12]; last.Time.Sub(last.Since) != (flaps-unfolded-1)*3*time.Second {
		t.Errorf("the repeats last from %v to %v", last.Since, last.Time)
	}

	// The budget for routine events is used up, and an important event still survives a power cut, with all before it.
	n.record(store.Nim, "port/wan", CarrierDown, "down")
	n.record(store.Nim, "config/2", TrialFallback, "fallback")
	n.boot(today)
	n.expect(n.read()[10:], "lte*1797 up*1797 down*1798 fallback")
}

func TestARepeatAfterAQuietTimeIsANewEvent(t *testing.T) {
	n := newNode(t)
	for range 6 {
		n.say(store.Nim, "a")
	}
	n.pass(foldWindow)
	n.say(store.Nim, "a")
	n.expect(n.read(), "boot a a a a*3 a")
}

func TestEventsOverTheBudgetAreSavedLaterAndThenNothingIsWritten(t *testing.T) {
	n := newNode(t)
	for i := range 2 * saveBurst {
		n.record(store.Nim, "port/wan", Failover, fmt.Sprint(i))
		n.say(store.Nim, fmt.Sprint(i))
	}
	sweep := func() uint64 {
		n.pass(saveInterval)
		n.must(n.writer(store.Nim).Sweep())
		n.writer(store.Nim).Commit()
		return n.saves(store.Nim)
	}
	if during, after := n.saves(store.Nim), sweep(); during > 2*saveBurst+2 || after != during+1 || sweep() != after {
		t.Errorf("%d saves in the burst, %d after a pause, %d when idle", during, after, sweep())
	}
	if n.boot(today); len(n.read()) != 1+4*saveBurst {
		t.Errorf("%d events are left", len(n.read()))
	}
}

func TestEventsOfAppsAreShownAtOnceAndSavedAtASweep(t *testing.T) {
	n := newNode(t)
	n.say(store.Zedrouter, "a")
	before := n.saves(store.Zedrouter)
	n.record(store.Zedrouter, "app/pod", Online, "pod")
	if n.expect(n.read(), "boot a pod"); n.saves(store.Zedrouter) != before {
		t.Error("an app's event was synced at once")
	}
	n.must(n.writer(store.Zedrouter).Sweep())
	n.boot(today)
	n.expect(n.read(), "boot a pod")
}

func TestNoiseDoesNotPushOutTheRest(t *testing.T) {
	n := newNode(t)
	n.record(store.Zedrouter, "network/quiet", Online, "quiet")
	n.record(store.Zedrouter, "service/zedrouter", Repaired, "repair")
	for i := range 3 * capacity {
		n.record(store.Zedrouter, "network/noisy", Failover, strings.Repeat("é", 1000)+fmt.Sprint(i))
		n.record(store.Zedrouter, "network/noisy", Online, fmt.Sprint(i))
		n.record(store.Zedrouter, fmt.Sprint("app/pod", i), Online, "pod")
	}
	for range 2 {
		events := n.read()
		if n.expect(events[:3], "boot quiet repair"); len(events) > 2*capacity {
			t.Errorf("%d events", len(events))
		}
		if slices.ContainsFunc(events, func(e Event) bool { return len(e.Message) > longestMessage || !utf8.ValidString(e.Message) }) {
			t.Error("a message is not cut well")
		}
		n.kill()
		n.record(store.Zedrouter, "service/zedrouter", ServiceStopped, "stopped")
		n.boot(today)
	}
	if events := n.read(); len(events) != capacity || !slices.ContainsFunc(events, func(e Event) bool { return e.Object == fmt.Sprint("app/pod", 3*capacity-1) }) {
		t.Errorf("%d events are saved, or not the newest", len(events))
	}
}

func TestACursorGivesEachEventOnce(t *testing.T) {
	n := newNode(t)
	var stored []byte
	next := func(want string) {
		t.Helper()
		var c Cursor
		_ = json.Unmarshal(stored, &c)
		unseen := c.Unseen(n.read())
		n.expect(unseen, want)
		stored, _ = json.Marshal(c.Past(unseen...))
	}
	n.say(store.Nim, "a")
	n.say(store.Zedrouter, "b")
	next("boot a b")
	next("")
	// An event that is committed late is not missed.
	n.writer(store.Nim).Add(Entry{"port/wan", Online, "late"})
	n.record(store.Zedrouter, "app/pod", Online, "unsaved")
	next("unsaved")
	n.writer(store.Nim).Commit()
	next("late")
	for range 2 {
		n.boot(epoch)
		n.say(store.Zedrouter, "c")
		next("boot-unclean c")
	}
	n.kill()
	n.must(os.RemoveAll(n.dirs.Persist))
	n.boot(epoch)
	n.say(store.Zedrouter, "after-loss")
	next("boot after-loss")
	next("")
}

func TestEventsAreShownWhilePersistTakesNoWrites(t *testing.T) {
	n := newNode(t)
	blocked := filepath.Join(n.dirs.Persist, store.Nim)
	n.must(os.Symlink("nowhere/at/all", blocked))
	n.record(store.Nim, "port/lte", Failover, "a")
	n.kill()
	n.say(store.Nim, "b")
	if n.expect(n.read(), "boot a b"); n.writer(store.Nim).Sweep() == nil {
		t.Error("the failure is not reported")
	}
	n.must(os.Remove(blocked))
	n.must(n.writer(store.Nim).Sweep())
	n.boot(today)
	n.expect(n.read(), "boot a b")
}

// Whatever one file holds, no event is lost. Whatever both hold, the journal goes on.
func FuzzDamage(f *testing.F) {
	f.Add([]byte(`{"topic":"events","key":"x","value":{"obj`), uint16(60000), false)
	f.Add([]byte("garbage\n"), uint16(0), true)
	f.Add(make([]byte, 512), uint16(400), false)
	f.Fuzz(func(t *testing.T, tail []byte, keep uint16, both bool) {
		n := newNode(t)
		n.say(store.Nim, "a")
		n.say(store.Nim, "b")
		n.boot(today)
		for _, name := range []string{"log.jsonl", "copy.jsonl"}[:map[bool]int{false: 1, true: 2}[both]] {
			path := filepath.Join(n.dirs.Events(store.Nim).Dir, name)
			data, err := os.ReadFile(path)
			n.must(err)
			n.must(os.WriteFile(path, append(data[:min(int(keep), len(data))], tail...), 0o600))
		}
		n.say(store.Nim, "c")
		events, _ := n.tryRead()
		if got := story(events); !strings.HasSuffix(got, " c") || !both && got != "boot a b boot-unclean c" {
			t.Error(got)
		}
	})
}
