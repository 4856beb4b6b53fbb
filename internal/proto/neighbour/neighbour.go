// Package neighbour builds and matches the packets of ARP (RFC 826) and IPv6 neighbour discovery (RFC 4861), and opens
// packet sockets for them. It also builds the UDP packets that DHCP sends on such sockets.
// Each function chooses its protocol by the IP version of its address.
package neighbour

import (
	"cmp"
	"encoding/binary"
	"net/netip"
	"slices"

	"github.com/mdlayher/ndp"
	"golang.org/x/net/ipv4"
	"golang.org/x/net/ipv6"
	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/pkg/config"
)

// The offsets in an ARP packet for Ethernet, and in an IPv6 packet of neighbour discovery.
const (
	arpOperation, arpSenderMAC, arpSenderIP, arpTargetIP, arpSize = 6, 8, 14, 24, 28
	ipv6NextHeader, ipv6Source, ndTarget                          = 6, 8, ipv6.HeaderLen + 8
)

// Broadcast is the MAC that reaches every host of a LAN.
var Broadcast = config.MAC{0xff, 0xff, 0xff, 0xff, 0xff, 0xff}

// arpHeader is for Ethernet and IPv4, and comes before the operation.
var arpHeader = []byte{0, unix.ARPHRD_ETHER, unix.ETH_P_IP >> 8, 0, 6, 4}

// EtherType returns the EtherType of the packets that resolve an address: ARP for IPv4, and IPv6 for neighbour discovery.
func EtherType(address netip.Addr) int {
	if address.Is4() {
		return unix.ETH_P_ARP
	}
	return unix.ETH_P_IPV6
}

// Request returns an ARP request or a neighbour solicitation, and the broadcast or multicast MAC to send it to.
// With an invalid source it is a probe for duplicate addresses, from which no host learns anything.
func Request(from config.MAC, source, target netip.Addr) (to config.MAC, packet []byte, err error) {
	if target.Is4() {
		const request = 1
		sender := cmp.Or(source, netip.IPv4Unspecified())
		return Broadcast, slices.Concat(arpHeader, []byte{0, request}, from[:], sender.AsSlice(), make([]byte, 6), target.AsSlice()), nil
	}
	solicitation := &ndp.NeighborSolicitation{TargetAddress: target}
	if source.IsValid() {
		solicitation.Options = []ndp.Option{&ndp.LinkLayerAddress{Direction: ndp.Source, Addr: from[:]}}
	}
	source = cmp.Or(source, netip.IPv6Unspecified())
	group, err := ndp.SolicitedNodeMulticast(target)
	if err != nil {
		return to, nil, err
	}
	message, err := ndp.MarshalMessageChecksum(solicitation, source, group)
	return config.MAC(append([]byte{0x33, 0x33}, group.AsSlice()[12:]...)), IPv6Packet(source, group, unix.IPPROTO_ICMPV6, message), err
}

// IPv6Packet puts an IPv6 header in front of a payload, with the hop limit that neighbour discovery requires.
func IPv6Packet(from, to netip.Addr, protocol byte, payload []byte) []byte {
	header := []byte{ipv6.Version << 4, 0, 0, 0, byte(len(payload) >> 8), byte(len(payload)), protocol, ndp.HopLimit}
	return slices.Concat(header, from.AsSlice(), to.AsSlice(), payload)
}

func discovery(kind ipv6.ICMPType, target netip.Addr) Pattern {
	return Pattern{
		{Offset: ipv6NextHeader, Value: []byte{unix.IPPROTO_ICMPV6, ndp.HopLimit}},
		{Offset: ipv6.HeaderLen, Value: []byte{byte(kind)}}, {Offset: ndTarget, Value: target.AsSlice()},
	}
}

// FromOwner matches the packets in which a host shows that it has an address. For IPv4, these include the host's ARP requests.
func FromOwner(address netip.Addr) Pattern {
	if address.Is4() {
		return Pattern{{Value: arpHeader}, {Offset: arpSenderIP, Value: address.AsSlice()}}
	}
	return discovery(ipv6.ICMPTypeNeighborAdvertisement, address)
}

// ReplyFrom matches only the ARP replies and neighbour advertisements for an address.
func ReplyFrom(address netip.Addr) Pattern {
	const reply = 2
	if address.Is4() {
		return append(FromOwner(address), Field{Offset: arpOperation, Value: []byte{0, reply}})
	}
	return FromOwner(address)
}

// ProbeFor matches the probes of a host that is about to take an address.
func ProbeFor(address netip.Addr) Pattern {
	if address.Is4() {
		return append(FromOwner(netip.IPv4Unspecified()), Field{Offset: arpTargetIP, Value: address.AsSlice()})
	}
	return append(discovery(ipv6.ICMPTypeNeighborSolicitation, address), Field{Offset: ipv6Source, Value: make([]byte, 16)})
}

// ARPSender returns the sender's MAC in an ARP packet, or zero if the packet is cut short.
func ARPSender(packet []byte) config.MAC {
	if len(packet) < arpSize {
		return config.MAC{}
	}
	return config.MAC(packet[arpSenderMAC:arpSenderIP])
}

// UDPPacket returns an IPv4 or IPv6 packet with a UDP datagram. DHCP sends these on a packet socket, where one end has no address yet.
func UDPPacket(from, to netip.AddrPort, payload []byte) []byte {
	const ttl, udpHeader, ipChecksumAt, udpChecksumAt = 64, 8, 10, 6
	addresses, size := slices.Concat(from.Addr().AsSlice(), to.Addr().AsSlice()), udpHeader+len(payload)
	datagram := slices.Concat(short(int(from.Port())), short(int(to.Port())), short(size), short(0), payload)
	copy(datagram[udpChecksumAt:], Checksum(from.Addr(), to.Addr(), unix.IPPROTO_UDP, datagram))
	if from.Addr().Is6() {
		return IPv6Packet(from.Addr(), to.Addr(), unix.IPPROTO_UDP, datagram)
	}
	header := slices.Concat([]byte{ipv4.Version<<4 | ipv4.HeaderLen/4, 0}, short(ipv4.HeaderLen+size), make([]byte, 4), []byte{ttl, unix.IPPROTO_UDP, 0, 0}, addresses)
	copy(header[ipChecksumAt:], sum(header))
	return append(header, datagram...)
}

// Checksum returns the checksum of a UDP or ICMPv6 message, including the pseudo-header.
func Checksum(from, to netip.Addr, protocol int, message []byte) []byte {
	return sum(slices.Concat(from.AsSlice(), to.AsSlice(), short(protocol), short(len(message)), message, make([]byte, len(message)%2)))
}

// sum returns the Internet checksum of an even number of bytes. It is never zero, which in UDP means no checksum.
func sum(data []byte) []byte {
	total := 0
	for word := range slices.Chunk(data, 2) {
		total += int(binary.BigEndian.Uint16(word))
	}
	return short(0xffff - total%0xffff)
}

func short(value int) []byte { return binary.BigEndian.AppendUint16(nil, uint16(value)) }
