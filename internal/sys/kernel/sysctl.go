package kernel

import (
	"os"

	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/sys/oplog"
)

// SysctlPath returns the file of one of a link's settings. The family is "ipv4" or "ipv6".
func SysctlPath(family, link, setting string) string {
	return "/proc/sys/net/" + family + "/conf/" + link + "/" + setting
}

// WriteSysctl sets a sysctl in the calling thread's namespace.
func WriteSysctl(path, value string) error {
	file, err := unix.Open(path, unix.O_WRONLY|unix.O_CLOEXEC, 0)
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
