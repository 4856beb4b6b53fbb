// Package advertise tells the hosts of one IPv6 network their addresses and routes, by router advertisements and
// DHCPv6. Each known MAC gets its own fixed address, so the server keeps no lease database.
package advertise

import (
	"context"
	"encoding/binary"
	"net/netip"
	"os"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv6"
	"github.com/mdlayher/packet"
	"golang.org/x/net/ipv6"
	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/limit/contain"
	"github.com/holdfast-edge/holdfast/internal/limit/quota"
	"github.com/holdfast-edge/holdfast/internal/proto/neighbour"
	"github.com/holdfast-edge/holdfast/internal/wakeup"
	"github.com/holdfast-edge/holdfast/pkg/config"
)

const (
	// preferredTime is the preferred lifetime of an address. It bounds how long a VM keeps using an address after a config change.
	preferredTime = 10 * time.Minute
	// validTime is the valid lifetime of all that is advertised. It lets a VM keep working for a while if this server is down.
	validTime = 2 * time.Hour
	interval  = 3 * time.Minute
	// Each client gets this many answers a second, after a burst.
	answersPerSecond, answerBurst = 10, 50
	udpHeader                     = 8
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

// Client has the settings that differ from one client to the next.
type Client struct {
	Address netip.Addr
	// Routes has the destinations to send through the node, and may have the default.
	Routes []netip.Prefix
	// Quiet is for a client that gets no unsolicited advertisements.
	Quiet bool
}

// Server serves one link.
type Server struct {
	// conn is a packet socket, because no other socket shows the sender's MAC and can send the answer to that MAC only.
	conn    *packet.Conn
	link    int
	terms   func() *Terms
	history *History
	changed wakeup.Signal
	ctx     context.Context
	cancel  context.CancelFunc
}

// Serve answers on a link until it is closed. It calls terms for each answer.
func Serve(link int, terms func() *Terms, history *History) (*Server, error) {
	const destination, multicast = 24, 0xff // The offset in an IPv6 header, and the first byte there.
	conn, err := neighbour.Listen(link, "", unix.ETH_P_IPV6, neighbour.Pattern{{Offset: destination, Value: []byte{multicast}}})
	if err != nil {
		return nil, os.NewSyscallError("packet socket", err)
	}
	s := &Server{conn: conn, link: link, terms: terms, history: history, changed: wakeup.New()}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	go s.listen()
	go s.repeat()
	return s, nil
}

// Announce has the server send the current terms to all clients, in the background.
func (s *Server) Announce() { s.changed.Notify() }

// Advertise sends the given terms to all clients now. Terms without a subnet withdraw everything.
func (s *Server) Advertise(terms *Terms) {
	if terms == nil {
		return
	}
	for mac, client := range terms.Clients {
		if !client.Quiet {
			s.send(mac, terms.advertisements(mac, s.history)...)
		}
	}
	s.history.save(time.Now())
}

// Close stops the server. Its clients keep their addresses and routes.
func (s *Server) Close() error {
	s.cancel()
	return s.conn.Close()
}

// send never blocks, and so may lose packets. A client asks again.
func (s *Server) send(to config.MAC, packets ...[]byte) {
	if socket, err := s.conn.SyscallConn(); err == nil {
		for _, data := range packets {
			_ = socket.Control(func(fd uintptr) { sendFrame(int(fd), s.link, unix.ETH_P_IPV6, to, data) })
		}
	}
}

func (s *Server) repeat() {
	for {
		s.Advertise(s.terms())
		select {
		case <-s.ctx.Done():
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
			s.send(from, replies...)
			s.history.save(time.Now())
		}
	}
	for buffer := make([]byte, 1500); ; {
		size, from, err := s.conn.ReadFrom(buffer)
		if err == nil {
			handle(neighbour.SenderMAC(from), buffer[:size])
		} else if s.ctx.Err() != nil {
			return
		}
	}
}

// respond returns the IPv6 packets that answer a received packet, or nil. It handles a request only if the
// client is known and admit, the rate limit, allows it.
func (t *Terms) respond(from config.MAC, data []byte, history *History, admit func() bool) [][]byte {
	if len(data) < ipv6.HeaderLen+udpHeader || t == nil || !t.Clients[from].Address.IsValid() {
		return nil
	}
	length, protocol, source := int(binary.BigEndian.Uint16(data[4:])), data[6], netip.AddrFrom16([16]byte(data[8:24]))
	payload := data[ipv6.HeaderLen:min(len(data), ipv6.HeaderLen+max(length, udpHeader))]
	switch {
	case protocol == unix.IPPROTO_ICMPV6 && payload[0] == byte(ipv6.ICMPTypeRouterSolicitation) && admit():
		return t.advertisements(from, history)
	case protocol == unix.IPPROTO_UDP && binary.BigEndian.Uint16(payload[2:]) == dhcpv6.DefaultServerPort && admit():
		if reply := t.lease(t.Clients[from], payload[udpHeader:]); reply != nil {
			server, client := netip.AddrPortFrom(Router, dhcpv6.DefaultServerPort), netip.AddrPortFrom(source, dhcpv6.DefaultClientPort)
			return [][]byte{neighbour.UDPPacket(server, client, reply.ToBytes())}
		}
	}
	return nil
}
