// Package datagram is a UDP socket for the DNS forwarder, which uses a new source port for each query.
//
// It differs from package net in three ways. Sending never blocks, so a peer that accepts no packets cannot delay the
// replies to others. A waiting socket holds no read buffer. And its system calls bypass the Go scheduler, whose
// monitor thread would otherwise be woken for each packet.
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

	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
)

const (
	// maxSize is the number of bytes at which a received datagram is truncated.
	maxSize = 4096
	// listenBuffer is a receive buffer for some thousands of queries. It uses memory only while they are queued.
	listenBuffer = 2 << 20
)

var buffers = sync.Pool{New: func() any { return new([maxSize]byte) }}

// Socket is a UDP socket. Any goroutine may use it.
type Socket struct {
	file *os.File
	raw  syscall.RawConn
	// A read lock on closing keeps fd open. Close sets fd to -1.
	closing sync.RWMutex
	fd      int
}

// Listen opens a socket on an address of a link. It can share the port with a wildcard socket that has SO_REUSEADDR,
// and then gets the packets for its own address.
func Listen(link string, local netip.AddrPort) (*Socket, error) {
	return open(link, local.Addr(), func(fd int) error {
		if err := unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1); err != nil {
			return os.NewSyscallError("setsockopt", err)
		}
		kernel.GrowBuffer(fd, unix.SO_RCVBUF, listenBuffer)
		return withAddress("bind", unix.SYS_BIND, fd, local)
	})
}

// Dial opens a socket with a random port, connected to one peer. The link and the source may be unset.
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

func open(link string, address netip.Addr, attach func(fd int) error) (*Socket, error) {
	family := kernel.FamilyOf(address)
	fd, err := unix.Socket(family, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return nil, os.NewSyscallError("socket", err)
	}
	if family == unix.AF_INET6 {
		// A new IPv6 address is tentative for a moment, and could not be bound otherwise.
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

// Disconnect releases the port of a socket from [Dial], which then receives nothing.
func (s *Socket) Disconnect() error {
	return s.use(func(fd int) error { return withAddress("disconnect", unix.SYS_CONNECT, fd, netip.AddrPort{}) })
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
	_, _, errno := unix.RawSyscall6(unix.SYS_SETSOCKOPT, uintptr(fd), unix.SOL_SOCKET, unix.SO_BINDTODEVICE,
		uintptr(unsafe.Pointer(unsafe.StringData(link))), uintptr(len(link)), 0)
	if errno != 0 {
		return os.NewSyscallError("bind to "+link, errno)
	}
	return nil
}

// SetDeadline sets the read deadline. It does nothing on a closed socket.
func (s *Socket) SetDeadline(deadline time.Time) { _ = s.file.SetReadDeadline(deadline) }

// Waiter returns a function that blocks, without reading, until done returns true, the deadline passes or the socket is
// closed. It calls done at once, and again whenever a datagram or an error arrives.
func (s *Socket) Waiter(done func() bool) (wait func()) {
	ask := func(uintptr) bool { return done() }
	return func() { _ = s.raw.Read(ask) }
}

// Close closes the socket, which ends any Receive.
func (s *Socket) Close() error {
	s.closing.Lock()
	s.fd = -1
	s.closing.Unlock()
	return s.file.Close()
}

// Send sends a datagram, or drops it if the socket's buffer is full. A connected socket needs no address.
func (s *Socket) Send(data []byte, to netip.AddrPort) error {
	return s.use(func(fd int) error {
		var peer *sockaddr
		if to.IsValid() {
			peer = new(encode(to))
		}
		_, _, errno := unix.RawSyscall6(unix.SYS_SENDTO, uintptr(fd), uintptr(unsafe.Pointer(unsafe.SliceData(data))), uintptr(len(data)), 0,
			uintptr(unsafe.Pointer(peer)), unix.SizeofSockaddrInet6)
		if errno != 0 {
			return os.NewSyscallError("write", errno)
		}
		return nil
	})
}

// Handler is called with a datagram, whose bytes are valid only during the call. It reports whether it wants more.
type Handler func(data []byte, from netip.AddrPort) (more bool)

// Poll calls handle with the next queued datagram, if there is one. It does not block.
func (s *Socket) Poll(handle Handler) error {
	buffer := buffers.Get().(*[maxSize]byte)
	defer buffers.Put(buffer)
	size, from := 0, netip.AddrPort{}
	err := s.use(func(fd int) (err error) {
		size, from, err = receive(uintptr(fd), buffer)
		return err
	})
	if err == nil {
		handle(buffer[:size:size], from)
	} else if errors.Is(err, unix.EAGAIN) {
		return nil
	}
	return err
}

// receive reads one datagram without blocking. It returns an unwrapped EAGAIN if none is queued.
func receive(fd uintptr, buffer *[maxSize]byte) (size int, from netip.AddrPort, err error) {
	var sender sockaddr
	senderSize := uint32(len(sender))
	got, _, errno := unix.RawSyscall6(unix.SYS_RECVFROM, fd, uintptr(unsafe.Pointer(buffer)), maxSize, 0,
		uintptr(unsafe.Pointer(&sender)), uintptr(unsafe.Pointer(&senderSize)))
	switch errno {
	case 0:
		return int(got), sender.decode(), nil
	case unix.EAGAIN:
		return 0, from, unix.EAGAIN
	}
	return 0, from, os.NewSyscallError("read", errno)
}

// Receive calls handle for each datagram until handle returns false, the deadline passes or the socket fails. A
// zero deadline means no timeout.
func (s *Socket) Receive(deadline time.Time, handle Handler) error {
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

// encode converts an address to a sockaddr, with AF_UNSPEC for the zero address. The kernel accepts the size of
// a sockaddr_in6 for every family.
func encode(a netip.AddrPort) (address sockaddr) {
	binary.BigEndian.PutUint16(address[2:], a.Port())
	switch ip := a.Addr(); {
	case ip.Is4():
		binary.NativeEndian.PutUint16(address[:], unix.AF_INET)
		*(*[4]byte)(address[4:]) = ip.As4()
	case ip.Is6():
		binary.NativeEndian.PutUint16(address[:], unix.AF_INET6)
		*(*[16]byte)(address[8:]) = ip.As16()
	}
	return address
}

func (a *sockaddr) decode() netip.AddrPort {
	ip := netip.AddrFrom16([16]byte(a[8:]))
	if binary.NativeEndian.Uint16(a[:]) == unix.AF_INET {
		ip = netip.AddrFrom4([4]byte(a[4:]))
	}
	return netip.AddrPortFrom(ip, binary.BigEndian.Uint16(a[2:]))
}

// withAddress makes a system call that takes a socket address: bind or connect.
func withAddress(name string, call uintptr, fd int, a netip.AddrPort) error {
	address := encode(a)
	if _, _, errno := unix.RawSyscall(call, uintptr(fd), uintptr(unsafe.Pointer(&address)), uintptr(len(address))); errno != 0 {
		return os.NewSyscallError(name, errno)
	}
	return nil
}
