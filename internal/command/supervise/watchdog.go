package supervise

import (
	"context"
	"errors"
	"net"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// dumpTimeout is how long a hung child has to print its stacks.
	dumpTimeout = time.Second
	// lastChance is the end of the allowed silence. It is timed apart, as the rest also passes while
	// this process is stopped and a healthy child's messages wait unread.
	lastChance = 2 * time.Second
)

// watchdog stands in for systemd's, so that a child speaks to both in one way.
type watchdog struct{ socket *net.UnixConn }

func newWatchdog() (watchdog, error) {
	// Any local user can send to the socket, so the kernel is to name the sender of each message.
	config := net.ListenConfig{Control: func(_, _ string, raw syscall.RawConn) (err error) {
		controlErr := raw.Control(func(fd uintptr) { err = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_PASSCRED, 1) })
		return errors.Join(controlErr, err)
	}}
	// The kernel picks an abstract name, which leaves nothing behind.
	socket, err := config.ListenPacket(context.Background(), "unixgram", "")
	if err != nil {
		return watchdog{}, err
	}
	return watchdog{socket.(*net.UnixConn)}, nil
}

func (w watchdog) variable() string { return "NOTIFY_SOCKET=" + w.socket.LocalAddr().String() }

func (w watchdog) close() { _ = w.socket.Close() }

// hung returns true once the child has been silent for that long, and false after close.
func (w watchdog) hung(child int, silence time.Duration) bool {
	for {
		err := w.await(child, silence-lastChance)
		if errors.Is(err, os.ErrDeadlineExceeded) {
			err = w.await(child, lastChance)
		}
		if err != nil {
			return errors.Is(err, os.ErrDeadlineExceeded)
		}
	}
}

// await returns nil at the next message from the child.
func (w watchdog) await(child int, timeout time.Duration) error {
	_ = w.socket.SetReadDeadline(time.Now().Add(timeout))
	// With room for the credentials alone, the kernel discards any descriptor that a sender has attached.
	message, control := make([]byte, 64), make([]byte, unix.CmsgSpace(unix.SizeofUcred))
	for {
		_, length, _, _, err := w.socket.ReadMsgUnix(message, control)
		if err != nil {
			return err
		}
		if parts, _ := unix.ParseSocketControlMessage(control[:length]); len(parts) > 0 {
			if sender, err := unix.ParseUnixCredentials(&parts[0]); err == nil && int(sender.Pid) == child {
				return nil
			}
		}
	}
}

func abort(child *os.Process) {
	_ = child.Signal(syscall.SIGABRT)
	time.Sleep(dumpTimeout)
	_ = child.Kill()
}
