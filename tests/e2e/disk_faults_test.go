package e2e

import (
	"bytes"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"
	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/lab"
	"github.com/holdfast-edge/holdfast/pkg/config"
)

// No disk fails on demand, so we intercept the node's calls on its files, and fail them in the disk's place.

var fileCalls = map[uint32]string{
	unix.SYS_OPENAT: "open", unix.SYS_READ: "read", unix.SYS_PREAD64: "read", unix.SYS_GETDENTS64: "read", unix.SYS_READLINKAT: "readlink",
	unix.SYS_FSYNC: "sync", unix.SYS_FDATASYNC: "sync",
}

// access is a call by one of the node's processes. The path is relative to the lab's directory.
type access struct{ process, call, path string }

func (a access) String() string { return a.process + " " + a.call + " " + a.path }

// faultyDisk counts the accesses to a node's two directories and to the kernel's boot ID, and fails some.
type faultyDisk struct {
	mutex sync.Mutex
	// fault returns the error for the nth access of a kind, or zero. It may be nil.
	fault    func(a access, nth int) unix.Errno
	accesses map[access]int
	failures int
}

// start is [lab.Lab.Start] on this disk.
func (d *faultyDisk) start(l *lab.Lab, args ...string) error {
	return intercept(slices.Collect(maps.Keys(fileCalls)), func() error { return l.Start(args...) }, func(call systemCall) unix.Errno {
		a, ofNode := describeAccess(call, filepath.Dir(l.Dirs.Persist))
		if !ofNode {
			return 0
		}
		d.mutex.Lock()
		defer d.mutex.Unlock()
		if d.accesses == nil {
			d.accesses = map[access]int{}
		}
		if d.accesses[a]++; d.fault == nil {
			return 0
		}
		errno := d.fault(a, d.accesses[a])
		if errno != 0 {
			d.failures++
		}
		return errno
	})
}

func (d *faultyDisk) set(fault func(a access, nth int) unix.Errno) {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	d.fault, d.failures = fault, 0
}

// counts returns the accesses so far, and how many the present fault has failed.
func (d *faultyDisk) counts() (accesses map[access]int, failures int) {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	return maps.Clone(d.accesses), d.failures
}

var nodesFile = regexp.MustCompile(`^(persist|run)(/|$)|/boot_id$`)

func describeAccess(call systemCall, labDir string) (a access, ofNode bool) {
	a.call = fileCalls[call.number]
	if a.call == "open" || a.call == "readlink" {
		name, _, _ := bytes.Cut(call.memory(call.args[1], 512), []byte{0})
		a.path = string(name)
	} else {
		a.path, _ = os.Readlink(fmt.Sprintf("/proc/%d/fd/%d", call.thread, call.args[0]))
	}
	if a.path = strings.TrimPrefix(a.path, labDir+"/"); !nodesFile.MatchString(a.path) {
		return a, false
	}
	line, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", call.thread))
	switch args := strings.Split(string(line), "\x00"); {
	case len(args) > 2 && args[1] == "service":
		a.process = args[2]
	case len(args) > 1 && args[1] == "run":
		a.process = "run"
	}
	return a, a.process != ""
}

func init() { commandSets = append(commandSets, addDiskCommands) }

func addDiskCommands(add func(string, int, command)) {
	add("start-faulty", 0, func(s *script, _ bool, args []string) {
		if s.controller != nil {
			args = slices.Concat(s.controller.Flags, args)
		}
		s.ts.Check(s.faultyDisk().start(s.Lab, args...))
	})
	add("fail", 1, (*script).fail)
}

func (s *script) faultyDisk() *faultyDisk {
	if s.disk == nil {
		s.disk = &faultyDisk{}
	}
	return s.disk
}

// fail ERRNO PATTERN fails each access that matches, such as "nim read persist/nim/state/log.jsonl". fail nothing ends that.
func (s *script) fail(_ bool, args []string) {
	if args[0] == "nothing" {
		s.faultyDisk().set(nil)
		return
	}
	errno, known := map[string]unix.Errno{"EIO": unix.EIO, "EMFILE": unix.EMFILE}[args[0]]
	if !known || len(args) != 2 {
		s.ts.Fatalf("usage: fail EIO|EMFILE PATTERN, or fail nothing")
	}
	pattern := regexp.MustCompile(args[1])
	s.faultyDisk().set(func(a access, _ int) unix.Errno {
		if pattern.MatchString(a.String()) {
			return errno
		}
		return 0
	})
}

func TestScenariosOnALoopDevice(t *testing.T) {
	control, err := os.OpenFile("/dev/loop-control", os.O_RDWR, 0)
	if err != nil {
		t.Skipf("this machine gives us no loop device: %v", err)
	}
	check(t, control.Close())
	t.Parallel()
	files, err := filepath.Glob("testdata/loop/*.txtar")
	check(t, err)
	testscript.Run(t, scenarioParams(config.Linux, files))
}
