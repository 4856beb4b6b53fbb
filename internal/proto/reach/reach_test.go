package reach_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"runtime"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/holdfast-edge/holdfast/internal/lab"
	"github.com/holdfast-edge/holdfast/internal/proto/reach"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/internal/testkit/harness"
	"github.com/holdfast-edge/holdfast/pkg/status"
)

func TestMain(m *testing.M) { harness.Main(m) }

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// serveIPv4Only resolves each name to loopback at once, and denies its IPv6 address once told to.
func serveIPv4Only(t *testing.T, deny <-chan struct{}) {
	t.Helper()
	started := make(chan struct{})
	socket, err := net.ListenPacket("udp", "127.0.0.1:53")
	check(t, err)
	server := &dns.Server{PacketConn: socket, NotifyStartedFunc: func() { close(started) }}
	server.Handler = dns.HandlerFunc(func(w dns.ResponseWriter, request *dns.Msg) {
		reply := new(dns.Msg).SetReply(request)
		if question := request.Question[0]; question.Qtype == dns.TypeA {
			reply.Answer = []dns.RR{&dns.A{Hdr: dns.RR_Header{Name: question.Name, Rrtype: dns.TypeA, Class: dns.ClassINET}, A: net.IPv4(127, 0, 0, 1)}}
		} else {
			<-deny
		}
		_ = w.WriteMsg(reply)
	})
	go func() { _ = server.ActivateAndServe() }()
	<-started
	t.Cleanup(func() { _ = server.Shutdown() })
}

// With the race detector, this also shows that the lookup shares nothing with its caller.
func TestSlowLookupOfOneVersionHoldsUpNothingAndEnds(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	defer cancel()
	check(t, kernel.WithConn(func(conn *kernel.Conn) error { return conn.SetLinkUp("lo", true) }))
	listener, err := net.Listen("tcp", "127.0.0.1:80")
	check(t, err)
	defer func() { _ = listener.Close() }()
	deny, denyNow := context.WithCancel(ctx)
	defer denyNow()
	serveIPv4Only(t, deny.Done())
	way := reach.Sender{Port: status.Port{
		Interface: "lo", DNS: []netip.Addr{netip.MustParseAddr("127.0.0.1")},
		Addresses: []netip.Prefix{netip.MustParsePrefix("127.0.0.1/8"), netip.MustParsePrefix("::1/128")},
	}}

	before := runtime.NumGoroutine()
	conn, err := way.Dial(ctx, "server.test:80")
	check(t, err)
	defer conn.Close()
	if ctx.Err() != nil {
		t.Fatal("the connection has waited for the IPv6 lookup")
	}
	denyNow()
	check(t, lab.Eventually(ctx, func() error {
		if left := runtime.NumGoroutine() - before; left > 0 {
			return fmt.Errorf("%d goroutines are left", left)
		}
		return nil
	}))
}

func TestResolvesTakesAnyAnswerButServerFailure(t *testing.T) {
	check(t, kernel.WithConn(func(conn *kernel.Conn) error { return conn.SetLinkUp("lo", true) }))
	const closed, failing, refusing = "127.0.0.2", "127.0.0.3", "127.0.0.4"
	for address, code := range map[string]int{failing: dns.RcodeServerFailure, refusing: dns.RcodeRefused} {
		socket, err := net.ListenPacket("udp", address+":53")
		check(t, err)
		t.Cleanup(func() { _ = socket.Close() })
		reply := func(w dns.ResponseWriter, request *dns.Msg) { _ = w.WriteMsg(new(dns.Msg).SetRcode(request, code)) }
		go func() { _ = (&dns.Server{PacketConn: socket, Handler: dns.HandlerFunc(reply)}).ActivateAndServe() }()
	}
	var way reach.Sender
	for _, next := range []string{closed, failing, refusing} {
		if failure, ok := errors.AsType[*reach.Failure](way.Resolves(t.Context())); !ok || failure.Stage != status.StageDNS {
			t.Errorf("with the resolvers %v the failure is %v", way.DNS, failure)
		}
		way.DNS = append(way.DNS, netip.MustParseAddr(next))
	}
	check(t, way.Resolves(t.Context()))
}
