package capture

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"os"
	"slices"
	"time"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
)

const (
	queueSize = 8 << 20
	// maxRanges keeps a socket filter within the memory that the kernel allows a socket by default.
	maxRanges = 128
)

// socket is one packet socket for all of a target's links, which keeps their frames in order.
type socket struct {
	fd              int
	bareIP          bool
	buffer, control []byte
}

// openSocket returns a socket that receives nothing yet. With bareIP the kernel removes the link's header, if there is any.
func openSocket(bareIP bool) (*socket, error) {
	kind := unix.SOCK_RAW
	if bareIP {
		kind = unix.SOCK_DGRAM
	}
	fd, err := unix.Socket(unix.AF_PACKET, kind|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return nil, fmt.Errorf("open a packet socket, which needs root: %w", err)
	}
	kernel.GrowBuffer(fd, unix.SO_RCVBUF, queueSize)
	if err := errors.Join(unix.SetsockoptInt(fd, unix.SOL_PACKET, unix.PACKET_AUXDATA, 1), unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_TIMESTAMP, 1)); err != nil {
		return nil, errors.Join(os.NewSyscallError("setsockopt", err), unix.Close(fd))
	}
	return &socket{fd: fd, bareIP: bareIP, buffer: make([]byte, snapLength-tagSize), control: make([]byte, 128)}, nil
}

// listen makes the socket receive the frames of these taps, which are keyed by the link's index. It may receive other frames too.
func (s *socket) listen(taps map[int]tap) error {
	program, err := bpf.Assemble(filterFor(taps))
	if err != nil {
		return err
	}
	filter := make([]unix.SockFilter, len(program))
	for i, step := range program {
		filter[i] = unix.SockFilter{Code: step.Op, Jt: step.Jt, Jf: step.Jf, K: step.K}
	}
	if err := unix.SetsockoptSockFprog(s.fd, unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, &unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}); err != nil {
		return os.NewSyscallError("attach a socket filter", err)
	}
	// A socket that is bound to one link costs the other links nothing.
	address := unix.SockaddrLinklayer{Protocol: binary.NativeEndian.Uint16(binary.BigEndian.AppendUint16(nil, unix.ETH_P_ALL))}
	for index := range taps {
		if len(taps) == 1 {
			address.Ifindex = index
		}
	}
	return os.NewSyscallError("bind", kernel.IgnoreAbsent(unix.Bind(s.fd, &address)))
}

// filterFor returns a socket filter that passes the taps' frames. With very many links it passes some other links' frames too.
func filterFor(taps map[int]tap) []bpf.Instruction {
	var whenSent, whenReceived []int
	for index, t := range taps {
		if t.direction != received {
			whenSent = append(whenSent, index)
		}
		if t.direction != sent {
			whenReceived = append(whenReceived, index)
		}
	}
	ofSent := passLinks(whenSent)
	return slices.Concat([]bpf.Instruction{
		bpf.LoadExtension{Num: bpf.ExtType},
		bpf.JumpIf{Cond: bpf.JumpEqual, Val: unix.PACKET_OUTGOING, SkipTrue: 1},
		bpf.Jump{Skip: uint32(len(ofSent))},
	}, ofSent, passLinks(whenReceived))
}

func passLinks(indexes []int) []bpf.Instruction {
	var ranges [][2]int
	for _, index := range slices.Sorted(slices.Values(indexes)) {
		if last := len(ranges) - 1; last >= 0 && (ranges[last][1] == index-1 || len(ranges) == maxRanges) {
			ranges[last][1] = index
		} else {
			ranges = append(ranges, [2]int{index, index})
		}
	}
	program := []bpf.Instruction{bpf.LoadExtension{Num: bpf.ExtInterfaceIndex}}
	for _, r := range ranges {
		program = append(program,
			bpf.JumpIf{Cond: bpf.JumpGreaterOrEqual, Val: uint32(r[0]), SkipFalse: 2},
			bpf.JumpIf{Cond: bpf.JumpGreaterThan, Val: uint32(r[1]), SkipTrue: 1},
			bpf.RetConstant{Val: math.MaxInt32})
	}
	return append(program, bpf.RetConstant{})
}

// read returns the next frame, which is valid until the next call, or false if no frame is waiting.
func (s *socket) read() (frame, bool, error) {
	size, controlSize, _, from, err := unix.Recvmsg(s.fd, s.buffer, s.control, unix.MSG_TRUNC)
	if errors.Is(err, unix.ENETDOWN) {
		// The kernel reports once that the link has gone down, ahead of the frames that wait. The link may come up again.
		return s.read()
	}
	address, isFrame := from.(*unix.SockaddrLinklayer)
	if errors.Is(err, unix.EAGAIN) {
		return frame{}, false, nil
	} else if err != nil || !isFrame {
		return frame{}, false, os.NewSyscallError("recvmsg", err)
	}
	kept := min(size, len(s.buffer))
	f := frame{link: address.Ifindex, sent: address.Pkttype == unix.PACKET_OUTGOING, data: s.buffer[:kept], cut: size - kept, bareIP: s.bareIP}
	for rest := s.control[:controlSize]; len(rest) > 0; {
		var header unix.Cmsghdr
		var data []byte
		if header, data, rest, err = unix.ParseOneSocketControlMessage(rest); err != nil {
			return f, false, err
		}
		var when unix.Timeval
		if header.Level == unix.SOL_PACKET {
			f.tag = tagIn(data)
		} else if _, err := binary.Decode(data, binary.NativeEndian, &when); err == nil {
			f.time = time.Unix(when.Unix())
		}
	}
	return f, true, nil
}

// tagIn returns the VLAN tag in a struct tpacket_auxdata.
func tagIn(auxiliary []byte) (tag [tagSize]byte) {
	const controlAt, protocolAt = 16, 18
	if binary.NativeEndian.Uint32(auxiliary)&unix.TP_STATUS_VLAN_VALID != 0 {
		binary.BigEndian.PutUint16(tag[:], binary.NativeEndian.Uint16(auxiliary[protocolAt:]))
		binary.BigEndian.PutUint16(tag[2:], binary.NativeEndian.Uint16(auxiliary[controlAt:]))
	}
	return tag
}

// lost returns the number of frames that have found the socket's queue full since the last call.
func (s *socket) lost() uint64 {
	statistics, err := unix.GetsockoptTpacketStats(s.fd, unix.SOL_PACKET, unix.PACKET_STATISTICS)
	if err != nil {
		return 0
	}
	return uint64(statistics.Drops)
}
