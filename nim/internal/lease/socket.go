package lease

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"time"

	"github.com/mdlayher/packet"
	"golang.org/x/time/rate"

	"github.com/holdfast-edge/holdfast/internal/proto/neighbour"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/pkg/config"
)

// packetsPerSecond bounds what one socket reads. The kernel drops the rest.
const packetsPerSecond = 1000

// Link is the Ethernet link on which a client or a [Watcher] runs.
type Link struct {
	Name       string
	Index, MTU int
	MAC        config.MAC
	// VLAN is the link's VLAN id, or 0.
	VLAN uint16
	// LinkLocal is its IPv6 link-local address, which only DHCPv6 needs.
	LinkLocal netip.Addr
	// Siblings are the MACs of the node's other links. What they send is never an address conflict.
	Siblings []config.MAC
}

// sockets opens sockets on one link. Unit tests put a simulated LAN in the kernel's place.
type sockets interface {
	// packets opens a packet socket for one EtherType, which hears what matches any of the patterns.
	packets(etherType int, patterns ...neighbour.Pattern) (net.PacketConn, error)
	udp(local netip.AddrPort) (net.PacketConn, error)
}

func (l Link) packets(etherType int, patterns ...neighbour.Pattern) (net.PacketConn, error) {
	conn, err := neighbour.Listen(l.Index, l.Name, etherType, patterns...)
	if err != nil {
		return nil, fmt.Errorf("open a packet socket on %s: %w", l.Name, err)
	}
	return backgroundCloser{conn}, nil
}

func (l Link) udp(local netip.AddrPort) (net.PacketConn, error) {
	return kernel.ListenUDP(l.Name, local.String())
}

// backgroundCloser does not wait for the RCU grace period that closing a packet socket takes.
type backgroundCloser struct{ net.PacketConn }

func (c backgroundCloser) Close() error {
	go func() { _ = c.PacketConn.Close() }()
	return nil
}

// socket reads at a bounded rate, and closes when its context ends.
type socket struct {
	conn   net.PacketConn
	limit  *rate.Limiter
	buffer []byte
	detach func() bool
}

func newSocket(ctx context.Context, conn net.PacketConn) *socket {
	return &socket{
		conn: conn, limit: rate.NewLimiter(packetsPerSecond, packetsPerSecond), buffer: make([]byte, neighbour.MaxPacket),
		detach: context.AfterFunc(ctx, func() { _ = conn.Close() }),
	}
}

func (s *socket) close() {
	if s.detach() {
		_ = s.conn.Close()
	}
}

// sendFrame is for a packet socket.
func (s *socket) sendFrame(to config.MAC, data []byte) error {
	_, err := s.conn.WriteTo(data, &packet.Addr{HardwareAddr: to[:]})
	return err
}

// receive returns the next packet, which is good until the next call. A zero deadline is none.
func (s *socket) receive(deadline time.Time) (data []byte, from net.Addr, err error) {
	if !s.limit.Allow() {
		time.Sleep(100 * time.Millisecond) // Longer than one packet needs, so that a flood is read in batches.
	}
	if err := s.conn.SetReadDeadline(deadline); err != nil {
		return nil, nil, err
	}
	size, from, err := s.conn.ReadFrom(s.buffer)
	return s.buffer[:max(size, 0)], from, err
}

// macOf returns the sender of a frame that a packet socket has received.
func macOf(from net.Addr) (mac config.MAC) {
	if sender, isFrame := from.(*packet.Addr); isFrame {
		copy(mac[:], sender.HardwareAddr)
	}
	return mac
}
