package driver

import (
	"net/netip"
	"testing"

	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/zedrouter/internal/firewall"
	"github.com/holdfast-edge/holdfast/zedrouter/internal/intent"
)

func TestOnlyAnExactFilterReplacesTheListing(t *testing.T) {
	type forwards = []firewall.PortForward
	node := netip.MustParseAddr("192.0.2.10")
	running := firewall.PortForward{To: netip.MustParseAddrPort("10.1.0.2:80"), Link: "hfv1"}
	running6 := firewall.PortForward{To: netip.MustParseAddrPort("[fd00::2]:80"), Link: "hfv1"}
	coming := firewall.PortForward{To: netip.MustParseAddrPort("10.1.0.3:80"), Link: "hfv2"}
	forSome := firewall.PortForward{To: coming.To, Link: "hfv2", Remote: netip.MustParsePrefix("198.18.0.0/24")}
	state := func(revision uint64, f forwards) intent.NATState {
		ports := map[firewall.ProtocolPort]forwards{{Protocol: config.UDP, Port: 53}: {running}}
		if f != nil {
			ports[firewall.ProtocolPort{Protocol: config.TCP, Port: 53}] = f
		}
		return intent.NATState{Revision: revision, NAT: firewall.NAT{Published: map[netip.Addr]map[firewall.ProtocolPort]forwards{node: ports}}}
	}
	const everything, listing, toPort = "every connection", "a listing", " to 192.0.2.10:53 in protocol 6"
	const toNode, toApp = toPort + " that 192.0.2.10 answers on port 53", toPort + " that 10.1.0.2 answers on port 80"
	for _, c := range []struct {
		name        string
		before, now forwards
		also        func(have *intent.NATState)
		want        string
	}{
		{name: "published by a new app", now: forwards{coming}, want: toNode},
		{name: "moved to a new app", before: forwards{running}, now: forwards{coming}, want: toApp + toNode},
		{name: "withdrawn", before: forwards{running, running6}, want: toApp},
		{name: "changed in the other IP version", before: forwards{running}, now: forwards{running, running6}},
		{name: "published by a running app", now: forwards{running}, want: listing},
		{name: "published for some clients", now: forwards{forSome}, want: listing},
		{name: "withdrawn by two apps", before: forwards{forSome, running}, want: toPort + " that 10.1.0.3 answers on port 80" + toApp},
		{name: "after an unchecked revision", also: func(have *intent.NATState) { have.Revision-- }, want: everything},
		{name: "after tampering", also: func(have *intent.NATState) { have.Tampered = true }, want: everything},
		{name: "with other zones", also: func(have *intent.NATState) { have.Zones = map[uint16]string{1: "lan"} }, want: everything},
		{name: "on another address", also: func(have *intent.NATState) {
			have.Published[node.Next()] = have.Published[node]
			delete(have.Published, node)
		}, want: everything},
	} {
		have, got := state(2, c.before), ""
		if c.also != nil {
			c.also(&have)
		}
		ports, onlyPorts := changedPorts(have, state(3, c.now))
		if !onlyPorts {
			got = everything
		}
		for _, port := range ports {
			filters, exact := port.filters(kernel.Links{ByName: map[string]*kernel.Link{"hfv1": {}}})
			for _, filter := range filters {
				got += filter.String()
			}
			if !exact {
				got += listing
			}
		}
		if got != c.want {
			t.Errorf("%s: got %q, want %q", c.name, got, c.want)
		}
	}
}
