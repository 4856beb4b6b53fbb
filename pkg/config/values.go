package config

import (
	"fmt"
	"math/big"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/holdfast-edge/holdfast/internal/lazyregexp"
)

// MAC is an Ethernet address. Its zero value stands for none.
type MAC [6]byte

func (m MAC) String() string { return net.HardwareAddr(m[:]).String() }

// MarshalText implements [encoding.TextMarshaler].
func (m MAC) MarshalText() ([]byte, error) { return []byte(m.String()), nil }

// UnmarshalText implements [encoding.TextUnmarshaler].
func (m *MAC) UnmarshalText(text []byte) error {
	parsed, err := net.ParseMAC(string(text))
	if err != nil || len(parsed) != len(m) {
		return fmt.Errorf("%.80q is not a MAC address like 02:00:00:00:00:01", text)
	}
	*m = MAC(parsed)
	return nil
}

// Protocol is an IP protocol number. Zero stands for any.
type Protocol uint8

// The protocols that rules treat specially.
const (
	ICMP   Protocol = 1
	TCP    Protocol = 6
	UDP    Protocol = 17
	ICMPv6 Protocol = 58
	SCTP   Protocol = 132
)

var protocolNames = map[Protocol]string{
	0: "any", ICMP: "icmp", 2: "igmp", TCP: "tcp", UDP: "udp", 47: "gre", 50: "esp", 51: "ah",
	ICMPv6: "icmpv6", 112: "vrrp", SCTP: "sctp",
}

// HasPorts reports whether the protocol has port numbers.
func (p Protocol) HasPorts() bool { return p == TCP || p == UDP || p == SCTP }

func (p Protocol) String() string {
	if name, known := protocolNames[p]; known {
		return name
	}
	return strconv.Itoa(int(p))
}

// MarshalText implements [encoding.TextMarshaler].
func (p Protocol) MarshalText() ([]byte, error) { return []byte(p.String()), nil }

// UnmarshalText implements [encoding.TextUnmarshaler].
func (p *Protocol) UnmarshalText(text []byte) error {
	word := strings.ToLower(string(text))
	for protocol, name := range protocolNames {
		if word == name || word == "all" && protocol == 0 {
			*p = protocol
			return nil
		}
	}
	number, err := strconv.ParseUint(word, 10, 8)
	if err != nil {
		return fmt.Errorf("%.80q is not tcp, udp, icmp or a protocol number", text)
	}
	*p = Protocol(number)
	return nil
}

// PortRange is TCP, UDP or SCTP ports, both ends included. Its zero value stands for any.
type PortRange struct{ First, Last uint16 }

// Contains reports whether the range covers the port.
func (r PortRange) Contains(port uint16) bool {
	return r == PortRange{} || r.First <= port && port <= r.Last
}

func (r PortRange) String() string {
	if r.First == r.Last {
		return strconv.Itoa(int(r.First))
	}
	return fmt.Sprintf("%d-%d", r.First, r.Last)
}

// MarshalText implements [encoding.TextMarshaler].
func (r PortRange) MarshalText() ([]byte, error) { return []byte(r.String()), nil }

// UnmarshalText implements [encoding.TextUnmarshaler].
func (r *PortRange) UnmarshalText(text []byte) error {
	from, to := cutRange(strings.Replace(string(text), ":", "-", 1))
	first, firstErr := strconv.ParseUint(trimPointZero(from), 10, 16)
	last, lastErr := strconv.ParseUint(trimPointZero(to), 10, 16)
	if firstErr != nil || lastErr != nil || last == 0 || first > last {
		return fmt.Errorf("%.80q is not a port from 1 to 65535, or a range like 5000-5010", text)
	}
	*r = PortRange{uint16(first), uint16(last)}
	return nil
}

// AddressRange is IP addresses, both ends included.
type AddressRange struct{ First, Last netip.Addr }

// Contains reports whether the range covers the address.
func (r AddressRange) Contains(a netip.Addr) bool {
	return a.IsValid() && r.First.Compare(a) <= 0 && a.Compare(r.Last) <= 0
}

func (r AddressRange) String() string { return r.First.String() + "-" + r.Last.String() }

// MarshalText implements [encoding.TextMarshaler].
func (r AddressRange) MarshalText() ([]byte, error) { return []byte(r.String()), nil }

// UnmarshalText implements [encoding.TextUnmarshaler].
func (r *AddressRange) UnmarshalText(text []byte) error {
	from, to := cutRange(string(text))
	first, firstErr := parseAddress(from)
	last, lastErr := parseAddress(to)
	if firstErr != nil || lastErr != nil || last.Less(first) {
		return fmt.Errorf("%.80q is not a rising range like 10.1.0.100-10.1.0.200", text)
	}
	*r = AddressRange{first, last}
	return nil
}

func cutRange(text string) (first, last string) {
	first, last, isRange := strings.Cut(text, "-")
	if !isRange {
		last = first
	}
	return strings.TrimSpace(first), strings.TrimSpace(last)
}

// Rate is packets in a second, minute, hour or day. Its zero value stands for no limit.
type Rate struct {
	Packets uint32
	Per     time.Duration
}

var rateUnits = map[time.Duration]string{time.Second: "second", time.Minute: "minute", time.Hour: "hour", 24 * time.Hour: "day"}

func (r Rate) String() string { return fmt.Sprintf("%d/%.1s", r.Packets, rateUnits[r.Per]) }

// MarshalText implements [encoding.TextMarshaler].
func (r Rate) MarshalText() ([]byte, error) { return []byte(r.String()), nil }

// UnmarshalText implements [encoding.TextUnmarshaler].
func (r *Rate) UnmarshalText(text []byte) error {
	count, unit, _ := strings.Cut(strings.ToLower(string(text)), "/")
	packets, err := strconv.ParseUint(strings.TrimSpace(count), 10, 32)
	unit = strings.TrimSpace(unit)
	for per, name := range rateUnits {
		if err == nil && packets > 0 && unit != "" && strings.HasPrefix(name, unit) {
			*r = Rate{uint32(packets), per}
			return nil
		}
	}
	return fmt.Errorf("%.80q is not a rate like 5/s, 100/m or 1000/h", text)
}

// Bitrate is a rate in bits a second. It is written as tc writes it, like 500kbit or 2.5Gbit.
type Bitrate uint64

// Mbit is the unit in which a NIC takes the rates of its VFs.
const Mbit Bitrate = 1_000_000

// Each of bitrateUnits is 1,000 times the one before.
var bitrateUnits = []string{"bit", "kbit", "Mbit", "Gbit", "Tbit"}

var bitrateText = lazyregexp.New(`^(\d{1,20}(?:\.\d{1,12})?) ?([a-zA-Z]+)$`)

// String uses the largest unit that leaves a whole number.
func (b Bitrate) String() string {
	unit := 0
	for ; b != 0 && b%1000 == 0 && unit < len(bitrateUnits)-1; unit++ {
		b /= 1000
	}
	return fmt.Sprintf("%d%s", uint64(b), bitrateUnits[unit])
}

// MarshalText implements [encoding.TextMarshaler].
func (b Bitrate) MarshalText() ([]byte, error) { return []byte(b.String()), nil }

// UnmarshalText parses a rate, which must have a unit. It refuses "Mbps", which means bytes to tc and bits to most people.
func (b *Bitrate) UnmarshalText(text []byte) error {
	parts, unit := bitrateText().FindStringSubmatch(string(text)), -1
	if parts != nil {
		unit = slices.IndexFunc(bitrateUnits, func(name string) bool { return strings.EqualFold(name, parts[2]) })
	}
	if unit < 0 {
		return fmt.Errorf("%.80q is not a rate in bits a second, like 500kbit, 20Mbit or 2.5Gbit", text)
	}
	bits, _ := new(big.Rat).SetString(fmt.Sprintf("%se%d", parts[1], 3*unit))
	switch {
	case !bits.IsInt():
		return fmt.Errorf("%q is not a whole number of bits a second", text)
	case !bits.Num().IsUint64():
		return fmt.Errorf("%q is too large for a rate", text)
	}
	*b = Bitrate(bits.Num().Uint64())
	return nil
}

// parseBitrate refuses zero, which could mean either no traffic or no limit.
func parseBitrate(text string) (Bitrate, error) {
	rate, err := parseAs[Bitrate](text)
	if text == "0" || err == nil && rate == 0 {
		err = fmt.Errorf("%s is no rate; leave the key out for no limit", text)
	}
	return rate, err
}
