package lease

import (
	"encoding/json"
	"net"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"github.com/insomniacslk/dhcp/dhcpv6"
	"github.com/insomniacslk/dhcp/iana"
	"github.com/insomniacslk/dhcp/rfc1035label"
	"golang.org/x/sys/unix"
)

// endure runs a client against a server whose replies are the fuzzer's, with a change of carrier
// halfway, and then against a sound one. Each lease must be sound, and the client must neither
// spin nor be left without a lease.
func endure[L Grant[L]](t *testing.T, l *simulatedLAN, start func(State[L]) *Client[L], sound func(L) bool, mend func()) {
	c := start(State[L]{})
	for step := range 10 {
		if step == 5 {
			c = start(afterCarrierChange(c))
		}
		time.Sleep(2 * time.Second)
		current := c.State().Lease
		if !current.Valid() {
			continue
		}
		var stored L
		text, _ := json.Marshal(current)
		if err := json.Unmarshal(text, &stored); err != nil || !stored.SameTerms(current) || !usable(current.Prefix().Addr()) || !sound(current) {
			t.Fatalf("the client took %s (%v)", text, err)
		}
	}
	if sent := len(l.take(unix.ETH_P_IP, overUDP)); sent > 60 {
		t.Fatalf("the client sent %d messages in 20 s", sent)
	}
	mend()
	for n := 0; !c.State().Lease.Valid(); n++ {
		if time.Sleep(5 * time.Second); n == 30 {
			t.Fatalf("a sound server gives no lease: %v", c.State().Err)
		}
	}
}

func soundLists(resolvers []netip.Addr, search []string) bool {
	return len(resolvers) <= MaxListed && len(search) <= MaxListed && !slices.ContainsFunc(resolvers, func(a netip.Addr) bool { return !usable(a) }) &&
		!strings.ContainsFunc(strings.Join(search, ""), func(r rune) bool { return r <= ' ' || r > 'z' || strings.ContainsRune(`#;\`, r) })
}

func FuzzClient4(f *testing.F) {
	timed := slices.Concat(option4(54, 192, 0, 2, 1), option4(51, 0, 0, 0, 6), option4(58, 0, 0, 0, 2), option4(59, 0, 0, 0, 4))
	offer := rawReply(dhcpv4.MessageTypeOffer, timed, nil, nil)
	for _, seed := range replies4 {
		ack := rawReply(dhcpv4.MessageTypeAck, slices.Concat(timed, slices.Concat(seed.options...)), seed.file, seed.sname)
		f.Add(offer, ack, ack)
		f.Add(offer, ack, rawReply(dhcpv4.MessageTypeNak, timed, nil, nil))
	}
	f.Add(offer, rawReply(dhcpv4.MessageTypeNak, nil, nil, nil), fromServer(offer))
	f.Fuzz(func(t *testing.T, toDiscover, toRequest, toRenewal []byte) {
		parseReply4(toRenewal) // As a whole IPv4 packet.
		simulate(t, func(t *testing.T, l *simulatedLAN) {
			l.setServer(func(p sentPacket) {
				request, reply := p.message4(), toRenewal
				if request.MessageType() == dhcpv4.MessageTypeDiscover {
					reply = toDiscover
				} else if request.ServerIdentifier() != nil {
					reply = toRequest
				}
				if reply = slices.Clone(reply); len(reply) > chaddrOffset {
					copy(reply[4:], request.TransactionID[:])
					copy(reply[chaddrOffset:], ownMAC[:])
				}
				l.deliver(unix.ETH_P_IP, frameFrom(strangerMAC), fromServer(reply))
				l.deliver(unix.ETH_P_ARP, frameFrom(strangerMAC), toRenewal)
			})
			endure(t, l, l.start4, func(l Lease) bool {
				return soundLists(l.DNS, l.Search) && len(l.Routes) <= maxRoutes && (l.MTU == 0 || l.MTU >= smallestMTU) &&
					!slices.ContainsFunc(l.Routes, func(r Route) bool { return !r.To.Addr().Is4() || r.To != r.To.Masked() || r.To.Bits() == 0 })
			}, func() { l.serve4(&server4{id: "10.0.0.1", address: "10.0.0.50"}) })
		})
	})
}

func FuzzClient6(f *testing.F) {
	seed := func(kind dhcpv6.MessageType, inIA dhcpv6.Option, more ...dhcpv6.Option) []byte {
		ia := &dhcpv6.OptIANA{IaId: [4]byte{3: 1}, T1: 2 * time.Second, T2: 4 * time.Second, Options: dhcpv6.IdentityOptions{Options: dhcpv6.Options{inIA}}}
		return (&dhcpv6.Message{MessageType: kind, Options: dhcpv6.MessageOptions{Options: append(more,
			dhcpv6.OptClientID(&dhcpv6.DUIDLL{HWType: iana.HWTypeEthernet, LinkLayerAddr: ownMAC[:]}), dhcpv6.OptServerID(&dhcpv6.DUIDEN{}), ia,
		)}}).ToBytes()
	}
	address := &dhcpv6.OptIAAddress{IPv6Addr: net.ParseIP("2001:db8::50"), PreferredLifetime: 5 * time.Second, ValidLifetime: 6 * time.Second}
	advertise := seed(dhcpv6.MessageTypeAdvertise, address, &dhcpv6.OptionGeneric{OptionCode: dhcpv6.OptionSolMaxRT, OptionData: []byte{0, 0, 0, 60}})
	reply := seed(dhcpv6.MessageTypeReply, address, dhcpv6.OptDNS(net.ParseIP("2001:db8::53")), dhcpv6.OptDomainSearchList(&rfc1035label.Labels{Labels: []string{"site.example"}}))
	f.Add(advertise, reply, reply)
	for _, status := range []iana.StatusCode{iana.StatusNoBinding, iana.StatusNotOnLink, iana.StatusNoAddrsAvail} {
		f.Add(advertise, reply, seed(dhcpv6.MessageTypeReply, &dhcpv6.OptStatusCode{StatusCode: status}))
		f.Add(advertise, reply, seed(dhcpv6.MessageTypeReply, address, &dhcpv6.OptStatusCode{StatusCode: status}))
	}
	f.Fuzz(func(t *testing.T, toSolicit, toRequest, toOthers []byte) {
		simulate(t, func(t *testing.T, l *simulatedLAN) {
			l.setServer(func(p sentPacket) {
				reply, known := map[dhcpv6.MessageType][]byte{dhcpv6.MessageTypeSolicit: toSolicit, dhcpv6.MessageTypeRequest: toRequest}[dhcpv6.MessageType(p.data[0])]
				if !known {
					reply = toOthers
				}
				if reply = slices.Clone(reply); len(reply) > 0 {
					copy(reply[1:], p.data[1:4])
				}
				l.deliver(overUDP, serverAddress6, reply)
			})
			endure(t, l, l.start6, func(l Lease6) bool {
				return soundLists(l.DNS, l.Search) && l.Address.Is6() && l.Address.IsGlobalUnicast()
			},
				func() { l.serve6(&server6{id: "sound", address: "2001:db8:b::50"}) })
		})
	})
}
