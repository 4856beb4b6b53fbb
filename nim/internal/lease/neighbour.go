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

	"github.com/holdfast-edge/holdfast/internal/proto/neighbour"
	"github.com/holdfast-edge/holdfast/pkg/config"
)

// A check for an address conflict takes probes times probeInterval. RFC 5227 has 4 to 7 s, which
// would be added to each boot; a host on a wired LAN answers within a millisecond.
const (
	probes        = 3
	probeInterval = 80 * time.Millisecond
)

// ConflictError says that another host has an address.
type ConflictError struct {
	Address netip.Addr
	MAC     config.MAC
}

func (e *ConflictError) Error() string {
	return fmt.Sprintf("%s is in use by the host with MAC %s", e.Address, e.MAC)
}

// host is a host on the LAN. Its MAC is zero until it has answered.
type host struct {
	address netip.Addr
	mac     config.MAC
}

func (l Link) listen(ctx context.Context, etherType int, patterns ...neighbour.Pattern) (*socket, error) {
	conn, err := l.sockets().packets(etherType, patterns...)
	if err != nil {
		return nil, err
	}
	return newSocket(ctx, conn), nil
}

// listenFor opens a socket that receives the packets of hosts which have an address. With probers it also receives those of
// hosts which are probing for it.
func (l Link) listenFor(ctx context.Context, address netip.Addr, probers bool) (*socket, error) {
	if probers {
		return l.listen(ctx, neighbour.EtherType(address), neighbour.FromOwner(address), neighbour.ProbeFor(address))
	}
	return l.listen(ctx, neighbour.EtherType(address), neighbour.FromOwner(address))
}

// otherHost returns the sender of a packet from [Link.listenFor], and whether the sender is a host other than this node.
func (l Link) otherHost(address netip.Addr, data []byte, from net.Addr) (config.MAC, bool) {
	mac := neighbour.SenderMAC(from)
	if address.Is4() {
		mac = cmp.Or(neighbour.ARPSender(data), mac)
	}
	return mac, mac != l.MAC && mac != config.MAC{} && !slices.Contains(l.Siblings, mac)
}

// ask sends an ARP request or a neighbour solicitation, to one MAC if that is known. With an
// invalid source it is a probe, from which no host learns anything.
func (l Link) ask(s *socket, source netip.Addr, target host) error {
	to, request, err := neighbour.Request(l.MAC, source, target.address)
	if err != nil {
		return err
	}
	return s.sendFrame(cmp.Or(target.mac, to), request)
}

// resolve returns the MAC of the host that answers for an address, or zero if none does. If the
// target has a MAC, only that host counts. The source is as in [Link.ask].
func (l Link) resolve(ctx context.Context, source netip.Addr, target host) (found config.MAC, err error) {
	s, err := l.listenFor(ctx, target.address, !source.IsValid())
	if err != nil {
		return found, err
	}
	defer s.close()
	err = (&exchange{
		socket: s, transmissions: probes,
		send: func(int) error { return l.ask(s, source, target) },
		wait: func(int) time.Duration { return probeInterval },
		onPacket: func(data []byte, from net.Addr) bool {
			if mac, other := l.otherHost(target.address, data, from); other && mac == cmp.Or(target.mac, mac) {
				found = mac
			}
			return found != config.MAC{}
		},
	}).run()
	if errors.Is(err, errNoAnswer) {
		return found, nil
	}
	return found, err
}

// probe returns a [ConflictError] if another host has an address, or is about to take it.
func (l Link) probe(ctx context.Context, address netip.Addr) error {
	owner, err := l.resolve(ctx, netip.Addr{}, host{address: address})
	if owner != (config.MAC{}) {
		return &ConflictError{address, owner}
	}
	return err
}
