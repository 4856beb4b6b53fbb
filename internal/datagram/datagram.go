// Package datagram is a UDP socket for the DNS forwarder, which opens one for each query.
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
	if link != "" {
		err = os.NewSyscallError("bind to "+link, unix.BindToDevice(fd, link))
	}
	if err == nil {
		err = attach(fd)
	}
	if err != nil {
		_ = unix.Close(fd)
		return nil, err
	}
	s := &Socket{file: os.NewFile(uintptr(fd), "udp")}
	s.raw, err = s.file.SyscallConn()
	return s, err
}

// Close ends the socket, and a Receive that waits on it.
func (s *Socket) Close() error { return s.file.Close() }

// Send sends a datagram, or drops it if the socket's buffer is full. A dialled socket needs no address.
func (s *Socket) Send(data []byte, to netip.AddrPort) error {
	var errno unix.Errno
	err := s.raw.Control(func(fd uintptr) {
		var peer *sockaddr
		address, size := encode(to)
		if size > 0 {
			peer = &address
		}
		_, _, errno = unix.RawSyscall6(unix.SYS_SENDTO, fd, uintptr(unsafe.Pointer(unsafe.SliceData(data))), uintptr(len(data)), 0, uintptr(unsafe.Pointer(peer)), size)
	})
	if errno != 0 {
		return os.NewSyscallError("write", errno)
	}
	return err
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
		var from sockaddr
		fromSize := uint32(len(from))
		size, _, errno := unix.RawSyscall6(unix.SYS_RECVFROM, fd, uintptr(unsafe.Pointer(buffer)), maxSize, 0, uintptr(unsafe.Pointer(&from)), uintptr(unsafe.Pointer(&fromSize)))
		switch errno {
		case unix.EAGAIN:
			return false
		case 0:
			done = !handle(buffer[:size:size], from.decode())
		default:
			done, failure = true, os.NewSyscallError("read", errno)
		}
		return true
	}
	_ = s.file.SetReadDeadline(deadline) // It fails only on a closed socket, and then so does Read.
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
