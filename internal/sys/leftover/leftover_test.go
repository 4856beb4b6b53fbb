package leftover_test

import (
	"net/netip"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/internal/sys/leftover"
	"github.com/holdfast-edge/holdfast/pkg/config"
)

func TestOnlyWhatOverrulesTheConfigIsNamed(t *testing.T) {
	gateway := netip.MustParseAddr("192.0.2.1")
	static := config.Port{Addresses: []netip.Prefix{netip.MustParsePrefix("192.0.2.10/24")}, Gateway: gateway}
	address := func(prefix string, secondary bool) []kernel.Address {
		return []kernel.Address{{Link: "eth0", Prefix: netip.MustParsePrefix(prefix), Secondary: secondary}}
	}
	route := func(link string, metric int) []kernel.Route {
		return []kernel.Route{{Link: link, Table: unix.RT_TABLE_MAIN, To: kernel.AnyIPv4, Via: gateway, Metric: metric}}
	}
	const removeRoute, removeAddress = "ip route del default via 192.0.2.1 dev eth0 metric 100", "ip address del 192.0.2.99/24 dev eth0"
	for name, test := range map[string]struct {
		port  config.Port
		host  leftover.Host
		cures []string
	}{
		"an earlier default route":         {static, leftover.Host{Routes: route("eth0", 100)}, []string{removeRoute}},
		"one that comes after ours":        {static, leftover.Host{Routes: route("eth0", 900_000)}, nil},
		"that of a VPN":                    {static, leftover.Host{Routes: route("tun0", 100)}, nil},
		"one where the config has none":    {config.Port{Addresses: static.Addresses}, leftover.Host{Routes: route("eth0", 100)}, nil},
		"one on another program's port":    {config.Port{Unmanaged: true}, leftover.Host{Routes: route("eth0", 100)}, nil},
		"an older address in the subnet":   {static, leftover.Host{Addresses: address("192.0.2.99/24", false)}, []string{removeAddress}},
		"a later one":                      {static, leftover.Host{Addresses: address("192.0.2.99/24", true)}, nil},
		"one in another subnet":            {static, leftover.Host{Addresses: address("10.0.0.9/24", false)}, nil},
		"the one that the config asks for": {static, leftover.Host{Addresses: address("192.0.2.10/24", false)}, nil},
		"the lease of another client": {
			config.Port{DHCP: true}, leftover.Host{Addresses: address("192.0.2.99/24", false), Routes: route("eth0", 100)}, []string{removeRoute, removeAddress},
		},
	} {
		test.host.Ours = func(kernel.Address) bool { return false }
		var cures []string
		for _, warning := range leftover.Warnings([]leftover.Port{{Port: test.port, Link: "eth0"}}, test.host) {
			_, cure, _ := strings.Cut(warning, "run: ")
			cures = append(cures, cure)
		}
		if !slices.Equal(cures, test.cures) {
			t.Errorf("%s: got %q, want %q", name, cures, test.cures)
		}
	}
}
