package nim

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/nim/internal/lease"
	"github.com/holdfast-edge/holdfast/pkg/config"
)

// portsOf returns the ports of a YAML list.
func portsOf(t *testing.T, list string) (ports []*port) {
	t.Helper()
	document, err := config.Read("f", strings.NewReader("{version: 1, ports: ["+list+"]}"))
	if err != nil {
		t.Fatal(err)
	}
	for _, p := range document.Config.Ports {
		ports = append(ports, &port{Port: p, l3Link: p.Name})
	}
	return ports
}

func TestTheConfigGoesBeforeTheLease(t *testing.T) {
	address, prefix := netip.MustParseAddr, netip.MustParsePrefix
	granted := lease.Lease{
		Address: prefix("192.0.2.10/24"), Gateway: address("192.0.2.1"), MTU: 1400, Timers: lease.Timers{Expires: time.Now().Add(time.Hour)},
		DNS: []netip.Addr{address("192.0.2.53")}, Search: []string{"isp.example"}, NTP: []netip.Addr{address("192.0.2.123")},
		Routes: []lease.Route{{To: prefix("10.6.1.0/24"), Via: address("192.0.2.2")}},
	}
	for _, test := range []struct{ keys, part, want string }{
		{"", "addresses", "[192.0.2.10/24]"},
		{"addresses: 10.0.0.1/8", "addresses", "[192.0.2.10/24 10.0.0.1/8]"},
		{"addresses: 10.0.0.1/8, dhcp_options: {ignore: address}", "addresses", "[10.0.0.1/8]"},
		{"", "gateway", "192.0.2.1"},
		{"gateway: 192.0.2.254, dhcp_options: {ignore: gateway}", "gateway", "192.0.2.254"},
		{"", "routes", "[{10.6.1.0/24 192.0.2.2 true}]"},
		{"routes: [{to: 10.6.0.0/16, via: 192.0.2.3}]", "routes", "[{10.6.0.0/16 192.0.2.3 false}]"},
		{"routes: [{to: 10.6.1.8/29, via: 192.0.2.3}]", "routes", "[{10.6.1.8/29 192.0.2.3 false} {10.6.1.0/24 192.0.2.2 true}]"},
		{"dhcp_options: {ignore: routes}", "routes", "[]"},
		{"", "mtu", "1400"},
		{"mtu: 1500", "mtu", "1500"},
		{"dhcp_options: {ignore: mtu}", "mtu", "0"},
		{"dns: 10.0.0.53, search: site.example", "dns", "[10.0.0.53 192.0.2.53] [site.example isp.example]"},
		{"dns: 10.0.0.53, dhcp_options: {ignore: dns}", "dns", "[10.0.0.53] []"},
		{"ntp: time.example", "ntp", "[time.example 192.0.2.123]"},
		{"dhcp_options: {ignore: ntp}", "ntp", "[]"},
	} {
		p := portsOf(t, "{name: wan, dhcp: true, "+test.keys+"}")[0]
		p.lease = granted
		var addresses []netip.Prefix
		for _, a := range p.wantedAddresses() {
			addresses = append(addresses, a.Prefix)
		}
		got := map[string]string{
			"addresses": fmt.Sprint(addresses), "gateway": p.wantedGateway().String(), "routes": fmt.Sprint(p.wantedRoutes()),
			"mtu": fmt.Sprint(p.wantedMTU()), "dns": fmt.Sprint(p.resolvers()), "ntp": fmt.Sprint(p.timeServers()),
		}[test.part]
		if got != test.want {
			t.Errorf("%s with {%s}: got %s, want %s", test.part, test.keys, got, test.want)
		}
	}
}

func TestALeasedMTUMustSuitIPv6AndTheHardware(t *testing.T) {
	for leased, want := range map[int]int{576: 0, 1280: 1280, 9000: 1500} {
		p := &port{link: &kernel.Link{MaxMTU: 1500}}
		p.lease = lease.Lease{MTU: leased, Timers: lease.Timers{Expires: time.Now().Add(time.Hour)}}
		if got := p.wantedMTU(); got != want {
			t.Errorf("a lease with %d gives %d, want %d", leased, got, want)
		}
	}
}
