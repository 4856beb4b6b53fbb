package main

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"time"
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
	processes := map[int]bool{}
	for _, service := range b.Status().Services {
		parent, parentErr := procNumber(service.PID, "status", "PPid:")
		processes[service.PID], processes[parent], err = true, true, errors.Join(err, parentErr)
	}
	for pid := range processes {
		kibibytes, readErr := procNumber(pid, "smaps_rollup", "Pss:")
		total, err = total+float64(kibibytes)/1024, errors.Join(err, readErr)
	}
	return total, err
}

func procNumber(pid int, file, label string) (number int, err error) {
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/%s", pid, file))
	if _, rest, _ := strings.Cut(string(text), "\n"+label); err == nil {
		_, err = fmt.Sscan(rest, &number)
	}
	return number, err
}
