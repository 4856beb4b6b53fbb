// Package dns is the resolver of one network. It answers for apps and hosts, and forwards the rest.
package dns

import (
	"encoding/hex"
	"errors"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/miekg/dns"

	"github.com/holdfast-edge/holdfast/internal/kernel"
)

const (
	localTTL = 10
	// upstreamTimeout leaves time for a second upstream before a usual client gives up.
	upstreamTimeout = 2 * time.Second
	// maxForwarding keeps one network's apps from using up the process's sockets.
	maxForwarding = 256
	udpSize       = 1232
)

// Zone is what a resolver knows. Names are in lower case, without a final dot.
type Zone struct {
	Subnet, Subnet6 netip.Prefix
	Domain          string
	Names           map[string][]netip.Addr
	// Isolated means that no other name exists.
	Isolated  bool
	Upstreams []Upstream
	// Undecided means that there may be upstreams which are not known yet.
	Undecided bool
	// Watched has, for each domain that a rule names, who is to know its addresses before an app does.
	Watched map[string]Watcher
}

// Upstream is a resolver, and the link through which to ask it.
type Upstream struct {
	Address netip.AddrPort
	Link    string
}

// Watcher learns addresses, which are good for at least ttl.
type Watcher func(addresses []netip.Addr, ttl time.Duration) error

// handler serves one network.
type handler struct {
	zone       func() *Zone
	forwarding chan struct{}
}

// Serve answers on both sockets, from the zone of the moment, until they are closed.
func Serve(packets net.PacketConn, streams net.Listener, zone func() *Zone) {
	s := &handler{zone: zone, forwarding: make(chan struct{}, maxForwarding)}
	for _, server := range []*dns.Server{{PacketConn: packets, Handler: s, UDPSize: udpSize}, {Listener: streams, Handler: s}} {
		go func() { _ = server.ActivateAndServe() }()
	}
}

// ServeDNS implements [dns.Handler].
func (s *handler) ServeDNS(w dns.ResponseWriter, query *dns.Msg) {
	zone, network := s.zone(), w.LocalAddr().Network()
	if zone == nil || len(query.Question) != 1 {
		return
	}
	name := strings.TrimSuffix(strings.ToLower(query.Question[0].Name), ".")
	reply := zone.answer(query, name)
	if reply == nil && zone.Undecided && len(zone.Upstreams) == 0 {
		return // The client asks again.
	}
	if reply == nil {
		select {
		case s.forwarding <- struct{}{}:
			reply = zone.forward(query, network)
			<-s.forwarding
		default:
			return // The client asks again.
		}
	}
	if zone.tellWatchers(name, reply) != nil {
		reply = newReply(query, dns.RcodeServerFailure)
	}
	size := dns.MaxMsgSize
	if network == "udp" {
		size = dns.MinMsgSize
		if options := query.IsEdns0(); options != nil {
			size = min(int(options.UDPSize()), udpSize)
		}
	}
	reply.Truncate(size)
	_ = w.WriteMsg(reply)
}

func newReply(query *dns.Msg, code int) *dns.Msg {
	reply := new(dns.Msg).SetRcode(query, code)
	reply.RecursionAvailable = true
	if query.IsEdns0() != nil {
		reply.SetEdns0(udpSize, false)
	}
	return reply
}

// answer returns nil for a name that is not the zone's own.
func (z *Zone) answer(query *dns.Msg, name string) *dns.Msg {
	question := query.Question[0]
	header := dns.RR_Header{Name: question.Name, Rrtype: question.Qtype, Class: dns.ClassINET, Ttl: localTTL}
	reply := newReply(query, dns.RcodeSuccess)
	reply.Authoritative = true

	addresses, known := z.Names[name]
	if !known && z.Domain != "" {
		addresses, known = z.Names[strings.TrimSuffix(name, "."+z.Domain)]
	}
	for _, address := range addresses {
		if address.Is4() && question.Qtype == dns.TypeA {
			reply.Answer = append(reply.Answer, &dns.A{Hdr: header, A: address.AsSlice()})
		} else if address.Is6() && question.Qtype == dns.TypeAAAA {
			reply.Answer = append(reply.Answer, &dns.AAAA{Hdr: header, AAAA: address.AsSlice()})
		}
	}
	if known {
		return reply
	}
	address := reversed(name)
	for _, owner := range z.namesOf(address) {
		if known = true; question.Qtype == dns.TypePTR {
			reply.Answer = append(reply.Answer, &dns.PTR{Hdr: header, Ptr: owner})
		}
	}
	switch {
	case known:
	case z.Isolated || z.Subnet.Contains(address) || z.Subnet6.Contains(address):
		reply.Rcode = dns.RcodeNameError
	default:
		return nil
	}
	return reply
}

// reversed returns the address that a name under in-addr.arpa or ip6.arpa stands for.
func reversed(name string) netip.Addr {
	if nibbles, isReverse := strings.CutSuffix(name, ".ip6.arpa"); isReverse {
		parts := strings.Split(nibbles, ".")
		slices.Reverse(parts)
		if bytes, err := hex.DecodeString(strings.Join(parts, "")); err == nil && len(parts) == 32 && len(bytes) == 16 {
			return netip.AddrFrom16([16]byte(bytes))
		}
	}
	digits, isReverse := strings.CutSuffix(name, ".in-addr.arpa")
	if !isReverse {
		return netip.Addr{}
	}
	parts := strings.Split(digits, ".")
	slices.Reverse(parts)
	address, _ := netip.ParseAddr(strings.Join(parts, "."))
	return address
}

func (z *Zone) namesOf(address netip.Addr) (names []string) {
	if !address.IsValid() {
		return nil
	}
	for name, addresses := range z.Names {
		if slices.Contains(addresses, address) {
			if z.Domain != "" && !strings.Contains(name, ".") {
				name += "." + z.Domain
			}
			names = append(names, name+".")
		}
	}
	slices.Sort(names)
	return names
}

func (z *Zone) forward(query *dns.Msg, network string) *dns.Msg {
	// An ID that the app chose would make it easy to forge the answer.
	outgoing := query.Copy()
	outgoing.Id = dns.Id()
	last := newReply(query, dns.RcodeServerFailure)
	for _, upstream := range z.Upstreams {
		client := dns.Client{Net: network, Timeout: upstreamTimeout, Dialer: &net.Dialer{Timeout: upstreamTimeout}}
		if !upstream.Address.Addr().IsLoopback() {
			client.Dialer.Control = kernel.OnDevice(upstream.Link)
		}
		reply, _, err := client.Exchange(outgoing, upstream.Address.String())
		if err != nil {
			continue
		}
		reply.Id, last = query.Id, reply
		if reply.Rcode != dns.RcodeServerFailure && reply.Rcode != dns.RcodeRefused {
			break
		}
	}
	return last
}

// tellWatchers credits a reply's addresses to the name asked for and each alias on the way.
func (z *Zone) tellWatchers(name string, reply *dns.Msg) (err error) {
	if len(z.Watched) == 0 {
		return nil
	}
	names, ttl := []string{name + "."}, uint32(0)
	var addresses []netip.Addr
	for _, record := range reply.Answer {
		switch record := record.(type) {
		case *dns.CNAME:
			names = append(names, strings.ToLower(record.Target))
		case *dns.A:
			addresses, ttl = append(addresses, kernel.AddrOf(record.A)), max(ttl, record.Hdr.Ttl)
		case *dns.AAAA:
			address, _ := netip.AddrFromSlice(record.AAAA)
			addresses, ttl = append(addresses, address), max(ttl, record.Hdr.Ttl)
		}
	}
	for _, name := range names {
		for _, start := range dns.Split(name) {
			if learn := z.Watched[name[start:len(name)-1]]; learn != nil && len(addresses) > 0 {
				err = errors.Join(err, learn(addresses, time.Duration(ttl)*time.Second))
			}
		}
	}
	return err
}
