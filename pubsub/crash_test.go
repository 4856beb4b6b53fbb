// Under the race detector, stepping a process through its system calls takes too long.
//go:build !race

package pubsub_test

import (
	"context"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/pubsub"
)

// The publisher of these tests is another process, single-stepped by system call with ptrace.

const (
	childDir     = "PUBSUB_TEST_CHILD_DIR"
	childCommits = 6
)

func init() {
	dir := os.Getenv(childDir)
	if dir == "" {
		return
	}
	// Initialisers run on the main thread, which is the one that is traced.
	p, err := pubsub.OpenPublisher(context.Background(), pubsub.Store{Dir: dir, Durable: true})
	for n := uint64(1); err == nil && n <= childCommits; n++ {
		var b pubsub.Batch
		left.Replace(&b, childState(n))
		right.Replace(&b, childState(n))
		err = p.Commit(&b)
		syscall.Getppid() // Tells the tracer that the commit has returned.
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(0)
}

// childState is large enough that the fifth commit is followed by a compaction.
func childState(sequence uint64) values {
	if sequence == 0 {
		return values{}
	}
	text := fmt.Sprint(sequence)
	return values{"same key": strings.Repeat(text, 50_000), "key " + text: text}
}

// tracePublisher calls stopped before each system call of a publisher, and kills the publisher
// when that returns false. It reports whether the publisher ran to its end.
func tracePublisher(t *testing.T, dir string, stopped func(call uint64) bool) bool {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	cmd := exec.Command(os.Args[0])
	cmd.Env, cmd.Stderr = append(os.Environ(), childDir+"="+dir), os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Ptrace: true}
	must(t, cmd.Start())
	pid := cmd.Process.Pid
	defer func() { _, _ = cmd.Process.Kill(), cmd.Wait() }()

	var status unix.WaitStatus
	_, err := unix.Wait4(pid, &status, 0, nil)
	must(t, err)
	must(t, unix.PtraceSetOptions(pid, unix.PTRACE_O_TRACESYSGOOD|unix.PTRACE_O_EXITKILL))
	for signal := 0; ; {
		must(t, unix.PtraceSyscall(pid, signal))
		_, err := unix.Wait4(pid, &status, 0, nil)
		must(t, err)
		if status.Exited() {
			return status.ExitStatus() == 0
		}
		if signal = int(status.StopSignal()); signal != int(unix.SIGTRAP|0x80) {
			continue
		}
		signal = 0
		var info struct {
			op   uint8
			_    [23]byte
			call uint64
		}
		_, _, _ = unix.Syscall6(unix.SYS_PTRACE, unix.PTRACE_GET_SYSCALL_INFO, uintptr(pid),
			unsafe.Sizeof(info), uintptr(unsafe.Pointer(&info)), 0, 0)
		if info.op == unix.PTRACE_SYSCALL_INFO_ENTRY && !stopped(info.call) {
			return false
		}
	}
}

// observer checks that both topics are from one commit, and not from before the last seen.
func observer(t *testing.T, store pubsub.Store) func(acknowledged uint64) {
	s := pubsub.NewSubscriber(store)
	l, r := left.Table(s), right.Table(s)
	var last uint64
	return func(acknowledged uint64) {
		t.Helper()
		state := s.Update()
		want := childState(state.Sequence)
		if state.Sequence < max(last, acknowledged) || state.Availability == pubsub.Unreadable ||
			!maps.Equal(l.Items(), want) || !maps.Equal(r.Items(), want) {
			t.Fatalf("with %d commits acknowledged and %d seen, a subscriber has %+v", acknowledged, last, state)
		}
		last = state.Sequence
	}
}

func TestPublisherKilledAtEveryWriteShowsOldOrNew(t *testing.T) {
	compacted := false
	for killAt, finished := 1, false; !finished; killAt++ {
		if killAt > 100 {
			t.Fatal("the publisher never finishes")
		}
		store := pubsub.Store{Dir: t.TempDir(), Durable: true}
		following := observer(t, store)
		var acknowledged uint64
		writes, files := 0, fingerprint(store.Dir)
		finished = tracePublisher(t, store.Dir, func(call uint64) bool {
			if call == unix.SYS_GETPPID {
				acknowledged++
			}
			if now := fingerprint(store.Dir); now != files {
				writes, files = writes+1, now
				compacted = compacted || acknowledged > 0 && strings.Contains(now, ".new")
				following(acknowledged)
			}
			return writes < killAt
		})
		observer(t, store)(acknowledged)

		p := open(t, store)
		following(acknowledged)
		var b pubsub.Batch
		next := p.State().Sequence + 1
		left.Replace(&b, childState(next))
		right.Replace(&b, childState(next))
		must(t, p.Commit(&b))
		following(next)
	}
	if !compacted {
		t.Error("no kill fell within a compaction")
	}
}

func TestCommitIsOneSync(t *testing.T) {
	syncs := []int{0}
	tracePublisher(t, t.TempDir(), func(call uint64) bool {
		switch call {
		case unix.SYS_GETPPID:
			syncs = append(syncs, 0)
		case unix.SYS_FSYNC, unix.SYS_FDATASYNC:
			syncs[len(syncs)-1]++
		}
		return true
	})
	// Making or compacting a store syncs two files and, for each, the directory.
	if got, want := fmt.Sprint(syncs[:childCommits]), "[4 1 1 1 5 1]"; got != want {
		t.Errorf("syncs per commit: %s, want %s", got, want)
	}
}
