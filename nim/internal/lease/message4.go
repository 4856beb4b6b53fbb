package lease

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"golang.org/x/net/ipv4"
	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/proto/neighbour"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/pkg/config"
)

const (
	udpHeader = 8
	// Offsets in a DHCPv4 message. The options come after the magic cookie.
	chaddrOffset, snameOffset, fileOffset, cookieOffset, optionsOffset = 28, 44, 108, 236, 240
	// smallestMTU is the size of packet that every IPv4 host must take.
	smallestMTU = 576
	ethernetMTU = 1500
	// microsoftRoutes is the code that Microsoft gave option 121 before it was standardised.
	microsoftRoutes = dhcpv4.GenericOptionCode(249)
)

var limitedBroadcast = netip.AddrFrom4([4]byte{255, 255, 255, 255})

// repliesTo matches the DHCPv4 replies for one MAC.
func repliesTo(mac config.MAC) neighbour.Pattern {
	const protocolOffset, portOffset = 9, 2
	return neighbour.Pattern{
		{Offset: protocolOffset, Value: []byte{unix.IPPROTO_UDP}},
		{Offset: portOffset, Value: []byte{0, dhcpv4.ClientPort}, PastIPv4: true},
		{Offset: udpHeader, Value: []byte{byte(dhcpv4.OpcodeBootReply)}, PastIPv4: true},
		{Offset: udpHeader + chaddrOffset, Value: mac[:], PastIPv4: true},
	}
}

// udpPayload returns what an IPv4 packet carries in UDP, or nil if it is a fragment or cut short.
// The UDP checksum is not verified: virtual links leave it incomplete, and Ethernet has its own.
func udpPayload(packet []byte) []byte {
	header, err := ipv4.ParseHeader(packet)
	if err != nil || header.Flags&ipv4.MoreFragments != 0 || header.FragOff != 0 || len(packet) < header.Len+udpHeader {
		return nil
	}
	datagram := packet[header.Len:]
	if size := int(binary.BigEndian.Uint16(datagram[4:])); size >= udpHeader && size <= len(datagram) {
		return datagram[udpHeader:size]
	}
	return nil
}

// parseReply4 returns the message in an IPv4 packet, or nil if it is malformed. Options that
// overflow into the file and sname fields (option 52) are joined with the rest, as RFC 3396 says.
func parseReply4(packet []byte) *dhcpv4.DHCPv4 {
	data := udpPayload(packet)
	if len(data) < optionsOffset {
		return nil
	}
	// The options are read apart from the header, as some servers leave out the end option.
	reply, err := dhcpv4.FromBytes(append(data[:optionsOffset:optionsOffset], dhcpv4.OptionEnd.Code()))
	if err != nil || reply.Options.FromBytes(data[optionsOffset:]) != nil {
		return nil
	}
	if overload := reply.Options.Get(dhcpv4.OptionOptionOverload); len(overload) == 1 {
		for bit, overloaded := range [][]byte{data[fileOffset:cookieOffset], data[snameOffset:fileOffset]} {
			if overload[0]&(1<<bit) != 0 && reply.Options.FromBytes(overloaded) != nil {
				return nil
			}
		}
	}
	return reply
}

func serverOf(reply *dhcpv4.DHCPv4) netip.Addr {
	if servers := Addresses(reply.Options.Get(dhcpv4.OptionServerIdentifier), net.IPv4len); len(servers) > 0 {
		return servers[0]
	}
	return netip.Addr{}
}

// readLease reads an OFFER or an ACK, to a message that was sent at the given time.
func readLease(reply *dhcpv4.DHCPv4, sent time.Time) (Lease, error) {
	address, mask := kernel.AddrOf(reply.YourIPAddr), reply.SubnetMask()
	if mask == nil {
		mask = reply.YourIPAddr.DefaultMask()
	}
	bits, _ := mask.Size()
	if !address.Is4() || !usable(address) || bits == 0 || isBroadcast(address, netip.PrefixFrom(address, bits)) {
		return Lease{}, fmt.Errorf("the server offered %s with mask %s, which no host can use", address, net.IP(mask))
	}
	l := Lease{
		Address: netip.PrefixFrom(address, bits), Server: serverOf(reply),
		DNS:    Addresses(reply.Options.Get(dhcpv4.OptionDomainNameServer), net.IPv4len),
		NTP:    Addresses(reply.Options.Get(dhcpv4.OptionNTPServers), net.IPv4len),
		Search: Domains(reply.Options.Get(dhcpv4.OptionDNSDomainSearchList)),
		Timers: newTimers(sent, reply.IPAddressLeaseTime(time.Hour), reply.IPAddressRenewalTime(0), reply.IPAddressRebindingTime(0)),
	}
	// Some servers list several domains in option 15, and some end it with a NUL.
	for name := range strings.SplitSeq(strings.TrimRight(string(reply.Options.Get(dhcpv4.OptionDomainName)), "\x00"), " ") {
		l.Search = appendDomain(l.Search, name)
	}
	if mtu := reply.Options.Get(dhcpv4.OptionInterfaceMTU); len(mtu) == 2 && binary.BigEndian.Uint16(mtu) >= smallestMTU {
		l.MTU = int(binary.BigEndian.Uint16(mtu))
	}
	if !l.readRoutes(reply.Options.Get(dhcpv4.OptionClasslessStaticRoute)) {
		l.readRoutes(reply.Options.Get(microsoftRoutes))
	}
	// RFC 3442 ignores the router option beside any classless routes. Here only their default route
	// replaces it, as many servers list just the additional routes.
	for _, router := range Addresses(reply.Options.Get(dhcpv4.OptionRouter), net.IPv4len) {
		if !l.Gateway.IsValid() && l.canBeNextHop(router) {
			l.Gateway = router
		}
	}
	return l, nil
}

// readRoutes takes classless static routes, and reports whether the option is there and well formed.
func (l *Lease) readRoutes(option []byte) bool {
	var routes dhcpv4.Routes
	if routes.FromBytes(option) != nil || len(routes) == 0 {
		return false
	}
	for _, given := range routes[:min(len(routes), maxRoutes)] {
		bits, _ := given.Dest.Mask.Size()
		route := Route{To: netip.PrefixFrom(kernel.AddrOf(given.Dest.IP), bits).Masked(), Via: kernel.AddrOf(given.Router)}
		if route.Via.IsUnspecified() || route.Via == l.Address.Addr() {
			route.Via = netip.Addr{}
		}
		switch {
		case route.Via.IsValid() && !l.canBeNextHop(route.Via), route.To.Addr().IsLoopback(), route.To == l.Address.Masked():
		case bits == 0:
			l.Gateway = cmp.Or(l.Gateway, route.Via)
		case !slices.ContainsFunc(l.Routes, func(other Route) bool { return other.To == route.To }):
			l.Routes = append(l.Routes, route)
		}
	}
	return true
}

func (l Lease) canBeNextHop(a netip.Addr) bool {
	return usable(a) && a != l.Address.Addr() && !isBroadcast(a, l.Address)
}

func isBroadcast(a netip.Addr, subnet netip.Prefix) bool {
	const pointToPoint = 31
	return subnet.Bits() < pointToPoint && subnet.Contains(a) && !subnet.Contains(a.Next())
}
