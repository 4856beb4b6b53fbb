package nft

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
)

func pad(data []byte) []byte { return append(data, make([]byte, -len(data)&3)...) }

func attr(out []byte, kind uint16, payload []byte) []byte {
	out = binary.NativeEndian.AppendUint16(out, uint16(unix.SizeofNlAttr+len(payload)))
	return pad(append(binary.NativeEndian.AppendUint16(out, kind), payload...))
}

func nest(out []byte, kind uint16, payload []byte) []byte {
	return attr(out, kind|unix.NLA_F_NESTED, payload)
}

func text(out []byte, kind uint16, value string) []byte { return attr(out, kind, []byte(value+"\x00")) }

func number(out []byte, kind uint16, value uint32) []byte {
	return attr(out, kind, binary.BigEndian.AppendUint32(nil, value))
}

func textAt(data []byte, path ...int) string {
	return unix.ByteSliceToString(kernel.Attribute(data, path...))
}

func numberAt(data []byte, path ...int) uint32 {
	if payload := kernel.Attribute(data, path...); len(payload) == 4 {
		return binary.BigEndian.Uint32(payload)
	}
	return 0
}

const genericHeaderSize = 4

// message appends a request about nftables objects.
func message(out []byte, kind, flags uint16, sequence uint32, family Family, payload []byte) []byte {
	return frame(out, unix.NFNL_SUBSYS_NFTABLES<<8|kind, flags, sequence, family, payload)
}

func frame(out []byte, kind, flags uint16, sequence uint32, family Family, payload []byte) []byte {
	out = binary.NativeEndian.AppendUint32(out, uint32(unix.SizeofNlMsghdr+genericHeaderSize+len(payload)))
	out = binary.NativeEndian.AppendUint16(binary.NativeEndian.AppendUint16(out, kind), flags|unix.NLM_F_REQUEST)
	out = binary.NativeEndian.AppendUint32(binary.NativeEndian.AppendUint32(out, sequence), 0)
	return append(append(out, byte(family), unix.NFNETLINK_V0, 0, unix.NFNL_SUBSYS_NFTABLES), payload...)
}

// socket talks to nftables. The kernel answers within the call that asks, so nothing here waits.
type socket struct {
	fd int
	// table is the name of the inet and bridge tables that the socket reads and writes. Everything in them belongs to the service.
	table string
	// port is the socket's netlink port ID, which is the sender in the events of its own transactions.
	port   uint32
	buffer []byte
	// interrupted is true if a transaction was committed during the last listing.
	interrupted bool
	// stopped makes the present exchange, and every later one, end without its remaining answers.
	stopped bool
}

func dial(table string) (*socket, error) {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, unix.NETLINK_NETFILTER)
	if err != nil {
		return nil, fmt.Errorf("open nftables (kernel option CONFIG_NF_TABLES): %w", err)
	}
	_ = unix.SetsockoptInt(fd, unix.SOL_NETLINK, unix.NETLINK_CAP_ACK, 1)
	kernel.GrowBuffer(fd, unix.SO_SNDBUF, 512<<20)
	kernel.GrowBuffer(fd, unix.SO_RCVBUF, 4<<20)
	err = unix.Bind(fd, &unix.SockaddrNetlink{Family: unix.AF_NETLINK})
	name, nameErr := unix.Getsockname(fd)
	bound, isNetlink := name.(*unix.SockaddrNetlink)
	if err != nil || !isNetlink {
		return nil, fmt.Errorf("bind to nftables: %w", errors.Join(err, nameErr, unix.Close(fd)))
	}
	return &socket{fd: fd, table: table, port: bound.Pid, buffer: make([]byte, 32<<10)}, nil
}

// exchange sends messages, and hands each answer to receive. The answer's memory is reused.
func (s *socket) exchange(messages []byte, receive func(syscall.NetlinkMessage)) (err error) {
	if err := unix.Sendto(s.fd, messages, 0, &unix.SockaddrNetlink{Family: unix.AF_NETLINK}); err != nil {
		if errors.Is(err, unix.EMSGSIZE) {
			return fmt.Errorf("a change of %d bytes needs root, or a larger net.core.wmem_max: %w", len(messages), err)
		}
		return os.NewSyscallError("send to nftables", err)
	}
	for !s.stopped {
		size, readErr := unix.Read(s.fd, s.buffer)
		if errors.Is(readErr, unix.ENOBUFS) {
			err = readErr
			continue
		}
		if readErr != nil {
			return err
		}
		answers, parseErr := syscall.ParseNetlinkMessage(s.buffer[:size])
		for _, answer := range answers {
			receive(answer)
		}
		err = errors.Join(err, parseErr)
	}
	return errStopped
}

// errorOf returns the error that an answer reports, if it does.
func errorOf(answer syscall.NetlinkMessage) error {
	if kind := answer.Header.Type; kind != unix.NLMSG_ERROR && kind != unix.NLMSG_DONE || len(answer.Data) < 4 {
		return nil
	}
	if code := -int32(binary.NativeEndian.Uint32(answer.Data)); code > 0 {
		return syscall.Errno(code)
	}
	return nil
}

// list asks for objects, and hands the attributes of each to visit.
func (s *socket) list(kind, flags uint16, family Family, filter []byte, visit func(family Family, attrs []byte)) (err error) {
	s.interrupted = false
	exchangeErr := s.exchange(message(nil, kind, flags, 0, family, filter), func(answer syscall.NetlinkMessage) {
		s.interrupted = s.interrupted || answer.Header.Flags&unix.NLM_F_DUMP_INTR != 0
		if err = errors.Join(err, errorOf(answer)); answer.Header.Type >= unix.NLMSG_MIN_TYPE && len(answer.Data) >= genericHeaderSize {
			visit(Family(answer.Data[0]), answer.Data[genericHeaderSize:])
		}
	})
	return errors.Join(err, exchangeErr)
}
