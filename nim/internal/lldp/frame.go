package lldp

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"net"
	"net/netip"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/holdfast-edge/holdfast/pkg/status"
)

// The types of the TLVs (type, length, value) that are read, from IEEE 802.1AB.
const (
	endTLV = iota
	chassisTLV
	portTLV
	ttlTLV
	portDescriptionTLV
	systemNameTLV
	systemDescriptionTLV
	managementTLV   = 8
	organisationTLV = 127
)

const (
	// An ID begins with a subtype. The subtype after the one for a MAC is the one for a network address.
	chassisMAC, portMAC = 4, 3
	// portVLAN begins the TLV of IEEE 802.1Q that has the port's untagged VLAN.
	portVLAN = "\x00\x80\xc2\x01"
	// maxText is the standard's limit for a text, and maxManagement is ours for the management addresses that are kept.
	maxText, maxManagement = 255, 4
)

var errMalformed = errors.New("malformed LLDP frame")

// advertisement is the content of an LLDP frame. A TTL of zero withdraws the neighbour.
type advertisement struct {
	neighbour status.Neighbour
	ttl       time.Duration
}

// parse reads what follows a frame's Ethernet header. As the standard asks, it refuses a frame whose mandatory TLVs are wrong or
// whose TLVs overrun it, and skips an optional TLV that it cannot use.
func parse(data []byte) (a advertisement, err error) {
	const headerSize, lengthBits = 2, 9
	position := chassisTLV
	for ; len(data) >= headerSize; position++ {
		header := int(binary.BigEndian.Uint16(data))
		kind, end := header>>lengthBits, headerSize+header&(1<<lengthBits-1)
		if kind == endTLV {
			break
		}
		// The chassis, the port and the TTL come first, in this order, and only once.
		if end > len(data) || kind != position && min(kind, position) <= ttlTLV || kind <= ttlTLV && end < headerSize+2 {
			return advertisement{}, errMalformed
		}
		a.read(kind, data[headerSize:end])
		data = data[end:]
	}
	if position <= ttlTLV {
		return advertisement{}, errMalformed
	}
	n := &a.neighbour
	n.System, n.Port = cmp.Or(n.System, n.Chassis), cmp.Or(n.Port, n.PortDescription, n.PortID)
	return a, nil
}

func (a *advertisement) read(kind int, value []byte) {
	switch n := &a.neighbour; kind {
	case chassisTLV:
		n.Chassis, _ = identifier(value, chassisMAC)
	case portTLV:
		var isName bool
		if n.PortID, isName = identifier(value, portMAC); isName {
			n.Port = n.PortID
		}
	case ttlTLV:
		a.ttl = time.Duration(binary.BigEndian.Uint16(value)) * time.Second
	case portDescriptionTLV:
		n.PortDescription = text(value)
	case systemNameTLV:
		n.System = text(value)
	case systemDescriptionTLV:
		n.SystemDescription = text(value)
	case managementTLV:
		// The first byte is the length of the address with its family.
		if len(value) > 0 && int(value[0]) < len(value) && len(n.Management) < maxManagement {
			if address := addressIn(value[1:][:value[0]]); address.IsValid() {
				n.Management = append(n.Management, address)
			}
		}
	case organisationTLV:
		if id, found := bytes.CutPrefix(value, []byte(portVLAN)); found && len(id) == 2 && binary.BigEndian.Uint16(id) < 4095 {
			n.VLAN = binary.BigEndian.Uint16(id)
		}
	}
}

// identifier returns a chassis ID or a port ID as text, and reports whether the ID is a name rather than an address or a number.
func identifier(value []byte, macSubtype byte) (id string, isName bool) {
	subtype, value := value[0], value[1:min(len(value), 1+maxText)]
	switch {
	case subtype == macSubtype && len(value) == 6:
		return net.HardwareAddr(value).String(), false
	case subtype == macSubtype+1 && addressIn(value).IsValid():
		return addressIn(value).String(), false
	case !utf8.Valid(value) || text(value) == "":
		return hex.EncodeToString(value), false
	}
	return text(value), true
}

// addressIn reads an IP address that follows IANA's number for its family. Any other address gives the zero value.
func addressIn(value []byte) (address netip.Addr) {
	if len(value) == 1+net.IPv4len && value[0] == 1 || len(value) == 1+net.IPv6len && value[0] == 2 {
		address, _ = netip.AddrFromSlice(value[1:])
	}
	return address
}

// text returns one line of printable text, in which other characters are escaped as in Go. Some switches end a text with zeros.
func text(value []byte) string {
	var out strings.Builder
	for _, r := range string(bytes.Trim(value[:min(len(value), maxText)], "\x00 ")) {
		if unicode.IsGraphic(r) {
			out.WriteRune(r)
		} else {
			out.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return out.String()
}
