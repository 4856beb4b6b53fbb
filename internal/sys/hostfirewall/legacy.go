package hostfirewall

import (
	"bytes"
	"encoding/binary"
	"os"
	"slices"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	// maxLegacySize bounds the table that is read, which is about 10,000 rules.
	maxLegacySize = 4 << 20
	// smallLegacySize is the largest table that is read at each poll. A larger table is read only when its layout has changed.
	smallLegacySize = 64 << 10
)

// legacyVersion has what differs between ip_tables and ip6_tables. The numbers are offsets in struct ipt_entry or ip6t_entry.
type legacyVersion struct {
	family                                         byte
	domain, level                                  int
	tableNames                                     string
	addressSize, flags, inverted, offsets, matches int
	gotoFlag                                       byte
}

var legacyVersions = [...]legacyVersion{
	{unix.NFPROTO_IPV4, unix.AF_INET, unix.SOL_IP, "/proc/thread-self/net/ip_tables_names", 4, 82, 83, 88, 112, 2},
	{unix.NFPROTO_IPV6, unix.AF_INET6, unix.SOL_IPV6, "/proc/thread-self/net/ip6_tables_names", 16, 131, 132, 140, 168, 4},
}

// legacyTable is the filter table of legacy iptables. Its zero value stands for a table that does not exist or is too large.
type legacyTable struct {
	// info is a struct ipt_getinfo, and entries has the rules.
	info, entries cStruct
}

func (t legacyTable) equal(other legacyTable) bool {
	return bytes.Equal(t.info, other.info) && bytes.Equal(t.entries, other.entries)
}

// read returns the present table. The kernel sends no events about it.
func (v legacyVersion) read(last legacyTable) legacyTable {
	// Asking for a table that is not listed would create it.
	if names, _ := os.ReadFile(v.tableNames); !slices.Contains(strings.Fields(string(names)), "filter") {
		return legacyTable{}
	}
	fd, err := unix.Socket(v.domain, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return last
	}
	defer unix.Close(fd)
	get := func(option uintptr, request []byte) bool {
		copy(request, "filter")
		size := uint32(len(request))
		_, _, errno := unix.Syscall6(unix.SYS_GETSOCKOPT, uintptr(fd), uintptr(v.level), option, uintptr(unsafe.Pointer(&request[0])), uintptr(unsafe.Pointer(&size)), 0)
		return errno == 0
	}
	const getInfo, infoSize, getEntries, entriesHeader = 64, 84, 65, 40
	info := make(cStruct, infoSize)
	if !get(getInfo, info) {
		return last
	}
	size := info.u32(80)
	if size > maxLegacySize {
		return legacyTable{}
	} else if size > smallLegacySize && bytes.Equal(info, last.info) {
		return last
	}
	request := make([]byte, entriesHeader+size)
	if binary.NativeEndian.PutUint32(request[32:], size); !get(getEntries, request) {
		return last
	}
	t := legacyTable{info, request[entriesHeader:]}
	for _, entry := range v.split(t.entries, 0) {
		clear(entry.bytes(v.matches-16, 16)) // The counters change with traffic.
	}
	return t
}

// split yields the entries from an offset on, each with its own offset.
func (v legacyVersion) split(entries cStruct, offset int) func(func(int, cStruct) bool) {
	return func(yield func(int, cStruct) bool) {
		for offset < len(entries) {
			size := int(entries.u16(offset + v.offsets + 2))
			if size < v.matches || !yield(offset, entries.bytes(offset, size)) {
				return
			}
			offset += size
		}
	}
}

// extension splits a struct xt_entry_match or xt_entry_target.
func extension(s cStruct) (name string, revision int, info cStruct) {
	const header = 32
	return unix.ByteSliceToString(s.bytes(2, 29)), int(s.u8(31)), s.bytes(header, max(int(s.u16(0))-header, 0))
}

var legacyChainNames = map[Hook]string{Input: "INPUT", Forward: "FORWARD", Output: "OUTPUT"}

// parse returns the base chains of a table, and the rules of all its chains by name. The last rule of a base chain is its policy.
func (v legacyVersion) parse(t legacyTable) (bases []baseChain, chains map[string][]rule) {
	if t.info == nil {
		return nil, nil
	}
	const hookEntries, policies = 36, 56
	names, chains := map[int]string{}, map[string][]rule{}
	for _, hook := range []Hook{Input, Forward, Output} {
		names[int(t.info.u32(hookEntries+4*int(hook)))] = legacyChainNames[hook]
		policy := int(t.info.u32(policies + 4*int(hook)))
		bases = append(bases, baseChain{
			family: v.family, table: "filter", name: legacyChainNames[hook], hook: hook, legacy: true,
			policyDrops: int32(t.entries.u32(policy+v.matches+32)) == -1,
		})
	}
	chain := ""
	for offset, entry := range v.split(t.entries, 0) {
		if name, begins := names[offset]; begins {
			chain = name
		}
		// The header of a chain is an entry with the target ERROR.
		if target, _, info := extension(entry[min(int(entry.u16(v.offsets)), len(entry)):]); target == "ERROR" {
			names[offset+len(entry)] = unix.ByteSliceToString(info)
			continue
		}
		chains[chain] = append(chains[chain], func(p *Packet) (match, verdict) { return v.evaluate(entry, names, p) })
	}
	return bases, chains
}

// evaluate is the [rule] of an entry. names has the chains by their offsets.
func (v legacyVersion) evaluate(entry cStruct, names map[int]string, p *Packet) (match, verdict) {
	result, targetAt := v.headerMatch(entry, p), min(int(entry.u16(v.offsets)), len(entry))
	for offset := v.matches; offset < targetAt && result != no; offset += max(int(entry.u16(offset)), 1) {
		name, revision, info := extension(entry[offset:])
		result = min(result, xtablesMatch(name, revision, info, p))
	}
	target, _, info := extension(entry[targetAt:])
	if target != "" {
		return result, xtablesTarget(target)
	}
	const dropCode, returnCode = -1, -5
	switch code := int(int32(info.u32(0))); {
	case code == dropCode:
		return result, verdict{action: drop}
	case code == returnCode:
		return result, verdict{action: leave}
	case code < 0:
		return result, verdict{action: accept}
	case names[code] == "":
		return result, verdict{} // A rule without a target jumps to the next entry.
	case entry.u8(v.flags)&v.gotoFlag != 0:
		return result, verdict{goTo, names[code]}
	default:
		return result, verdict{jump, names[code]}
	}
}

// headerMatch evaluates the struct ipt_ip or ip6t_ip6 with which an entry begins.
func (v legacyVersion) headerMatch(entry cStruct, p *Packet) match {
	const invertIn, invertOut, invertSource, invertDestination, invertFragment, invertProtocol, testsFragment = 1, 2, 8, 0x10, 0x20, 0x40, 1
	inverted, links := entry.u8(v.inverted), 4*v.addressSize
	// Each pair of fields is followed by the pair of their masks.
	compare := func(field value, offset int, invert byte) match {
		mask := entry.bytes(offset+2*len(field), len(field))
		want, _ := known(entry.bytes(offset, len(field))...).masked(mask, nil).bytes()
		return field.masked(mask, nil).equals(want).invertedIf(inverted&invert != 0)
	}
	result := min(compare(addressValue(p.Source, v.addressSize), 0, invertSource), compare(addressValue(p.Destination, v.addressSize), v.addressSize, invertDestination),
		compare(nameValue(p.In), links, invertIn), compare(nameValue(p.Out), links+unix.IFNAMSIZ, invertOut))
	if protocol := entry.u16(links + 4*unix.IFNAMSIZ); protocol != 0 {
		result = min(result, matchIf(protocol == uint16(p.Protocol)).invertedIf(inverted&invertProtocol != 0))
	}
	if !p.IPv6 && entry.u8(v.flags)&testsFragment != 0 {
		result = min(result, matchIf(inverted&invertFragment != 0))
	}
	return result
}
