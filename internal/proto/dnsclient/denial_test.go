package dnsclient_test

import (
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/holdfast-edge/holdfast/internal/proto/dnsclient"
	"github.com/holdfast-edge/holdfast/internal/testkit/dnstest"
)

const privateAnswer = "NOERROR[192.0.2.1]"

var denies = dnstest.Says(dns.RcodeNameError)

// afterDenial returns a resolver that denies every name, and holds another's behaviour back until it has.
func afterDenial(then dnstest.Behaviour) (public, held dnstest.Behaviour) {
	denied := make(chan struct{})
	release := sync.OnceFunc(func() { close(denied) })
	public = func(query *dns.Msg, overTCP bool) [][]byte {
		defer release()
		return denies(query, overTCP)
	}
	return public, func(query *dns.Msg, overTCP bool) [][]byte {
		<-denied
		return after(50*time.Millisecond, then)(query, overTCP)
	}
}

func TestPrivateNameOutlastsALaterResolversDenial(t *testing.T) {
	t.Parallel()
	var sent atomic.Int32
	losesFirst := func(query *dns.Msg, overTCP bool) [][]byte {
		if overTCP || sent.Add(1) == 1 {
			return nil
		}
		return gives(1)(query, overTCP)
	}
	for name, test := range map[string]struct {
		site dnstest.Behaviour
		want string
	}{
		"a lost query":                {losesFirst, privateAnswer},
		"a truncated reply":           {by(bareHeader, gives(1)), privateAnswer},
		"a cut reply, and no TCP too": {by(cut, hangUp), "NOERROR[192.0.2.8]"},
	} {
		public, site := afterDenial(test.site)
		if got, err := forward(t.Context(), &dnsclient.Client{}, dnstest.Start(t, site).Server, dnstest.Start(t, public).Server); got != test.want {
			t.Errorf("%s: got %s, %v, want %s", name, got, err, test.want)
		}
	}
}

func TestDenialWaitsForAResolverUntilItHasMissedSeveralQueries(t *testing.T) {
	t.Parallel()
	var client dnsclient.Client
	site, public := dnstest.Start(t, dnstest.Silent), dnstest.Start(t, gives(2))
	// Queries that are missed together count as one.
	var burst sync.WaitGroup
	for range 5 {
		burst.Go(func() { _, _ = forward(t.Context(), &client, site.Server, public.Server) })
	}
	burst.Wait()
	site.Behave(after(50*time.Millisecond, gives(1)))
	public.Behave(denies)
	if got, err := forward(t.Context(), &client, site.Server, public.Server); got != privateAnswer {
		t.Fatalf("after one silence a private name gets %s, %v", got, err)
	}

	site.Behave(dnstest.Silent)
	for range 20 {
		before := site.Asked.Load()
		if got, err := forward(t.Context(), &client, site.Server, public.Server); got != "NXDOMAIN[]" {
			t.Fatal(got, err)
		}
		if site.Asked.Load() == before {
			return
		}
	}
	t.Error("every denial waits for a dead resolver")
}
