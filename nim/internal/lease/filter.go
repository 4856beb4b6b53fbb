package lease

import (
	"slices"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
)

// pattern matches a packet that has all of its fields.
type pattern []field

// field is the bytes that a packet must have at an offset from the start of its network header.
type field struct {
	offset int
	value  []byte
	// pastIPv4 counts the offset from the end of the IPv4 header instead.
	pastIPv4 bool
}

// arrivedOn starts a socket filter. A packet socket on a VLAN's parent also gets the frames of the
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

// compile returns a socket filter that passes what matches any of the patterns.
func compile(patterns []pattern) []bpf.Instruction {
	program := []bpf.Instruction{bpf.LoadMemShift{}} // Sets X to the length of an IPv4 header.
	for _, p := range patterns {
		// Each test goes before those so far, and skips them if it fails.
		tests := []bpf.Instruction{bpf.RetConstant{Val: largestPacket}}
		for _, f := range slices.Backward(p) {
			for i, value := range slices.Backward(f.value) {
				var load bpf.Instruction = bpf.LoadAbsolute{Off: uint32(f.offset + i), Size: 1}
				if f.pastIPv4 {
					load = bpf.LoadIndirect{Off: uint32(f.offset + i), Size: 1}
				}
				tests = append([]bpf.Instruction{load, bpf.JumpIf{Cond: bpf.JumpNotEqual, Val: uint32(value), SkipTrue: uint8(len(tests))}}, tests...)
			}
		}
		program = append(program, tests...)
	}
	return append(program, bpf.RetConstant{})
}
