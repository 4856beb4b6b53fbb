package dns

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/holdfast-edge/holdfast/internal/proto/dnsclient"
	"github.com/holdfast-edge/holdfast/internal/proto/dnswire"
	"github.com/holdfast-edge/holdfast/internal/testkit/dnstest"
)

var web, greedy = netip.MustParseAddr("10.1.0.2"), netip.MustParseAddr("10.1.0.3")

// set stands for the firewall's set of a domain.
type set struct {
	addresses []netip.Addr
	err       error
}

func (s *set) Renew(_ string, addresses []netip.Addr, _ time.Duration) bool {
	return !slices.ContainsFunc(addresses, func(a netip.Addr) bool { return !slices.Contains(s.addresses, a) })
}

func (s *set) Learn(_ string, addresses []netip.Addr, _ time.Duration) error {
	s.addresses = append(s.addresses, addresses...)
	return s.err
}

// newZone has a host rule for example.com.
func newZone(network string, upstreams ...dnsclient.Server) (*Zone, *set) {
	allowed := &set{}
	return &Zone{
		Network: network, Subnet: netip.MustParsePrefix("10.1.0.0/24"), Subnet6: netip.MustParsePrefix("fd00::/64"), Domain: "site.example",
		Names: map[string][]netip.Addr{"web": {web, netip.MustParseAddr("fd00::2")}}, Apps: map[netip.Addr]string{web: "web", greedy: "greedy"},
		Upstreams: upstreams, Watched: map[string]Watcher{"example.com": allowed},
	}, allowed
}

func question(name string) *dns.Msg { return new(dns.Msg).SetQuestion(name+".", dns.TypeA) }

func pack(message *dns.Msg) []byte {
	packed, _ := message.Pack()
	return packed
}

func parse(message []byte) dnswire.Message {
	parsed, _ := dnswire.Parse(message)
	return parsed
}

func ask(t *testing.T, r *Resolver, zone *Zone, query *dns.Msg) *dns.Msg {
	t.Helper()
	var reply dns.Msg
	if err := reply.Unpack(r.resolve(zone, web, pack(query), parse(pack(query)).ReplySize())); err != nil || reply.Id != query.Id || reply.Question[0] != query.Question[0] {
		t.Errorf("the reply is not to the query: %v\n%v", err, &reply)
	}
	return &reply
}

func TestAnswersAreSharedOnlyWhereTheyAreTheSame(t *testing.T) {
	says := dnstest.Says(dns.RcodeSuccess, "@ 60 A 192.0.2.1", "other.example. 60 A 192.0.2.66")
	upstream, r := dnstest.Start(t, says), NewResolver()
	lan, _ := newZone("lan", upstream.Server)
	edited, _ := newZone("lan", upstream.Server)
	moved, _ := newZone("lan", upstream.Server, dnstest.Start(t, says).Server)
	dmz, _ := newZone("dmz", upstream.Server)
	with := func(dnssec bool, options ...dns.EDNS0) *dns.Msg {
		query := question("www.example").SetEdns0(4096, dnssec)
		query.IsEdns0().Option = options
		return query
	}
	subnet := &dns.EDNS0_SUBNET{Code: dns.EDNS0SUBNET, Family: 1, SourceNetmask: 24, Address: web.AsSlice()}
	for _, step := range []struct {
		what      string
		zone      *Zone
		query     *dns.Msg
		forwarded bool
	}{
		{"the first query", lan, question("www.example"), true},
		{"another spelling", lan, question("WwW.example"), false},
		{"after an edit of the network", edited, question("www.example"), false},
		{"a name that was smuggled into the answer", lan, question("other.example"), true},
		{"other upstreams", moved, question("www.example"), true},
		{"another network", dmz, question("www.example"), true},
		{"EDNS", lan, with(false), true},
		{"a cookie", lan, with(false, &dns.EDNS0_COOKIE{Code: dns.EDNS0COOKIE, Cookie: "0123456789abcdef"}), false},
		{"DNSSEC", lan, with(true), true},
		{"a client subnet", lan, with(false, subnet), true},
		{"the same subnet again", lan, with(false, subnet), true},
	} {
		before := upstream.Asked.Load()
		if reply := ask(t, r, step.zone, step.query); len(reply.Answer) != 2 || upstream.Asked.Load() > before != step.forwarded {
			t.Errorf("%s: %d queries went upstream, and the reply is\n%v", step.what, upstream.Asked.Load()-before, reply)
		}
	}
}

func TestCachedAnswerReachesHostRulesBeforeTheApp(t *testing.T) {
	upstream, r := dnstest.Start(t, dnstest.Says(dns.RcodeSuccess, "@ 60 A 192.0.2.1")), NewResolver()
	before, _ := newZone("lan", upstream.Server)
	before.Watched = nil
	ask(t, r, before, question("api.example.com"))
	upstream.Behave(dnstest.Says(dns.RcodeRefused))

	zone, allowed := newZone("lan", upstream.Server)
	if reply := ask(t, r, zone, question("api.example.com")); len(reply.Answer) != 1 || fmt.Sprint(allowed.addresses) != "[192.0.2.1]" {
		t.Errorf("a new rule has %v after\n%v", allowed.addresses, reply)
	}
	*allowed = set{err: errors.New("the kernel refuses")}
	if reply := ask(t, r, zone, question("api.example.com")); reply.Rcode != dns.RcodeServerFailure {
		t.Errorf("the app gets an address that its rule lacks:\n%v", reply)
	}
}

func TestHostRulesFollowAliasesForTheirTTL(t *testing.T) {
	rules, start := newHostRules(), time.Now()
	lan, _ := newZone("lan")
	dmz, _ := newZone("dmz")
	credited := func(app string, zone *Zone, seconds int, name string, records ...string) bool {
		q := &request{zone: zone, app: app, name: name, reply: parse(dnstest.Reply(question(name), dns.RcodeSuccess, records...))}
		domains := domainExpiries{}
		rules.addDomains(domains, q, start.Add(time.Duration(seconds)*time.Second))
		return len(domains) > 0
	}
	credited("web", lan, 0, "api.example.com", "cdn.example.net. 30 CNAME edge.example.net.", "@ 100 CNAME CDN.example.net.", "stray.example.com. 100 CNAME stray.example.net.")
	for i := range 2 * maxAliases {
		credited("greedy", lan, 0, "many.example.com", fmt.Sprintf("@ 100 CNAME n%d.example.net.", i))
	}
	for _, test := range []struct {
		zone    *Zone
		seconds int
		name    string
		records []string
		want    bool
	}{
		{lan, 29, "edge.example.net", nil, true},
		{lan, 30, "edge.example.net", nil, false},
		{lan, 1, "below.edge.example.net", nil, false},
		{lan, 1, "stray.example.net", nil, false},
		{lan, 1, "n0.example.net", nil, false},
		{dmz, 1, "edge.example.net", nil, false},
		{lan, 90, "cdn.example.net", []string{"@ 3600 CNAME moved.example.net."}, true},
		{lan, 99, "moved.example.net", nil, true},
		{lan, 100, "moved.example.net", nil, false},
		{lan, 1, "vanity.example.org", []string{"@ CNAME www.example.com."}, true},
		{lan, 1, "loop.example.org", []string{"@ CNAME loop.example.org."}, false},
		{lan, 1, `www\.example.com`, nil, false},
	} {
		if got := credited("web", test.zone, test.seconds, test.name, test.records...); got != test.want {
			t.Errorf("%s on %s after %d s counts for the rule: %v", test.name, test.zone.Network, test.seconds, got)
		}
	}
}

func TestLargeAnswerIsTruncatedToWhatTheAppTakes(t *testing.T) {
	zone, _ := newZone("lan", dnstest.Start(t, dnstest.Says(dns.RcodeSuccess, slices.Repeat([]string{"@ A 192.0.2.1"}, 100)...)).Server)
	for want, query := range map[int]*dns.Msg{30: question("www.example"), 75: question("www.example").SetEdns0(4096, false)} {
		if reply := ask(t, NewResolver(), zone, query); !reply.Truncated || len(reply.Answer) != want {
			t.Errorf("truncated: %v, with %d records, want %d", reply.Truncated, len(reply.Answer), want)
		}
	}
}

func TestPendingQueriesAreBoundedForEachApp(t *testing.T) {
	release := make(chan struct{})
	upstream := dnstest.Start(t, func(query *dns.Msg, _ bool) [][]byte {
		if strings.HasPrefix(query.Question[0].Name, "stuck") {
			<-release
		}
		return [][]byte{dnstest.Reply(query, dns.RcodeSuccess, "@ A 192.0.2.1")}
	})
	zone, _ := newZone("lan", upstream.Server)
	r := NewResolver()
	const slots, queries = 8, 50
	r.pending = newSlots(slots, slots)
	var all sync.WaitGroup
	codes := make(chan uint16, queries)
	for i := range queries {
		all.Go(func() {
			codes <- parse(r.resolve(zone, greedy, pack(question(fmt.Sprint("stuck", i))), 512)).Flags(dnswire.Rcode)
		})
	}
	for range queries - slots {
		<-codes
	}
	if reply := ask(t, r, zone, question("www.example")); len(reply.Answer) != 1 {
		t.Errorf("another app gets\n%v", reply)
	}
	if code := <-codes; code != dns.RcodeServerFailure {
		t.Errorf("the query that gave way has the code %d", code)
	}
	close(release)
	all.Wait()
	for range slots - 1 {
		if code := <-codes; code != dns.RcodeSuccess {
			t.Errorf("a query within the bound has the code %d", code)
		}
	}
}

func TestEqualQueriesShareOneFlightThatOutlivesItsSender(t *testing.T) {
	asked, release := make(chan struct{}, 100), make(chan struct{})
	upstream := dnstest.Start(t, func(query *dns.Msg, _ bool) [][]byte {
		asked <- struct{}{}
		<-release
		return [][]byte{dnstest.Reply(query, dns.RcodeSuccess, "@ A 192.0.2.1")}
	})
	zone, _ := newZone("lan", upstream.Server)
	r := NewResolver()
	const followers = 20
	codes := make(chan uint16, followers)
	start := func(ctx context.Context) {
		q, _ := r.begin(zone, web, pack(question("www.example")))
		r.startForwarding(ctx, &q, func(await awaitReply) {
			r.finish(ctx, &q, await)
			codes <- parse(q.response(dns.MinMsgSize)).Flags(dnswire.Rcode)
		})
	}
	first, giveUp := context.WithCancel(t.Context())
	start(first)
	for range followers {
		start(t.Context())
	}
	<-asked
	if giveUp(); <-codes != dns.RcodeServerFailure {
		t.Error("the query that was given up has not failed")
	}
	<-asked
	close(release)
	for range followers {
		if code := <-codes; code != dns.RcodeSuccess {
			t.Errorf("a query that waited for it has the code %d", code)
		}
	}
	if count := upstream.Asked.Load(); count > followers/2 {
		t.Errorf("%d queries went upstream", count)
	}
}

func TestOnlyACongestedQueueShedsAndOnlyTheGreedyApp(t *testing.T) {
	for _, congested := range []bool{false, true} {
		load, admitted := loadShedder{congested: func() bool { return congested }, counts: map[string]int{}}, map[string]int{}
		for i := range 10000 {
			if app := []string{"web", "greedy"}[min(i%10, 1)]; load.admit(app) {
				admitted[app]++
			}
		}
		if admitted["web"] != 1000 || congested && admitted["greedy"] > 100 || !congested && admitted["greedy"] != 9000 {
			t.Errorf("congested: %v; admitted: %v", congested, admitted)
		}
	}
}
