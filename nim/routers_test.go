package nim

import (
	"encoding/binary"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"testing"
	"time"

	"github.com/mdlayher/ndp"
	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/pkg/config"
)

const routerLink = 2

// optionEvent returns the kernel's message about an option that was advertised on a link.
func optionEvent(link uint32, option ndp.Option) []byte {
	const headerSize = 16 // Of both the event and the advertisement.
	event, _ := ndp.MarshalMessage(&ndp.RouterAdvertisement{Options: []ndp.Option{option}})
	clear(event[:headerSize])
	binary.NativeEndian.PutUint32(event[4:], link)
	return event
}

func resolverOption(lifetime time.Duration, address string) ndp.Option {
	return &ndp.RecursiveDNSServer{Lifetime: lifetime, Servers: []netip.Addr{netip.MustParseAddr(address)}}
}

func listeningRouters(wake func()) (*routerPort, func(event []byte)) {
	r, p := newRouters(wake), &routerPort{index: routerLink}
	r.ports = map[string]*routerPort{"eth0": p}
	return p, func(event []byte) { r.onEvent(kernel.Event{Type: unix.RTM_NEWNDUSEROPT, Data: event}) }
}

func TestAdvertisementsCostABoundedAmount(t *testing.T) {
	wakes := 0
	p, hear := listeningRouters(func() { wakes++ })
	hear(optionEvent(routerLink+1, resolverOption(time.Hour, "2001:db8::bad")))
	for range 100 {
		hear(optionEvent(routerLink, resolverOption(time.Hour, "2001:db8::53")))
	}
	if got := fmt.Sprint(p.resolvers.values(time.Now())); wakes != 1 || got != "[2001:db8::53]" {
		t.Errorf("one resolver, advertised again and again, gives %s and %d passes", got, wakes)
	}
	for i := range 100 {
		hear(optionEvent(routerLink, resolverOption(time.Duration(i%2)*time.Hour, "2001:db8::54")))
		hear(optionEvent(routerLink, &ndp.DNSSearchList{Lifetime: time.Hour, DomainNames: []string{fmt.Sprintf("site%d.example", i)}}))
	}
	if search := p.search.values(time.Now()); wakes > wakeBurst || len(search) != maxAdvertised || search[0] != "site0.example" {
		t.Errorf("a flood gives %v and %d passes", search, wakes)
	}
}

func TestAdvertisedValuesGiveWayToThoseOfAnotherLAN(t *testing.T) {
	now := time.Now()
	var l advertisedList[string]
	want := func(after time.Duration, values ...string) {
		t.Helper()
		if now = now.Add(after); !slices.Equal(l.values(now), values) {
			t.Fatalf("got %v, want %v", l.values(now), values)
		}
	}
	l.update([]string{"old", "both"}, ndp.Infinity, now)
	want(1000*time.Hour, "old", "both")
	l.markUnconfirmed(now)
	want(time.Minute, "old", "both")
	l.update([]string{"new", "both"}, time.Hour, now)
	want(otherRoutersGrace, "both", "new")
	l.update([]string{"both"}, 0, now)
	want(0, "new")
	want(time.Hour)
}

func TestSolicitationsBackOffWhileUnanswered(t *testing.T) {
	var s solicitation
	now := time.Now()
	count := func(lacks bool, period time.Duration) (sent int) {
		for end := now.Add(period); now.Before(end); now = now.Add(time.Second) {
			if s.due(lacks, now) {
				s.sent(now)
				sent++
			}
		}
		return sent
	}
	for i, step := range []struct {
		lacks       bool
		period      time.Duration
		least, most int
	}{{false, time.Hour, 1, 1}, {true, 40 * time.Second, 4, 4}, {true, 24 * time.Hour, 27, 34}, {false, time.Minute, 0, 0}, {true, 8 * time.Second, 2, 2}} {
		if sent := count(step.lacks, step.period); sent < step.least || sent > step.most {
			t.Errorf("step %d, %+v: %d solicitations", i, step, sent)
		}
	}
}

// eventsOf returns the messages in which the kernel passes an advertisement's options on. The kernel
// passes fewer: only those of some types, and none of an advertisement whose lengths do not add up.
func eventsOf(advertisement []byte) (events [][]byte) {
	const headerSize, lengthUnit = 16, 8
	header := binary.NativeEndian.AppendUint32(make([]byte, 4), routerLink)
	for options := advertisement[min(headerSize, len(advertisement)):]; len(options) >= 2; {
		size := min(max(int(options[1]), 1)*lengthUnit, len(options))
		events, options = append(events, slices.Concat(header, make([]byte, headerSize-len(header)), options[:size])), options[size:]
	}
	return events
}

// FuzzAdvertisement follows two advertisements in a row as far as the node's resolver file.
func FuzzAdvertisement(f *testing.F) {
	seed := func(lifetime time.Duration) []byte {
		message, _ := ndp.MarshalMessage(&ndp.RouterAdvertisement{RouterLifetime: time.Hour, Options: []ndp.Option{
			ndp.NewMTU(1400), resolverOption(lifetime, "2001:db8::53"), resolverOption(time.Hour, "fe80::1"),
			&ndp.DNSSearchList{Lifetime: lifetime, DomainNames: []string{"site.example", "example"}},
		}})
		return message
	}
	f.Add(seed(time.Hour), seed(0))
	f.Add(seed(ndp.Infinity), seed(time.Second))
	soundFile := regexp.MustCompile(`^#.*\n(nameserver [0-9a-f:]+\n){0,8}(search( [\w.-]+){1,8}\n)?$`)
	f.Fuzz(func(t *testing.T, first, second []byte) {
		const mtu = 1500
		p, hear := listeningRouters(func() {})
		for _, event := range slices.Concat(eventsOf(first[:min(len(first), mtu)]), eventsOf(second[:min(len(second), mtu)])) {
			hear(event)
		}
		choice := resolverChoice{search: p.search.values(time.Now())}
		for _, a := range p.resolvers.values(time.Now()) {
			if choice.servers = append(choice.servers, resolver{Addr: a}); !a.Is6() || a.IsMulticast() || a.IsLoopback() || a.IsUnspecified() {
				t.Fatalf("took the resolver %s", a)
			}
		}
		if !soundFile.MatchString(choice.file()) {
			t.Fatalf("the resolver file is %q", choice.file())
		}
	})
}

func TestALeasedAddressIsLeftToSLAACOnlyWhileSLAACMayGiveIt(t *testing.T) {
	link := &kernel.Link{Name: "eth0", MAC: config.MAC{2, 0, 0, 0, 0, 1}}
	derived, other := netip.MustParseAddr("2001:db8::ff:fe00:1"), netip.MustParseAddr("2001:db8::50")
	bySLAAC := func(a netip.Addr) []kernel.Address {
		return []kernel.Address{{Link: "eth0", Prefix: netip.PrefixFrom(a, 64), FromSLAAC: true}}
	}
	byLease := []kernel.Address{{Link: "eth0", Prefix: kernel.HostPrefix(derived)}}
	for name, test := range map[string]struct {
		leased            netip.Addr
		present           []kernel.Address
		unanswered        int
		autoconfOff, want bool
	}{
		"no lease":                             {},
		"an address that SLAAC would not make": {leased: other},
		"routers may still answer":             {leased: derived, unanswered: 2, want: true},
		"routers have not answered":            {leased: derived, unanswered: 3},
		"SLAAC has made it":                    {leased: derived, present: bySLAAC(derived), unanswered: 3, want: true},
		"SLAAC has made it in another way":     {leased: other, present: bySLAAC(other), want: true},
		"SLAAC has made another address":       {leased: derived, present: bySLAAC(netip.MustParseAddr("2001:db8:1::ff:fe00:1"))},
		"the lease is in use after a restart":  {leased: derived, present: byLease},
		"slaac has just been switched on":      {leased: derived, present: byLease, autoconfOff: true, want: true},
	} {
		r := &routerPort{solicitation: solicitation{unanswered: test.unanswered}}
		if got := r.leavesToSLAAC(test.leased, link, hostState{addresses: test.present}, test.autoconfOff); got != test.want {
			t.Errorf("%s: got %t, want %t", name, got, test.want)
		}
	}
}

// The manual promises about 12 s. Each wait varies by a tenth.
func TestSLAACIsGivenUpAfterAboutTwelveSeconds(t *testing.T) {
	const step = 10 * time.Millisecond
	r, link, began := &routerPort{}, &kernel.Link{Name: "eth0", MAC: config.MAC{2, 0, 0, 0, 0, 1}}, time.Now()
	var waited time.Duration
	for ; waited < time.Minute && r.leavesToSLAAC(netip.MustParseAddr("2001:db8::ff:fe00:1"), link, hostState{}, false); waited += step {
		if now := began.Add(waited); r.solicitation.due(true, now) {
			r.solicitation.sent(now)
		}
	}
	if waited < 10800*time.Millisecond || waited > 13200*time.Millisecond+3*step {
		t.Errorf("the lease is used after %s", waited)
	}
}
