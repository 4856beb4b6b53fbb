package hostfirewall

import (
	"encoding/binary"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"
)

// match says whether a condition holds for a packet. The minimum of several matches says whether all of them hold.
type match int

const (
	no match = iota
	maybe
	yes
)

func matchIf(holds bool) match { return choose(holds, yes, no) }

func (m match) invertedIf(inverted bool) match { return choose(inverted, yes-m, m) }

// value is a field of a packet. Each element is a byte, [unknown] or [unnamed].
type value []int16

const (
	// unknown may be any byte.
	unknown = -1
	// unnamed is a byte of an address that no rule names.
	unnamed = -2
)

func known(data ...byte) value {
	v := make(value, len(data))
	for i, b := range data {
		v[i] = int16(b)
	}
	return v
}

func repeat(element int16, count int) value { return slices.Repeat(value{element}, count) }

func wordValue(word uint32) value { return known(binary.NativeEndian.AppendUint32(nil, word)...) }

func nameValue(l Link) value {
	return known(append([]byte(l.Name), make([]byte, unix.IFNAMSIZ)...)[:unix.IFNAMSIZ]...)
}

func addressValue(address netip.Addr, size int) value {
	if !address.IsValid() {
		return repeat(unnamed, size)
	}
	return known(address.AsSlice()...)
}

// part returns size elements from an offset. Those past the end are unknown.
func (v value) part(offset, size int) value {
	part := repeat(unknown, size)
	copy(part, v[min(offset, len(v)):])
	return part
}

// masked returns the bits of the value that are set in mask, and flips those that are set in flip.
func (v value) masked(mask, flip []byte) value {
	result := v.part(0, len(mask))
	for i := range result {
		if mask[i] == 0 || result[i] >= 0 {
			if result[i] &= int16(mask[i]); i < len(flip) {
				result[i] ^= int16(flip[i])
			}
		}
	}
	return result
}

// equals compares the beginning of the value with data.
func (v value) equals(data []byte) match {
	result := yes
	for i, element := range v.part(0, len(data)) {
		if element == unknown {
			result = maybe
		} else if element != int16(data[i]) {
			return no
		}
	}
	return result
}

// bytes returns the bytes of a value that is fully known. For another value it returns whether a range or set that a rule gives has the value.
func (v value) bytes() (data []byte, contained match) {
	if slices.Contains(v, unnamed) {
		return nil, no
	} else if slices.Contains(v, unknown) {
		return nil, maybe
	}
	for _, element := range v {
		data = append(data, byte(element))
	}
	return data, yes
}
