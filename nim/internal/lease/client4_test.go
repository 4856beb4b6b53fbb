package lease

import (
	"errors"
	"net"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/proto/neighbour"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/pkg/config"
)

// server4 offers one address, and the next after a DECLINE. Like most, it is silent about any other.
type server4 struct {
	id, address string
	delay       time.Duration
	// refuses makes it answer every REQUEST with a NAK, whoever that is for.
	refuses bool
}

func (p sentPacket) message4() *dhcpv4.DHCPv4 {
	if p.etherType == unix.ETH_P_IP {
		p.data = udpPayload(p.data)
	}
	m, _ := dhcpv4.FromBytes(p.data)
	return m
}

func fromServer(message []byte) []byte {
	return neighbour.UDPPacket(netip.MustParseAddrPort("192.0.2.1:67"), netip.MustParseAddrPort("255.255.255.255:68"), message)
}

func (s *server4) reply(request *dhcpv4.DHCPv4, kind dhcpv4.MessageType) *dhcpv4.DHCPv4 {
	reply, _ := dhcpv4.NewReplyFromRequest(request, dhcpv4.WithMessageType(kind), dhcpv4.WithYourIP(net.ParseIP(s.address)), dhcpv4.WithLeaseTime(3600),
		dhcpv4.WithNetmask(net.CIDRMask(24, 32)), dhcpv4.WithRouter(net.ParseIP(s.id)), dhcpv4.WithOption(dhcpv4.OptServerIdentifier(net.ParseIP(s.id))))
	return reply
}

func (s *server4) answer(request *dhcpv4.DHCPv4) *dhcpv4.DHCPv4 {
	ours := kernel.AddrOf(request.RequestedIPAddress()) == ip(s.address) || kernel.AddrOf(request.ClientIPAddr) == ip(s.address)
	switch kind := request.MessageType(); {
	case kind == dhcpv4.MessageTypeDiscover:
		return s.reply(request, dhcpv4.MessageTypeOffer)
	case kind == dhcpv4.MessageTypeRequest && s.refuses:
		return s.reply(request, dhcpv4.MessageTypeNak)
	case kind == dhcpv4.MessageTypeRequest && ours:
		return s.reply(request, dhcpv4.MessageTypeAck)
	case kind == dhcpv4.MessageTypeDecline && ours:
		s.address = ip(s.address).Next().String()
	}
	return nil
}

func (l *simulatedLAN) serve4(servers ...*server4) {
	l.setServer(func(p sentPacket) {
		for _, s := range servers {
			if reply := s.answer(p.message4()); reply != nil {
				time.AfterFunc(s.delay, func() { l.deliver(unix.ETH_P_IP, frameFrom(routerMAC), fromServer(reply.ToBytes())) })
			}
		}
	})
}

func (l *simulatedLAN) start4(state State[Lease]) *Client[Lease] {
	return Start(l.ctx, l.link(), Options{}, state, func() {})
}

// bound4 returns a client that has had 192.0.2.50 for a few seconds.
func (l *simulatedLAN) bound4(t *testing.T) *Client[Lease] {
	l.own("192.0.2.1", routerMAC)
	l.serve4(&server4{id: "192.0.2.1", address: "192.0.2.50"})
	c := l.start4(State[Lease]{})
	time.Sleep(2 * time.Second)
	wantLease(t, c, "192.0.2.50", false)
	l.take()
	return c
}

// countProbes leaves out those for the gateway, which only ask for its MAC.
func countProbes(sent []sentPacket) int {
	return len(slices.DeleteFunc(sent, func(p sentPacket) bool {
		return [4]byte(p.data[arpSenderIP:]) != [4]byte{} || [4]byte(p.data[arpTargetIP:]) == ip("192.0.2.1").As4()
	}))
}

func TestDiscoveryBacksOffWithJitterAndCountsSeconds(t *testing.T) {
	simulate(t, func(t *testing.T, l *simulatedLAN) {
		c := l.start4(State[Lease]{})
		time.Sleep(5 * time.Minute)
		sent, exact := l.take(unix.ETH_P_IP), 0
		for i, seconds := range []int{1, 2, 4, 8, 8, 8, 8, 16, 32, 64, 64} {
			wait, want := sent[i+1].at-sent[i].at, time.Duration(seconds)*time.Second
			if (wait - want).Abs() > want/10 {
				t.Errorf("wait %d is %s, want about %s", i, wait, want)
			} else if wait == want {
				exact++
			}
			if secs := time.Duration(sent[i].message4().NumSeconds) * time.Second; (secs - sent[i].at).Abs() > time.Second {
				t.Errorf("the message at %s says %s", sent[i].at, secs)
			}
		}
		if err := c.State().Err; exact > 1 || !errors.Is(err, errNoAnswer) {
			t.Errorf("%d waits have no jitter, and the error is %v", exact, err)
		}
	})
}

func TestServerThatAlwaysRefusesHidesNoOther(t *testing.T) {
	simulate(t, func(t *testing.T, l *simulatedLAN) {
		l.own("192.0.2.1", routerMAC)
		l.serve4(&server4{id: "10.0.0.1", address: "10.0.0.50", refuses: true}, &server4{id: "192.0.2.1", address: "192.0.2.50", delay: 3 * time.Second})
		c := l.start4(State[Lease]{})
		time.Sleep(10 * time.Second)
		wantLease(t, c, "192.0.2.50", false)

		// Nor does it end the lease after a change of carrier, even while the true server is down.
		l.serve4(&server4{id: "10.0.0.1", address: "10.0.0.50", refuses: true})
		l.take()
		c = l.start4(afterCarrierChange(c))
		time.Sleep(10 * time.Minute)
		wantLease(t, c, "192.0.2.50", false)
		if sent := len(l.take(unix.ETH_P_IP)); sent > 100 {
			t.Errorf("%d messages in ten minutes", sent)
		}
	})
}

func TestAfterAChangeOfCarrier(t *testing.T) {
	for name, test := range map[string]struct {
		gateway     config.MAC
		servers     []*server4
		taken       bool
		want        string
		unconfirmed bool
		probes      int
	}{
		"the same LAN":                         {gateway: routerMAC, servers: []*server4{{id: "192.0.2.1", address: "192.0.2.50"}}, want: "192.0.2.50"},
		"the same LAN, with the server down":   {gateway: routerMAC, want: "192.0.2.50"},
		"the server refuses its own lease":     {gateway: routerMAC, servers: []*server4{{id: "192.0.2.1", address: "192.0.2.60", refuses: true}}},
		"a silent LAN":                         {want: "192.0.2.50", unconfirmed: true},
		"another LAN with the same gateway":    {gateway: strangerMAC, want: "192.0.2.50", unconfirmed: true},
		"another LAN whose server is silent":   {servers: []*server4{{id: "10.0.0.1", address: "10.0.0.50"}}, want: "10.0.0.50", probes: probes},
		"another LAN whose server refuses":     {servers: []*server4{{id: "10.0.0.1", address: "10.0.0.50", refuses: true}}},
		"another LAN that grants the same":     {gateway: strangerMAC, servers: []*server4{{id: "192.0.2.1", address: "192.0.2.50"}}, want: "192.0.2.50", probes: probes},
		"another LAN where the same is in use": {gateway: strangerMAC, servers: []*server4{{id: "192.0.2.1", address: "192.0.2.50"}}, taken: true, want: "192.0.2.51", probes: 1 + probes},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(t *testing.T, l *simulatedLAN) {
				state := afterCarrierChange(l.bound4(t))
				if l.own("192.0.2.1", test.gateway); test.taken {
					l.own("192.0.2.50", strangerMAC)
				}
				l.serve4(test.servers...)
				c := l.start4(state)
				time.Sleep(3 * time.Second)
				wantLease(t, c, test.want, test.unconfirmed)
				if got := countProbes(l.take(unix.ETH_P_ARP)); got != test.probes {
					t.Errorf("%d probes, want %d", got, test.probes)
				}
			})
		})
	}
}

func TestLeaseLastsUntilItExpiresWhileTheServerIsDown(t *testing.T) {
	simulate(t, func(t *testing.T, l *simulatedLAN) {
		c := l.bound4(t)
		l.serve4()
		time.Sleep(time.Hour - 3*time.Second)
		wantLease(t, c, "192.0.2.50", false)
		sent := l.take(unix.ETH_P_IP, overUDP)
		rebind := slices.IndexFunc(sent, func(p sentPacket) bool { return p.to != "192.0.2.1:67" })
		if sent[0].at != 30*time.Minute || rebind < 1 || sent[rebind].at != time.Hour/8*7 || len(sent) > 25 {
			t.Errorf("of %d messages the first is at %s, and number %d is the first broadcast", len(sent), sent[0].at, rebind)
		}
		time.Sleep(2 * time.Second)
		wantLease(t, c, "", false)
		l.serve4(&server4{id: "192.0.2.1", address: "192.0.2.50"})
		time.Sleep(3 * time.Second)
		wantLease(t, c, "192.0.2.50", false)
	})
}

func TestRenewalProbesNothingAndLeavesNoSocket(t *testing.T) {
	simulate(t, func(t *testing.T, l *simulatedLAN) {
		c := l.bound4(t)
		time.Sleep(24 * time.Hour)
		wantLease(t, c, "192.0.2.50", false)
		if n := countProbes(l.take(unix.ETH_P_ARP)); n > 0 || len(l.conns) > 0 {
			t.Errorf("%d probes, and %d open sockets", n, len(l.conns))
		}
	})
}

func TestRestartTrustsALeaseUntilItsGatewayIsSilentToo(t *testing.T) {
	simulate(t, func(t *testing.T, l *simulatedLAN) {
		c := l.bound4(t)
		c.Stop()
		l.serve4()
		l.own("192.0.2.1", config.MAC{})
		c = l.start4(State[Lease]{Lease: c.State().Lease})
		time.Sleep(2 * time.Second)
		wantLease(t, c, "192.0.2.50", false)
		time.Sleep(3 * time.Second)
		wantLease(t, c, "192.0.2.50", true)
		l.own("192.0.2.1", routerMAC)
		time.Sleep(2 * time.Second)
		wantLease(t, c, "192.0.2.50", false)
	})
}

func TestDeclinesSlowDown(t *testing.T) {
	simulate(t, func(t *testing.T, l *simulatedLAN) {
		for address := ip("192.0.2.50"); address.Less(ip("192.0.2.99")); address = address.Next() {
			l.own(address.String(), strangerMAC)
		}
		l.serve4(&server4{id: "192.0.2.1", address: "192.0.2.50"})
		c := l.start4(State[Lease]{})
		time.Sleep(time.Minute)
		wantLease(t, c, "", false)
		declines := slices.DeleteFunc(l.take(unix.ETH_P_IP), func(p sentPacket) bool { return p.message4().MessageType() != dhcpv4.MessageTypeDecline })
		if len(declines) < 3 || declines[2].at-declines[1].at < declinePause {
			t.Errorf("%d declines in a minute", len(declines))
		}
	})
}

func TestFloodIsReadAtABoundedRate(t *testing.T) {
	for name, test := range map[string]struct {
		mac  config.MAC
		most int
	}{"for us": {ownMAC, 6 * packetsPerSecond}, "for another host": {strangerMAC, 0}} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(t *testing.T, l *simulatedLAN) {
				c := l.start4(State[Lease]{})
				junk := fromServer((&dhcpv4.DHCPv4{OpCode: dhcpv4.OpcodeBootReply, ClientHWAddr: test.mac[:]}).ToBytes())
				for range 500 {
					for range 100 {
						l.deliver(unix.ETH_P_IP, frameFrom(strangerMAC), junk)
					}
					time.Sleep(10 * time.Millisecond)
				}
				l.locked(func() {
					if l.reads > test.most {
						t.Errorf("%d packets were read in 5 s, want at most %d", l.reads, test.most)
					}
				})
				l.serve4(&server4{id: "192.0.2.1", address: "192.0.2.50"})
				time.Sleep(5 * time.Second)
				wantLease(t, c, "192.0.2.50", false)
			})
		})
	}
}
