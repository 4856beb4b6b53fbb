// Package lab is a node and its outside world, in private namespaces. The demo and the tests
// share it. The node is the real binary on the real kernel; only the world around it is made up.
package lab

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
)

const isolatedVariable = "HOLDFAST_IN_LAB"

// Isolated reports whether this process was started by [Isolate], as PID 1 of private namespaces.
func Isolated() bool { return os.Getpid() == 1 && os.Getenv(isolatedVariable) != "" }

// Isolate runs this program again in private network, mount and process namespaces, with a temporary directory
// of its own, and returns the child's exit status. When the child ends, everything that it has started or
// created goes too. Without root, Isolate also creates a user namespace.
func Isolate() (int, error) {
	program, err := os.Executable()
	if err != nil {
		return 0, err
	}
	scratch, err := os.MkdirTemp("", "holdfast-lab")
	if err != nil {
		return 0, err
	}
	defer os.RemoveAll(scratch)
	child := exec.Command(program, os.Args[1:]...)
	child.Stdin, child.Stdout, child.Stderr = os.Stdin, os.Stdout, os.Stderr
	child.Env = append(os.Environ(), isolatedVariable+"=1", "TMPDIR="+scratch)
	child.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWNET | unix.CLONE_NEWNS | unix.CLONE_NEWPID, Pdeathsig: unix.SIGKILL}
	if os.Geteuid() != 0 {
		child.SysProcAttr.Cloneflags |= unix.CLONE_NEWUSER
		child.SysProcAttr.UidMappings = []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}}
		child.SysProcAttr.GidMappings = []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}}
	}
	runtime.LockOSThread() // Pdeathsig is tied to this thread.
	defer runtime.UnlockOSThread()
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, unix.SIGINT, unix.SIGTERM, unix.SIGHUP)
	defer signal.Stop(signals)
	if err := child.Start(); err != nil {
		return 0, namespacesRefused(err)
	}
	go func() {
		<-signals
		_ = child.Process.Kill()
	}()
	if err := child.Wait(); child.ProcessState == nil {
		return 0, err
	}
	if code := child.ProcessState.ExitCode(); code >= 0 {
		return code, nil
	}
	return 0, errors.New("interrupted")
}

func namespacesRefused(err error) error {
	return fmt.Errorf("this system does not give private namespaces to this user (%w); run it with sudo", err)
}

// Prepare readies the namespaces of an isolated process.
func Prepare() error {
	if !Isolated() {
		return errors.New("a lab needs private namespaces")
	}
	if err := unix.Mount("", "/", "", unix.MS_PRIVATE|unix.MS_REC, ""); err != nil {
		return namespacesRefused(err)
	}
	// This mount may fail. The lab also works with the machine's /proc, but tools such as ps then show the machine's PIDs.
	_ = unix.Mount("proc", "/proc", "proc", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, "")
	if !kernel.LoadBridgeFiltering() {
		return errors.New("the kernel module br_netfilter is not loaded, and only root can load it; run this with sudo")
	}
	return nil
}
