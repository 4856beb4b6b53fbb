package lease

import (
	"context"
	"net"
	"net/netip"
	"os"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mdlayher/ndp"
	"github.com/mdlayher/packet"
	"golang.org/x/net/bpf"
	"golang.org/x/net/ipv6"
	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/proto/neighbour"
	"github.com/holdfast-edge/holdfast/pkg/config"
)

var (
	ownMAC, siblingMAC, routerMAC, strangerMAC = config.MAC{2, 0, 0, 0, 0, 1}, config.MAC{2, 0, 0, 0, 0, 2}, config.MAC{2, 0, 0, 0, 0, 3}, config.MAC{2, 0, 0, 0, 0, 4}

	ip     = netip.MustParseAddr
	prefix = netip.MustParsePrefix
)

// The simulated hosts read and write ARP and neighbour discovery by themselves, at these offsets.
const arpSenderIP, arpTargetIP, ipv6NextHeader, ndTarget = 14, 24, 6, ipv6.HeaderLen + 8

var arpHeader = []byte{0, 1, 8, 0, 6, 4}

// overUDP stands for the EtherType of a UDP socket.
const overUDP = 0

// simulatedLAN is a link with its neighbours, for tests that take hours of simulated time or need
// faults that no real server has. It runs the real socket filters.
type simulatedLAN struct {
	ctx   context.Context
	began time.Time

	mutex sync.Mutex
	conns []*simulatedConn
	// owners answer ARP and neighbour discovery.
	owners map[netip.Addr]config.MAC
	// serve gets each DHCP message that is sent.
	serve func(sentPacket)
	sent  []sentPacket
	reads int
}

type sentPacket struct {
	at        time.Duration
	etherType int
	to        string
	data      []byte
}

// simulate runs a test in simulated time.
func simulate(t *testing.T, test func(*testing.T, *simulatedLAN)) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		defer func() {
			cancel()
			time.Sleep(time.Second)
		}()
		test(t, &simulatedLAN{ctx: ctx, began: time.Now(), owners: map[netip.Addr]config.MAC{}})
	})
}

func (l *simulatedLAN) link() Link {
	return Link{Name: "eth0", Index: 2, MTU: 1500, MAC: ownMAC, LinkLocal: ip("fe80::1"), Siblings: []config.MAC{siblingMAC}, simulated: l}
}

func (l *simulatedLAN) locked(do func()) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	do()
}

// own makes a host answer for an address, or with a zero MAC none.
func (l *simulatedLAN) own(address string, mac config.MAC) {
	l.locked(func() { l.owners[ip(address)] = mac })
}

func (l *simulatedLAN) setServer(serve func(sentPacket)) { l.locked(func() { l.serve = serve }) }

// take returns what has been sent since the last call, of these EtherTypes.
func (l *simulatedLAN) take(etherTypes ...int) (sent []sentPacket) {
	l.locked(func() { sent, l.sent = l.sent, nil })
	return slices.DeleteFunc(sent, func(p sentPacket) bool { return !slices.Contains(etherTypes, p.etherType) })
}

func (l *simulatedLAN) packets(etherType int, patterns ...neighbour.Pattern) (net.PacketConn, error) {
	filter, err := bpf.NewVM(neighbour.Compile(patterns))
	c := &simulatedConn{lan: l, etherType: etherType, filter: filter, queue: make(chan arrival, 256), closed: make(chan struct{})}
	l.locked(func() { l.conns = append(l.conns, c) })
	return c, err
}

func (l *simulatedLAN) udp(netip.AddrPort) (net.PacketConn, error) {
	return l.packets(overUDP, neighbour.Pattern{})
}

func (l *simulatedLAN) deliver(etherType int, from net.Addr, data []byte) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	for _, c := range l.conns {
		if size, _ := c.filter.Run(data); c.etherType == etherType && size > 0 {
			select {
			case c.queue <- arrival{from, data}:
			default:
			}
		}
	}
}

func frameFrom(mac config.MAC) net.Addr { return &packet.Addr{HardwareAddr: mac[:]} }

// claim makes a host say that it has an address.
func (l *simulatedLAN) claim(address netip.Addr, mac config.MAC) {
	if address.Is4() {
		l.deliver(unix.ETH_P_ARP, frameFrom(mac), slices.Concat(arpHeader, []byte{0, 2}, mac[:], address.AsSlice(), make([]byte, 10)))
		return
	}
	header := make([]byte, ipv6.HeaderLen)
	header[ipv6NextHeader], header[ipv6NextHeader+1] = unix.IPPROTO_ICMPV6, ndp.HopLimit
	message, _ := ndp.MarshalMessage(&ndp.NeighborAdvertisement{TargetAddress: address})
	l.deliver(unix.ETH_P_IPV6, frameFrom(mac), append(header, message...))
}

func (l *simulatedLAN) transmit(p sentPacket) {
	var target netip.Addr
	switch p.etherType {
	case unix.ETH_P_ARP:
		target, _ = netip.AddrFromSlice(p.data[arpTargetIP:])
	case unix.ETH_P_IPV6:
		target, _ = netip.AddrFromSlice(p.data[ndTarget:][:net.IPv6len])
	}
	l.mutex.Lock()
	l.sent = append(l.sent, p)
	owner, serve := l.owners[target], l.serve
	l.mutex.Unlock()
	to, _ := net.ParseMAC(p.to)
	if !target.IsValid() && serve != nil {
		serve(p)
	} else if owner != (config.MAC{}) && (to[0]&1 != 0 || config.MAC(to) == owner) {
		l.claim(target, owner)
	}
}

type arrival struct {
	from net.Addr
	data []byte
}

type simulatedConn struct {
	net.PacketConn
	lan       *simulatedLAN
	etherType int
	filter    *bpf.VM
	queue     chan arrival
	closed    chan struct{}
	deadline  time.Time
}

func (c *simulatedConn) SetReadDeadline(t time.Time) error {
	c.deadline = t
	return nil
}

func (c *simulatedConn) ReadFrom(buffer []byte) (int, net.Addr, error) {
	var timeout <-chan time.Time
	if !c.deadline.IsZero() {
		if timeout = time.After(time.Until(c.deadline)); !time.Now().Before(c.deadline) {
			return 0, nil, os.ErrDeadlineExceeded
		}
	}
	select {
	case a := <-c.queue:
		c.lan.locked(func() { c.lan.reads++ })
		return copy(buffer, a.data), a.from, nil
	case <-timeout:
		return 0, nil, os.ErrDeadlineExceeded
	case <-c.closed:
		return 0, nil, net.ErrClosed
	}
}

func (c *simulatedConn) WriteTo(data []byte, to net.Addr) (int, error) {
	c.lan.transmit(sentPacket{time.Since(c.lan.began), c.etherType, to.String(), data})
	return len(data), nil
}

func (c *simulatedConn) Close() error {
	c.lan.locked(func() {
		c.lan.conns = slices.DeleteFunc(c.lan.conns, func(other *simulatedConn) bool { return other == c })
	})
	close(c.closed)
	return nil
}

// wantLease checks the address of a client's valid lease, or with "" that it has none.
func wantLease[L Grant[L]](t *testing.T, c *Client[L], address string, unconfirmed bool) {
	t.Helper()
	s, got := c.State(), ""
	if s.Lease.Valid() {
		got = s.Lease.Prefix().Addr().String()
	}
	if got != address || got != "" && s.Unconfirmed != unconfirmed {
		t.Fatalf("the client has %q, unconfirmed %t, with error %v; want %q, unconfirmed %t", got, s.Unconfirmed, s.Err, address, unconfirmed)
	}
}

// afterCarrierChange stops a client, and returns the state that its successor starts with.
func afterCarrierChange[L Grant[L]](c *Client[L]) State[L] {
	c.Stop()
	s := c.State()
	s.Unconfirmed = true
	return s
}
