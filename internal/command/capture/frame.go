package capture

import (
	"encoding/binary"
	"net/netip"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/model/acl"
)

const (
	// The addresses of an Ethernet header end at macsSize. A VLAN tag goes there.
	macsSize, ethernetSize, tagSize = 12, 14, 4
	vlanMask                        = 0xfff
)

// frame is one captured Ethernet frame, or one IP packet of a link that has no Ethernet header.
type frame struct {
	time time.Time
	link int
	// sent is true if the node has sent the frame on the link.
	sent bool
	// data is the start of the frame, and cut is the number of bytes after it that were not captured.
	data []byte
	cut  int
	// tag is the outer VLAN tag, which the kernel keeps apart from data. It is zero for an untagged frame.
	tag [tagSize]byte
	// bareIP is true if data begins with the IP header.
	bareIP bool
}

func (f frame) vlan() uint16 { return binary.BigEndian.Uint16(f.tag[2:]) & vlanMask }

func (f frame) untagged() frame {
	f.tag = [tagSize]byte{}
	return f
}

// segment is the content of a TCP or UDP packet.
type segment struct {
	protocol byte
	from, to netip.AddrPort
	// data begins with the TCP or UDP header.
	data []byte
}

// segment returns the zero value unless the frame has an IP packet with ports, which a later fragment lacks.
func (f frame) segment() segment {
	const ipv4Size, ipv6Size, portsSize, fragmentOffset = 20, 40, 4, 0x1fff
	packet := f.data
	if !f.bareIP {
		if len(packet) < ethernetSize {
			return segment{}
		}
		if kind := binary.BigEndian.Uint16(packet[macsSize:]); kind != unix.ETH_P_IP && kind != unix.ETH_P_IPV6 {
			return segment{}
		}
		packet = packet[ethernetSize:]
	}
	var s segment
	var from, to netip.Addr
	switch {
	case len(packet) >= ipv4Size && packet[0]>>4 == 4 && binary.BigEndian.Uint16(packet[6:])&fragmentOffset == 0:
		from, to = netip.AddrFrom4([4]byte(packet[12:])), netip.AddrFrom4([4]byte(packet[16:]))
		s.protocol, s.data = packet[9], packet[min(4*int(packet[0]&0xf), len(packet)):]
	case len(packet) >= ipv6Size && packet[0]>>4 == 6:
		from, to = netip.AddrFrom16([16]byte(packet[8:])), netip.AddrFrom16([16]byte(packet[24:]))
		s.protocol, s.data = packet[6], packet[ipv6Size:]
	}
	if len(s.data) < portsSize {
		return segment{}
	}
	s.from, s.to = netip.AddrPortFrom(from, binary.BigEndian.Uint16(s.data)), netip.AddrPortFrom(to, binary.BigEndian.Uint16(s.data[2:]))
	return s
}

// decapsulated returns the frame inside a VXLAN packet with this VNI, or false for any other packet.
func (f frame) decapsulated(vni uint32) (frame, bool) {
	const vniAt, headersSize = 12, 16 // From the start of the UDP header.
	s := f.segment()
	if s.protocol != unix.IPPROTO_UDP || s.to.Port() != acl.VXLANPort || len(s.data) < headersSize+ethernetSize || f.vlan() != 0 {
		return f, false
	}
	f.data, f.bareIP = s.data[headersSize:], false
	return f.untagged(), binary.BigEndian.Uint32(s.data[vniAt:])>>8 == vni
}

// Connection is a TCP connection. The zero value matches no packet.
type Connection struct{ Client, Server netip.AddrPort }

// SSHConnection reads the value of the variable SSH_CONNECTION, which sshd sets. Any other text gives the zero value.
func SSHConnection(variable string) Connection {
	fields := strings.Fields(variable)
	if len(fields) != 4 {
		return Connection{}
	}
	end := func(address, port string) netip.AddrPort {
		if address, _, _ = strings.Cut(address, "%"); strings.Contains(address, ":") {
			address = "[" + address + "]"
		}
		parsed, _ := netip.ParseAddrPort(address + ":" + port)
		return netip.AddrPortFrom(parsed.Addr().Unmap(), parsed.Port())
	}
	return Connection{end(fields[0], fields[1]), end(fields[2], fields[3])}
}

func (c Connection) carries(f frame) bool {
	if !c.Client.IsValid() {
		return false
	}
	s := f.segment()
	return s.protocol == unix.IPPROTO_TCP && (s.from == c.Client && s.to == c.Server || s.from == c.Server && s.to == c.Client)
}
