package kernel

import (
	"os"

	"golang.org/x/sys/unix"
)

// Mounts tells when anything is mounted or unmounted. Only one goroutine may use it.
type Mounts struct {
	// fd is not an [os.File], because Go's poller would consume the notification.
	fd      int
	version uint64
}

// OpenMounts starts watching the mounts of this process.
func OpenMounts() (*Mounts, error) {
	const path = "/proc/self/mounts"
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, &os.PathError{Op: "open", Path: path, Err: err}
	}
	return &Mounts{fd: fd}, nil
}

// Version returns a number that rises whenever the mounts may have changed.
func (m *Mounts) Version() uint64 {
	if ready, err := unix.Poll([]unix.PollFd{{Fd: int32(m.fd), Events: unix.POLLPRI}}, 0); ready != 0 || err != nil {
		m.version++
	}
	return m.version
}

// Close stops watching.
func (m *Mounts) Close() { _ = unix.Close(m.fd) }
