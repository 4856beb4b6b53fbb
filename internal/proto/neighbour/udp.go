package neighbour

import (
	"encoding/binary"
	"net/netip"
	"slices"

	"golang.org/x/net/ipv4"
	"golang.org/x/sys/unix"
)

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

// Checksum returns that of a UDP or ICMPv6 message, which also covers the pseudo-header.
func Checksum(from, to netip.Addr, protocol int, message []byte) []byte {
	return sum(slices.Concat(from.AsSlice(), to.AsSlice(), short(protocol), short(len(message)), message, make([]byte, len(message)%2)))
}

// sum returns the Internet checksum of an even number of bytes. It is never zero, which in UDP stands for none.
func sum(data []byte) []byte {
	total := 0
	for word := range slices.Chunk(data, 2) {
		total += int(binary.BigEndian.Uint16(word))
	}
	return short(0xffff - total%0xffff)
}

func short(value int) []byte { return binary.BigEndian.AppendUint16(nil, uint16(value)) }
