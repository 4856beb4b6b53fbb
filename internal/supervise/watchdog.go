package supervise

import (
	"errors"
	"net"
	"os"
	"syscall"
	"time"
)

// dumpPatience is how long a hung child has to print its stacks.
const dumpPatience = time.Second

// watchdog stands in for systemd's, so that a child speaks to both in one way.
type watchdog struct{ socket *net.UnixConn }

func newWatchdog() (watchdog, error) {
	// The kernel picks an abstract name, which leaves nothing behind.
	socket, err := net.ListenUnixgram("unixgram", &net.UnixAddr{Net: "unixgram"})
	return watchdog{socket}, err
}

func (w watchdog) variable() string { return "NOTIFY_SOCKET=" + w.socket.LocalAddr().String() }

func (w watchdog) close() { _ = w.socket.Close() }

// hung returns true once the child has been silent for that long, and false after close.
func (w watchdog) hung(silence time.Duration) bool {
	for message := make([]byte, 64); ; {
		_ = w.socket.SetReadDeadline(time.Now().Add(silence))
		if _, err := w.socket.Read(message); err != nil {
			return errors.Is(err, os.ErrDeadlineExceeded)
		}
	}
}

func abort(child *os.Process) {
	_ = child.Signal(syscall.SIGABRT)
	time.Sleep(dumpPatience)
	_ = child.Kill()
}
