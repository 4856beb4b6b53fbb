// Command bench measures holdfast against baselines taken in the same run.
package main

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"regexp"
	"slices"
	"text/tabwriter"

	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/testkit/harness"
)

func main() {
	if dir := os.Getenv(subscriberVariable); dir != "" {
		subscribe(dir)
		return
	}
	dir := flag.String("dir", ".", "a `directory` on a disk, for the files")
	only := flag.String("run", "", "run only the rows whose work matches this `expression`")
	chart := flag.String("chart", "", "draw the results in this SVG `file`")
	flag.Parse()
	os.Exit(harness.Run(func() int {
		if err := run(*dir, *only, *chart); err != nil {
			fmt.Fprintln(os.Stderr, err)
			return 1
		}
		return 0
	}))
}

func run(parent, only, chart string) error {
	chosen, err := regexp.Compile(only)
	if err != nil {
		return err
	}
	var fs unix.Statfs_t
	if unix.Statfs(parent, &fs) == nil && fs.Type == unix.TMPFS_MAGIC {
		return errors.New(parent + " is in memory, where a sync costs nothing; choose a disk with -dir")
	}
	var results []result
	for _, group := range groups() {
		group = slices.DeleteFunc(group, func(r row) bool { return !chosen.MatchString(r.work) })
		err = errors.Join(err, onStage(parent, func(s *stage) error {
			measured, err := s.measureRows(group)
			results = append(results, measured...)
			return err
		}))
	}
	if printTable(results); chart != "" {
		err = errors.Join(err, os.WriteFile(chart, drawChart(results), 0o644))
	}
	return err
}

// groups returns all rows. Those of one group share a stage.
func groups() [][]row {
	alone := slices.Concat(pubsubRows(), applyRows(), trafficRows(), cniRows(), dnsRows(), memoryRows(), ovsRows(), recoveryRows())
	return append(slices.Collect(slices.Chunk(alone, 1)), publishedPortRows(), foreignChangeRows(), smallChangeRows(), growthRows())
}

// measureRows reports each result on stderr as soon as it has it. A missed target is an error too.
func (s *stage) measureRows(rows []row) (results []result, err error) {
	for _, r := range rows {
		fmt.Fprintln(os.Stderr, "measuring:", r.work)
		measured, failure := r.measure(s)
		if failure != nil {
			fmt.Fprintln(os.Stderr, "  failed:", failure)
			err = errors.Join(err, fmt.Errorf("%s: %w", r.work, failure))
			continue
		}
		fmt.Fprintf(os.Stderr, "  %s against %s (%s): ratio %.3g, target %s, %s\n", r.unit.format(measured.works.median()),
			r.unit.format(measured.baselines.median()), r.baseline, measured.ratio(), r.goal(), measured.verdict())
		if results = append(results, measured); !measured.met() {
			err = errors.Join(err, fmt.Errorf("%s: the target is missed", r.work))
		}
	}
	return results, err
}

func printTable(results []result) {
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	defer table.Flush()
	fmt.Fprintln(table, "WORK\tMEDIAN\tSPREAD\tBASELINE\tMEDIAN\tSPREAD\tRATIO\tTARGET\t")
	for _, r := range results {
		fmt.Fprintf(table, "%s\t%s\t%.0f%%\t%s\t%s\t%.0f%%\t%.3g\t%s\t%s\n", r.work, r.unit.format(r.works.median()), 100*r.works.spread(),
			r.baseline, r.unit.format(r.baselines.median()), 100*r.baselines.spread(), r.ratio(), r.goal(), r.verdict())
	}
}
