package e2e

import (
	"flag"
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/holdfast-edge/holdfast/internal/testkit/harness"
	"github.com/holdfast-edge/holdfast/internal/testkit/seeded"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/status"
	"github.com/holdfast-edge/holdfast/tests/internal/labtest"
)

var soak = flag.Duration("soak", 0, "for how long to push a random config each second")

// soakTest measures on one and the same config, so that only a leak can make a difference.
type soakTest struct {
	transitionTest
	reference config.Config
}

// footprint has the figures of a node, by name.
type footprint map[string]int

func TestSoak(t *testing.T) {
	if *soak == 0 {
		t.Skip("make soak runs it")
	}
	configs := generator{Rand: rand.New(rand.NewPCG(seeded.Seed(t), 2))}
	s := &soakTest{transitionTest: transitionTest{T: t, node: harness.NewLab(t)}}
	s.must(s.node.Start())
	for len(s.reference.Apps) < 3 {
		s.reference = configs.next(s.reference)
	}
	s.settle()
	goroutines := s.goroutines()

	const rounds = 10
	var figures []footprint
	c, pushes, tick := s.reference, 0, time.Tick(time.Second)
	for range rounds {
		for end := time.Now().Add(*soak / rounds); time.Now().Before(end); pushes++ {
			<-tick
			c = configs.next(c)
			s.submit(c)
		}
		s.settle()
		figures = append(figures, s.measure())
		t.Logf("after %d configs: %v", pushes, figures[len(figures)-1])
	}

	before := s.files()
	time.Sleep(time.Minute) // To be idle is what is tested.
	if after := s.files(); !maps.Equal(before, after) {
		t.Errorf("an idle node has written to persist:\n%v\n%v", before, after)
	}
	for name := range figures[0] {
		var peaks [2]int
		for round, found := range figures {
			peaks[2*round/rounds] = max(peaks[2*round/rounds], found[name])
		}
		if peaks[1] > peaks[0]*5/4+2 {
			t.Errorf("%s has peaked at %d in the first half, and at %d in the second", name, peaks[0], peaks[1])
		}
	}
	last := s.goroutines()
	t.Logf("goroutines: %v at the start, %v at the end", goroutines, last)
	for name, first := range goroutines {
		if last[name] > first+5 {
			t.Errorf("%s has gone from %d goroutines to %d", name, first, last[name])
		}
	}
}

func (s *soakTest) submit(c config.Config) {
	s.must(s.node.Plug(c))
	_, err := holdfast[status.Node](s.node, yamlOf(c), "apply", "-", "--no-wait", "--allow-empty")
	s.must(err)
}

func (s *soakTest) settle() {
	s.submit(s.reference)
	s.now = s.converge(s.node)
}

func (s *soakTest) measure() footprint {
	found := footprint{}
	for _, service := range s.now.Services {
		descriptors, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", service.PID))
		s.must(err)
		text, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", service.PID))
		s.must(err)
		found[service.Name+" descriptors"] = len(descriptors)
		found[service.Name+" KiB"], err = strconv.Atoi(string(regexp.MustCompile(`VmRSS:\s+(\d+)`).FindSubmatch(text)[1]))
		s.must(err)
	}
	for _, file := range s.files() {
		found["persist bytes"] += int(file.size)
	}
	return found
}

type fileState struct {
	size    int64
	written time.Time
}

func (s *soakTest) files() map[string]fileState {
	files := map[string]fileState{}
	s.must(filepath.WalkDir(s.node.Dirs.Persist, func(path string, _ fs.DirEntry, err error) error {
		if info, statErr := os.Stat(path); statErr == nil {
			files[path] = fileState{info.Size(), info.ModTime()}
		}
		return err
	}))
	return files
}

// goroutines has each service print its stacks, which ends it. The runtime's own are not counted.
func (s *soakTest) goroutines() footprint {
	found, total := footprint{}, func() int {
		log, err := os.ReadFile(s.node.LogPath)
		s.must(err)
		return len(regexp.MustCompile(`(?m)^created by [^r]`).FindAll(log, -1))
	}
	for _, service := range s.now.Services {
		before := total()
		s.must(labtest.Signal(s.Context(), s.node, syscall.SIGQUIT, service.Name))
		found[service.Name] = total() - before
		s.now = s.converge(s.node)
	}
	return found
}
