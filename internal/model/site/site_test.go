package site

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/holdfast-edge/holdfast/internal/model/ipam"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/status"
)

func reported(link string, mtu int, address, gateway string) status.Port {
	via, _ := netip.ParseAddr(gateway)
	return status.Port{Interface: link, MTU: mtu, Up: true, Carrier: true, Addresses: []netip.Prefix{netip.MustParsePrefix(address)}, Gateway: via}
}

// twoPorts returns the status of ports wan and lte, of which the second costs more and has a smaller MTU.
func twoPorts() map[string]status.Port {
	return map[string]status.Port{"wan": reported("eth0", 1500, "192.0.2.10/24", "192.0.2.1"), "lte": reported("eth1", 1400, "198.51.100.10/24", "198.51.100.1")}
}

func resolve(t *testing.T, in Input, networks, apps string) *Site {
	t.Helper()
	document, err := config.Read("site.yaml", strings.NewReader(fmt.Sprintf(`{version: 1, networks: [%s], apps: [%s],
  ports: [{name: wan, interface: eth0, dhcp: true}, {name: lte, interface: eth1, dhcp: true, cost: 9}]}`, networks, apps)))
	if err != nil || len(document.Problems) > 0 {
		t.Fatal(err, document.Problems)
	}
	in.Config, in.Allocations = document.Config, ipam.Allocate(document.Config, ipam.Sources{})
	s := Resolve(in)
	NewDefaultRoutes(nil).Decide(s)
	return s
}

func TestANetworksMTUFollowsItsPorts(t *testing.T) {
	const local, overlay = "subnet: 10.1.0.0/24, ", "type: overlay, vni: 1, "
	for _, c := range []struct {
		network        string
		known, unknown int
	}{
		{local, 1500, 1500},
		{local + "port: all", 1400, 0},
		{local + "port: wan", 1500, 0},
		{local + "port: all, mtu: 9000", 9000, 9000},
		{local + "port: all, mtu: 9000, fit_mtu: true", 1400, 0},
		{local + "port: all, mtu: 1300, fit_mtu: true", 1300, 1300},
		{overlay + "port: lte", 1350, 0},
		{overlay + "port: wan, mtu: 1500", 1450, 0},
	} {
		network := "{name: lan, " + c.network + "}"
		known, unknown := resolve(t, Input{Ports: twoPorts()}, network, "").Networks[0], resolve(t, Input{}, network, "").Networks[0]
		if known.LinkMTU != c.known || unknown.LinkMTU != c.unknown {
			t.Errorf("%s: %d, and %d while the ports are unknown; want %d and %d", c.network, known.LinkMTU, unknown.LinkMTU, c.known, c.unknown)
		}
	}
}

func TestAPortsAddressesBlockOnlyARoutedNetwork(t *testing.T) {
	ports := twoPorts()
	wan := ports["wan"]
	wan.Vital = []netip.Addr{netip.MustParseAddr("10.9.0.53")}
	ports["wan"] = wan
	for network, want := range map[string]string{
		"subnet: 10.1.0.0/24":                "",
		"subnet: 192.0.0.0/16":               "overlaps 192.0.2.10/24",
		"subnet: 10.9.0.0/24":                "would hide 10.9.0.53",
		"subnet: 192.0.2.0/24, type: switch": "",
	} {
		s := resolve(t, Input{Ports: ports}, "{name: lan, "+network+"}", "{name: web, interfaces: [network: lan]}")
		if got := s.Networks[0].Blocked; !strings.Contains(got, want) || (got == "") != (want == "") || (len(s.Apps[0].Existing()) == 1) != (want == "") {
			t.Errorf("%s: blocked by %q, with %d interfaces; want %q", network, got, len(s.Apps[0].Existing()), want)
		}
	}
}

func TestARouteFindsItsNextHops(t *testing.T) {
	for route, want := range map[string]string{
		"port: all":           "wan 192.0.2.1, lte 198.51.100.1",
		"port: lte":           "lte 198.51.100.1",
		"via: 198.51.100.254": "lte 198.51.100.254",
		"via: 203.0.113.1":    `port "wan" is not in the subnet of 203.0.113.1, port "lte" is not in the subnet of 203.0.113.1`,
		"via: 10.1.0.2":       "app router",
		"via: 10.1.0.3":       "no active app on the network has 10.1.0.3 in its config",
	} {
		s := resolve(t, Input{Ports: twoPorts()}, "{name: lan, port: all, subnet: 10.1.0.0/24, routes: [{to: 10.60.0.0/16, "+route+"}]}",
			"{name: router, interfaces: [{network: lan, ip: 10.1.0.2}]}, {name: web, interfaces: [network: lan]}")
		r := s.Networks[0].Routes[0]
		got := r.Problems
		for _, hop := range r.Hops {
			got = append(got, fmt.Sprint(hop.Port.Name, " ", hop.Via))
		}
		if r.Router != nil {
			got = append(got, "app "+r.Router.App.Name)
		}
		if strings.Join(got, ", ") != want || s.Networks[0].HasRouter() != (r.Router != nil) {
			t.Errorf("%s: %q, want %q", route, got, want)
		}
	}
}

func TestAnAppGetsItsNetworksRoutes(t *testing.T) {
	for keys, want := range map[string]string{
		"":                                  "[]",
		"port: wan":                         "[{0.0.0.0/0 10.1.0.1}]",
		"port: wan, propagate_routes: true": "[{0.0.0.0/0 10.1.0.1} {192.0.2.0/24 10.1.0.1}]",
		"port: wan, propagate_servers: true, dns: [192.0.2.53, 203.0.113.53]": "[{0.0.0.0/0 10.1.0.1} {192.0.2.53/32 10.1.0.1}]",
		"routes: [{to: 10.60.0.0/16, via: 10.1.0.1}]":                         "[{10.60.0.0/16 10.1.0.1}]",
		"routes: [{to: 10.60.0.0/16, via: 10.1.0.2}]":                         "[{10.60.0.0/16 10.1.0.2}]",
		"routes: [{to: 10.60.0.0/16, via: 10.1.0.3}]":                         "[]",
	} {
		s := resolve(t, Input{Ports: twoPorts()}, "{name: lan, subnet: 10.1.0.0/24, "+keys+"}",
			"{name: web, interfaces: [{network: lan, ip: 10.1.0.3}]}, {name: router, interfaces: [{network: lan, ip: 10.1.0.2}]}")
		if got := fmt.Sprint(config.ByID(s.Apps)["web"].Members[0].AppRoutes()); got != want {
			t.Errorf("%s: %s, want %s", keys, got, want)
		}
	}
}

func TestAPortIsPublishedOnThePortsThatItsNetworkAndViaName(t *testing.T) {
	for _, c := range []struct{ port, via, want string }{{"all", "", "wan lte"}, {"all", "via: lte", "lte"}, {"wan", "", "wan"}} {
		s := resolve(t, Input{Ports: twoPorts()}, "{name: lan, subnet: 10.1.0.0/24, port: "+c.port+"}",
			"{name: web, interfaces: [{network: lan, publish: [{port: 80, "+c.via+"}]}]}")
		var got []string
		for _, port := range s.Ports {
			for range s.PublishedOn(port) {
				got = append(got, port.Name)
			}
		}
		if strings.Join(got, " ") != c.want {
			t.Errorf("%+v: %q", c, got)
		}
	}
}

func TestATunnelLeavesOutTheNodeItself(t *testing.T) {
	own, peer, ip := netip.MustParseAddr("192.0.2.10"), netip.MustParseAddr("192.0.2.12"), netip.MustParseAddr("10.20.0.7")
	remote, local := config.MAC{2, 0, 0, 0, 0, 1}, config.MAC{2, 0, 0, 0, 0, 2}
	feeds := map[string]FeedEntry{
		"peer": {Network: "mesh", Peer: peer}, "remote": {Network: "mesh", Peer: peer, MAC: remote}, "its address": {Network: "mesh", MAC: remote, IP: ip},
		"local": {Network: "mesh", Peer: own, MAC: local}, "our address": {Network: "mesh", MAC: local, IP: ip.Next()}, "other": {Network: "gone", Peer: ip},
	}
	tunnel := resolve(t, Input{Ports: twoPorts(), Feeds: feeds}, "{name: mesh, type: overlay, port: all, vni: 1, peers: [192.0.2.10, 192.0.2.11]}", "").Networks[0].Tunnel
	const want = "192.0.2.10 [192.0.2.11 192.0.2.12] map[02:00:00:00:00:01:192.0.2.12] map[10.20.0.7:02:00:00:00:00:01]"
	if got := fmt.Sprintf("%v %v %v %v", tunnel.Local, tunnel.Peers, tunnel.MACs, tunnel.Addresses); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestHostsGoBeforeAppsAndAppsBeforeContainers(t *testing.T) {
	in := Input{Containers: map[string]*Container{"pod": {Interface: "net1", Netns: "/proc/1/ns/net", Slot: 2}}}
	s := resolve(t, in, "{name: lan, subnet: 10.1.0.0/24, hosts: {db: [192.0.2.7]}}", `{name: db, interfaces: [{network: lan, ip: 10.1.0.2}]},
  {name: My Web, interfaces: [{network: lan, ip: 10.1.0.3}]}, {id: pod, name: my-web, interfaces: [{network: lan, ip: 10.1.0.4}]}`)
	if got := fmt.Sprint(s.Networks[0].Names()); got != "map[db:[192.0.2.7] my-web:[10.1.0.3]]" {
		t.Error(got)
	}
	if i := config.ByID(s.Apps)["pod"].Members[0]; i.Index != 2 || i.NameInApp() != "net1" || i.App.Namespace != "/proc/1/ns/net" {
		t.Errorf("the container has %s at position %d in %s", i.NameInApp(), i.Index, i.App.Namespace)
	}
}

func TestAnAppsVFSettingsOverrideTheDevices(t *testing.T) {
	ofDevice, ofApp := config.MAC{2, 0, 0, 0, 0, 1}, config.MAC{2, 0, 0, 0, 0, 2}
	d := config.Device{VF: []config.VF{{Index: 1, MAC: ofDevice, VLAN: new(uint16(5))}}}
	for _, c := range []struct {
		index uint16
		app   config.Claim
		mac   config.MAC
		vlan  uint16
	}{{1, config.Claim{}, ofDevice, 5}, {1, config.Claim{MAC: ofApp}, ofApp, 5}, {1, config.Claim{VLAN: 7}, ofDevice, 7}, {0, config.Claim{VLAN: 7}, config.MAC{}, 7}} {
		if vf := VFSettings(d, c.index, c.app); vf.MAC != c.mac || *vf.VLAN != c.vlan {
			t.Errorf("%+v: %s in VLAN %d", c, vf.MAC, *vf.VLAN)
		}
	}
}
