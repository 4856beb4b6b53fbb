package lease

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"os"
	"time"

	"github.com/mdlayher/packet"
	"golang.org/x/sys/unix"
	"golang.org/x/time/rate"

	"github.com/holdfast-edge/holdfast/internal/proto/neighbour"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/pkg/config"
)

var errNoAnswer = errors.New("no server answers")

// exchange transmits a message again and again, and listens, until an answer ends it.
type exchange struct {
	socket *socket
	// send makes transmission n, counted from 0, and wait says how long to listen after it.
	send func(n int) error
	wait func(n int) time.Duration
	// onPacket takes a received packet, and reports whether the exchange is over.
	onPacket func(data []byte, from net.Addr) (done bool)
	// transmissions and deadline end the exchange, unless they are zero.
	transmissions int
	deadline      time.Time
	// sent is the time of the last transmission.
	sent time.Time
}

// endWithin brings the deadline forward. It never delays it.
func (e *exchange) endWithin(d time.Duration) { e.deadline = earlier(time.Now().Add(d), e.deadline) }

func earlier(t, deadline time.Time) time.Time {
	if !deadline.IsZero() && deadline.Before(t) {
		return deadline
	}
	return t
}

// run returns nil if onPacket has ended the exchange, and [errNoAnswer] if the time has run out.
func (e *exchange) run() error {
	for n := 0; (e.transmissions == 0 || n < e.transmissions) && (e.deadline.IsZero() || time.Now().Before(e.deadline)); n++ {
		e.sent = time.Now()
		if err := e.send(n); err != nil && !errors.Is(err, unix.ENOBUFS) { // ENOBUFS is only a lost packet.
			return err
		}
		for next := e.sent.Add(e.wait(n)); ; {
			data, from, err := e.socket.receive(earlier(next, e.deadline))
			if errors.Is(err, os.ErrDeadlineExceeded) {
				break
			}
			if err != nil || e.onPacket(data, from) {
				return err
			}
		}
	}
	return errNoAnswer
}

// jitter varies a time by up to a tenth, so that the nodes of a site that lost power do not all send at once.
func jitter(d time.Duration) time.Duration { return d - d/10 + rand.N(d/5+1) }

// Backoff returns the wait after transmission n, counted from 0. It doubles from first up to
// limit, and varies by a tenth either way (RFC 8415, section 15).
func Backoff(first, limit time.Duration, n int) time.Duration {
	for ; n > 0 && first < limit; n-- {
		first *= 2
	}
	return jitter(min(first, limit))
}

func quickBackoff(n int) time.Duration { return Backoff(time.Second, longestPause, n) }

// searchBackoff is the wait of a client that looks for a server. It stays at 8 s until the port has
// had a carrier for about 40 s, as a switch with spanning tree passes nothing for the first 30 s.
func searchBackoff(limit time.Duration, n int) time.Duration {
	const plateauFrom, plateauTo = 3, 6
	return Backoff(time.Second, limit, max(min(n, plateauFrom), n-plateauTo+plateauFrom))
}

// sleep reports whether the time passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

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
	// simulated replaces the kernel's sockets in unit tests.
	simulated sockets
}

// sockets opens sockets on one link.
type sockets interface {
	// packets opens a packet socket for one EtherType, which receives what matches any of the patterns.
	packets(etherType int, patterns ...neighbour.Pattern) (net.PacketConn, error)
	udp(local netip.AddrPort) (net.PacketConn, error)
}

func (l Link) sockets() sockets { return cmp.Or[sockets](l.simulated, l) }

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

// sendFrame sends a packet to a MAC. The socket must be a packet socket.
func (s *socket) sendFrame(to config.MAC, data []byte) error {
	_, err := s.conn.WriteTo(data, &packet.Addr{HardwareAddr: to[:]})
	return err
}

// receive returns the next packet, whose bytes are valid until the next call. A zero deadline means no timeout.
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
