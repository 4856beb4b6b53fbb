// Package datagram is a UDP socket for the DNS forwarder, whose every query has a port of its own.
//
// It differs from package net in three ways. Sending never waits, so one peer that takes no packets
// cannot hold up the replies to others. A socket that waits has no buffer. And as no call blocks,
// none goes through the scheduler, whose monitor thread would otherwise be woken for each packet.
package datagram

import (
	"encoding/binary"
	"errors"
	"net/netip"
	"os"
	"sync"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	// maxSize is the most that is read of a datagram.
	maxSize = 4096
	// listenBuffer has room for some thousand queries. It costs memory only while they wait.
	listenBuffer = 2 << 20
)

var buffers = sync.Pool{New: func() any { return new([maxSize]byte) }}

// Socket is a UDP socket. Any goroutine may use it.
type Socket struct {
	file *os.File
	raw  syscall.RawConn
	// closing keeps fd open while it is held for reading. It is -1 once closed.
	closing sync.RWMutex
	fd      int
}

// Listen opens a socket on an address of a link. It shares the port with a socket that listens on
// all addresses, if that allows it, and then gets the packets for its own address.
func Listen(link string, local netip.AddrPort) (*Socket, error) {
	return open(link, local.Addr(), func(fd int) error {
		if err := unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1); err != nil {
			return os.NewSyscallError("setsockopt", err)
		}
		if unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, listenBuffer) != nil {
			_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUF, listenBuffer) // Without real root, as much as is allowed.
		}
		return withAddress("bind", unix.SYS_BIND, fd, local)
	})
}

// Dial opens a socket with a random port that hears only one peer. The link and the source may be unset.
func Dial(link string, source netip.Addr, peer netip.AddrPort) (*Socket, error) {
	return open(link, peer.Addr(), func(fd int) error {
		if source.IsValid() {
			if err := withAddress("bind", unix.SYS_BIND, fd, netip.AddrPortFrom(source, 0)); err != nil {
				return err
			}
		}
		return withAddress("connect", unix.SYS_CONNECT, fd, peer)
	})
}

func open(link string, version netip.Addr, attach func(fd int) error) (*Socket, error) {
	family := unix.AF_INET6
	if version.Is4() {
		family = unix.AF_INET
	}
	fd, err := unix.Socket(family, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return nil, os.NewSyscallError("socket", err)
	}
	if family == unix.AF_INET6 {
		// The kernel takes a moment to make a new IPv6 address its own.
		_ = unix.SetsockoptInt(fd, unix.IPPROTO_IPV6, unix.IPV6_FREEBIND, 1)
	}
	if err = bindToLink(fd, link); err == nil {
		err = attach(fd)
	}
	if err != nil {
		_ = unix.Close(fd)
		return nil, err
	}
	s := &Socket{file: os.NewFile(uintptr(fd), "udp"), fd: fd}
	s.raw, err = s.file.SyscallConn()
	return s, err
}

// use calls do with the descriptor, unless the socket is closed. Unlike [syscall.RawConn], it allocates nothing.
func (s *Socket) use(do func(fd int) error) error {
	s.closing.RLock()
	defer s.closing.RUnlock()
	if s.fd < 0 {
		return os.ErrClosed
	}
	return do(s.fd)
}

// Disconnect gives up the port of a dialled socket, which then hears nothing.
func (s *Socket) Disconnect() error {
	return s.use(func(fd int) error {
		var unspecified sockaddr
		if _, _, errno := unix.RawSyscall(unix.SYS_CONNECT, uintptr(fd), uintptr(unsafe.Pointer(&unspecified)), uintptr(len(unspecified))); errno != 0 {
			return os.NewSyscallError("disconnect", errno)
		}
		return nil
	})
}

// Reconnect gives a disconnected socket a new random port. The kernel has kept its source address, but not its link.
func (s *Socket) Reconnect(link string, peer netip.AddrPort) error {
	return s.use(func(fd int) error {
		if err := bindToLink(fd, link); err != nil {
			return err
		}
		return withAddress("connect", unix.SYS_CONNECT, fd, peer)
	})
}

func bindToLink(fd int, link string) error {
	if link == "" {
		return nil
	}
	_, _, errno := unix.RawSyscall6(unix.SYS_SETSOCKOPT, uintptr(fd), unix.SOL_SOCKET, unix.SO_BINDTODEVICE, uintptr(unsafe.Pointer(unsafe.StringData(link))), uintptr(len(link)), 0)
	if errno != 0 {
		return os.NewSyscallError("bind to "+link, errno)
	}
	return nil
}

// SetDeadline sets when a wait ends. It fails only on a closed socket, where nothing waits.
func (s *Socket) SetDeadline(deadline time.Time) { _ = s.file.SetReadDeadline(deadline) }

// Waiter returns a function that waits and reads nothing. It asks done at once, and whenever a datagram
// or an error arrives. It also returns at the deadline that was last set, and when the socket is closed.
func (s *Socket) Waiter(done func() bool) (wait func()) {
	ask := func(uintptr) bool { return done() }
	return func() { _ = s.raw.Read(ask) }
}

// Close ends the socket, and a Receive that waits on it.
func (s *Socket) Close() error {
	s.closing.Lock()
	s.fd = -1
	s.closing.Unlock()
	return s.file.Close()
}

// Send sends a datagram, or drops it if the socket's buffer is full. A dialled socket needs no address.
func (s *Socket) Send(data []byte, to netip.AddrPort) error {
	return s.use(func(fd int) error {
		var peer *sockaddr
		address, size := encode(to)
		if size > 0 {
			peer = &address
		}
		_, _, errno := unix.RawSyscall6(unix.SYS_SENDTO, uintptr(fd), uintptr(unsafe.Pointer(unsafe.SliceData(data))), uintptr(len(data)), 0, uintptr(unsafe.Pointer(peer)), size)
		if errno != 0 {
			return os.NewSyscallError("write", errno)
		}
		return nil
	})
}

// Poll hands handle the datagram that is next in the queue, if there is one. It
// does not wait. The bytes are valid only during the call.
func (s *Socket) Poll(handle func(data []byte)) error {
	buffer := buffers.Get().(*[maxSize]byte)
	defer buffers.Put(buffer)
	size := 0
	err := s.use(func(fd int) (err error) {
		size, _, err = receive(uintptr(fd), buffer)
		return err
	})
	if err == nil {
		handle(buffer[:size:size])
	} else if errors.Is(err, unix.EAGAIN) {
		return nil
	}
	return err
}

// receive returns a bare EAGAIN if there is no datagram.
func receive(fd uintptr, buffer *[maxSize]byte) (size int, from netip.AddrPort, err error) {
	var sender sockaddr
	senderSize := uint32(len(sender))
	got, _, errno := unix.RawSyscall6(unix.SYS_RECVFROM, fd, uintptr(unsafe.Pointer(buffer)), maxSize, 0, uintptr(unsafe.Pointer(&sender)), uintptr(unsafe.Pointer(&senderSize)))
	switch errno {
	case 0:
		return int(got), sender.decode(), nil
	case unix.EAGAIN:
		return 0, from, unix.EAGAIN
	}
	return 0, from, os.NewSyscallError("read", errno)
}

// Receive hands datagrams to handle until that returns false, the deadline passes or the socket
// fails. A zero deadline is none. The bytes are valid only during the call.
func (s *Socket) Receive(deadline time.Time, handle func(data []byte, from netip.AddrPort) (more bool)) error {
	var failure error
	done := false
	// read returns false to wait. It takes one datagram at a time, so that a flood cannot keep Close waiting.
	read := func(fd uintptr) bool {
		buffer := buffers.Get().(*[maxSize]byte)
		defer buffers.Put(buffer)
		switch size, from, err := receive(fd, buffer); {
		case err == nil:
			done = !handle(buffer[:size:size], from)
		case errors.Is(err, unix.EAGAIN):
			return false
		default:
			done, failure = true, err
		}
		return true
	}
	s.SetDeadline(deadline)
	for !done {
		if err := s.raw.Read(read); errors.Is(err, os.ErrDeadlineExceeded) {
			return err
		} else if err != nil {
			return os.ErrClosed
		}
	}
	return failure
}

// Congested reports whether more than half of the receive buffer is in use.
func (s *Socket) Congested() bool {
	var memory [unix.SK_MEMINFO_VARS]uint32
	_ = s.raw.Control(func(fd uintptr) {
		size := uint32(unsafe.Sizeof(memory))
		_, _, _ = unix.RawSyscall6(unix.SYS_GETSOCKOPT, fd, unix.SOL_SOCKET, unix.SO_MEMINFO, uintptr(unsafe.Pointer(&memory)), uintptr(unsafe.Pointer(&size)), 0)
	})
	return memory[unix.SK_MEMINFO_RMEM_ALLOC] > memory[unix.SK_MEMINFO_RCVBUF]/2
}

// sockaddr is a struct sockaddr_in or sockaddr_in6. The socket's link gives a link-local address its scope.
type sockaddr [unix.SizeofSockaddrInet6]byte

func encode(a netip.AddrPort) (address sockaddr, size uintptr) {
	binary.BigEndian.PutUint16(address[2:], a.Port())
	switch ip := a.Addr(); {
	case ip.Is4():
		binary.NativeEndian.PutUint16(address[:], unix.AF_INET)
		*(*[4]byte)(address[4:]) = ip.As4()
		return address, unix.SizeofSockaddrInet4
	case ip.Is6():
		binary.NativeEndian.PutUint16(address[:], unix.AF_INET6)
		*(*[16]byte)(address[8:]) = ip.As16()
		return address, unix.SizeofSockaddrInet6
	}
	return address, 0
}

func (a *sockaddr) decode() netip.AddrPort {
	ip := netip.AddrFrom16([16]byte(a[8:]))
	if binary.NativeEndian.Uint16(a[:]) == unix.AF_INET {
		ip = netip.AddrFrom4([4]byte(a[4:]))
	}
	return netip.AddrPortFrom(ip, binary.BigEndian.Uint16(a[2:]))
}

func withAddress(name string, call uintptr, fd int, a netip.AddrPort) error {
	address, size := encode(a)
	if _, _, errno := unix.RawSyscall(call, uintptr(fd), uintptr(unsafe.Pointer(&address)), size); errno != 0 {
		return os.NewSyscallError(name, errno)
	}
	return nil
}
