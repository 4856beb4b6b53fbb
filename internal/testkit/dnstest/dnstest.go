// Package dnstest is a DNS server for tests. It can simulate faults that a real server cannot be configured to have.
package dnstest

import (
	"net"
	"net/netip"
	"sync/atomic"
	"testing"

	"github.com/miekg/dns"

	"github.com/holdfast-edge/holdfast/internal/proto/dnsclient"
)

// Behaviour returns the messages to send for a query. It may wait.
type Behaviour func(query *dns.Msg, overTCP bool) [][]byte

// Resolver listens on a free port of loopback, over UDP and TCP.
type Resolver struct {
	dnsclient.Server
	// Asked counts the queries.
	Asked     atomic.Int32
	behaviour atomic.Pointer[Behaviour]
}

// Start returns a resolver that ends with the test.
func Start(t testing.TB, behaviour Behaviour) *Resolver {
	t.Helper()
	packets, streams := Listen(t)
	r := &Resolver{Server: dnsclient.Server{Address: netip.MustParseAddrPort(packets.LocalAddr().String())}}
	r.Behave(behaviour)
	handler := dns.HandlerFunc(func(w dns.ResponseWriter, query *dns.Msg) {
		r.Asked.Add(1)
		for _, message := range (*r.behaviour.Load())(query, w.LocalAddr().Network() == "tcp") {
			if _, _ = w.Write(message); len(message) == 0 {
				_ = w.Close()
			}
		}
	})
	for _, server := range []*dns.Server{{PacketConn: packets, Handler: handler}, {Listener: streams, Handler: handler}} {
		go func() { _ = server.ActivateAndServe() }()
	}
	return r
}

// Listen opens one free port of loopback in both protocols, until the test ends.
func Listen(t testing.TB) (net.PacketConn, net.Listener) {
	t.Helper()
	for {
		streams, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = streams.Close() })
		if packets, err := net.ListenPacket("udp", streams.Addr().String()); err == nil {
			t.Cleanup(func() { _ = packets.Close() })
			return packets, streams
		}
	}
}

// Behave changes what the resolver does.
func (r *Resolver) Behave(behaviour Behaviour) { r.behaviour.Store(&behaviour) }

// Silent sends nothing.
func Silent(*dns.Msg, bool) [][]byte { return nil }

// HangUp is what a [Behaviour] returns to close a TCP connection without a reply.
var HangUp = [][]byte{{}}

// Says returns a [Behaviour] that gives every query the same reply. Its arguments are those of [Reply].
func Says(code int, records ...string) Behaviour {
	return func(query *dns.Msg, _ bool) [][]byte { return [][]byte{Reply(query, code, records...)} }
}

// Reply returns a packed reply to a query. The records are in zone file syntax, with @ for the name
// that was asked. An SOA record goes into the authority section.
func Reply(query *dns.Msg, code int, records ...string) []byte {
	reply := new(dns.Msg).SetRcode(query, code)
	reply.RecursionAvailable, reply.Compress = true, true
	for _, text := range records {
		if text[0] == '@' {
			text = query.Question[0].Name + text[1:]
		}
		record, err := dns.NewRR(text)
		if err != nil {
			panic(err)
		}
		if record.Header().Rrtype == dns.TypeSOA {
			reply.Ns = append(reply.Ns, record)
		} else {
			reply.Answer = append(reply.Answer, record)
		}
	}
	packed, err := reply.Pack()
	if err != nil {
		panic(err)
	}
	return packed
}
