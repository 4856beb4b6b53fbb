package fec

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// stopTimeout is the wait between SIGTERM and SIGKILL.
const stopTimeout = 10 * time.Second

// isDaemonOf reports whether a process is pf_bb_config for a card. It accepts only processes of our own user, as anyone can give a
// process that name.
func isDaemonOf(pid int, pci string) (bool, error) {
	dir := procPath(pid)
	var owner syscall.Stat_t
	var line []byte
	err := syscall.Stat(dir, &owner)
	if err == nil && int(owner.Uid) == os.Geteuid() {
		line, err = os.ReadFile(dir + "/cmdline")
	}
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ESRCH) || errors.Is(err, fs.ErrPermission) {
		return false, nil
	}
	args := strings.Split(string(bytes.TrimRight(line, "\x00")), "\x00")
	// If the program is a script, its name is the second argument, after the interpreter's.
	isProgram := slices.ContainsFunc(args[:min(len(args), 2)], func(arg string) bool { return filepath.Base(arg) == Program })
	return isProgram && slices.Contains(args, pci), err
}

// Find returns the PID of a card's pf_bb_config, or zero. It checks lastPID first. After an error, the program may still be running.
func Find(pci string, lastPID int) (int, error) {
	if lastPID != 0 {
		if found, err := isDaemonOf(lastPID, pci); found || err != nil {
			return lastPID, err
		}
	}
	entries, failure := os.ReadDir("/proc")
	for _, entry := range entries {
		pid, notProcess := strconv.Atoi(entry.Name())
		if notProcess != nil {
			continue
		}
		found, err := isDaemonOf(pid, pci)
		if found {
			return pid, nil
		}
		failure = cmp.Or(failure, err)
	}
	return 0, failure
}

// Stop ends each pf_bb_config of a card, and returns once they have closed the card.
func Stop(ctx context.Context, pci string) error {
	for {
		pid, err := Find(pci, 0)
		if pid == 0 || err != nil {
			return err
		}
		if err := terminate(ctx, pid); err != nil {
			return err
		}
	}
}

// terminate ends a process, and returns once the process has closed its files. [Find] stops seeing the process earlier: the
// kernel drops the command line first, and closing a PF on vfio-pci takes a reset of the card.
func terminate(ctx context.Context, pid int) error {
	_ = syscall.Kill(pid, syscall.SIGTERM)
	for start := time.Now(); ; {
		if ended, err := hasEnded(pid); ended || err != nil {
			return err
		}
		if time.Since(start) > stopTimeout {
			_ = syscall.Kill(pid, syscall.SIGKILL)
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(pollInterval):
		}
	}
}

// hasEnded reports whether a process has exited. A zombie counts as exited, as it may never be reaped.
func hasEnded(pid int) (bool, error) {
	state, err := os.ReadFile(procPath(pid, "status"))
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ESRCH) {
		return true, nil
	}
	return bytes.Contains(state, []byte("\nState:\tZ")), err
}

func procPath(pid int, names ...string) string {
	return filepath.Join(append([]string{"/proc", strconv.Itoa(pid)}, names...)...)
}

// openFiles maps what a process has open, as /proc names it, to a path through which we can open it too.
func openFiles(pid int) map[string]string {
	files := map[string]string{}
	entries, _ := os.ReadDir(procPath(pid, "fd"))
	for _, entry := range entries {
		path := procPath(pid, "fd", entry.Name())
		if name, err := os.Readlink(path); err == nil {
			files[name] = path
		}
	}
	return files
}

// socketOf returns the path of the daemon's command socket, or "". The path leads through /proc, as
// the daemon may have another /tmp than we do.
func socketOf(pid int, pci string) string {
	const flagsColumn, inodeColumn, pathColumn, listening = 3, 6, 7, "00010000"
	table, _ := os.ReadFile(procPath(pid, "net", "unix"))
	files := openFiles(pid)
	for line := range strings.Lines(string(table)) {
		columns := strings.Fields(line)
		if len(columns) <= pathColumn || columns[flagsColumn] != listening || files["socket:["+columns[inodeColumn]+"]"] == "" {
			continue
		}
		switch path := columns[pathColumn]; {
		case filepath.Base(path) != Program+"."+pci+".sock":
		case filepath.IsAbs(path):
			return procPath(pid, "root", path)
		default:
			return procPath(pid, "cwd", path)
		}
	}
	return ""
}
