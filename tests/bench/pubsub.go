package main

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/wakeup"
	"github.com/holdfast-edge/holdfast/persist"
	"github.com/holdfast-edge/holdfast/pubsub"
)

const (
	subscriberVariable = "HOLDFAST_BENCH_SUBSCRIBER"
	topicSize          = 10_000

	objects pubsub.Topic[object] = "objects"
)

// object is about 1 KB of JSON.
type object struct {
	Name    string   `json:"name"`
	Version int      `json:"version"`
	Labels  []string `json:"labels"`
	Text    string   `json:"text"`
}

func newObject(key, version int) object {
	return object{Name: "object-" + strconv.Itoa(key), Version: version, Labels: strings.Fields("a few short words"), Text: strings.Repeat("x", 930)}
}

func pubsubRows() []row {
	return []row{
		{"1 KB commit to a handler in another process, 10,000 keys", "one durable write", seconds, 1, 501, commitToHandler},
		{"one commit of 1,000 objects", "1,000 durable writes", seconds, 0.05, 9, largeCommit},
		{"new subscriber reads 10,000 objects", "decoding the same JSON", seconds, 1.5, 21, newSubscriber},
	}
}

func storeIn(dir string) pubsub.Store {
	return pubsub.Store{Dir: filepath.Join(dir, "store"), Durable: true}
}

func filledStore(s *stage) (*pubsub.Publisher, error) {
	p, err := pubsub.OpenPublisher(s, storeIn(s.dir))
	if err != nil {
		return nil, err
	}
	s.atEnd(func() { _ = p.Close() })
	err = commit(p, topicSize, 0)
	unix.Sync() // Or the first rounds would pay for the filling.
	return p, err
}

func commit(p *pubsub.Publisher, count, version int) error {
	var b pubsub.Batch
	for key := range count {
		objects.Put(&b, strconv.Itoa(key), newObject(key, version))
	}
	return p.Commit(&b)
}

// durableWrites is write, fsync, rename and directory fsync.
func durableWrites(dir string, count int) side {
	data := make([]byte, 1024)
	return timed(func() (err error) {
		for i := 0; i < count && err == nil; i++ {
			err = persist.WriteFile(filepath.Join(dir, strconv.Itoa(i)), data)
		}
		return err
	})
}

func monotonic() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &now)
	return time.Duration(now.Nano())
}

// subscribe is the other process. It prints the time at which it has each commit decoded.
func subscribe(dir string) {
	subscriber, changed := pubsub.NewSubscriber(storeIn(dir)), wakeup.New()
	table := objects.Table(subscriber)
	pubsub.Watch(context.Background(), changed.Notify, storeIn(dir))
	for ; ; <-changed {
		if subscriber.Update(); len(table.Changed()) > 0 {
			fmt.Println(int64(monotonic()))
		}
	}
}

func commitToHandler(s *stage) (sides, error) {
	p, err := filledStore(s)
	if err != nil {
		return sides{}, err
	}
	child := exec.Command("/proc/self/exe")
	child.Env = append(os.Environ(), subscriberVariable+"="+s.dir)
	pipe, err := child.StdoutPipe()
	if err := errors.Join(err, child.Start()); err != nil {
		return sides{}, err
	}
	s.atEnd(func() { _, _ = child.Process.Kill(), child.Wait() })
	var handled time.Duration
	times, version := bufio.NewReader(pipe), 0
	_, err = fmt.Fscanln(times, &handled)
	return sides{
		baseline: durableWrites(s.dir, 1),
		work: func() (float64, error) {
			version++
			start := monotonic()
			if err := commit(p, 1, version); err != nil {
				return 0, err
			}
			_, err := fmt.Fscanln(times, &handled)
			return (handled - start).Seconds(), err
		},
	}, err
}

func largeCommit(s *stage) (sides, error) {
	p, err := filledStore(s)
	version := 0
	return sides{
		baseline: durableWrites(s.dir, 1000),
		work:     timed(func() error { version++; return commit(p, 1000, version) }),
	}, err
}

func newSubscriber(s *stage) (sides, error) {
	p, err := filledStore(s)
	if err != nil {
		return sides{}, err
	}
	all, err := objects.Published(p)
	data, _ := json.Marshal(all)
	fresh := func(work func() error) side {
		return func() (float64, error) {
			runtime.GC() // Neither side pays for the other's garbage.
			return timed(work)()
		}
	}
	return sides{
		baseline: fresh(func() error { return json.Unmarshal(data, new(map[string]object)) }),
		work: fresh(func() error {
			subscriber := pubsub.NewSubscriber(storeIn(s.dir))
			table := objects.Table(subscriber)
			if subscriber.Update(); len(table.Items()) != topicSize {
				return errors.New("objects are missing")
			}
			return nil
		}),
	}, err
}
