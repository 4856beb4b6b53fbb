package driver

import (
	"net/netip"
	"testing"

	"github.com/holdfast-edge/holdfast/internal/model/reserved"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/zedrouter/internal/firewall"
)

func TestOnlyOurOwnDNATIsStale(t *testing.T) {
	const node, app, otherPort, departed, othersPod = "192.0.2.10:8080", "10.1.0.2:80", "10.1.0.2:81", "10.1.0.9:80", "10.88.0.2:80"
	const own, foreign = reserved.OwnTag | 7, reserved.ForeignTag | 7
	client, dialled := netip.MustParseAddrPort("198.18.0.9:4000"), netip.MustParseAddrPort(node)
	publishing := func(to string) firewall.NAT {
		ports := map[firewall.ProtocolPort][]firewall.PortForward{}
		if to != "" {
			ports[firewall.ProtocolPort{Protocol: config.TCP, Port: dialled.Port()}] = []firewall.PortForward{{To: netip.MustParseAddrPort(to)}}
		}
		return firewall.NAT{Published: map[netip.Addr]map[firewall.ProtocolPort][]firewall.PortForward{dialled.Addr(): ports}}
	}
	for _, c := range []struct {
		name, before, now, server string
		mark                      uint32
		stale                     bool
	}{
		{"as published", "", app, app, own, false},
		{"as published, from the first release", "", app, app, foreign, false},
		{"withdrawn while zedrouter was down", "", "", app, own, true},
		{"withdrawn before it got its tag", app, "", app, foreign, true},
		{"published to another target", "", otherPort, app, own, true},
		{"to the node, before the port was published", "", app, node, 0, true},
		{"to the node", "", "", node, 0, false},
		{"a NodePort", "", "", app, foreign, false},
		{"a NodePort on a network with a router", "", "", app, 0, false},
		{"a NodePort that matches before a published port", "", otherPort, app, foreign, false},
		{"a NodePort beside a withdrawn port", otherPort, "", app, foreign, false},
		{"a NodePort to another program's container", "", app, othersPod, 0, false},
		{"a NodePort to an app that has left", "", "", departed, foreign, true},
	} {
		check := natCheck{apps: map[netip.Addr]bool{netip.MustParseAddrPort(app).Addr(): true}}
		check.before.NAT, check.NAT = publishing(c.before), publishing(c.now)
		flow := kernel.Connection{
			Protocol: uint8(config.TCP), Mark: c.mark,
			Original: kernel.Tuple{From: client, To: dialled}, Reply: kernel.Tuple{From: netip.MustParseAddrPort(c.server), To: client},
		}
		if got := check.stale(flow); got != c.stale {
			t.Errorf("%s: stale is %v", c.name, got)
		}
	}
}
