package lease

import (
	"bytes"
	"errors"
	"net"
	"slices"
	"testing"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv6"
	"github.com/insomniacslk/dhcp/iana"

	"github.com/holdfast-edge/holdfast/pkg/config"
)

// server6 offers one address, and the next after a DECLINE.
type server6 struct {
	id, address string
	preference  byte
	delay       time.Duration
	// statuses replace the address in its replies to these messages.
	statuses map[dhcpv6.MessageType]iana.StatusCode
}

var serverAddress6 = &net.UDPAddr{IP: net.ParseIP("fe80::547"), Port: dhcpv6.DefaultServerPort}

func (p sentPacket) message6() *dhcpv6.Message {
	m, _ := dhcpv6.MessageFromBytes(p.data)
	return m
}

func (s *server6) answer(request *dhcpv6.Message) *dhcpv6.Message {
	id := &dhcpv6.DUIDEN{EnterpriseIdentifier: []byte(s.id)}
	if meant := request.Options.ServerID(); meant != nil && !bytes.Equal(meant.ToBytes(), id.ToBytes()) {
		return nil
	}
	reply := &dhcpv6.Message{MessageType: dhcpv6.MessageTypeReply, TransactionID: request.TransactionID}
	reply.AddOption(request.GetOneOption(dhcpv6.OptionClientID))
	reply.AddOption(dhcpv6.OptServerID(id))
	asked := request.Options.OneIANA()
	ia := &dhcpv6.OptIANA{IaId: asked.IaId}
	switch old := asked.Options.OneAddress(); {
	case request.MessageType == dhcpv6.MessageTypeSolicit:
		reply.MessageType = dhcpv6.MessageTypeAdvertise
		reply.AddOption(&dhcpv6.OptionGeneric{OptionCode: dhcpv6.OptionPreference, OptionData: []byte{s.preference}})
	case request.MessageType == dhcpv6.MessageTypeDecline:
		s.address = ip(s.address).Next().String()
	case old.IPv6Addr.String() == s.address:
	case request.MessageType == dhcpv6.MessageTypeConfirm:
		reply.AddOption(&dhcpv6.OptStatusCode{StatusCode: iana.StatusNotOnLink})
	default:
		ia.Options.Add(old) // With lifetimes of 0.
	}
	if status, fails := s.statuses[request.MessageType]; fails {
		ia.Options.Add(&dhcpv6.OptStatusCode{StatusCode: status})
	} else {
		ia.Options.Add(&dhcpv6.OptIAAddress{IPv6Addr: net.ParseIP(s.address), PreferredLifetime: 50 * time.Minute, ValidLifetime: time.Hour})
	}
	reply.AddOption(ia)
	return reply
}

func (l *simulatedLAN) serve6(servers ...*server6) {
	l.setServer(func(p sentPacket) {
		for _, s := range servers {
			if reply := s.answer(p.message6()); reply != nil {
				time.AfterFunc(s.delay, func() { l.deliver(overUDP, serverAddress6, reply.ToBytes()) })
			}
		}
	})
}

func (l *simulatedLAN) start6(state State[Lease6]) *Client[Lease6] {
	return Start6(l.ctx, l.link(), Options{}, state, func() {})
}

// bound6 returns a client that has had 2001:db8::50 from server "a" for a few seconds.
func (l *simulatedLAN) bound6(t *testing.T) *Client[Lease6] {
	l.own("fe80::547", routerMAC)
	l.serve6(&server6{id: "a", address: "2001:db8::50"})
	c := l.start6(State[Lease6]{})
	time.Sleep(3 * time.Second)
	wantLease(t, c, "2001:db8::50", false)
	l.take()
	return c
}

func failing(kind dhcpv6.MessageType, status iana.StatusCode) map[dhcpv6.MessageType]iana.StatusCode {
	return map[dhcpv6.MessageType]iana.StatusCode{kind: status}
}

func TestChoiceOfServer6(t *testing.T) {
	for name, first := range map[string]*server6{
		"a lower preference":     {},
		"no address to offer":    {preference: 255, statuses: failing(dhcpv6.MessageTypeSolicit, iana.StatusNoAddrsAvail)},
		"refusing every request": {preference: 255, statuses: failing(dhcpv6.MessageTypeRequest, iana.StatusNoAddrsAvail)},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(t *testing.T, l *simulatedLAN) {
				first.id, first.address = "a", "2001:db8::a"
				l.serve6(first, &server6{id: "b", address: "2001:db8::b", preference: 1, delay: time.Second / 2})
				c := l.start6(State[Lease6]{})
				time.Sleep(3 * time.Second)
				wantLease(t, c, "2001:db8::b", false)
			})
		})
	}
}

func TestAfterAChangeOfCarrier6(t *testing.T) {
	for name, test := range map[string]struct {
		landmark    config.MAC
		servers     []*server6
		want        string
		unconfirmed bool
	}{
		"the same LAN":                       {landmark: routerMAC, servers: []*server6{{id: "a", address: "2001:db8::50"}}, want: "2001:db8::50"},
		"the same LAN, with the server down": {landmark: routerMAC, want: "2001:db8::50"},
		"another LAN without a server":       {landmark: strangerMAC, want: "2001:db8::50", unconfirmed: true},
		"another LAN":                        {servers: []*server6{{id: "b", address: "2001:db8:b::50"}}, want: "2001:db8:b::50"},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(t *testing.T, l *simulatedLAN) {
				state := afterCarrierChange(l.bound6(t))
				l.own("fe80::547", test.landmark)
				l.serve6(test.servers...)
				c := l.start6(state)
				time.Sleep(3 * time.Second)
				wantLease(t, c, test.want, test.unconfirmed)
				if first := l.take(overUDP)[0].message6(); first.MessageType != dhcpv6.MessageTypeConfirm {
					t.Errorf("the first message is %s", first)
				}
			})
		})
	}
}

func TestExtension6(t *testing.T) {
	const renew, rebind, request = dhcpv6.MessageTypeRenew, dhcpv6.MessageTypeRebind, dhcpv6.MessageTypeRequest
	for name, test := range map[string]struct {
		server server6
		want   string
		sent   []dhcpv6.MessageType
	}{
		"renewed":               {server6{id: "a", address: "2001:db8::50"}, "2001:db8::50", []dhcpv6.MessageType{renew}},
		"renumbered":            {server6{id: "a", address: "2001:db8::60"}, "2001:db8::60", []dhcpv6.MessageType{renew}},
		"the server forgot":     {server6{id: "a", address: "2001:db8::50", statuses: failing(renew, iana.StatusNoBinding)}, "2001:db8::50", []dhcpv6.MessageType{renew, request}},
		"another one took over": {server6{id: "b", address: "2001:db8::50"}, "2001:db8::50", []dhcpv6.MessageType{renew, rebind}},
		"withdrawn":             {server6{id: "a", address: "::"}, "", []dhcpv6.MessageType{renew, dhcpv6.MessageTypeSolicit}},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(t *testing.T, l *simulatedLAN) {
				c := l.bound6(t)
				first := c.State().Lease.Expires
				l.serve6(&test.server)
				time.Sleep(45 * time.Minute)
				wantLease(t, c, test.want, false)
				var sent []dhcpv6.MessageType
				for _, p := range l.take(overUDP) {
					sent = append(sent, p.message6().MessageType)
				}
				if sent = slices.Compact(sent); !slices.Equal(sent, test.sent) || c.State().Lease.Expires.Equal(first) {
					t.Errorf("sent %v, want %v; the lease ends at %s", sent, test.sent, c.State().Lease.Expires)
				}
			})
		})
	}
}

func TestDuplicateIsDeclined6(t *testing.T) {
	simulate(t, func(t *testing.T, l *simulatedLAN) {
		l.own("2001:db8::50", strangerMAC)
		l.serve6(&server6{id: "a", address: "2001:db8::50"})
		c := l.start6(State[Lease6]{})
		time.Sleep(1500 * time.Millisecond)
		if conflict, _ := errors.AsType[*ConflictError](c.State().Err); conflict == nil || conflict.MAC != strangerMAC {
			t.Errorf("the error is %v", c.State().Err)
		}
		time.Sleep(3 * time.Second)
		wantLease(t, c, "2001:db8::51", false)
	})
}
