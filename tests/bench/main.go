// Command bench measures holdfast against baselines taken in the same run.
package main

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"slices"
	"text/tabwriter"
	"time"

	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/tests/harness"
)

// row is one comparison. Its two sides take turns, so that a busy moment hits both.
type row struct {
	work, baseline string
	target         float64
	rounds         int
	// prepare returns the two sides, and what ends them.
	prepare func(dir string) (sides, error)
}

type sides struct {
	work, baseline func() (time.Duration, error)
	end            func()
}

func main() {
	if dir := os.Getenv(subscriberVariable); dir != "" {
		subscribe(dir)
		return
	}
	dir := flag.String("dir", ".", "a `directory` on a disk, for the files")
	flag.Parse()
	os.Exit(harness.Run(func() int {
		if err := run(*dir); err != nil {
			fmt.Fprintln(os.Stderr, err)
			return 1
		}
		return 0
	}))
}

func run(parent string) error {
	var fs unix.Statfs_t
	if unix.Statfs(parent, &fs) == nil && fs.Type == unix.TMPFS_MAGIC {
		return errors.New(parent + " is in memory, where a sync costs nothing; choose a disk with -dir")
	}
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	defer table.Flush()
	fmt.Fprintln(table, "WORK\tMEDIAN\tBASELINE\tMEDIAN\tRATIO\tTARGET\t")
	var missed error
	for _, r := range append(pubsubRows(), driftRow(), failoverRow(), switchCrashRow()) {
		work, baseline, err := r.measure(parent)
		if err != nil {
			return fmt.Errorf("%s: %w", r.work, err)
		}
		ratio, verdict := float64(work)/float64(baseline), "met"
		if ratio > r.target {
			verdict, missed = "MISSED", errors.New("a target is missed")
		}
		fmt.Fprintf(table, "%s\t%v\t%s\t%v\t%.3f\t≤ %g\t%s\n",
			r.work, work.Round(time.Microsecond), r.baseline, baseline.Round(time.Microsecond), ratio, r.target, verdict)
	}
	return missed
}

func (r row) measure(parent string) (work, baseline time.Duration, err error) {
	dir, err := os.MkdirTemp(parent, "bench")
	if err != nil {
		return 0, 0, err
	}
	defer os.RemoveAll(dir)
	s, err := r.prepare(dir)
	if err != nil {
		return 0, 0, err
	}
	defer s.end()
	works, baselines := make([]time.Duration, r.rounds), make([]time.Duration, r.rounds)
	for i := 0; i < r.rounds && err == nil; i++ {
		if baselines[i], err = s.baseline(); err == nil {
			works[i], err = s.work()
		}
	}
	slices.Sort(works)
	slices.Sort(baselines)
	return works[r.rounds/2], baselines[r.rounds/2], err
}

func timed(work func() error) func() (time.Duration, error) {
	return func() (time.Duration, error) {
		start := time.Now()
		err := work()
		return time.Since(start), err
	}
}
