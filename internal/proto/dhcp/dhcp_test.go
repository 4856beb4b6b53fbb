package dhcp

import (
	"net"
	"net/netip"
	"testing"
	"testing/synctest"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv4"

	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/pkg/config"
)

var (
	web, db = config.MAC{2, 0, 0, 0, 0, 1}, config.MAC{2, 0, 0, 0, 0, 2}
	gateway = netip.MustParseAddr("10.1.0.1")
	terms   = &Terms{
		Server: netip.PrefixFrom(gateway, 24), Lease: time.Hour, DNS: []netip.Addr{gateway}, NTP: []netip.Addr{gateway}, Domain: "site.example", MTU: 1400,
		Clients: map[config.MAC]Client{
			web: {Address: netip.MustParseAddr("10.1.0.2"), Hostname: "web", Router: gateway, Routes: []Route{{netip.MustParsePrefix("10.9.0.0/16"), gateway}}},
			db:  {Address: netip.MustParseAddr("10.1.0.3")},
		},
	}
)

func message(from config.MAC, kind dhcpv4.MessageType, more ...dhcpv4.Modifier) []byte {
	request, _ := dhcpv4.New(append(more, dhcpv4.WithHwAddr(from[:]), dhcpv4.WithMessageType(kind))...)
	return request.ToBytes()
}

func FuzzServer(f *testing.F) {
	own := dhcpv4.WithOption(dhcpv4.OptRequestedIPAddress(net.IPv4(10, 1, 0, 2)))
	f.Add(message(web, dhcpv4.MessageTypeDiscover, dhcpv4.WithGeneric(dhcpv4.OptionRelayAgentInformation, []byte{1, 1, 7})))
	f.Add(message(web, dhcpv4.MessageTypeRequest, own, dhcpv4.WithOption(dhcpv4.OptServerIdentifier(gateway.AsSlice()))))
	f.Add(message(web, dhcpv4.MessageTypeRequest, own, dhcpv4.WithClientIP(net.IPv4(10, 1, 0, 3))))
	f.Add(message(db, dhcpv4.MessageTypeRequest, own, dhcpv4.WithOption(dhcpv4.OptClientIdentifier([]byte("db")))))
	f.Add(message(db, dhcpv4.MessageTypeInform, dhcpv4.WithClientIP(net.IPv4(10, 1, 0, 3))))
	f.Fuzz(func(t *testing.T, data []byte) {
		data, to := terms.respond(data, func(config.MAC) bool { return true })
		if data == nil {
			return
		}
		reply, err := dhcpv4.FromBytes(data)
		if err != nil {
			t.Fatalf("the reply is malformed: %v", err)
		}
		own := terms.Clients[config.MAC(reply.ClientHWAddr)].Address
		if given := kernel.AddrOf(reply.YourIPAddr); given != own && !given.IsUnspecified() {
			t.Errorf("the client with %s is given %s", own, given)
		}
		if kernel.AddrOf(to.IP) != own && !to.IP.Equal(net.IPv4bcast) {
			t.Errorf("the reply for %s goes to %s", own, to)
		}
	})
}

// replay is a socket that delivers a list of messages, and counts the replies to each client.
type replay struct {
	net.PacketConn
	messages [][]byte
	replies  map[config.MAC]int
}

func (r *replay) ReadFrom(buffer []byte) (int, net.Addr, error) {
	if len(r.messages) == 0 {
		return 0, nil, net.ErrClosed
	}
	size := copy(buffer, r.messages[0])
	r.messages = r.messages[1:]
	return size, nil, nil
}

func (r *replay) WriteTo(reply []byte, _ net.Addr) (int, error) {
	r.replies[config.MAC(reply[chaddrOffset:])]++
	return len(reply), nil
}

func TestFloodOfOneClientIsBoundedAndOthersAreServed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		socket := &replay{replies: map[config.MAC]int{}}
		for range 1000 {
			socket.messages = append(socket.messages, message(web, dhcpv4.MessageTypeDiscover))
		}
		socket.messages = append(socket.messages, message(db, dhcpv4.MessageTypeDiscover))
		Serve(socket, func() *Terms { return terms })
		if socket.replies[web] != answerBurst || socket.replies[db] != 1 {
			t.Errorf("replies by client: %v", socket.replies)
		}
	})
}

func TestPanicCostsOneRequest(t *testing.T) {
	request := message(web, dhcpv4.MessageTypeDiscover)
	socket := &replay{messages: [][]byte{request, request}, replies: map[config.MAC]int{}}
	Serve(socket, func() *Terms {
		if len(socket.messages) == 1 {
			panic("a bug")
		}
		return terms
	})
	if socket.replies[web] != 1 {
		t.Errorf("%d replies, want one to the second request", socket.replies[web])
	}
}
