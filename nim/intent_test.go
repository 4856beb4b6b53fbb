package nim

import (
	"fmt"
	"net/netip"
	"regexp"
	"strings"
	"testing"

	"github.com/holdfast-edge/holdfast/internal/model/reserved"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/internal/sys/ledger"
	"github.com/holdfast-edge/holdfast/pkg/config"
)

// twoNICs returns a host whose eth0 and eth1 are up and have a carrier.
func twoNICs() hostState {
	host := hostState{links: kernel.Links{ByName: map[string]*kernel.Link{}, ByIndex: map[int]*kernel.Link{}}}
	for i, name := range []string{"eth0", "eth1"} {
		mac := config.MAC{2, 0, 0, 0, 0, byte(i + 1)}
		l := &kernel.Link{Index: i + 2, Name: name, MTU: 1500, Up: true, Running: true, MAC: mac, PermanentMAC: mac}
		host.links.ByName[name], host.links.ByIndex[l.Index] = l, l
	}
	return host
}

// intentText returns the intent for a config on a host, with a line for each item.
func intentText(t *testing.T, yaml string, host hostState) string {
	t.Helper()
	document, err := config.Read("test", strings.NewReader("version: 1\n"+yaml))
	if err != nil {
		t.Fatal(err)
	}
	for _, p := range document.Config.Ports {
		if p.Invalid != "" {
			t.Fatal(p.Invalid)
		}
	}
	topo := resolveTopology(portConfigOf(document.Config), host)
	in := buildIntent(intentInputs{
		topology: topo, now: host, bondMACs: chooseBondMACs(topo, nil), ipv6: true, raMetric: true,
		recorded: func(ledger.Key) (string, bool) { return "", false },
	})
	var text strings.Builder
	for _, l := range in.links {
		fmt.Fprintf(&text, "link %s %s mtu %d mac %s stp %t\n", l.kind, l.name, l.mtu, l.mac, l.stp)
	}
	for _, m := range in.members {
		fmt.Fprintf(&text, "member %s of %q primary %t\n", m.link, m.master, m.primary)
	}
	for _, v := range in.vlans {
		fmt.Fprintf(&text, "VLANs on %s access %d\n", v.Link, v.Access)
	}
	for _, s := range in.settings {
		fmt.Fprintf(&text, "set %s to %s\n", s.Name(), s.Value)
	}
	for _, a := range in.addresses {
		fmt.Fprintf(&text, "address %s\n", a.Name())
	}
	for _, r := range in.routes {
		fmt.Fprintf(&text, "route %s via %s on %s\n", r.Name(), r.Via, r.Link)
	}
	for _, r := range in.rules {
		fmt.Fprintf(&text, "rule %s\n", r.Name())
	}
	return fmt.Sprintf("%srecord %q\nforget %q\n", &text, in.record, in.forget)
}

func TestIntentFollowsFromTheConfigAndTheHost(t *testing.T) {
	const (
		static  = "ports: [{name: wan, interface: eth0, addresses: [192.0.2.9/24], gateway: 192.0.2.1, management: true}]\n"
		bridged = static + "networks: [{name: lan, type: switch, port: wan}]\n"
	)
	withAddress := func(prefix string) func(*hostState) {
		return func(h *hostState) {
			h.addresses = []kernel.Address{{Link: "eth0", Prefix: netip.MustParsePrefix(prefix)}}
		}
	}
	for _, c := range []struct {
		name, yaml string
		change     func(*hostState)
		// Each is a pattern for the start of a line.
		want, unwanted []string
	}{
		{name: "static port", yaml: static, want: []string{
			"set up on eth0 to true", "set ipv6/accept_ra on eth0 to 0", "address 192.0.2.9/24 on eth0", `record \["192.0.2.9/24 on eth0"\]`,
			"route to 0.0.0.0/0 in table 254, metric 100000 via 192.0.2.1", `route to 0.0.0.0/0 in table 11\d{4}, metric 1 via 192.0.2.1`,
			`rule 32002 to table 11\d{4} from 192.0.2.9/32`,
		}, unwanted: []string{"set mtu", "link"}},
		{name: "an address that was there first is not ours to remove", yaml: static, change: withAddress("192.0.2.9/24"),
			want: []string{"address 192.0.2.9/24 on eth0", `record \[\]`}},
		{name: "no carrier", yaml: static, change: func(h *hostState) { h.links.ByName["eth0"].Running = false },
			want: []string{"route to 0.0.0.0/0 in table 254, metric 700000 "}},
		{name: "missing interface", yaml: strings.Replace(static, "eth0", "eth7", 1), unwanted: []string{"set", "address", "route", "member"}},
		{name: "selected by MAC", yaml: "ports: [{name: wan, mac: '02:00:00:00:00:02', dhcp: true}]",
			want: []string{"set up on eth1 to true"}, unwanted: []string{"address", "route", ".* on eth0"}},
		{name: "cost orders default routes", yaml: `ports:
  - {name: lte, interface: eth0, addresses: [192.0.2.9/24], gateway: 192.0.2.1, management: true, cost: 10}
  - {name: wan, interface: eth1, addresses: [198.51.100.9/24], gateway: 198.51.100.1, management: true}`,
			want: []string{"route .* table 254, metric 110000 via 192.0.2.1", "route .* table 254, metric 100000 via 198.51.100.1"}},
		{name: "unmanaged port", yaml: "ports: [{name: wan, interface: eth0, managed: false}]", change: withAddress("192.0.2.7/24"),
			want: []string{"rule 32000 .* from 192.0.2.7/32", `forget \["up on eth0"\]`}, unwanted: []string{"set", "address", "route .* table 254"}},
		{name: "SLAAC", yaml: "ports: [{name: wan, interface: eth0, slaac: true}]",
			want: []string{"set ipv6/accept_ra on eth0 to 2", "set ipv6/autoconf on eth0 to 1", "set ipv6/ra_defrtr_metric on eth0", `record \["slaac on eth0"\]`}},
		{name: "a VLAN raises its parent's MTU", yaml: "ports: [{name: v7, interface: v7, vlan: {parent: eth0, id: 7}, mtu: 9000}]",
			want: []string{"link vlan v7 mtu 9000", "set mtu on eth0 to 9000"}},
		{name: "bond", yaml: "ports: [{name: b0, interface: b0, bond: {mode: active-backup, members: [eth1, eth0]}}]",
			want: []string{"link bond b0 mtu 1500 mac 02:00:00:00:00:02", `member eth1 of "b0" primary true`, `member eth0 of "b0" primary false`}},
		{name: "addresses stay until the port is in its bridge", yaml: bridged,
			want: []string{`link bridge hfs\w+ mtu 0 mac 02:00:00:00:00:01 stp false`, `member eth0 of "hfs`, "address 192.0.2.9/24 on eth0"}},
		{name: "and then move to it", yaml: bridged, change: func(h *hostState) {
			h.links.ByName["eth0"].Master, h.links.ByIndex[9] = 9, &kernel.Link{Index: 9, Kind: kernel.BridgeKind, Group: reserved.PortGroup}
		}, want: []string{"address 192.0.2.9/24 on hfs"}, unwanted: []string{"address .* on eth0"}},
		{name: "another program's address keeps the port out", yaml: bridged, change: withAddress("203.0.113.1/24"),
			want: []string{`member eth0 of ""`}, unwanted: []string{`member eth0 of "hfs`}},
	} {
		t.Run(c.name, func(t *testing.T) {
			host := twoNICs()
			if c.change != nil {
				c.change(&host)
			}
			text := intentText(t, c.yaml, host)
			for i, pattern := range append(c.want, c.unwanted...) {
				if wanted := i < len(c.want); regexp.MustCompile("(?m)^"+pattern).MatchString(text) != wanted {
					t.Errorf("%q should be there: %t. The intent is:\n%s", pattern, wanted, text)
				}
			}
		})
	}
}
