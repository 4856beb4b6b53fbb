package supervise

import (
	"context"
	"errors"
	"net"
	"os"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"
	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/wakeup"
)

const (
	// dumpTimeout is how long a hung child has to print its stacks.
	dumpTimeout = time.Second
	// gracePeriod is the last part of the timeout. It is timed separately, because the first part may also pass while
	// this process is stopped and a healthy child's messages wait unread.
	gracePeriod = 2 * time.Second
)

// watchdog receives a child's heartbeats. It works like systemd's watchdog, so that a child uses the same protocol under both.
type watchdog struct{ socket *net.UnixConn }

func newWatchdog() (watchdog, error) {
	// Any local user can send to the socket, so SO_PASSCRED makes the kernel identify the sender of each message.
	config := net.ListenConfig{Control: func(_, _ string, raw syscall.RawConn) (err error) {
		controlErr := raw.Control(func(fd uintptr) { err = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_PASSCRED, 1) })
		return errors.Join(controlErr, err)
	}}
	// With an empty name, the kernel picks an abstract socket address, which leaves no file behind.
	socket, err := config.ListenPacket(context.Background(), "unixgram", "")
	if err != nil {
		return watchdog{}, err
	}
	return watchdog{socket.(*net.UnixConn)}, nil
}

func (w watchdog) variable() string { return "NOTIFY_SOCKET=" + w.socket.LocalAddr().String() }

func (w watchdog) close() { _ = w.socket.Close() }

// hung blocks until the child has been silent for the timeout, and then returns true. It returns false once the watchdog is closed.
func (w watchdog) hung(child int, timeout time.Duration) bool {
	for {
		err := w.await(child, timeout-gracePeriod)
		if errors.Is(err, os.ErrDeadlineExceeded) {
			err = w.await(child, gracePeriod)
		}
		if err != nil {
			return errors.Is(err, os.ErrDeadlineExceeded)
		}
	}
}

// await returns nil at the next message from the child.
func (w watchdog) await(child int, timeout time.Duration) error {
	_ = w.socket.SetReadDeadline(time.Now().Add(timeout))
	// The control buffer fits only the credentials, so the kernel discards any file descriptor that a sender has attached.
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

// Notifier returns a function that tells systemd or [Run], whichever has started the process, that it is alive and
// whether it is ready. The function never blocks: if the supervisor stops reading, only a goroutine waits,
// and the calls made meanwhile are sent as one message.
func Notifier(ctx context.Context) func(ready bool) {
	var isReady atomic.Bool
	due := wakeup.New()
	go func() {
		for {
			select {
			case <-ctx.Done():
				return
			case <-due:
			}
			message := daemon.SdNotifyWatchdog
			if isReady.Load() {
				message += "\n" + daemon.SdNotifyReady
			}
			_, _ = daemon.SdNotify(false, message) // If this fails, the supervisor's watchdog acts.
		}
	}()
	return func(ready bool) {
		isReady.Store(ready)
		due.Notify()
	}
}
