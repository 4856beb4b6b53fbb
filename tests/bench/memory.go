package main

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/holdfast-edge/holdfast/pkg/config"
)

// rest is how long a node has had no config before it counts as idle.
const rest = 3 * time.Second

func memoryRows() []row {
	against := func(work site, baseline func(*stage) side) func(*stage) (sides, error) {
		return func(s *stage) (sides, error) { return sides{s.idleMemory(work), baseline(s)}, nil }
	}
	return []row{
		{"memory with 50 apps", "the promised limit", mebibytes, 1, 3, against(tenth, func(*stage) side { return limit(48) })},
		{"memory on large", "the promised limit", mebibytes, 1, 3, against(large, func(*stage) side { return limit(160) })},
		{"ten times the site: memory", "a tenth of large", mebibytes, 12, 3, against(large, func(s *stage) side { return s.idleMemory(tenth) })},
		{"peak memory with 100,000 fed entries", "the promised limit", mebibytes, 1, 3, func(s *stage) (sides, error) {
			return sides{s.peakOfFeed(100_000), limit(250)}, nil
		}},
	}
}

// idleMemory is the most over some seconds, in which no other node runs to share pages.
func (s *stage) idleMemory(site site) side {
	return func() (most float64, err error) {
		b, err := s.runningBox(site.text())
		if err != nil {
			return 0, err
		}
		defer b.close()
		time.Sleep(rest)
		for range 5 {
			time.Sleep(time.Second)
			now, memoryErr := b.memory()
			most, err = max(most, now), errors.Join(err, memoryErr)
		}
		return most, err
	}
}

// memory sums the PSS of the services and their supervisor.
func (b *box) memory() (total float64, err error) {
	processes, err := b.processes()
	for _, pid := range processes {
		kibibytes, readErr := procNumber(pid, "smaps_rollup", "Pss:")
		total, err = total+float64(kibibytes)/1024, errors.Join(err, readErr)
	}
	return total, err
}

// peakOfFeed has a stage for each round, so that the round's feed ends with it.
func (s *stage) peakOfFeed(entries int) side {
	return func() (peak float64, err error) {
		err = onStage(s.dir, func(s *stage) error {
			f, err := s.fedBox(config.Linux, entries)
			if err == nil {
				time.Sleep(rest)
				peak, err = f.peakMemory()
			}
			return err
		})
		return peak, err
	}
}

// peakMemory adds to the present PSS all that each process has given back since its own peak. The kernel keeps
// no peak of PSS, and sampling could miss it.
func (b *box) peakMemory() (float64, error) {
	total, err := b.memory()
	processes, listErr := b.processes()
	for _, pid := range processes {
		peak, peakErr := procNumber(pid, "status", "VmHWM:")
		now, nowErr := procNumber(pid, "status", "VmRSS:")
		total, err = total+float64(peak-now)/1024, errors.Join(err, peakErr, nowErr)
	}
	return total, errors.Join(err, listErr)
}

func procNumber(pid int, file, label string) (number int, err error) {
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/%s", pid, file))
	if _, rest, _ := strings.Cut(string(text), "\n"+label); err == nil {
		_, err = fmt.Sscan(rest, &number)
	}
	return number, err
}
