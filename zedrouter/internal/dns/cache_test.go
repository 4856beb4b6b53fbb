package dns

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/holdfast-edge/holdfast/internal/proto/dnswire"
	"github.com/holdfast-edge/holdfast/internal/testkit/dnstest"
)

func TestCacheKeepsAReplyForItsTTL(t *testing.T) {
	soa := func(ttl, minimum int) string {
		return fmt.Sprintf("example. %d SOA ns. admin. 1 2 3 4 %d", ttl, minimum)
	}
	reply := func(code int, records ...string) []byte {
		return dnstest.Reply(question("www.example"), code, records...)
	}
	two := reply(dns.RcodeSuccess, "@ 60 A 192.0.2.1", "@ 60 A 192.0.2.2")
	for name, test := range map[string]struct {
		reply   []byte
		seconds int
		// last has the TTLs in its last second.
		last []uint32
	}{
		"the shortest record":    {reply(dns.RcodeSuccess, "@ 100 CNAME a.example.", "a.example. 30 A 192.0.2.1"), 30, []uint32{71, 1}},
		"at most an hour":        {reply(dns.RcodeSuccess, "@ 86400 A 192.0.2.1"), 3600, []uint32{82801}},
		"no name: the minimum":   {reply(dns.RcodeNameError, soa(300, 20)), 20, []uint32{1}},
		"no data: the SOA's TTL": {reply(dns.RcodeSuccess, "@ 100 CNAME a.example.", soa(10, 20)), 10, []uint32{91, 1}},
		"no name without SOA":    {reply: reply(dns.RcodeNameError)},
		"no data without SOA":    {reply: reply(dns.RcodeSuccess, "@ 100 CNAME a.example.")},
		"a TTL of zero":          {reply: reply(dns.RcodeSuccess, "@ 0 A 192.0.2.1")},
		"a negative TTL":         {reply: reply(dns.RcodeSuccess, "@ 2147483648 A 192.0.2.1")},
		"a failure":              {reply: reply(dns.RcodeServerFailure, soa(10, 20))},
		"a cut reply":            {reply: two[:len(two)-1]},
	} {
		c, key, start := newCache(), cacheKey{query: name}, time.Now()
		c.put("web", key, parse(test.reply), maxCacheTTL, start)
		var last []uint32
		kept, _ := c.get(key, start.Add(max(time.Duration(test.seconds)*time.Second-time.Millisecond, 0)))
		for _, record := range kept.Records {
			last = append(last, kept.TTL(record))
		}
		if _, found := c.get(key, start.Add(time.Duration(test.seconds)*time.Second)); found || !slices.Equal(last, test.last) {
			t.Errorf("%s: the TTLs end at %v, want %v; it outlives them: %v", name, last, test.last, found)
		}
	}
}

func TestCacheIsBoundedAndOneAppEvictsOnlyItsOwn(t *testing.T) {
	small := parse(dnstest.Reply(question("www.example"), dns.RcodeSuccess, "@ A 192.0.2.1"))
	large := parse(dnstest.Reply(question("www.example"), dns.RcodeSuccess, slices.Repeat([]string{"@ A 192.0.2.1"}, 1000)...))
	for _, reply := range []dnswire.Message{small, large} {
		c, now := newCache(), time.Now()
		c.put("web", cacheKey{query: "modest"}, small, maxCacheTTL, now)
		count, kept := 2*cacheBytes/len(reply.Bytes), 0
		for i := range count {
			c.put(fmt.Sprint("greedy", i%8), cacheKey{query: fmt.Sprint(i)}, reply, maxCacheTTL, now)
		}
		for i := range count {
			if _, found := c.get(cacheKey{query: fmt.Sprint(i)}, now); found {
				kept++
			}
		}
		if _, found := c.get(cacheKey{query: "modest"}, now); !found || kept == 0 || kept*(entryBytes+len(reply.Bytes)) > cacheBytes {
			t.Errorf("%d replies of %d bytes are kept, and the modest app's: %v", kept, len(reply.Bytes), found)
		}
	}
}
