package dns

import (
	"bytes"
	"fmt"
	"io"
	"maps"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/holdfast-edge/holdfast/internal/proto/dnsclient"
	"github.com/holdfast-edge/holdfast/internal/proto/dnswire"
	"github.com/holdfast-edge/holdfast/internal/testkit/dnstest"
)

func record(kind uint16, data ...byte) []byte {
	return append([]byte{0xc0, 12, byte(kind >> 8), byte(kind), 0, 1, 0, 0, 0, 60, 0, byte(len(data))}, data...)
}

// oddities turn a reply with the one address 192.0.2.1 into what a faulty resolver sends.
var oddities = func() map[string]func([]byte) []byte {
	more := func(countAt int, flags byte, tail []byte) func([]byte) []byte {
		return func(b []byte) []byte {
			b[2], b[countAt+1] = b[2]|flags, b[countAt+1]+1
			return append(b, tail...)
		}
	}
	const answers, authorities, additionals, truncated = 6, 8, 10, dnswire.Truncated >> 8
	second := record(dns.TypeA, 192, 0, 2, 2)
	return map[string]func([]byte) []byte{
		"sound":              slices.Clone[[]byte],
		"cut":                more(answers, 0, second[:7]),
		"cut-with-tc":        more(answers, truncated, second[:14]),
		"missing-authority":  more(authorities, 0, nil),
		"missing-additional": more(additionals, 0, nil),
		"empty-cname":        more(answers, 0, record(dns.TypeCNAME)),
		"looping-cname":      more(answers, 0, record(dns.TypeCNAME, 0xc0, 12)),
		"wild-pointer":       more(authorities, 0, record(dns.TypeNS, 0xff, 0xff)),
		"short-address":      more(answers, 0, record(dns.TypeA, 1, 2)),
		"bad-text":           more(additionals, 0, record(dns.TypeTXT, 9, 'x')),
		"bad-https":          more(additionals, 0, record(dns.TypeHTTPS, 0, 1, 0, 0, 3, 0, 1, 7)),
		"short-soa":          more(authorities, 0, record(dns.TypeSOA, 0)),
		"unasked-edns":       more(additionals, 0, []byte{0, 0, 41, 16, 0, 0, 0, 0, 0, 0, 5, 0, 8, 0, 1, 9}),
		"trailing-bytes":     func(b []byte) []byte { return append(b, "junk"...) },
		"oversized":          func(b []byte) []byte { return append(b, make([]byte, 900)...) },
		"other-case":         func(b []byte) []byte { return bytes.Replace(b, []byte("example"), []byte("EXAMPLE"), 1) },
		"no-recursion":       func(b []byte) []byte { return slices.Concat(b[:2], []byte{0x80, 0}, b[4:]) },
	}
}()

// TestEveryReplyThatDnsmasqTakesIsTaken also requires that of those which dnsmasq fails.
func TestEveryReplyThatDnsmasqTakesIsTaken(t *testing.T) {
	upstream := dnstest.Start(t, func(query *dns.Msg, overTCP bool) [][]byte {
		if overTCP {
			return dnstest.HangUp
		}
		name, _, _ := strings.Cut(query.Question[0].Name, ".")
		return [][]byte{oddities[name](dnstest.Reply(query, dns.RcodeSuccess, "@ 60 A 192.0.2.1"))}
	})
	dnsmasq := startDnsmasq(t, upstream.Address)
	gives := func(reply []byte) bool {
		message, ok := dnswire.Parse(reply)
		addresses, _ := message.Addresses()
		return ok && message.Flags(dnswire.Rcode) == dns.RcodeSuccess && slices.Contains(addresses, netip.MustParseAddr("192.0.2.1"))
	}
	for name := range oddities {
		zone, allowed := newZone("lan", upstream.Server)
		query := pack(question(name + ".example.com"))
		theirs := gives(dnsmasq(query))
		if !gives(NewResolver().resolve(zone, web, query, dns.MinMsgSize)) || len(allowed.addresses) != 1 {
			t.Errorf("%s: the app or its rule lacks the address; the rule has %v, and dnsmasq gives it: %v", name, allowed.addresses, theirs)
		}
		if t.Logf("%s: dnsmasq gives the address: %v", name, theirs); name == "sound" && !theirs {
			t.Error("dnsmasq does not work")
		}
	}
}

// startDnsmasq returns a function that gives its reply to a query.
func startDnsmasq(t *testing.T, upstream netip.AddrPort) func([]byte) []byte {
	t.Setenv("PATH", os.Getenv("PATH")+":/usr/sbin")
	// The upstream's port is ours on 127.0.0.1, so it is free on the next address.
	own := netip.AddrPortFrom(upstream.Addr().Next(), upstream.Port())
	program := exec.Command("dnsmasq", "-d", "-C/dev/null", "--no-resolv", "--no-hosts", "--bind-interfaces", "--address=/ready/192.0.2.9",
		fmt.Sprint("--listen-address=", own.Addr()), fmt.Sprint("--port=", own.Port()), fmt.Sprintf("--server=%s#%d", upstream.Addr(), upstream.Port()))
	if err := program.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _, _ = program.Process.Kill(), program.Wait() })
	exchange := func(query []byte) []byte {
		conn, err := net.Dial("udp", own.String())
		if err != nil {
			t.Fatal(err)
		}
		defer conn.Close()
		buffer := make([]byte, 4096)
		_ = conn.SetDeadline(time.Now().Add(5 * time.Second))
		_, _ = conn.Write(query)
		size, _ := conn.Read(buffer)
		return buffer[:size]
	}
	for start := time.Now(); len(exchange(pack(question("ready")))) == 0 && time.Since(start) < 30*time.Second; {
		time.Sleep(10 * time.Millisecond)
	}
	return exchange
}

// rawUpstream sends what reply gives for each query. Over UDP it then refuses the query, so that
// the exchange ends at once if that was no reply.
func rawUpstream(f *testing.F, reply func(query dnswire.Message, overTCP bool) []byte) dnsclient.Server {
	socket, streams := dnstest.Listen(f)
	go func() {
		for conn, err := streams.Accept(); err == nil; conn, err = streams.Accept() {
			if query, err := dnswire.ReadFrame(conn); err == nil {
				_ = dnswire.WriteFrame(conn, reply(parse(query), true))
				_, _ = io.Copy(io.Discard, conn)
			}
			reset(conn.(*net.TCPConn))
		}
	}()
	go func() {
		for buffer := make([]byte, 65536); ; {
			size, from, err := socket.ReadFrom(buffer)
			if err != nil {
				return
			}
			query := parse(buffer[:size])
			_, _ = socket.WriteTo(reply(query, false), from)
			_, _ = socket.WriteTo(query.EmptyReply(dns.RcodeRefused).Bytes, from)
		}
	}()
	return dnsclient.Server{Address: netip.MustParseAddrPort(socket.LocalAddr().String())}
}

// checkTwice asks a second time for the sake of the cache.
func checkTwice(t *testing.T, upstream dnsclient.Server, message []byte) {
	r := NewResolver()
	for range 2 {
		zone, allowed := newZone("lan", upstream)
		query, ok := dnswire.Parse(slices.Clone(message))
		size := dns.MinMsgSize
		if ok {
			size = query.ReplySize()
		}
		data := r.resolve(zone, web, slices.Clone(message), size)
		if !ok || query.Flags(dnswire.Response) != 0 {
			if data != nil {
				t.Fatal("what is no query is answered")
			}
			return
		}
		reply, ok := dnswire.Parse(slices.Clone(data))
		if !ok || !bytes.Equal(reply.Bytes, data) || len(data) > size || reply.ID() != query.ID() || !bytes.Equal(reply.Question(), query.Question()) {
			t.Fatalf("the reply is not whole, too large, or not to the query: %x", data)
		}
		if addresses, _ := reply.Addresses(); query.Name() == "api.example.com" && !allowed.Renew("", addresses, 0) {
			t.Fatalf("the app has %v, and its rule %v", addresses, allowed.addresses)
		}
	}
}

func FuzzQuery(f *testing.F) {
	reverse, _ := dns.ReverseAddr("fd00::2")
	cookie := question("api.example.com").SetEdns0(1400, true)
	cookie.IsEdns0().Option = []dns.EDNS0{&dns.EDNS0_COOKIE{Code: dns.EDNS0COOKIE, Cookie: "0123456789abcdef"}}
	for _, query := range []*dns.Msg{
		question("api.example.com"), question("web.site.example"), cookie, new(dns.Msg).SetUpdate("example.com."),
		new(dns.Msg).SetQuestion(reverse, dns.TypePTR), new(dns.Msg).SetQuestion("2.0.1.10.in-addr.arpa.", dns.TypePTR),
	} {
		f.Add(pack(query))
	}
	upstream := rawUpstream(f, func(query dnswire.Message, _ bool) []byte {
		return slices.Concat(query.Bytes[:2], []byte{0x81, 0x80, 0, 1, 0, 1, 0, 0, 0, 0}, query.Question(), record(dns.TypeA, 192, 0, 2, 1))
	})
	f.Fuzz(func(t *testing.T, query []byte) { checkTwice(t, upstream, query[:min(len(query), maxQuerySize)]) })
}

// FuzzReply gives the client one reply over UDP, and another if it then asks over TCP.
func FuzzReply(f *testing.F) {
	query := question("api.example.com")
	seeds := [][]byte{
		dnstest.Reply(query, dns.RcodeSuccess, "@ CNAME a.example.net.", "a.example.net. CNAME b.example.net.", "b.example.net. AAAA 2001:db8::1"),
		dnstest.Reply(query, dns.RcodeNameError, "example.com. SOA ns. admin. 1 2 3 4 5"),
		dnstest.Reply(query, dns.RcodeSuccess, slices.Repeat([]string{"@ A 192.0.2.1"}, 40)...),
	}
	for _, name := range slices.Sorted(maps.Keys(oddities)) {
		seeds = append(seeds, oddities[name](dnstest.Reply(query, dns.RcodeSuccess, "@ 60 A 192.0.2.1")))
	}
	for _, seed := range seeds {
		f.Add(seed, seed)
	}
	var next atomic.Pointer[map[bool][]byte]
	upstream := rawUpstream(f, func(query dnswire.Message, overTCP bool) []byte {
		reply := slices.Clone((*next.Load())[overTCP])
		copy(reply, query.Bytes[:2])
		return reply
	})
	f.Fuzz(func(t *testing.T, datagram, streamed []byte) {
		next.Store(&map[bool][]byte{false: datagram, true: streamed[:min(len(streamed), dns.MaxMsgSize)]})
		checkTwice(t, upstream, pack(query))
	})
}
