package dhcp

import (
	"slices"

	"github.com/insomniacslk/dhcp/dhcpv4"
)

const (
	// The places of a message's fields that can hold options. The last one follows the magic cookie.
	snameOffset, fileOffset, fileEnd, optionsOffset = 44, 108, 236, 240
	// smallestDatagram is the IP datagram that every client takes, and ipAndUDPHeaders its part that is not the message.
	smallestDatagram, ipAndUDPHeaders = 576, 28
	// bootpSize is the length to which a shorter message is padded.
	bootpSize = 300
	// maxValue is what one instance of an option holds, after its code and length.
	maxValue, optionHeader = 255, 2
)

// entry is an option's value, or one address or route of an option that is a list.
type entry struct {
	code  dhcpv4.OptionCode
	value []byte
}

// field is a part of a message that holds options.
type field struct {
	data []byte
	// size leaves room for the end option.
	size int
}

func (f *field) room() int { return min(f.size-len(f.data)-optionHeader, maxValue) }

func (f *field) put(code dhcpv4.OptionCode, value []byte) {
	f.data = append(append(f.data, code.Code(), byte(len(value))), value...)
}

func (f *field) ended() []byte { return append(f.data, dhcpv4.OptionEnd.Code()) }

// pack returns the message with all these entries, or nil if they do not fit the size. It overloads the
// file and sname fields with options only if it must (RFC 2131, section 4.1).
func pack(header []byte, entries []entry, size int) []byte {
	message := slices.Clone(header[:optionsOffset])
	options := &field{size: size - optionsOffset - 1}
	if !fill(entries, options) {
		const overloadOption, fileAndSname = optionHeader + 1, 3
		options = &field{size: options.size - overloadOption}
		file, sname := &field{size: fileEnd - fileOffset - 1}, &field{size: fileOffset - snameOffset - 1}
		if !fill(entries, options, file, sname) {
			return nil
		}
		options.put(dhcpv4.OptionOptionOverload, []byte{fileAndSname})
		copy(message[fileOffset:], file.ended())
		copy(message[snameOffset:], sname.ended())
	}
	message = append(message, options.ended()...)
	return append(message, make([]byte, max(bootpSize-len(message), 0))...)
}

// fill puts each option whole in the first field that has room, and the routes in what is left.
func fill(entries []entry, fields ...*field) bool {
	var options, routes []entry
	for _, e := range entries {
		switch i := slices.IndexFunc(options, func(o entry) bool { return o.code == e.code }); {
		case e.code == dhcpv4.OptionClasslessStaticRoute:
			routes = append(routes, e)
		case i >= 0:
			options[i].value = slices.Concat(options[i].value, e.value)
		default:
			options = append(options, e)
		}
	}
	for _, option := range options {
		i := slices.IndexFunc(fields, func(f *field) bool { return len(option.value) <= f.room() })
		if i < 0 {
			return false
		}
		fields[i].put(option.code, option.value)
	}
	// RFC 3396 lets a long option be split anywhere, but systemd-networkd reads each instance by itself.
	for len(routes) > 0 && len(fields) > 0 {
		var value []byte
		for len(routes) > 0 && len(value)+len(routes[0].value) <= fields[0].room() {
			value, routes = append(value, routes[0].value...), routes[1:]
		}
		if value == nil {
			fields = fields[1:]
		} else {
			fields[0].put(dhcpv4.OptionClasslessStaticRoute, value)
		}
	}
	return len(routes) == 0
}

// packMost keeps each entry that still fits beside the ones before it.
func packMost(header []byte, entries []entry, size int) (message []byte, omitted []entry) {
	var kept []entry
	for _, e := range entries {
		if longer := pack(header, append(kept, e), size); longer != nil {
			message, kept = longer, append(kept, e)
		} else {
			omitted = append(omitted, e)
		}
	}
	return message, omitted
}
