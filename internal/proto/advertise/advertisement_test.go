package advertise

import (
	"encoding/binary"
	"fmt"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mdlayher/ndp"
	"golang.org/x/net/ipv6"

	"github.com/holdfast-edge/holdfast/pkg/config"
)

func termsWith(domain string, resolvers []netip.Addr, routes ...string) *Terms {
	client := Client{Address: netip.MustParseAddr("fd00::2")}
	for _, route := range routes {
		client.Routes = append(client.Routes, netip.MustParsePrefix(route))
	}
	return &Terms{MAC: terms.MAC, Subnet: terms.Subnet, MTU: minimumMTU, DNS: resolvers, Domain: domain, Clients: map[config.MAC]Client{vm: client}}
}

// heard returns the lifetime of each thing in the advertisements, as another implementation reads them.
func heard(t *testing.T, terms *Terms, history *History) map[string]time.Duration {
	t.Helper()
	lifetimes := map[string]time.Duration{}
	for _, packet := range terms.advertisements(vm, history) {
		message, err := ndp.ParseMessage(packet[ipv6.HeaderLen:])
		if err != nil || len(packet) > minimumMTU {
			t.Fatalf("an advertisement of %d bytes: %v", len(packet), err)
		}
		for _, option := range message.(*ndp.RouterAdvertisement).Options {
			switch o := option.(type) {
			case *ndp.RouteInformation:
				lifetimes[netip.PrefixFrom(o.Prefix, int(o.PrefixLength)).String()] = o.RouteLifetime
			case *ndp.DNSSearchList:
				lifetimes[o.DomainNames[0]] = o.Lifetime
			case *ndp.RecursiveDNSServer:
				for _, server := range o.Servers {
					lifetimes[server.String()] = o.Lifetime
				}
			}
		}
	}
	history.save(time.Now())
	return lifetimes
}

func manyResolvers() (resolvers []netip.Addr) {
	for i := range 63 {
		resolvers = append(resolvers, netip.MustParseAddr(fmt.Sprint("2001:db8::", i+1)))
	}
	return resolvers
}

var longestDomain = strings.Repeat(strings.Repeat("a", 62)+".", 4) + "x"

func TestLargestNetworkIsAdvertisedWhole(t *testing.T) {
	var routes []string
	for i := range 40 {
		routes = append(routes, fmt.Sprintf("2001:db8:1::%d/128", i+1))
	}
	if got := heard(t, termsWith("site.example", manyResolvers(), routes...), new(History)); len(got) != 1+63+40 {
		t.Errorf("a client hears of %d things: %v", len(got), got)
	}
}

// Package ndp cannot read an option of this length.
func TestLongestDomainIsAdvertised(t *testing.T) {
	packet := termsWith(longestDomain, nil).advertisements(vm, new(History))[0]
	const length = 8 + 256
	option := packet[len(packet)-length:]
	if option[0] != domainOption || int(option[1])*8 != length || binary.BigEndian.Uint32(option[4:]) == 0 || option[8] != 62 {
		t.Errorf("the last option is %v", option)
	}
}

func TestDHCPv6ReplyFitsTheLink(t *testing.T) {
	replies := termsWith(longestDomain, manyResolvers()).respond(vm, requests()[len(requests())-1], new(History), func() bool { return true })
	if len(replies) != 1 || len(replies[0]) > minimumMTU || len(replies[0]) <= minimumMTU-16 {
		t.Errorf("%d replies, the first of %d bytes", len(replies), len(slices.Concat(replies...)))
	}
}

func TestWhatHasGoneIsWithdrawnUntilItWouldHaveExpired(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path, resolvers := filepath.Join(t.TempDir(), "advertised"), manyResolvers()
		heard(t, termsWith("old.example", resolvers[:2], "2001:db8:a::/48", "2001:db8:b::/48"), OpenHistory(path))
		restarted, next := OpenHistory(path), termsWith("new.example", resolvers[:1], "2001:db8:b::/48")
		kept := map[string]time.Duration{"new.example": validTime, "2001:db8::1": validTime, "2001:db8:b::/48": validTime}
		expect := func(when string, withdrawn ...string) {
			got := heard(t, next, restarted)
			for _, name := range withdrawn {
				if lifetime, said := got[name]; !said || lifetime != 0 {
					t.Errorf("%s, %s is not withdrawn", when, name)
				}
				delete(got, name)
			}
			if fmt.Sprint(got) != fmt.Sprint(kept) {
				t.Errorf("%s, a client hears %v", when, got)
			}
		}
		next.Undecided = true
		expect("while a port is not known")
		next.Undecided = false
		expect("at first", "old.example", "2001:db8::2", "2001:db8:a::/48")
		time.Sleep(validTime - time.Second)
		expect("just before they expire", "old.example", "2001:db8::2", "2001:db8:a::/48")
		time.Sleep(time.Second)
		expect("after that")
	})
}
