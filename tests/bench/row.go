package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"
)

// patience bounds one stage.
const patience = 10 * time.Minute

// row is one comparison. Its two sides take turns, so that a busy moment hits both.
type row struct {
	work, baseline string
	unit           unit
	// target bounds the ratio of the medians: from below for a rate, and else from above.
	target  float64
	rounds  int
	prepare func(*stage) (sides, error)
}

type sides struct{ work, baseline side }

// side takes one measurement, in its row's unit.
type side func() (float64, error)

// stage is what a group of rows may use until the last of them ends. Most rows are a group by themselves.
type stage struct {
	context.Context
	dir      string
	cleanups []func()
}

func (s *stage) atEnd(cleanup func()) { s.cleanups = append(s.cleanups, cleanup) }

// onStage gives work a stage in a new directory, and clears it afterwards.
func onStage(parent string, work func(*stage) error) error {
	dir, err := os.MkdirTemp(parent, "bench")
	if err == nil {
		defer os.RemoveAll(dir)
		dir, err = filepath.Abs(dir)
	}
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	s := &stage{Context: ctx, dir: dir}
	defer func() {
		for _, cleanup := range slices.Backward(s.cleanups) {
			cleanup()
		}
	}()
	return work(s)
}

// pair is what the two sides of a row run on.
type pair[T any] struct{ work, baseline T }

// shared builds something for the first row of a group that asks, and gives the same to the others.
func shared[T any](build func(*stage) (T, error)) func(*stage) (T, error) {
	var (
		once  sync.Once
		built T
		err   error
	)
	return func(s *stage) (T, error) {
		once.Do(func() { built, err = build(s) })
		return built, err
	}
}

type unit int

const (
	seconds unit = iota
	mebibytes
	bitRate
	connectionRate
)

func (u unit) isRate() bool { return u == bitRate || u == connectionRate }

func (u unit) format(value float64) string {
	switch {
	case u == mebibytes:
		return fmt.Sprintf("%.1f MiB", value)
	case u == bitRate:
		return fmt.Sprintf("%.2f Gbit/s", value/1e9)
	case u == connectionRate:
		return fmt.Sprintf("%.0f/s", value)
	case value < 0.001:
		return fmt.Sprintf("%.3g µs", value*1e6)
	case value < 1:
		return fmt.Sprintf("%.3g ms", value*1000)
	}
	return fmt.Sprintf("%.3g s", value)
}

// samples is sorted.
type samples []float64

func (s samples) median() float64 { return s[len(s)/2] }

// spread is the distance between the quartiles, as a share of the median.
func (s samples) spread() float64 { return (s[len(s)*3/4] - s[len(s)/4]) / s.median() }

type result struct {
	row
	works, baselines samples
}

func (r result) ratio() float64 { return r.works.median() / r.baselines.median() }

// share is how much of its allowance the work takes.
func (r result) share() float64 {
	if r.unit.isRate() {
		return r.target / r.ratio()
	}
	return r.ratio() / r.target
}

func (r result) met() bool { return r.share() <= 1 }

func (r result) verdict() string {
	if r.met() {
		return "met"
	}
	return "MISSED"
}

func (r row) goal() string {
	if r.unit.isRate() {
		return fmt.Sprintf("≥ %g", r.target)
	}
	return fmt.Sprintf("≤ %g", r.target)
}

func (r row) measure(s *stage) (result, error) {
	awaitQuiet()
	both, err := r.prepare(s)
	measured := result{r, make(samples, r.rounds), make(samples, r.rounds)}
	for i := 0; i < r.rounds && err == nil; i++ {
		if measured.baselines[i], err = both.baseline(); err == nil {
			measured.works[i], err = both.work()
		}
	}
	slices.Sort(measured.works)
	slices.Sort(measured.baselines)
	return measured, err
}

func timed(work func() error) side {
	return func() (float64, error) {
		start := time.Now()
		err := work()
		return time.Since(start).Seconds(), err
	}
}

// limit is the baseline of a row whose target is a promise, and no comparison.
func limit(value float64) side { return func() (float64, error) { return value, nil } }

// awaitQuiet gives the kernel time to finish with what was deleted, which it does in the background.
func awaitQuiet() { awaitQuietWithin(3 * time.Second) }

func awaitQuietWithin(longest time.Duration) {
	const interval = 100 * time.Millisecond
	for range longest / interval {
		before := busyTicks()
		if time.Sleep(interval); busyTicks()-before <= 1 {
			return
		}
	}
}

// pause lets a node finish with a small change.
func pause() { time.Sleep(50 * time.Millisecond) }

func busyTicks() int {
	var user, nice, system, idle, waiting, interrupts, softInterrupts int
	text, _ := os.ReadFile("/proc/stat")
	_, _ = fmt.Sscan(string(text), new(string), &user, &nice, &system, &idle, &waiting, &interrupts, &softInterrupts)
	return user + nice + system + interrupts + softInterrupts
}
