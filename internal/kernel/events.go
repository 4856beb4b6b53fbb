package kernel

import (
	"errors"
	"fmt"
	"os"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// Event is one notification. Its content only says where to look again.
type Event struct {
	// Type is the message type, or zero if events were lost and anything may have changed.
	Type uint16
	// Namespace is the ID of the namespace that it came from, or -1 for our own.
	Namespace int
	Data      []byte
}

// Listener reads netlink notifications.
type Listener struct {
	file   *os.File
	socket syscall.RawConn
	mutex  sync.Mutex
	buffer []byte
	// note takes an event, and reports whether it matters.
	note func(Event) bool
	wake func()
}

// Listen subscribes to groups of a netlink family; with everywhere, also in the namespaces that
// ours has IDs for. It hands each event to note, one at a time, and calls wake if one mattered.
func Listen(family int, groups []int, everywhere bool, note func(Event) bool, wake func()) (*Listener, error) {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, family)
	if err != nil {
		return nil, os.NewSyscallError("netlink socket", err)
	}
	l := &Listener{file: os.NewFile(uintptr(fd), "netlink"), buffer: make([]byte, 8<<10), note: note, wake: wake}
	err = unix.Bind(fd, &unix.SockaddrNetlink{Family: unix.AF_NETLINK})
	for _, group := range groups {
		err = errors.Join(err, unix.SetsockoptInt(fd, unix.SOL_NETLINK, unix.NETLINK_ADD_MEMBERSHIP, group))
	}
	if everywhere {
		if refusal := unix.SetsockoptInt(fd, unix.SOL_NETLINK, unix.NETLINK_LISTEN_ALL_NSID, 1); refusal != nil {
			err = errors.Join(err, fmt.Errorf("%w; events in apps' namespaces need CAP_NET_BROADCAST", refusal))
		}
	}
	GrowBuffer(fd, unix.SO_RCVBUF, 4<<20)
	if err == nil {
		l.socket, err = l.file.SyscallConn()
	}
	if err != nil {
		return nil, errors.Join(os.NewSyscallError("netlink subscribe", err), l.file.Close())
	}
	go func() {
		_ = l.socket.Read(func(fd uintptr) bool { l.drain(fd); return false })
	}()
	return l, nil
}

// GrowBuffer sets SO_RCVBUF or SO_SNDBUF, past the system's limit if we are allowed to.
func GrowBuffer(fd, option, size int) {
	forced := map[int]int{unix.SO_RCVBUF: unix.SO_RCVBUFFORCE, unix.SO_SNDBUF: unix.SO_SNDBUFFORCE}[option]
	if unix.SetsockoptInt(fd, unix.SOL_SOCKET, forced, size) != nil {
		_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, option, size)
	}
}

// CatchUp returns once every event so far has been noted. The kernel sends an event before it
// answers the request that caused it, so this includes all of the caller's own changes.
func (l *Listener) CatchUp() { _ = l.socket.Control(l.drain) }

// Close ends the subscription.
func (l *Listener) Close() { _ = l.file.Close() }

func (l *Listener) drain(fd uintptr) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	mattered := false
	var control [32]byte
	for {
		size, controlSize, _, _, err := unix.Recvmsg(int(fd), l.buffer, control[:], 0)
		event := Event{Namespace: -1}
		if err != nil && !errors.Is(err, unix.ENOBUFS) {
			break
		}
		if err == nil && size >= unix.SizeofNlMsghdr {
			event.Type, event.Data = nativeUint16(l.buffer[4:]), l.buffer[unix.SizeofNlMsghdr:size]
			if controlSize >= unix.CmsgLen(4) {
				event.Namespace = nativeInt32(control[unix.CmsgLen(0):])
			}
		}
		mattered = l.note(event) || mattered
	}
	if mattered {
		l.wake()
	}
}
