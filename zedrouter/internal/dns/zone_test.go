package dns

import (
	"testing"

	"github.com/miekg/dns"
)

func TestNegativeAnswerOfTheZoneHasAnSOA(t *testing.T) {
	zone, _ := newZone("lan")
	zone.Isolated = true
	for _, c := range []struct {
		name string
		kind uint16
		code int
		apex string
	}{
		{"nobody.site.example.", dns.TypeA, dns.RcodeNameError, "site.example."},
		{"web.site.example.", dns.TypeMX, dns.RcodeSuccess, "site.example."},
		{"site.example.", dns.TypeA, dns.RcodeSuccess, "site.example."},
		{"offsite.example.", dns.TypeA, dns.RcodeNameError, "."},
		{"web.", dns.TypeTXT, dns.RcodeSuccess, "."},
		{"9.0.1.10.in-addr.arpa.", dns.TypePTR, dns.RcodeNameError, "."},
	} {
		reply := ask(t, NewResolver(), zone, new(dns.Msg).SetQuestion(c.name, c.kind).SetEdns0(1232, false))
		if reply.Rcode != c.code || len(reply.Answer) != 0 || len(reply.Ns) != 1 {
			t.Fatalf("the reply is\n%v", reply)
		}
		if soa, is := reply.Ns[0].(*dns.SOA); !is || soa.Hdr.Name != c.apex || soa.Hdr.Ttl != localTTL || soa.Minttl != localTTL {
			t.Errorf("%s has the authority %v", c.name, reply.Ns[0])
		}
	}
	if reply := ask(t, NewResolver(), zone, question("web")); len(reply.Answer) != 1 || len(reply.Ns) != 0 {
		t.Errorf("the reply is\n%v", reply)
	}
}
