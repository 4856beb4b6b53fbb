package lease

import (
	"slices"
	"testing"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/pkg/config"
)

func TestProxyARP(t *testing.T) {
	// The server's frames come from routerMAC.
	gatewayMAC := config.MAC{2, 0, 0, 0, 0, 5}
	for name, test := range map[string]struct {
		// owners answer for 192.0.2.50 and the addresses after it.
		owners []config.MAC
		// exhausted is a server that offers nothing after a DECLINE, and hidden a host behind the proxy's answer.
		exhausted, hidden bool
		want              string
		declines          int
	}{
		"by the server":                  {owners: slices.Repeat([]config.MAC{routerMAC}, 40), want: "192.0.2.51", declines: 1},
		"by the gateway":                 {owners: slices.Repeat([]config.MAC{gatewayMAC}, 40), want: "192.0.2.51", declines: 1},
		"with no other address to offer": {owners: []config.MAC{routerMAC}, exhausted: true, want: "192.0.2.50", declines: 1},
		"with a host that answers later": {owners: slices.Repeat([]config.MAC{routerMAC}, 40), hidden: true, want: "192.0.2.52", declines: 2},
		"not if declining helps":         {owners: []config.MAC{gatewayMAC}, want: "192.0.2.51", declines: 1},
		"not by another host":            {owners: []config.MAC{strangerMAC}, exhausted: true, declines: 1},
		"not by a host after the router": {owners: []config.MAC{gatewayMAC, strangerMAC}, want: "192.0.2.52", declines: 2},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(t *testing.T, l *simulatedLAN) {
				l.own("192.0.2.1", gatewayMAC)
				address := ip("192.0.2.50")
				for _, owner := range test.owners {
					l.own(address.String(), owner)
					address = address.Next()
				}
				l.serve4(&server4{id: "192.0.2.1", address: "192.0.2.50"})
				c := l.start4(State[Lease]{})
				for range 400 {
					if time.Sleep(probeInterval); test.exhausted {
						l.serve4()
					}
					if test.hidden {
						l.claim(ip("192.0.2.51"), strangerMAC)
					}
				}
				wantLease(t, c, test.want, false)
				time.Sleep(2 * time.Hour)
				declines := slices.DeleteFunc(l.take(unix.ETH_P_IP), func(p sentPacket) bool { return p.message4().MessageType() != dhcpv4.MessageTypeDecline })
				if len(declines) != test.declines {
					t.Errorf("%d declines, want %d", len(declines), test.declines)
				}
			})
		})
	}
}
