package reach

import (
	"net/netip"
	"testing"

	"github.com/holdfast-edge/holdfast/pkg/status"
)

func TestNextHopIsThatOfTheLongestPrefix(t *testing.T) {
	address, prefix := netip.MustParseAddr, netip.MustParsePrefix
	way := Sender{Port: status.Port{Addresses: []netip.Prefix{prefix("10.0.0.2/24")}, Gateway: address("10.0.0.1"), Routes: []status.PortRoute{
		{To: prefix("10.0.0.0/8"), Via: address("10.0.0.8")},
		{To: prefix("10.60.0.0/16"), Via: address("10.0.0.16")},
		{To: prefix("10.0.0.128/25"), Via: address("10.0.0.25")},
		{To: prefix("192.0.2.0/24")},
	}}}
	for to, want := range map[string]string{
		"198.51.100.1": "10.0.0.1", "10.1.0.1": "10.0.0.8", "10.60.0.1": "10.0.0.16", "10.0.0.7": "10.0.0.7", "10.0.0.200": "10.0.0.25",
		"192.0.2.9": "192.0.2.9", "2001:db8::1": "invalid IP",
	} {
		if got := way.nextHop(address(to)).String(); got != want {
			t.Errorf("the next hop to %s is %s, want %s", to, got, want)
		}
	}
}
