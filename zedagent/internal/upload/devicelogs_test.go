package upload

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/holdfast-edge/holdfast/internal/lab/fleet"
	"github.com/holdfast-edge/holdfast/internal/proto/eveapi"
	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/internal/store/journal"
	"github.com/holdfast-edge/holdfast/internal/store/logspool"
	"github.com/holdfast-edge/holdfast/zedagent/internal/controller"
)

// logBench is a node with one service, and a controller that decodes device logs as Adam does. Use it in a synctest bubble.
type logBench struct {
	*testing.T
	dirs    store.Dirs
	log     *logrus.Logger
	events  *journal.Writer
	sender  *DeviceLogs
	contact Contact
	// answer is what the controller answers. attempts has the time of each request.
	answer   error
	attempts []time.Time
	entries  []*eveapi.LogEntry
}

func withLogBench(t *testing.T, test func(*logBench)) {
	synctest.Test(t, func(t *testing.T) {
		b := &logBench{T: t, dirs: store.Dirs{Persist: t.TempDir()}, contact: Contact{Route: controller.Route{UUID: fleet.UUID}}}
		b.boot()
		defer func() { b.events.Close() }()
		test(b)
	})
}

func (b *logBench) boot() {
	if b.events != nil {
		b.events.Close()
	}
	dirs := store.Dirs{Persist: b.dirs.Persist, Runtime: b.TempDir()}
	err := errors.Join(dirs.EnsureBootID(), os.Mkdir(dirs.Runtime+"/zedagent", 0o700), os.MkdirAll(dirs.Persist+"/zedagent", 0o700))
	if b.dirs, _ = dirs.WithBoot(); err != nil {
		b.Fatal(err)
	}
	b.events, b.log = journal.NewWriter(b.dirs, store.Nim), logrus.New()
	b.log.SetOutput(io.Discard)
	b.log.SetFormatter(logspool.NewFormatter(b.dirs, store.Nim, &logrus.JSONFormatter{}))
	b.restart()
}

func (b *logBench) restart() { b.sender = NewDeviceLogs(b.dirs, "1.0-é€", b.post) }

func (b *logBench) post(_ context.Context, _ controller.Route, _ string, payload []byte) error {
	_, entries, err := fleet.ReadDeviceLogs(payload)
	if err != nil || len(payload) > maxBatch {
		b.Errorf("a batch of %d bytes: %v", len(payload), err)
	}
	if b.attempts = append(b.attempts, time.Now()); b.answer == nil {
		b.entries = append(b.entries, entries...)
	}
	return b.answer
}

func (b *logBench) record(message string) {
	b.events.Add(journal.Entry{Object: "port/wan", Code: journal.CarrierDown, Message: message})
	if err := b.events.Sweep(); err != nil {
		b.Fatal(err)
	}
	b.sender.newEvents.Store(true)
}

// run lets the sender work for a time.
func (b *logBench) run(length time.Duration) {
	ctx, cancel := context.WithTimeout(b.Context(), length)
	defer cancel()
	b.sender.SetContact(b.contact)
	b.sender.run(ctx)
}

// expect checks the contents of the entries since its last call, other than the events of boots.
func (b *logBench) expect(want ...string) {
	b.Helper()
	var got []string
	for _, entry := range b.entries {
		if entry.GetTags()["object"] != journal.Node {
			got = append(got, strings.TrimPrefix(entry.GetContent(), "port/wan carrier-down: "))
		}
	}
	if b.entries = nil; !slices.Equal(got, want) {
		b.Errorf("the controller got %.100q, want %.100q", got, want)
	}
}

func TestEventsArriveOnceAndInOrderDespiteOutagesRestartsAndReboots(t *testing.T) {
	withLogBench(t, func(b *logBench) {
		b.record("one")
		b.log.Info("line")
		b.run(time.Second)
		b.expect("one", "line")
		b.restart()
		b.record("two")
		b.answer = controller.ErrUnreachable
		b.run(time.Hour)
		b.boot()
		b.record("three")
		b.answer = nil
		b.run(time.Second)
		b.expect("two", "three")
		b.boot()
		b.run(time.Hour)
		b.expect()
	})
}

func TestAnIdleNodeUploadsNothingAndAFlappingPortSeldomWritesToFlash(t *testing.T) {
	withLogBench(t, func(b *logBench) {
		b.contact.Settings.FastLogs = true
		writes, last := 0, ""
		runAndCount := func(length time.Duration) {
			b.run(length)
			if stored, _ := os.ReadFile(b.sender.sent.inPersist); string(stored) != last {
				writes, last = writes+1, string(stored)
			}
		}
		for i := range 60 {
			b.record(fmt.Sprint(i))
			runAndCount(fastBatchInterval + time.Millisecond)
		}
		if len(b.attempts) != 60 || writes > saveBurst+2 {
			t.Errorf("60 events in ten minutes made %d uploads and %d writes", len(b.attempts), writes)
		}
		runAndCount(saveInterval + checkInterval)
		if err := os.Remove(b.sender.sent.inPersist); err != nil || b.sender.sent.Unsaved {
			t.Fatal("the last position was not saved: ", err)
		}
		b.run(time.Hour)
		if _, err := os.Stat(b.sender.sent.inPersist); err == nil || len(b.attempts) != 60 {
			t.Errorf("an idle hour made %d uploads, or a write", len(b.attempts)-60)
		}
	})
}

func TestLinesWaitForTheIntervalUnlessTheyAreMany(t *testing.T) {
	withLogBench(t, func(b *logBench) {
		b.log.Info("first")
		b.run(time.Second)
		b.log.Info("second")
		b.run(batchInterval - 2*time.Second)
		b.expect("first")
		b.run(2 * checkInterval)
		b.expect("second")
		var many []string
		for range manyLines {
			// Random text hardly compresses, so the lines need several batches.
			many = append(many, rand.Text()+rand.Text()+rand.Text()+rand.Text()+rand.Text()+rand.Text()+rand.Text()+rand.Text())
			b.log.Info(many[len(many)-1])
		}
		b.run(time.Second)
		if b.expect(many...); len(b.attempts) < 4 {
			t.Errorf("there were %d batches", len(b.attempts))
		}
	})
}

func TestLostLinesAreCounted(t *testing.T) {
	withLogBench(t, func(b *logBench) {
		for range 200 {
			b.log.Info(strings.Repeat("x", 5000))
		}
		b.run(time.Second)
		lines := slices.DeleteFunc(slices.Clone(b.entries), func(e *eveapi.LogEntry) bool { return e.GetTags() != nil })
		if want := fmt.Sprint(201-len(lines), " log lines were lost before they could be sent"); lines[0].GetContent() != want {
			t.Errorf("the first entry is %.80q, want %q", lines[0].GetContent(), want)
		}
	})
}

func TestTheLevelSecretsAndLongLines(t *testing.T) {
	withLogBench(t, func(b *logBench) {
		b.contact.Settings.LogLevel = "warning"
		b.log.Info("too low")
		b.log.WithField("proxy", "http://me:secret@proxy.example").Warn("see https://example.com/?token=secret")
		b.log.Error(strings.Repeat("\x01", 100_000))
		b.log.Error("bad \xff")
		b.run(time.Second)
		b.expect("see https://example.com/?REDACTED proxy=http://REDACTED@proxy.example", strings.Repeat("\x01", 6000)+"…", "bad \ufffd")
		b.contact.Settings.LogLevel = "none"
		b.log.Error("unwanted")
		b.record("unwanted")
		if b.run(time.Hour); len(b.attempts) != 1 {
			t.Errorf("level none made %d uploads", len(b.attempts)-1)
		}
	})
}

func TestRefusals(t *testing.T) {
	for _, test := range []struct {
		answer error
		// pauses has the seconds between the attempts of the first 600 s.
		pauses string
		next   []string
	}{
		{controller.ErrPostponed, "[1 2 4 8 16 32 64 128 128 128]", []string{"one", "two"}},
		{controller.ErrThrottled, "[16 32 64 128 128 128]", []string{"one", "two"}},
		{controller.ErrRejected, "[1 2 4 8 16 32 64 128 128]", []string{"two", "2 log entries were given up, as the controller kept rejecting them"}},
	} {
		withLogBench(t, func(b *logBench) {
			b.answer = test.answer
			b.record("one")
			b.run(600 * time.Second)
			var pauses []float64
			for i, at := range b.attempts[1:] {
				pauses = append(pauses, at.Sub(b.attempts[i]).Seconds())
			}
			if fmt.Sprint(pauses) != test.pauses || !errors.Is(b.sender.Err(), test.answer) {
				t.Errorf("%v: the pauses are %v, and the error is %v", test.answer, pauses, b.sender.Err())
			}
			b.answer = nil
			b.record("two")
			b.run(time.Hour)
			b.expect(test.next...)
		})
	}
}
