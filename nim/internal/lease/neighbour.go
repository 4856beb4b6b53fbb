package lease

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/mdlayher/ndp"
	"golang.org/x/net/ipv6"
	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/pkg/config"
)

// A check for an address conflict takes probes times probeInterval. RFC 5227 has 4 to 7 s, which
// would be added to each boot; a host on a wired LAN answers within a millisecond.
const (
	probes        = 3
	probeInterval = 80 * time.Millisecond
)

// Offsets in an ARP packet for Ethernet, and in an IPv6 packet of neighbour discovery.
const (
	arpSenderMAC, arpSenderIP, arpTargetIP, arpSize = 8, 14, 24, 28
	ipv6NextHeader, ipv6Source, ndTarget            = 6, 8, ipv6.HeaderLen + 8
)

// arpHeader is for Ethernet and IPv4, and comes before the operation.
var arpHeader = []byte{0, unix.ARPHRD_ETHER, unix.ETH_P_IP >> 8, 0, 6, 4}

// ConflictError says that another host has an address.
type ConflictError struct {
	Address netip.Addr
	MAC     config.MAC
}

func (e *ConflictError) Error() string {
	return fmt.Sprintf("%s is in use by the host with MAC %s", e.Address, e.MAC)
}

// neighbour is a host on the LAN. Its MAC is zero until it has answered.
type neighbour struct {
	address netip.Addr
	mac     config.MAC
}

// lan is a link with the means to speak on it. Its methods use ARP or neighbour discovery, as fits an address.
type lan struct {
	Link
	sockets sockets
}

func (l lan) listen(ctx context.Context, etherType int, patterns ...pattern) (*socket, error) {
	conn, err := l.sockets.packets(etherType, patterns...)
	if err != nil {
		return nil, err
	}
	return newSocket(ctx, conn), nil
}

// listenFor opens a socket that hears the hosts which have an address, and with probers also those
// which are probing for it.
func (l lan) listenFor(ctx context.Context, address netip.Addr, probers bool) (*socket, error) {
	etherType, header := unix.ETH_P_ARP, field{value: arpHeader}
	owner := pattern{header, {offset: arpSenderIP, value: address.AsSlice()}}
	prober := pattern{header, {offset: arpSenderIP, value: make([]byte, 4)}, {offset: arpTargetIP, value: address.AsSlice()}}
	if address.Is6() {
		message := func(kind ipv6.ICMPType) pattern {
			return pattern{
				{offset: ipv6NextHeader, value: []byte{unix.IPPROTO_ICMPV6, ndp.HopLimit}},
				{offset: ipv6.HeaderLen, value: []byte{byte(kind)}}, {offset: ndTarget, value: address.AsSlice()},
			}
		}
		etherType, owner = unix.ETH_P_IPV6, message(ipv6.ICMPTypeNeighborAdvertisement)
		prober = append(message(ipv6.ICMPTypeNeighborSolicitation), field{offset: ipv6Source, value: make([]byte, 16)})
	}
	if probers {
		return l.listen(ctx, etherType, owner, prober)
	}
	return l.listen(ctx, etherType, owner)
}

// otherHost returns the sender of a packet from [lan.listenFor], and whether that is not this node.
func (l lan) otherHost(address netip.Addr, data []byte, from net.Addr) (config.MAC, bool) {
	mac := macOf(from)
	if address.Is4() && len(data) >= arpSize {
		mac = config.MAC(data[arpSenderMAC:arpSenderIP])
	}
	return mac, mac != l.MAC && mac != config.MAC{} && !slices.Contains(l.Siblings, mac)
}

// ask sends an ARP request or a neighbour solicitation, to one MAC if that is known. With an
// invalid source it is a probe, from which no host learns anything.
func (l lan) ask(s *socket, source netip.Addr, target neighbour) error {
	if target.address.Is4() {
		const request = 1
		sender := cmp.Or(source, netip.IPv4Unspecified())
		return s.sendFrame(cmp.Or(target.mac, broadcastMAC),
			slices.Concat(arpHeader, []byte{0, request}, l.MAC[:], sender.AsSlice(), make([]byte, 6), target.address.AsSlice()))
	}
	solicitation := &ndp.NeighborSolicitation{TargetAddress: target.address}
	if source.IsValid() {
		solicitation.Options = []ndp.Option{&ndp.LinkLayerAddress{Direction: ndp.Source, Addr: l.MAC[:]}}
	}
	source = cmp.Or(source, netip.IPv6Unspecified())
	group, err := ndp.SolicitedNodeMulticast(target.address)
	if err != nil {
		return err
	}
	message, err := ndp.MarshalMessageChecksum(solicitation, source, group)
	if err != nil {
		return err
	}
	header := []byte{ipv6.Version << 4, 0, 0, 0, 0, byte(len(message)), unix.IPPROTO_ICMPV6, ndp.HopLimit}
	groupMAC := config.MAC(append([]byte{0x33, 0x33}, group.AsSlice()[12:]...))
	return s.sendFrame(cmp.Or(target.mac, groupMAC), slices.Concat(header, source.AsSlice(), group.AsSlice(), message))
}

// resolve returns the MAC of the host that answers for an address, or zero if none does. If the
// target has a MAC, only that host counts. The source is as in [lan.ask].
func (l lan) resolve(ctx context.Context, source netip.Addr, target neighbour) (found config.MAC, err error) {
	s, err := l.listenFor(ctx, target.address, !source.IsValid())
	if err != nil {
		return found, err
	}
	defer s.close()
	err = (&exchange{
		socket: s, transmissions: probes,
		send: func(int) error { return l.ask(s, source, target) },
		wait: func(int) time.Duration { return probeInterval },
		hear: func(data []byte, from net.Addr) bool {
			if mac, other := l.otherHost(target.address, data, from); other && mac == cmp.Or(target.mac, mac) {
				found = mac
			}
			return found != config.MAC{}
		},
	}).run()
	if errors.Is(err, errSilence) {
		return found, nil
	}
	return found, err
}

// probe returns a [ConflictError] if another host has an address, or is about to take it.
func (l lan) probe(ctx context.Context, address netip.Addr) error {
	owner, err := l.resolve(ctx, netip.Addr{}, neighbour{address: address})
	if owner != (config.MAC{}) {
		return &ConflictError{address, owner}
	}
	return err
}
