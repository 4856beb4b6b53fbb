// Package supervise keeps child processes running.
package supervise

import (
	"context"
	"os"
	"os/exec"
	"runtime"
	"sync"
	"syscall"
	"time"

	"github.com/sirupsen/logrus"
)

const (
	firstDelay = 20 * time.Millisecond
	lastDelay  = 5 * time.Second
	// stopTimeout is how long a child has between SIGTERM and SIGKILL.
	stopTimeout = 10 * time.Second
)

// Run runs a program once for each set of arguments, starts again any that ends or that tells
// NOTIFY_SOCKET nothing for the time of silence, and stops them all when ctx ends. The children also
// stop if this process is killed.
func Run(ctx context.Context, program string, children map[string][]string, silence time.Duration, log logrus.FieldLogger) {
	var all sync.WaitGroup
	for name, args := range children {
		all.Go(func() { keep(ctx, program, args, silence, log.WithField("service", name)) })
	}
	all.Wait()
}

func keep(ctx context.Context, program string, args []string, silence time.Duration, log logrus.FieldLogger) {
	// The kernel ties Pdeathsig to the thread that started the child.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	for delay := firstDelay; ; {
		child := exec.CommandContext(ctx, program, args...)
		child.Stdout, child.Stderr = os.Stdout, os.Stderr
		child.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGTERM}
		child.Cancel = func() error { return child.Process.Signal(syscall.SIGTERM) }
		child.WaitDelay = stopTimeout
		started := time.Now()
		err := watch(child, silence, log)

		// Only a child that fails by itself is likely to do so again.
		if failed := child.ProcessState == nil || child.ProcessState.ExitCode() > 0; failed && time.Since(started) < 2*lastDelay {
			delay = min(4*delay, lastDelay)
		} else {
			delay = firstDelay
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(delay):
			log.WithField("cause", err).Warn("the service has ended; starting it again")
		}
	}
}

// watch runs a child to its end, and brings that about if it hangs.
func watch(child *exec.Cmd, silence time.Duration, log logrus.FieldLogger) error {
	dog, err := newWatchdog()
	if err != nil {
		return err
	}
	defer dog.close()
	child.Env = append(os.Environ(), dog.variable())
	if err := child.Start(); err != nil {
		return err
	}
	go func() {
		if dog.hung(child.Process.Pid, silence) {
			log.Errorf("the service has hung for %v; ending it", silence)
			abort(child.Process)
		}
	}()
	return child.Wait()
}
