package kernel

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// Event is one netlink notification. Its content is used only to decide what to read from the kernel again.
type Event struct {
	// Type is the message type, or zero if events were lost and anything may have changed.
	Type uint16
	// Flags are those of the message. Sender is the netlink port whose request caused it, or zero for the kernel.
	Flags  uint16
	Sender uint32
	// Namespace is the ID of the namespace that it came from, or -1 for our own.
	Namespace int
	Data      []byte
}

// Link returns the index of the link that a routing event is about, or zero.
func (e Event) Link() int {
	const (
		indexAt       = 4 // In the headers of links, addresses and neighbours alike.
		netconfHeader = 4
		netconfIndex  = 1 // NETCONFA_IFINDEX
	)
	switch e.Type {
	case unix.RTM_NEWLINK, unix.RTM_DELLINK, unix.RTM_NEWADDR, unix.RTM_DELADDR, unix.RTM_NEWNEIGH, unix.RTM_DELNEIGH:
		return nativeInt32(e.Data[indexAt:])
	case unix.RTM_NEWROUTE, unix.RTM_DELROUTE:
		return numberOf(e.attribute(unix.SizeofRtMsg, unix.RTA_OIF))
	case unix.RTM_NEWNETCONF, unix.RTM_DELNETCONF:
		return max(numberOf(e.attribute(netconfHeader, netconfIndex)), 0)
	}
	return 0
}

// Replaces reports whether the event is of a route that has taken another's place.
func (e Event) Replaces() bool { return e.Type == unix.RTM_NEWROUTE && e.Flags&unix.NLM_F_REPLACE != 0 }

func (e Event) attribute(headerSize, kind int) []byte {
	return Attribute(e.Data[min(headerSize, len(e.Data)):], kind)
}

const (
	queueSize = 4 << 20
	// maxDrained bounds the datagrams that one drain reads. It is more than fit in the queue, which the kernel makes twice
	// queueSize. So a drain reads every event that came before it, and still ends during a flood.
	maxDrained = 2 * queueSize / 512
	// floodPause makes a flood of events arrive in batches, which cost far less than waking for each.
	floodPause = 50 * time.Millisecond
)

// Listener reads netlink notifications.
type Listener struct {
	file   *os.File
	socket syscall.RawConn
	mutex  sync.Mutex
	buffer []byte
	// onEvent takes an event, and reports whether the service needs to be woken.
	onEvent     func(Event) bool
	wakeService func()
}

// Listen subscribes to multicast groups of a netlink family. With allNamespaces it also gets the events of the namespaces that
// ours has IDs for. It hands each event to onEvent, one at a time, and calls wake if onEvent returned true for any event.
func Listen(family int, groups []int, allNamespaces bool, onEvent func(Event) bool, wake func()) (*Listener, error) {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, family)
	if err != nil {
		return nil, os.NewSyscallError("netlink socket", err)
	}
	l := &Listener{file: os.NewFile(uintptr(fd), "netlink"), buffer: make([]byte, 8<<10), onEvent: onEvent, wakeService: wake}
	err = unix.Bind(fd, &unix.SockaddrNetlink{Family: unix.AF_NETLINK})
	for _, group := range groups {
		err = errors.Join(err, unix.SetsockoptInt(fd, unix.SOL_NETLINK, unix.NETLINK_ADD_MEMBERSHIP, group))
	}
	if allNamespaces {
		if refusal := unix.SetsockoptInt(fd, unix.SOL_NETLINK, unix.NETLINK_LISTEN_ALL_NSID, 1); refusal != nil {
			err = errors.Join(err, fmt.Errorf("%w; events in apps' namespaces need CAP_NET_BROADCAST", refusal))
		}
	}
	GrowBuffer(fd, unix.SO_RCVBUF, queueSize)
	if err == nil {
		l.socket, err = l.file.SyscallConn()
	}
	if err != nil {
		return nil, errors.Join(os.NewSyscallError("netlink subscribe", err), l.file.Close())
	}
	go l.run(allNamespaces)
	return l, nil
}

// run reads events until the listener is closed. It pauses during a flood of events only if
// pauseInFloods is true, because only apps' namespaces can sustain a flood.
func (l *Listener) run(pauseInFloods bool) {
	const costPerEvent = time.Millisecond
	var limiter EventLimiter
	for count := 0; l.socket.Read(func(fd uintptr) bool { count = l.drain(fd); return count > 0 }) == nil; {
		if limiter.spend(time.Now(), time.Duration(count)*costPerEvent); pauseInFloods && !limiter.Ready(time.Now()) {
			time.Sleep(floodPause)
		}
	}
}

// GrowBuffer sets SO_RCVBUF or SO_SNDBUF, past the system's limit if we are allowed to.
func GrowBuffer(fd, option, size int) {
	forced := map[int]int{unix.SO_RCVBUF: unix.SO_RCVBUFFORCE, unix.SO_SNDBUF: unix.SO_SNDBUFFORCE}[option]
	if unix.SetsockoptInt(fd, unix.SOL_SOCKET, forced, size) != nil {
		_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, option, size)
	}
}

// CatchUp returns once every event so far has been handled. The kernel sends an event before it answers the request that
// caused it, so this includes all of the caller's own changes.
func (l *Listener) CatchUp() { _ = l.socket.Control(func(fd uintptr) { l.drain(fd) }) }

// HearOtherNamespaces turns the events of other namespaces off, or on again. For each of those events the kernel searches all namespace IDs.
func (l *Listener) HearOtherNamespaces(on bool) {
	_ = l.socket.Control(func(fd uintptr) {
		// This cannot be refused, as Listen has already set the same option.
		_ = unix.SetsockoptInt(int(fd), unix.SOL_NETLINK, unix.NETLINK_LISTEN_ALL_NSID, map[bool]int{true: 1}[on])
	})
}

// Close ends the subscription.
func (l *Listener) Close() { _ = l.file.Close() }

// drain hands the queued events to onEvent, and returns the number of datagrams that it has read.
func (l *Listener) drain(fd uintptr) (count int) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	mattered := false
	var control [32]byte
	for ; count < maxDrained; count++ {
		size, controlSize, _, _, err := unix.Recvmsg(int(fd), l.buffer, control[:], 0)
		event := Event{Namespace: -1}
		if errors.Is(err, unix.ENOBUFS) {
			mattered = l.onEvent(event) || mattered
			continue
		}
		if err != nil {
			break
		}
		if controlSize >= unix.CmsgLen(4) {
			event.Namespace = nativeInt32(control[unix.CmsgLen(0):])
		}
		// nftables sends many events in one datagram. The last may be cut short by the buffer.
		for rest := l.buffer[:size]; len(rest) >= unix.SizeofNlMsghdr; {
			length := min(max(nativeInt32(rest), unix.SizeofNlMsghdr), len(rest))
			event.Type, event.Flags = nativeUint16(rest[messageTypeAt:]), nativeUint16(rest[messageFlagsAt:])
			event.Sender, event.Data = binary.NativeEndian.Uint32(rest[senderAt:]), rest[unix.SizeofNlMsghdr:length]
			mattered, rest = l.onEvent(event) || mattered, rest[min((length+3)&^3, len(rest)):]
		}
	}
	if mattered {
		l.wakeService()
	}
	return count
}
