package hostfirewall

import (
	"encoding/binary"
	"slices"
)

// The matches and targets of iptables. Both of its back ends give them to the kernel as the C structs of linux/netfilter/xt_*.h.

// cStruct is such a struct. Fields past its end read as zero.
type cStruct []byte

func (s cStruct) bytes(offset, size int) []byte {
	if offset+size > len(s) {
		return make([]byte, size)
	}
	return s[offset : offset+size]
}

func (s cStruct) u8(offset int) byte    { return s.bytes(offset, 1)[0] }
func (s cStruct) u16(offset int) uint16 { return binary.NativeEndian.Uint16(s.bytes(offset, 2)) }
func (s cStruct) u32(offset int) uint32 { return binary.NativeEndian.Uint32(s.bytes(offset, 4)) }

func xtablesMatch(name string, revision int, info cStruct, p *Packet) match {
	switch {
	case name == "comment":
		return yes
	case name == "state":
		return matchIf(info.u32(0)&p.state() != 0)
	case name == "conntrack" && revision >= 2:
		return conntrackMatch(info, p)
	case name == "udp":
		return portsMatch(info, info.u8(8), p)
	case name == "tcp":
		const invertFlags = 4
		return min(portsMatch(info, info.u8(11), p), matchIf(p.tcpFlags()&info.u8(9) == info.u8(10)).invertedIf(info.u8(11)&invertFlags != 0),
			choose(info.u8(8) == 0, yes, maybe))
	case name == "multiport" && revision == 1:
		return multiportMatch(info, p)
	case name == "mark" && revision == 1:
		return matchIf(info.u32(0) == 0).invertedIf(info.u8(8) != 0)
	case name == "devgroup":
		return min(groupMatch(info.u32(0), info.u32(4), info.u32(8), p.In), groupMatch(info.u32(0)>>2, info.u32(12), info.u32(16), p.Out))
	case name == "physdev":
		const isBridged = 4
		if inverted, tests := info.u8(64), info.u8(65); tests == isBridged || !p.bridged() && inverted == 0 {
			return matchIf(p.bridged()).invertedIf(inverted != 0)
		}
	}
	return maybe
}

func conntrackMatch(info cStruct, p *Packet) match {
	const testsState, stateAlias, dnatState = 1, 1 << 13, 1 << 7
	tests, inverted, states := info.u16(146), info.u16(148), uint32(info.u16(150))
	result := choose(tests&^(testsState|stateAlias) == 0, yes, maybe)
	if tests&testsState == 0 {
		return result
	}
	return min(result, matchIf(states&p.state() != 0 || p.DNAT && states&dnatState != 0).invertedIf(inverted&testsState != 0))
}

func portsMatch(info cStruct, inverted byte, p *Packet) match {
	return min(matchIf(info.u16(0) <= p.SourcePort && p.SourcePort <= info.u16(2)).invertedIf(inverted&1 != 0),
		matchIf(info.u16(4) <= p.DestinationPort && p.DestinationPort <= info.u16(6)).invertedIf(inverted&2 != 0))
}

func multiportMatch(info cStruct, p *Packet) match {
	const source, destination = 0, 1
	ports := []uint16{choose(info.u8(0) == destination, p.DestinationPort, p.SourcePort), choose(info.u8(0) == source, p.SourcePort, p.DestinationPort)}
	found := false
	for i := 0; i < int(info.u8(1)); i++ {
		first := info.u16(2 + 2*i)
		if beginsRange := info.u8(32+i) != 0; beginsRange {
			i++
		}
		found = found || slices.ContainsFunc(ports, func(port uint16) bool { return first <= port && port <= info.u16(2+2*i) })
	}
	return matchIf(found).invertedIf(info.u8(47) != 0)
}

// groupMatch tests a link's group if bit 0 of flags is set, and inverts the result if bit 1 is set.
func groupMatch(flags, group, mask uint32, l Link) match {
	if flags&1 == 0 {
		return yes
	}
	return matchIf((l.Group^group)&mask == 0).invertedIf(flags&2 != 0)
}

func xtablesTarget(name string) verdict {
	switch name {
	case "REJECT":
		return verdict{action: drop}
	case "NFQUEUE":
		return verdict{action: accept} // A program decides.
	}
	return verdict{}
}
