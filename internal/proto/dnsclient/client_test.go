package dnsclient_test

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/holdfast-edge/holdfast/internal/proto/dnsclient"
	"github.com/holdfast-edge/holdfast/internal/proto/dnswire"
	"github.com/holdfast-edge/holdfast/internal/testkit/dnstest"
)

func gives(last int) dnstest.Behaviour {
	return dnstest.Says(dns.RcodeSuccess, fmt.Sprint("@ A 192.0.2.", last))
}

func after(delay time.Duration, then dnstest.Behaviour) dnstest.Behaviour {
	return func(query *dns.Msg, overTCP bool) [][]byte {
		time.Sleep(delay)
		return then(query, overTCP)
	}
}

func by(udp, tcp dnstest.Behaviour) dnstest.Behaviour {
	return func(query *dns.Msg, overTCP bool) [][]byte {
		if overTCP {
			return tcp(query, overTCP)
		}
		return udp(query, overTCP)
	}
}

// onlyRoot is a working resolver that does something else for the name under test.
func onlyRoot(otherwise dnstest.Behaviour) dnstest.Behaviour {
	return func(query *dns.Msg, overTCP bool) [][]byte {
		if query.Question[0].Name == "." {
			return dnstest.Says(dns.RcodeSuccess, ". NS root.example.")(query, overTCP)
		}
		return otherwise(query, overTCP)
	}
}

func hangUp(*dns.Msg, bool) [][]byte { return dnstest.HangUp }

func cut(query *dns.Msg, _ bool) [][]byte {
	reply := dnstest.Reply(query, dns.RcodeSuccess, "@ A 192.0.2.8", "@ A 192.0.2.9")
	return [][]byte{reply[:len(reply)-2]}
}

func bareHeader(query *dns.Msg, _ bool) [][]byte {
	header, _ := (&dns.Msg{MsgHdr: dns.MsgHdr{Id: query.Id, Response: true, Truncated: true}}).Pack()
	return [][]byte{header}
}

func forgeries(query *dns.Msg, _ bool) (messages [][]byte) {
	for _, change := range []func(*dns.Msg){
		func(m *dns.Msg) { m.Id++ },
		func(m *dns.Msg) { m.Question[0].Name = "wwx.example." },
		func(m *dns.Msg) { m.Question[0].Qtype = dns.TypeAAAA },
		func(m *dns.Msg) { m.Question = nil },
	} {
		other := query.Copy()
		change(other)
		messages = append(messages, dnstest.Reply(other, dns.RcodeSuccess, "www.example. A 192.0.2.66"))
	}
	echo, _ := query.Pack()
	query.Question[0].Name = "WWW.example."
	return append(messages, []byte{1}, echo, dnstest.Reply(query, dns.RcodeSuccess, "@ A 192.0.2.1"))
}

func lookUp(ctx context.Context, client *dnsclient.Client, servers ...dnsclient.Server) (string, error) {
	query, _ := dnswire.NewQuery("www.example", dns.TypeA)
	return describe(client.Exchange(ctx, servers, query, dnsclient.Served))
}

// forward is lookUp by [dnsclient.Client.Start].
func forward(ctx context.Context, client *dnsclient.Client, servers ...dnsclient.Server) (got string, err error) {
	query, _ := dnswire.NewQuery("www.example", dns.TypeA)
	done := make(chan struct{})
	client.Start(ctx, servers, query, dnsclient.Served, func(wait func() (dnsclient.Reply, error)) {
		got, err = describe(wait())
		close(done)
	})
	<-done
	return got, err
}

func describe(reply dnsclient.Reply, err error) (string, error) {
	if err != nil {
		return "", err
	}
	addresses, _ := reply.Addresses()
	return fmt.Sprint(dns.RcodeToString[int(reply.Flags(dnswire.Rcode))], addresses), nil
}

func TestExchange(t *testing.T) { testExchanges(t, lookUp) }
func TestStart(t *testing.T)    { testExchanges(t, forward) }

func testExchanges(t *testing.T, lookUp func(context.Context, *dnsclient.Client, ...dnsclient.Server) (string, error)) {
	t.Parallel()
	var sent atomic.Int32
	losesFirst := func(query *dns.Msg, overTCP bool) [][]byte {
		if overTCP || sent.Add(1) == 1 {
			return nil
		}
		return gives(1)(query, overTCP)
	}
	const first, second = "NOERROR[192.0.2.1]", "NOERROR[192.0.2.2]"
	silent, fails := dnstest.Silent, dnstest.Says(dns.RcodeServerFailure)
	type list = []dnstest.Behaviour
	tests := map[string]struct {
		usual list
		want  string
		// lastResort is whether a last resort, which gives the second address, must be asked.
		lastResort bool
	}{
		"a late answer counts":                   {usual: list{after(2200*time.Millisecond, gives(1))}, want: first},
		"many dead resolvers are passed":         {usual: append(slices.Repeat(list{silent}, 7), gives(1)), want: first},
		"a failure leads to the next":            {usual: list{fails, dnstest.Says(dns.RcodeRefused), gives(1)}, want: first},
		"a lost query is repeated":               {usual: list{losesFirst}, want: first},
		"blocked UDP leads to TCP":               {usual: list{by(silent, gives(1))}, want: first},
		"a cut reply leads to TCP":               {usual: list{by(cut, gives(1))}, want: first},
		"so does a bare header with TC":          {usual: list{by(bareHeader, gives(1))}, want: first},
		"without TCP its whole records count":    {usual: list{by(cut, hangUp)}, want: "NOERROR[192.0.2.8]"},
		"forged replies are passed over":         {usual: list{forgeries}, want: first},
		"a denial waits for the preferred one":   {usual: list{after(500*time.Millisecond, gives(1)), denies}, want: first},
		"but not for ever":                       {usual: list{silent, denies}, want: "NXDOMAIN[]"},
		"one name's failure is no last resort":   {usual: list{onlyRoot(fails)}, want: "SERVFAIL[]"},
		"nor is one name's delay":                {usual: list{onlyRoot(after(3500*time.Millisecond, gives(1)))}, want: first},
		"failure for all names is a last resort": {usual: list{fails}, want: second, lastResort: true},
		"and so is silence":                      {usual: list{silent, silent}, want: second, lastResort: true},
	}
	// They only wait, so they run side by side however few cores there are.
	var all sync.WaitGroup
	for name, test := range tests {
		all.Go(func() {
			t.Run(name, func(t *testing.T) {
				var servers []dnsclient.Server
				for _, behaviour := range test.usual {
					servers = append(servers, dnstest.Start(t, behaviour).Server)
				}
				metered := dnstest.Start(t, gives(2))
				metered.LastResort = true
				got, err := lookUp(t.Context(), &dnsclient.Client{}, append(servers, metered.Server)...)
				if asked := metered.Asked.Load() > 0; got != test.want || asked != test.lastResort {
					t.Errorf("got %s, %v, want %s; the last resort was asked: %v", got, err, test.want, asked)
				}
			})
		})
	}
	all.Wait()
}

func TestDeadResolverIsPassedOverAndGetsItsPlaceBack(t *testing.T) {
	t.Parallel()
	var client dnsclient.Client
	preferred, other := dnstest.Start(t, dnstest.Silent), dnstest.Start(t, gives(2))
	const lookups = 30
	for range lookups {
		if got, err := lookUp(t.Context(), &client, preferred.Server, other.Server); got != "NOERROR[192.0.2.2]" {
			t.Fatal(got, err)
		}
	}
	if asked := preferred.Asked.Load(); asked > lookups/2 {
		t.Errorf("the dead resolver got %d of %d queries", asked, lookups)
	}
	// It is slower than the other, so only an answer that comes after its exchange can show it to be back.
	preferred.Behave(after(50*time.Millisecond, gives(1)))
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	defer cancel()
	for got := ""; got != "NOERROR[192.0.2.1]"; time.Sleep(20 * time.Millisecond) {
		if got, _ = lookUp(ctx, &client, preferred.Server, other.Server); ctx.Err() != nil {
			t.Fatal("the preferred resolver is not used again")
		}
	}
}

func TestErrorTellsSilenceFromRefusal(t *testing.T) {
	t.Parallel()
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	silent := dnstest.Start(t, dnstest.Silent).Server
	if _, err := lookUp(ctx, &dnsclient.Client{}, silent); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("silence gives %v", err)
	}
	// The port is ours on 127.0.0.1, so nobody has it on all addresses.
	closed := dnsclient.Server{Address: netip.AddrPortFrom(silent.Address.Addr().Next(), silent.Address.Port())}
	if _, err := lookUp(t.Context(), &dnsclient.Client{}, closed); !errors.Is(err, syscall.ECONNREFUSED) {
		t.Errorf("a closed port gives %v", err)
	}
}

func TestReusedSocketKeepsItsSourceAndChangesItsPort(t *testing.T) {
	t.Parallel()
	const lookups = 200
	socket, _ := dnstest.Listen(t)
	senders := make(chan netip.AddrPort, 10*lookups)
	go func() {
		_ = dns.ActivateAndServe(nil, socket, dns.HandlerFunc(func(w dns.ResponseWriter, query *dns.Msg) {
			senders <- netip.MustParseAddrPort(w.RemoteAddr().String())
			_, _ = w.Write(gives(1)(query, false)[0])
		}))
	}()
	server := dnsclient.Server{Address: netip.MustParseAddrPort(socket.LocalAddr().String()), Source: netip.MustParseAddr("127.0.0.7")}
	var client dnsclient.Client
	ports := map[uint16]bool{}
	for range lookups {
		got, err := forward(t.Context(), &client, server)
		if got != "NOERROR[192.0.2.1]" {
			t.Fatal(got, err)
		}
		sender := <-senders
		if ports[sender.Port()] = true; sender.Addr() != server.Source {
			t.Fatalf("a query comes from %s", sender)
		}
	}
	if len(ports) < lookups*9/10 {
		t.Errorf("%d queries come from %d ports", lookups, len(ports))
	}
}
