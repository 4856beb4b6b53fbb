package lab

import (
	"errors"
	"hash/crc32"
	"net"
	"net/netip"
	"strings"

	"github.com/miekg/dns"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
)

// startOutside makes every IP address local to the outside's namespace, and serves HTTP and DNS on all addresses.
func (l *Lab) startOutside() error {
	err := l.Outside.Netlink(func(conn *kernel.Conn) error {
		const loopback = 1
		links := kernel.Links{ByName: map[string]*kernel.Link{"lo": {Index: loopback}}}
		everything := &netlink.Route{
			Table: unix.RT_TABLE_LOCAL, Type: unix.RTN_LOCAL, Scope: netlink.SCOPE_HOST, LinkIndex: loopback,
			Dst: &net.IPNet{IP: net.IPv4zero.To4(), Mask: net.CIDRMask(0, 32)},
		}
		if kernel.HasIPv6() {
			everything6 := *everything
			everything6.Dst = &net.IPNet{IP: net.IPv6zero, Mask: net.CIDRMask(0, 128)}
			if err := errors.Join(conn.RouteAdd(&everything6), kernel.WriteSysctl("/proc/sys/net/ipv6/ip_nonlocal_bind", "1")); err != nil {
				return err
			}
		}
		// The outside needs one assigned address, for packets that would otherwise have no source address.
		return errors.Join(conn.RouteAdd(everything), conn.PutAddress(links, kernel.Address{Link: "lo", Prefix: netip.MustParsePrefix("192.0.0.8/32")}))
	})
	if err != nil {
		return err
	}
	web, err := l.Outside.ServeWeb(":80", "outside")
	if err != nil {
		return err
	}
	l.sockets = append(l.sockets, web)
	return l.Outside.Do(func() error {
		if err := l.serveDNS("4"); err != nil || !kernel.HasIPv6() {
			return err
		}
		return l.serveDNS("6")
	})
}

func (l *Lab) serveDNS(version string) error {
	packets, err := net.ListenPacket("udp"+version, ":53")
	if err != nil {
		return err
	}
	l.sockets = append(l.sockets, packets)
	streams, err := net.Listen("tcp"+version, ":53")
	if err != nil {
		return err
	}
	l.sockets = append(l.sockets, streams)
	for _, server := range []*dns.Server{{PacketConn: packets}, {Listener: streams}} {
		server.Handler = dns.HandlerFunc(answerDNS)
		go func() { _ = server.ActivateAndServe() }()
	}
	return nil
}

// AddressOf is the address that the outside's DNS gives for a name.
func AddressOf(name string) netip.Addr {
	sum := crc32.ChecksumIEEE([]byte(dns.CanonicalName(name)))
	return netip.AddrFrom4([4]byte{198, 18, byte(sum >> 8), byte(sum)})
}

// Address6Of is [AddressOf] in IPv6.
func Address6Of(name string) netip.Addr {
	v4 := AddressOf(name).As4()
	return netip.AddrFrom16([16]byte{0x20, 0x01, 0x0d, 0xb8, 0xff, 0xff, 14: v4[2], 15: v4[3]})
}

// answerDNS resolves every name outside "invalid". A TXT record holds the client's address,
// "alias.NAME" is a CNAME for NAME, and "large.NAME" has more addresses than fit a datagram.
func answerDNS(w dns.ResponseWriter, query *dns.Msg) {
	reply, question := new(dns.Msg).SetReply(query), query.Question[0]
	name := dns.CanonicalName(question.Name)
	header := func(name string, kind uint16) dns.RR_Header {
		return dns.RR_Header{Name: name, Rrtype: kind, Class: dns.ClassINET, Ttl: 60}
	}
	if target, isAlias := strings.CutPrefix(name, "alias."); isAlias {
		reply.Answer, name = append(reply.Answer, &dns.CNAME{Hdr: header(name, dns.TypeCNAME), Target: target}), target
	}
	switch {
	case dns.IsSubDomain("invalid.", name):
		reply.Rcode = dns.RcodeNameError
	case question.Qtype == dns.TypeTXT:
		reply.Answer = append(reply.Answer, &dns.TXT{Hdr: header(name, dns.TypeTXT), Txt: []string{hostOf(w.RemoteAddr().String())}})
	case question.Qtype == dns.TypeAAAA:
		reply.Answer = append(reply.Answer, &dns.AAAA{Hdr: header(name, dns.TypeAAAA), AAAA: Address6Of(name).AsSlice()})
	case question.Qtype == dns.TypeA:
		count := 1
		if strings.HasPrefix(name, "large.") {
			count = 100
		}
		for address := AddressOf(name); count > 0; address, count = address.Next(), count-1 {
			reply.Answer = append(reply.Answer, &dns.A{Hdr: header(name, dns.TypeA), A: address.AsSlice()})
		}
	}
	if w.LocalAddr().Network() == "udp" {
		reply.Truncate(dns.MinMsgSize)
	}
	_ = w.WriteMsg(reply)
}

func hostOf(address string) string {
	host, _, _ := net.SplitHostPort(address)
	return host
}
