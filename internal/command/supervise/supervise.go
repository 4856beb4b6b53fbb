// Package supervise keeps child processes running.
package supervise

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"sync"
	"syscall"
	"time"

	"github.com/sirupsen/logrus"
)

const (
	minRestartDelay = 20 * time.Millisecond
	maxRestartDelay = 5 * time.Second
	// stopTimeout is how long a child has between SIGTERM and SIGKILL.
	stopTimeout = 10 * time.Second
)

// Run runs a program once for each set of arguments. It restarts a child that exits, or that sends nothing to
// NOTIFY_SOCKET within the timeout. The children are stopped when ctx ends, and also if this process is killed.
func Run(ctx context.Context, program string, children map[string][]string, timeout time.Duration, log logrus.FieldLogger) {
	var all sync.WaitGroup
	for name, args := range children {
		all.Go(func() { keepRunning(ctx, program, args, timeout, log.WithField("service", name)) })
	}
	all.Wait()
}

func keepRunning(ctx context.Context, program string, args []string, timeout time.Duration, log logrus.FieldLogger) {
	// The kernel ties Pdeathsig to the thread that started the child.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	for delay := minRestartDelay; ; {
		child := exec.CommandContext(ctx, program, args...)
		child.Stdout, child.Stderr = os.Stdout, os.Stderr
		child.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGTERM}
		child.Cancel = func() error { return child.Process.Signal(syscall.SIGTERM) }
		child.WaitDelay = stopTimeout
		started := time.Now()
		err := runWatched(child, timeout, log)

		// Back off only if the child failed by itself, as it is then likely to fail again.
		if failed := child.ProcessState == nil || child.ProcessState.ExitCode() > 0; failed && time.Since(started) < 2*maxRestartDelay {
			delay = min(4*delay, maxRestartDelay)
		} else {
			delay = minRestartDelay
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(delay):
			log.WithField("cause", err).Warn("the service has ended; starting it again")
		}
	}
}

// runWatched runs a child until it exits, and kills it if it hangs.
func runWatched(child *exec.Cmd, timeout time.Duration, log logrus.FieldLogger) error {
	dog, err := newWatchdog()
	if err != nil {
		return err
	}
	defer dog.close()
	child.Env = append(os.Environ(), dog.variable(), fmt.Sprint("WATCHDOG_USEC=", timeout.Microseconds()), "WATCHDOG_PID=")
	if err := child.Start(); err != nil {
		return err
	}
	go func() {
		if dog.hung(child.Process.Pid, timeout) {
			log.Errorf("the service has hung for %v; ending it", timeout)
			_ = child.Process.Signal(syscall.SIGABRT)
			time.Sleep(dumpTimeout)
			_ = child.Process.Kill()
		}
	}()
	return child.Wait()
}
