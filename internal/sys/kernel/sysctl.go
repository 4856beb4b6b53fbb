package kernel

import (
	"os"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/sys/oplog"
)

// SysctlPath returns the file of one of a link's settings. The family is "ipv4" or "ipv6".
func SysctlPath(family, link, setting string) string {
	return "/proc/sys/net/" + family + "/conf/" + link + "/" + setting
}

// WriteSysctl sets a sysctl in the calling thread's namespace.
func WriteSysctl(path, value string) error { return writeSysctl(unix.AT_FDCWD, path, path, value) }

// usesPerMount is how many writes a [SysctlWriter] makes through one mount.
const usesPerMount = 64

// SysctlWriter is [WriteSysctl] for a process that visits many namespaces. A mount of procfs keeps a directory entry for
// each namespace that was visited through it, and every later lookup walks those entries. So the writer uses a mount of its own,
// and replaces the mount now and then. Any goroutine may use the writer, and its zero value is ready.
type SysctlWriter struct {
	mutex sync.Mutex
	// mount is nil for the first writes, and where procfs cannot be mounted, as in some containers.
	mount *os.File
	uses  int
}

// Write sets a sysctl in the calling thread's namespace.
func (w *SysctlWriter) Write(path, value string) error {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	if w.uses++; w.uses%usesPerMount == 0 {
		_ = w.mount.Close()
		w.mount = mountProc()
	}
	if w.mount == nil {
		return WriteSysctl(path, value)
	}
	return writeSysctl(int(w.mount.Fd()), strings.TrimPrefix(path, "/proc/"), path, value)
}

// mountProc returns a new mount of procfs that is attached nowhere, or nil.
func mountProc() *os.File {
	context, err := unix.Fsopen("proc", unix.FSOPEN_CLOEXEC)
	if err != nil {
		return nil
	}
	defer unix.Close(context)
	if unix.FsconfigCreate(context) != nil {
		return nil
	}
	mount, err := unix.Fsmount(context, unix.FSMOUNT_CLOEXEC, unix.MOUNT_ATTR_NOSUID|unix.MOUNT_ATTR_NODEV|unix.MOUNT_ATTR_NOEXEC)
	if err != nil {
		return nil
	}
	return os.NewFile(uintptr(mount), "proc")
}

func writeSysctl(dir int, relative, path, value string) error {
	file, err := unix.Openat(dir, relative, unix.O_WRONLY|unix.O_CLOEXEC, 0)
	if err == nil {
		_, err = unix.Write(file, []byte(value))
		_ = unix.Close(file)
	}
	if oplog.Record(err, func() string { return "write " + value + " to " + path }); err != nil {
		return &os.PathError{Op: "write", Path: path, Err: err}
	}
	return nil
}

// ReadSysctl reads a short sysctl in the calling thread's namespace, or returns "".
func ReadSysctl(path string) string {
	file, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return ""
	}
	defer unix.Close(file)
	var buffer [64]byte
	size, _ := unix.Read(file, buffer[:])
	return string(buffer[:max(size-1, 0)])
}

// HasIPv6 reports whether the kernel has IPv6 at all.
func HasIPv6() bool { return ReadSysctl(SysctlPath("ipv6", AllLinks, "forwarding")) != "" }
