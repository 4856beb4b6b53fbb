package neighbour

import (
	"fmt"
	"net"
	"slices"

	"github.com/mdlayher/packet"
	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/pkg/config"
)

// Pattern matches a packet that has all of its fields.
type Pattern []Field

// Field is the bytes that a packet must have at an offset from the start of its network header.
type Field struct {
	Offset int
	Value  []byte
	// PastIPv4 counts the offset from the end of the IPv4 header instead.
	PastIPv4 bool
}

// MaxPacket is the most bytes of a packet that a filter passes.
const MaxPacket = 4096

// Listen opens a packet socket on a link for one EtherType. It receives the packets that match any of the patterns.
func Listen(index int, name string, etherType int, patterns ...Pattern) (*packet.Conn, error) {
	filter, err := bpf.Assemble(slices.Concat(arrivedOn(index), Compile(patterns)))
	if err != nil {
		return nil, fmt.Errorf("assemble a socket filter: %w", err)
	}
	return packet.Listen(&net.Interface{Index: index, Name: name}, packet.Datagram, etherType, &packet.Config{Filter: filter})
}

// arrivedOn starts a socket filter that drops the frames of other LANs. A packet socket on a VLAN's parent also gets the frames of the
// VLAN, and those with an unknown tag, which are from other LANs.
func arrivedOn(index int) []bpf.Instruction {
	return []bpf.Instruction{
		bpf.LoadExtension{Num: bpf.ExtInterfaceIndex},
		bpf.JumpIf{Cond: bpf.JumpNotEqual, Val: uint32(index), SkipTrue: 2},
		bpf.LoadExtension{Num: bpf.ExtType},
		bpf.JumpIf{Cond: bpf.JumpNotEqual, Val: unix.PACKET_OTHERHOST, SkipTrue: 1},
		bpf.RetConstant{},
	}
}

// Compile returns a socket filter that passes what matches any of the patterns.
func Compile(patterns []Pattern) []bpf.Instruction {
	program := []bpf.Instruction{bpf.LoadMemShift{}} // Sets X to the length of an IPv4 header.
	for _, p := range patterns {
		// The tests are built backwards. Each is put in front of the others, and jumps over them if it fails.
		tests := []bpf.Instruction{bpf.RetConstant{Val: MaxPacket}}
		for _, f := range slices.Backward(p) {
			for i, value := range slices.Backward(f.Value) {
				var load bpf.Instruction = bpf.LoadAbsolute{Off: uint32(f.Offset + i), Size: 1}
				if f.PastIPv4 {
					load = bpf.LoadIndirect{Off: uint32(f.Offset + i), Size: 1}
				}
				tests = append([]bpf.Instruction{load, bpf.JumpIf{Cond: bpf.JumpNotEqual, Val: uint32(value), SkipTrue: uint8(len(tests))}}, tests...)
			}
		}
		program = append(program, tests...)
	}
	return append(program, bpf.RetConstant{})
}

// SenderMAC returns the sender of a frame that a packet socket has received.
func SenderMAC(from net.Addr) (mac config.MAC) {
	if sender, isFrame := from.(*packet.Addr); isFrame {
		copy(mac[:], sender.HardwareAddr)
	}
	return mac
}
