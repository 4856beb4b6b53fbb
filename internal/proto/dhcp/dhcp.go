// Package dhcp is the DHCPv4 server of one network. It gives each known MAC the address that is allocated to it, so it keeps
// no lease database.
package dhcp

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"sync"
	"syscall"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/limit/contain"
	"github.com/holdfast-edge/holdfast/internal/limit/quota"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/pkg/config"
)

// Terms is what a server hands out to its clients.
type Terms struct {
	// Server is the server's address, with the subnet's prefix length.
	Server   netip.Prefix
	Lease    time.Duration
	DNS, NTP []netip.Addr
	Domain   string
	MTU      int
	Clients  map[config.MAC]Client

	// warned has the addresses of the clients for which a warning about omitted options has been logged.
	warned sync.Map
}

// Client has the settings that differ from one client to the next.
type Client struct {
	Address  netip.Addr
	Hostname string
	// Routes does not have the default route. The default route is through Router, if Router is set.
	Routes []Route
	Router netip.Addr
}

// Route is a static route for a client.
type Route struct {
	To  netip.Prefix
	Via netip.Addr
}

// answer returns the OFFER, ACK or NAK for a request, with only the essential options, or nil.
func (t *Terms) answer(request *dhcpv4.DHCPv4, client Client) *dhcpv4.DHCPv4 {
	if request.OpCode != dhcpv4.OpcodeBootRequest || len(request.ClientHWAddr) != len(config.MAC{}) {
		return nil
	}
	if chosen := request.ServerIdentifier(); chosen != nil && kernel.AddrOf(chosen) != t.Server.Addr() {
		return nil
	}
	reply, err := dhcpv4.NewReplyFromRequest(request, dhcpv4.WithOption(dhcpv4.OptServerIdentifier(t.Server.Addr().AsSlice())))
	if err != nil {
		return nil
	}
	requested := request.RequestedIPAddress()
	if requested == nil {
		requested = request.ClientIPAddr
	}
	kind, rightAddress := dhcpv4.MessageTypeAck, kernel.AddrOf(requested) == client.Address
	switch asked := request.MessageType(); {
	case asked == dhcpv4.MessageTypeDiscover:
		kind = dhcpv4.MessageTypeOffer
	case asked == dhcpv4.MessageTypeRequest && !rightAddress:
		reply.UpdateOption(dhcpv4.OptMessageType(dhcpv4.MessageTypeNak))
		return reply
	case asked != dhcpv4.MessageTypeRequest && (asked != dhcpv4.MessageTypeInform || !rightAddress):
		return nil
	}
	reply.UpdateOption(dhcpv4.OptMessageType(kind))
	if request.MessageType() != dhcpv4.MessageTypeInform {
		reply.YourIPAddr = client.Address.AsSlice()
		reply.UpdateOption(dhcpv4.OptIPAddressLeaseTime(t.Lease))
	}
	reply.UpdateOption(dhcpv4.OptSubnetMask(net.CIDRMask(t.Server.Bits(), 32)))
	if client.Router.IsValid() {
		reply.UpdateOption(dhcpv4.OptRouter(client.Router.AsSlice()))
	}
	return reply
}

const (
	// The replies to each client are rate-limited, because most are broadcasts that every app has to read.
	answersPerSecond, answerBurst = 10, 50
	// chaddrOffset is where a message has the client's hardware address.
	chaddrOffset = 28
)

// Listen opens the server's socket on an Ethernet link. The kernel drops a request whose client
// hardware address is not the frame's source, so that no client can use up another's rate limit.
func Listen(link string) (net.PacketConn, error) {
	// A filter reads the UDP header at offset 0, and the Ethernet header at SKF_LL_OFF.
	const chaddr, source = 8 + chaddrOffset, 1<<32 - 0x200000 + 6
	ownAddress := []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: source},
		{Code: unix.BPF_MISC | unix.BPF_TAX},
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: chaddr},
		{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_X, Jf: 5},
		{Code: unix.BPF_LD | unix.BPF_H | unix.BPF_ABS, K: source + 4},
		{Code: unix.BPF_MISC | unix.BPF_TAX},
		{Code: unix.BPF_LD | unix.BPF_H | unix.BPF_ABS, K: chaddr + 4},
		{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_X, Jf: 1},
		{Code: unix.BPF_RET | unix.BPF_K, K: 0xffff},
		{Code: unix.BPF_RET | unix.BPF_K},
	}
	control := func(network, address string, socket syscall.RawConn) (err error) {
		controlErr := socket.Control(func(fd uintptr) {
			err = unix.SetsockoptSockFprog(int(fd), unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, &unix.SockFprog{Len: uint16(len(ownAddress)), Filter: &ownAddress[0]})
		})
		return errors.Join(err, controlErr, kernel.OnDevice(link)(network, address, socket))
	}
	return (&net.ListenConfig{Control: control}).ListenPacket(context.Background(), "udp4", ":67")
}

// Serve answers requests on conn until it is closed. It calls terms for each request.
func Serve(conn net.PacketConn, terms func() *Terms) {
	rate := quota.Rate[config.MAC]{PerSecond: answersPerSecond, Burst: answerBurst}
	handle := func(message []byte) {
		defer contain.Panic("DHCP")
		if reply, to := terms().respond(message, func(client config.MAC) bool { return rate.Allow(client, time.Now()) }); reply != nil {
			_, _ = conn.WriteTo(reply, to) // If the reply is lost, the client asks again.
		}
	}
	for buffer := make([]byte, 1500); ; {
		size, _, err := conn.ReadFrom(buffer)
		if errors.Is(err, net.ErrClosed) {
			return
		}
		handle(buffer[:size])
	}
}

// respond returns the answer to a message and its destination, or nil. It parses a message only if the
// client is known and admit, the rate limit, allows it. So a flood is dropped faster than it can be sent.
func (t *Terms) respond(message []byte, admit func(config.MAC) bool) ([]byte, *net.UDPAddr) {
	if t == nil || len(message) < chaddrOffset+len(config.MAC{}) {
		return nil, nil
	}
	mac := config.MAC(message[chaddrOffset:])
	client, known := t.Clients[mac]
	if !known || !admit(mac) {
		return nil, nil
	}
	request, err := dhcpv4.FromBytes(message)
	if err != nil {
		return nil, nil
	}
	reply := t.answer(request, client)
	if reply == nil {
		return nil, nil
	}
	to := &net.UDPAddr{IP: net.IPv4bcast, Port: dhcpv4.ClientPort}
	if reply.MessageType() == dhcpv4.MessageTypeAck && kernel.AddrOf(request.ClientIPAddr) == client.Address {
		to.IP = request.ClientIPAddr
	}
	return t.encode(request, reply, client), to
}
