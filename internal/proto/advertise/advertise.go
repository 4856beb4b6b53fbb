// Package advertise tells the hosts of one IPv6 network their addresses and routes, by router
// advertisements and DHCPv6. Each known MAC gets its own, so it has no leases to lose.
package advertise

import (
	"errors"
	"net/netip"
	"os"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv6"
	"golang.org/x/net/ipv6"
	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/limit/contain"
	"github.com/holdfast-edge/holdfast/internal/limit/quota"
	"github.com/holdfast-edge/holdfast/internal/proto/neighbour"
	"github.com/holdfast-edge/holdfast/internal/wakeup"
	"github.com/holdfast-edge/holdfast/pkg/config"
)

const (
	// preferredTime bounds how long a VM goes on with an address that its config has changed.
	preferredTime = 10 * time.Minute
	// validTime lets a VM go on for a while without us.
	validTime = 2 * time.Hour
	interval  = 3 * time.Minute
	// Each client gets this many answers a second, after a burst.
	answersPerSecond, answerBurst = 10, 50
)

// Router is the link-local address of the node on every network.
var Router = netip.MustParseAddr("fe80::1")

// Terms is what a server advertises to its clients.
type Terms struct {
	MAC     config.MAC
	Subnet  netip.Prefix
	MTU     int
	DNS     []netip.Addr
	Domain  string
	Clients map[config.MAC]Client
	// Undecided means that some routes may be missing only because they are not known yet. Nothing is then withdrawn.
	Undecided bool
}

// Client is what is particular to one client.
type Client struct {
	Address netip.Addr
	// Routes has the destinations to send through the node, and may have the default.
	Routes []netip.Prefix
	// Quiet is for a client that gets no unsolicited advertisements.
	Quiet bool
}

// Server serves one link.
type Server struct {
	wire    *packetSocket
	terms   func() *Terms
	history *History
	changed wakeup.Signal
	closed  chan struct{}
}

// Serve answers on a link, by the terms of the moment, until it is closed.
func Serve(link int, terms func() *Terms, history *History) (*Server, error) {
	w, err := openPacketSocket(link)
	if err != nil {
		return nil, err
	}
	s := &Server{wire: w, terms: terms, history: history, changed: wakeup.New(), closed: make(chan struct{})}
	go s.listen()
	go s.repeat()
	return s, nil
}

// Announce tells the clients the terms soon.
func (s *Server) Announce() { s.changed.Notify() }

// Advertise tells the clients some terms now. Terms without a subnet withdraw everything.
func (s *Server) Advertise(terms *Terms) {
	if terms == nil {
		return
	}
	for mac, client := range terms.Clients {
		if !client.Quiet {
			s.wire.send(mac, terms.advertisements(mac, s.history)...)
		}
	}
	s.history.save(time.Now())
}

// Close ends the server. Its clients keep what they have.
func (s *Server) Close() error {
	close(s.closed)
	return s.wire.Close()
}

func (s *Server) repeat() {
	for {
		s.Advertise(s.terms())
		select {
		case <-s.closed:
			return
		case <-s.changed:
		case <-time.After(interval):
		}
	}
}

func (s *Server) listen() {
	rate := quota.Rate[config.MAC]{PerSecond: answersPerSecond, Burst: answerBurst}
	handle := func(from config.MAC, data []byte) {
		defer contain.Panic("DHCPv6 or router solicitation")
		if replies := s.terms().respond(from, data, s.history, func() bool { return rate.Allow(from, time.Now()) }); replies != nil {
			s.wire.send(from, replies...)
			s.history.save(time.Now())
		}
	}
	for buffer := make([]byte, 1500); ; {
		from, size, err := s.wire.receive(buffer)
		if errors.Is(err, os.ErrClosed) {
			return
		}
		handle(from, buffer[:size])
	}
}

// respond returns the IPv6 packets that answer one, or nil. It asks admit before it works on a request of a known client.
func (t *Terms) respond(from config.MAC, data []byte, history *History, admit func() bool) [][]byte {
	p, whole := parsePacket(data)
	if !whole || t == nil || !t.Clients[from].Address.IsValid() {
		return nil
	}
	switch {
	case p.protocol == unix.IPPROTO_ICMPV6 && p.payload[0] == byte(ipv6.ICMPTypeRouterSolicitation) && admit():
		return t.advertisements(from, history)
	case p.protocol == unix.IPPROTO_UDP && p.port() == dhcpv6.DefaultServerPort && admit():
		if reply := t.lease(t.Clients[from], p.payload[udpHeader:]); reply != nil {
			return [][]byte{neighbour.UDPPacket(netip.AddrPortFrom(Router, dhcpv6.DefaultServerPort), netip.AddrPortFrom(p.source, dhcpv6.DefaultClientPort), reply.ToBytes())}
		}
	}
	return nil
}
