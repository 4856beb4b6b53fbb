package live_test

import (
	"errors"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/command/importers/draft"
	"github.com/holdfast-edge/holdfast/internal/command/importers/live"
	"github.com/holdfast-edge/holdfast/internal/model/reserved"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/pkg/config"
)

// box builds a machine, which starts with the cards eth0 and eth1. A method's result is valid until that method's next call.
type box struct{ live.Machine }

func (b *box) link(name, kind string) *live.Link {
	index := len(b.Links) + 1
	mac := config.MAC{2, 0, 0, 0, 0, byte(index)}
	b.Links = append(b.Links, live.Link{Wired: kind == "" || kind == "veth", Link: kernel.Link{
		Index: index, Name: name, Kind: kind, MTU: 1500, Up: true, Running: true, PeerNamespace: -1, MAC: mac, PermanentMAC: mac,
	}})
	return &b.Links[index-1]
}

func (b *box) static(link, prefix string) *kernel.Address {
	b.Addresses = append(b.Addresses, kernel.Address{Link: link, Prefix: netip.MustParsePrefix(prefix)})
	return &b.Addresses[len(b.Addresses)-1]
}

func (b *box) learnt(link, prefix string) { b.static(link, prefix).Expires = time.Unix(1, 0) }

func (b *box) route(link, to, via string, metric int) *kernel.RouteDetails {
	hop, _ := netip.ParseAddr(via)
	b.Routes = append(b.Routes, kernel.RouteDetails{Route: kernel.Route{
		Link: link, To: netip.MustParsePrefix(to), Via: hop, Metric: metric, Table: unix.RT_TABLE_MAIN, Protocol: unix.RTPROT_BOOT,
	}})
	return &b.Routes[len(b.Routes)-1]
}

func TestImport(t *testing.T) {
	for _, c := range []struct {
		name  string
		setUp func(*box)
		ports string
		// notes has the beginning of each note about an omission, and of some other notes.
		notes []string
	}{
		{"metrics become costs, and IPv4 decides", func(b *box) {
			b.static("eth0", "10.0.0.2/24")
			b.static("eth0", "2001:db8::2/64")
			b.static("eth0", "fe80::2/64")
			b.learnt("eth1", "10.1.0.2/24")
			b.learnt("eth1", "2001:db8:1::2/64")
			b.route("eth0", "0.0.0.0/0", "10.0.0.9", 900)
			b.route("eth0", "0.0.0.0/0", "10.0.0.1", 600)
			b.route("eth0", "::/0", "fe80::1", 5)
			b.route("eth1", "0.0.0.0/0", "10.1.0.1", 0)
			b.route("eth1", "::/0", "fe80::1", 1024).Protocol = unix.RTPROT_RA
			b.route("eth0", "10.9.0.0/16", "10.0.0.1", 1)
			b.route("eth1", "10.9.0.0/16", "10.1.0.1", 2)
			b.route("eth1", "10.8.0.0/16", "10.1.0.1", 2).Protocol = unix.RTPROT_DHCP
		}, `{name: eth0, adopt: true, cost: 10, addresses: [10.0.0.2/24, "2001:db8::2/64"], gateway: 10.0.0.1, gateway6: "fe80::1", routes: [{to: 10.9.0.0/16, via: 10.0.0.1}]},
			{name: eth1, adopt: true, dhcp: true, slaac: true, routes: [{to: 10.9.0.0/16, via: 10.1.0.1}]}`,
			[]string{
				"not carried over: route to 0.0.0.0/0 via 10.0.0.9", "not carried over: the preference for eth0 over eth1 in IPv6",
				"not carried over: the preference for eth0 over eth1 towards 10.9.0.0/16",
			}},
		{"leases", func(b *box) {
			b.Managers = []live.Manager{{Name: "udhcpc", PID: 7, Args: []string{"-i", "eth0"}}}
			b.static("eth0", "10.0.0.2/24")
			b.learnt("eth0", "2001:db8::2/128")
			b.learnt("eth1", "10.1.0.2/24")
			b.learnt("eth1", "10.1.0.3/24")
			b.route("eth1", "0.0.0.0/0", "10.1.0.9", 0).Protocol = unix.RTPROT_STATIC
		}, `{name: eth0, adopt: true, dhcp: true, dhcp6: true, dhcp_options: {ignore: [gateway]}},
			{name: eth1, adopt: true, dhcp: true, gateway: 10.1.0.9, dhcp_options: {ignore: [gateway]}}`,
			[]string{"not carried over: address 10.1.0.3/24", "review: udhcpc (process 7): it must let go"}},
		{"routes that a port cannot have", func(b *box) {
			b.static("eth0", "10.0.0.2/24")
			b.static("eth0", "10.0.0.3/24")
			b.route("eth0", "0.0.0.0/0", "10.0.0.1", 0).Multipath = true
			b.route("eth0", "10.1.0.0/16", "10.0.0.1", 0).Source = netip.MustParseAddr("10.0.0.3")
			b.route("eth0", "10.2.0.0/16", "", 0).Metrics = true
			b.route("eth0", "10.3.0.0/16", "192.0.2.1", 0)
			b.route("", "10.4.0.0/16", "", 0)
			b.route("eth0", "10.5.0.0/16", "10.0.0.1", 0).Table = 5
			b.route("eth0", "10.6.0.0/16", "10.0.0.1", 0).Protocol = unix.RTPROT_BGP
			b.Rules, b.Neighbours, b.UnreadRoutes = []string{"IPv4 rule 5"}, []string{"neighbour 10.0.0.7 on eth0"}, 3
		}, `{name: eth0, adopt: true, addresses: [10.0.0.2/24, 10.0.0.3/24], routes: [{to: 10.1.0.0/16, via: 10.0.0.1}, {to: 10.2.0.0/16}]}`,
			[]string{
				"not carried over: route to 0.0.0.0/0, metric 0: it has several", "not carried over: source 10.0.0.3", "not carried over: the attributes of the route to 10.2.",
				"not carried over: route to 10.3.", "not carried over: route to 10.4.", "not carried over: routing table 5", "not carried over: the routes of protocol 186",
				"not carried over: 3 more routes", "not carried over: IPv4 rule 5", "not carried over: neighbour 10.0.0.7",
			}},
		{"a bond with VLANs", func(b *box) {
			bond := b.link("bond0", "bond")
			bond.Bond, bond.MAC = &kernel.BondSettings{Bond: config.Bond{Mode: config.LACP, FastLACP: true, MII: config.MIIMonitor{Interval: time.Second}}}, b.Links[1].MAC
			bond.MTU, bond.Options, b.Links[0].Master, b.Links[1].Master = 9000, []string{"xmit_hash_policy"}, 3, 3
			vlan := b.link("v30", "vlan")
			vlan.Peer, vlan.Tag, vlan.MAC, vlan.Running = 3, 30, b.Links[1].MAC, false
			vlan = b.link("v40", "vlan")
			vlan.Peer, vlan.Tag, vlan.ServiceTag = 3, 40, true
		}, `{name: bond0, adopt: true, mtu: 9000, bond: {mode: 802.3ad, members: [eth1, eth0], lacp_rate: fast, mii: {interval: 1s}}},
			{name: v30, adopt: true, optional: true, mtu: 1500, vlan: {parent: bond0, id: 30}}`,
			[]string{"not carried over: xmit_hash_policy of bond0", "not carried over: vlan v40"}},
		{"links that are no ports", func(b *box) {
			b.Links[0].Master = b.link("br0", "bridge").Index
			b.static("br0", "10.0.0.2/24")
			b.route("br0", "0.0.0.0/0", "10.0.0.1", 0)
			b.link("docker0", "bridge")
			b.static("docker0", "172.17.0.1/16")
			b.link("cali1", "veth")
			b.route("cali1", "10.244.0.5/32", "", 0)
			b.link("hf1", "bridge").Group = reserved.AppGroup
			b.link("wg\x1b0", "wireguard")
			b.link("lo", "").Wired = false
			b.static("lo", "127.0.0.1/8")
			b.static("lo", "10.255.0.1/32")
			b.link("v5", "vlan").Peer = 3
		}, "", []string{
			"not carried over: eth0: it is in br0", "not carried over: bridge br0 with 10.0.0.2/24", `not carried over: wireguard wg\x1b0`, "not carried over: address 10.255.0.1/32 on lo",
			"not carried over: vlan v5: its parent", "not carried over: route to 0.0.0.0/0", "left alone: docker0, cali1:", "left alone: hf1: they are holdfast's", "left alone: eth1:",
		}},
		{"resolvers go to the port that leads to them", func(b *box) {
			b.static("eth0", "10.0.0.2/24")
			b.static("eth1", "10.1.0.2/24")
			b.route("eth1", "0.0.0.0/0", "10.1.0.1", 0)
			b.Resolvers = "# comment\nnameserver 10.0.0.53\nnameserver 192.0.2.53 ; far\nnameserver 127.0.0.1\ndomain old.example\nsearch site.example\noptions rotate"
		}, `{name: eth0, adopt: true, addresses: [10.0.0.2/24], dns: [10.0.0.53]},
			{name: eth1, adopt: true, addresses: [10.1.0.2/24], gateway: 10.1.0.1, dns: [192.0.2.53], search: [site.example]}`,
			[]string{"not carried over: resolver 127.0.0.1", "not carried over: options rotate"}},
		{"two links with one address", func(b *box) {
			b.static("eth0", "10.0.0.2/24")
			b.static("eth1", "10.0.0.2/24")
			b.Links[0].MTU = 1000
		}, `{name: eth0, adopt: true, addresses: [10.0.0.2/24]}`, []string{"not carried over: mtu 1000", "not carried over: eth1 with its addresses"}},
	} {
		t.Run(c.name, func(t *testing.T) {
			var b box
			b.link("eth0", "")
			b.link("eth1", "")
			c.setUp(&b)
			result, err := live.Import(b.Machine)
			want, wantErr := config.ReadValid("want", strings.NewReader("{version: 1, ports: ["+strings.ReplaceAll(c.ports, "\t", " ")+"]}"))
			var got, wanted strings.Builder
			if err := errors.Join(err, wantErr, config.Write(&got, result.Config), config.Write(&wanted, want)); err != nil {
				t.Fatal(err)
			}
			if got.String() != wanted.String() {
				t.Errorf("got\n%s\nwant\n%s", &got, &wanted)
			}
			for _, n := range result.Notes {
				if i := slices.IndexFunc(c.notes, func(start string) bool { return strings.HasPrefix(n.String(), start) }); i >= 0 {
					c.notes = slices.Delete(c.notes, i, i+1)
				} else if n.Heading == draft.Omitted {
					t.Errorf("unexpected: %s", n)
				}
			}
			if len(c.notes) > 0 {
				t.Errorf("%q are missing from %q", c.notes, result.Notes)
			}
		})
	}
}
