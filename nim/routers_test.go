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
