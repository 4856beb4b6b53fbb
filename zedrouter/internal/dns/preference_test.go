package dns

import (
	"sync/atomic"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/holdfast-edge/holdfast/internal/testkit/dnstest"
)

func TestOnlyTheFirstResolversReplyIsCachedForLong(t *testing.T) {
	private := dnstest.Says(dns.RcodeSuccess, "@ 3600 A 10.9.9.9")
	for name, public := range map[string]dnstest.Behaviour{
		"a denial":  dnstest.Says(dns.RcodeNameError, "example. 3600 SOA ns. admin. 1 2 3 4 3600"),
		"an answer": dnstest.Says(dns.RcodeSuccess, "@ 3600 A 192.0.2.1"),
	} {
		var works atomic.Bool
		site := dnstest.Start(t, func(query *dns.Msg, overTCP bool) [][]byte {
			if works.Load() {
				return private(query, overTCP)
			}
			return dnstest.Says(dns.RcodeServerFailure)(query, overTCP)
		})
		zone, _ := newZone("lan", site.Server, dnstest.Start(t, public).Server)
		for _, fromFirst := range []bool{false, true} {
			works.Store(fromFirst)
			r, query, before := NewResolver(), question("db.corp.example"), time.Now()
			ask(t, r, zone, query)
			key := keyOf(zone, parse(pack(query)))
			_, cached := r.cache.get(key, before.Add(time.Minute))
			if cached != fromFirst {
				t.Errorf("with %s from the second resolver, and the first at work: %v, a reply is cached for a minute: %v", name, fromFirst, cached)
			}
		}
	}
}
