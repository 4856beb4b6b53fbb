package kernel

import (
	"encoding/binary"
	"math"
	"os"
	"slices"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/model/reserved"
)

// Filter is a socket filter for a [Listener]. What it drops costs us nothing, and cannot make the
// socket's queue overflow.
type Filter []bpf.Instruction

// The offsets of fields in struct nlmsghdr, and in the struct rtmsg or ndmsg that follows.
const (
	messageTypeAt, messageFlagsAt, senderAt = 4, 6, 12

	prefixLengthAt, tableAt, routeProtocolAt = unix.SizeofNlMsghdr + 1, unix.SizeofNlMsghdr + 4, unix.SizeofNlMsghdr + 5
	neighbourStateAt                         = unix.SizeofNlMsghdr + 8
)

var (
	pass = Filter{bpf.RetConstant{Val: math.MaxUint32}}
	drop = Filter{bpf.RetConstant{}}
)

// when runs a part of a filter only if a field passes a test. Netlink's numbers are in the host's
// byte order, and a filter reads them in the network's.
func when(offset uint32, size int, test bpf.JumpTest, value uint32, then Filter) Filter {
	switch size {
	case 2:
		value = uint32(binary.BigEndian.Uint16(binary.NativeEndian.AppendUint16(nil, uint16(value))))
	case 4:
		value = asLoaded(value)
	}
	return append(Filter{bpf.LoadAbsolute{Off: offset, Size: size}, bpf.JumpIf{Cond: test, Val: value, SkipFalse: uint8(len(then))}}, then...)
}

// asLoaded returns what a filter reads from a 32-bit field that has this value.
func asLoaded(value uint32) uint32 {
	return binary.BigEndian.Uint32(binary.NativeEndian.AppendUint32(nil, value))
}

// passRules passes the events of the routing rules in which some bits of an attribute have a value.
func passRules(attribute uint32, size int, mask, value uint32) Filter {
	return Filter{
		bpf.LoadConstant{Dst: bpf.RegA, Val: unix.SizeofNlMsghdr + unix.SizeofRtMsg}, bpf.LoadConstant{Dst: bpf.RegX, Val: attribute},
		bpf.LoadExtension{Num: bpf.ExtNetlinkAttr}, bpf.TAX{}, bpf.LoadIndirect{Off: unix.SizeofNlAttr, Size: size},
		bpf.ALUOpConstant{Op: bpf.ALUOpAnd, Val: mask}, bpf.JumpIf{Cond: bpf.JumpEqual, Val: value, SkipFalse: 1}, pass[0],
	}
}

func onMessages(then Filter, types ...uint32) (f Filter) {
	for _, kind := range types {
		f = append(f, when(messageTypeAt, 2, bpf.JumpEqual, kind, then)...)
	}
	return f
}

// NotFrom drops the events that the requests of one netlink port have caused.
func NotFrom(port uint32) Filter {
	return append(when(senderAt, 4, bpf.JumpEqual, port, drop), pass...)
}

// Filter returns a socket filter that drops the events of other programs' routes and rules, and of learnt neighbours.
func (s Subscription) Filter() Filter {
	// Any replacement passes: when another program's route replaces one of ours, the only event is about the new route.
	routes := slices.Concat(when(routeProtocolAt, 1, bpf.JumpEqual, uint32(s.protocol), pass), when(messageFlagsAt, 2, bpf.JumpBitsSet, unix.NLM_F_REPLACE, pass))
	if s.ports {
		routes = slices.Concat(routes, when(tableAt, 1, bpf.JumpNotEqual, unix.RT_TABLE_MAIN, drop), when(prefixLengthAt, 1, bpf.JumpEqual, 0, pass),
			when(routeProtocolAt, 1, bpf.JumpEqual, unix.RTPROT_KERNEL, pass), when(routeProtocolAt, 1, bpf.JumpEqual, unix.RTPROT_RA, pass))
	}
	rules := passRules(unix.FRA_PROTOCOL, 1, math.MaxUint8, uint32(s.protocol))
	if !s.ports {
		// The priorities of zedrouter's tree of rules differ only in their lowest byte.
		rules = append(rules, passRules(unix.FRA_PRIORITY, 4, asLoaded(^uint32(0xff)), asLoaded(reserved.TreeEndPriority&^0xff))...)
	}
	var links Filter
	if s.noAppLinks {
		lowest := binary.BigEndian.Uint32([]byte(reserved.AppLink(0)))
		links = onMessages(Filter{
			bpf.LoadConstant{Dst: bpf.RegA, Val: unix.SizeofNlMsghdr + unix.SizeofIfInfomsg}, bpf.LoadConstant{Dst: bpf.RegX, Val: unix.IFLA_IFNAME},
			bpf.LoadExtension{Num: bpf.ExtNetlinkAttr}, bpf.TAX{}, bpf.LoadIndirect{Off: unix.SizeofNlAttr, Size: 4},
			bpf.ALUOpConstant{Op: bpf.ALUOpSub, Val: lowest}, bpf.JumpIf{Cond: bpf.JumpGreaterThan, Val: 9, SkipTrue: 1}, drop[0], pass[0],
		}, unix.RTM_NEWLINK, unix.RTM_DELLINK)
	}
	return slices.Concat(links,
		onMessages(slices.Concat(routes, drop), unix.RTM_NEWROUTE, unix.RTM_DELROUTE),
		onMessages(slices.Concat(rules, drop), unix.RTM_NEWRULE, unix.RTM_DELRULE),
		onMessages(when(neighbourStateAt, 2, bpf.JumpBitsNotSet, unix.NUD_PERMANENT|unix.NUD_NOARP, drop), unix.RTM_NEWNEIGH),
		pass)
}

// Attach makes the kernel apply a filter to the events from now on.
func (l *Listener) Attach(f Filter) error {
	raw, err := bpf.Assemble(f)
	if err != nil {
		return err
	}
	program := make([]unix.SockFilter, len(raw))
	for i, step := range raw {
		program[i] = unix.SockFilter{Code: step.Op, Jt: step.Jt, Jf: step.Jf, K: step.K}
	}
	if controlErr := l.socket.Control(func(fd uintptr) {
		err = unix.SetsockoptSockFprog(int(fd), unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, &unix.SockFprog{Len: uint16(len(program)), Filter: &program[0]})
	}); controlErr != nil {
		return controlErr
	}
	return os.NewSyscallError("attach a socket filter", err)
}
