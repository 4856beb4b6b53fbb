package config_test

import (
	"fmt"
	"reflect"
	"strings"
	"testing"

	"github.com/holdfast-edge/holdfast/pkg/config"
)

const ports = `version: 1
ports:
- {name: wan, addresses: [192.0.2.10/24, "2001:db8::10/64"], management: true}
- {name: pair, bond: {mode: active-backup, members: [eth2, eth3]}}
`

func TestErrorsOfPortsAndNetworksNameBothSides(t *testing.T) {
	const network, station = ports + "networks:\n- ", ports + "networks: [{name: field, type: switch, port: pair}]\napps:\n- {name: a, interfaces: [{network: field, "
	for _, test := range [][2]string{
		{ports + "- {name: a, vlan: {parent: b, id: 5}}\n- {name: b, bond: {mode: lacp, members: [a]}}", `f:6: port "b": it rests on itself: port "b" on port "a" on port "b" (line 5)`},
		{ports + "- {name: a, vlan: {parent: a, id: 5}}", `port "a" on port "a"`},
		{ports + "- {name: b, bond: {mode: lacp, members: [eth3]}}", `f:5: port "b": "eth3" is a member of two bonds, port "b" and port "pair" (line 4)`},
		{ports + "- {name: b, bond: {mode: lacp, members: [wan]}}", `port "wan" is a member of bond "b", so its addresses and mtu belong on the bond (line 3)`},
		{ports + "- {name: eth2, dhcp: true}", `f:5: port "eth2": port "eth2" is a member of bond "pair"`},
		{ports + "- {name: b, bond: {mode: lacp, members: [eth4, eth4]}}", `member "eth4" is repeated`},
		{ports + "- {name: b, bond: {members: [eth4]}}", `bond needs a mode`},
		{ports + "- {name: b, bond: {mode: lacp, members: eth4, arp: {targets: 192.0.2.1}}}", `mode 802.3ad works only with mii`},
		{ports + "- {name: b, bond: {mode: lacp, members: eth4, mii: {interval: 100}}}", `interval: "100" is not a time`},
		{ports + "- {name: v, vlan: {parent: eth2, id: 5}}", `"eth2" is a member of bond "pair", so VLAN "v" cannot be on it`},
		{ports + "- {name: v, vlan: {parent: pair, id: 4095}}", `id: "4095" is not a VLAN from 1 to 4094`},
		{ports + "- {name: v, vlan: {parent: pair, id: 5}}\n- {name: w, vlan: {parent: pair, id: 5}}", `port "w" and port "v" are both VLAN 5 on "pair" (line 5)`},
		{ports + "- {name: p, mtu: 1400}\n- {name: v, vlan: {parent: p, id: 5}, mtu: 1500}", `mtu 1500 of port "v" is above 1400, that of its parent "p"`},
		{ports + "- {name: p, interface: eth9, pci: '3b:00.0'}", `give only one of interface, mac and pci`},
		{ports + "- {name: p, pci: '3B:00.0'}\n- {name: q, pci: '0000:3b:00.0'}", `interface "pci 0000:3b:00.0" is also port "p"`},
		{ports + "- {name: p, addresses: '2001:db8:1::2/64', gateway: '2001:db8:1::1'}", `an IPv6 one in gateway6`},
		{ports + "- {name: p, proxy: {https: 'ftp://me:secret@proxy'}}", `https: it is not a URL like`},
		{strings.Replace(ports, "true", "false", 1) + "probe: {url: 'http://x'}", `f:5: probe needs a management port, and there is none: port "wan" has no management: true (line 3)`},
		{ports + "probe: {timeout: 5s}", `f:5: probe needs a url`},

		{network + "{name: n, subnet6: '2001:db8::/64'}", `f:6: network "n": subnet 2001:db8::/64 overlaps port "wan" (2001:db8::10/64, line 3)`},
		{network + "{name: n, subnet6: 'fd00::/48'}", `is not an IPv6 /64`},
		{network + "{name: n, subnet: 'fd00::/64'}", `goes in subnet6`},
		{network + "{name: n, subnet: 10.1.0.0/24, vlan: 5}", `vlan is for type: switch`},
		{network + "{name: n, subnet: 10.1.0.0/24, port: wan, routes: [{to: 10.2.0.0/16}]}", `route to 10.2.0.0/16: it needs via, port or both`},
		{network + "{name: n, subnet: 10.1.0.0/24, port: wan, routes: [{to: 10.2.0.0/16, port: pair}]}", `port "pair" is not among the network's ports`},
		{network + "{name: n, subnet: 10.1.0.0/24, port: wan, routes: [{to: 10.2.0.0/16, via: 10.9.9.9}]}", `via 10.9.9.9 is in the subnet of neither`},
		{network + "{name: n, subnet: 10.1.0.0/24, port: wan, routes: [{to: '::/0', port: wan}]}", `no subnet of that IP version`},
		{network + "{name: n, type: switch, port: pair, dns: 10.0.0.1}", `dns is for type: local`},
		{network + "{name: n, type: switch, port: pair}\n- {name: m, type: switch, port: pair}", `f:7: network "m": port "pair" is also in network "n"; networks on one port need different vlans (line 6)`},
		{network + "{name: n, type: switch, port: wan, access_ports: [{port: wan, vlan: 5}]}", `port "wan" has addresses, so it cannot be an access port (line 3)`},
		{network + "{name: n, type: switch, port: pair, stp: {bpdu_guard: wan}}", `"wan" is not among the network's ports`},
		{ports + "- {name: b, dhcp: true, management: true}\nnetworks: [{name: n, type: switch, port: uplink}]", `port "wan" and port "b" both have addresses`},
		{ports + "- {name: v, vlan: {parent: pair, id: 5}}\nnetworks: [{name: n, type: switch, port: pair, vlan: 5}]", `VLAN 5 on port "pair" is port "v" already`},
		{network + "{name: n, type: overlay, port: wan, vni: 5}\n- {name: m, type: overlay, port: wan, vni: 5}", `f:7: network "m": vni 5 is also that of network "n" (line 6)`},
		{network + "{name: n, type: overlay, port: wan}", `an overlay needs a vni`},
		{network + "{name: n, type: overlay, port: wan, vni: 16777216}", `is not a VNI from 1 to 16777215`},
		{network + "{name: n, type: overlay, port: pair, vni: 5}", `neither dhcp nor an IPv4 address`},
		{network + "{name: n, type: overlay, port: wan, vni: 5, peers: '2001:db8::1'}", `is not the IPv4 address of a host`},
		{network + "{name: n, subnet: 10.1.0.0/24, vni: 5}", `vni is for type: overlay`},
		{network + "{name: n, type: switch, backend: ovs, port: pair, vlan: 5}\n- {name: m, type: switch, backend: ovs, port: pair, vlan: 5}", `need different vlans (line 6)`},
		{network + "{name: n, type: switch, backend: ovs, port: pair, vlan: 5}\n- {name: m, type: switch, port: pair, vlan: 6}", `need the same backend (line 6)`},
		{network + "{name: n, backend: ovs, subnet: 10.1.0.0/24}\napps: [{name: a, interfaces: [{network: n, acl: [{action: allow, limit: 5/s}]}]}]", `host and limit need backend: linux`},
		{station + "ip: 10.0.0.2}]}", `ip needs a subnet on network "field"`},
		{station + "publish: [port: 80]}]}", `publish is for a local network`},
		{station + "acl: [{action: allow, host: example.com}]}]}", `rule 1: host and published work on local networks`},
	} {
		if _, got := complaints(test[0]); !strings.Contains(got, test[1]) || strings.Contains(got, "\n") || strings.Contains(got, "secret") {
			t.Errorf("%s\n got %s\nwant %s", test[0], got, test[1])
		}
	}
}

func TestEveryKeyOfPortsAndNetworksIsWrittenBack(t *testing.T) {
	want := valid(t, ports+`- {name: b, interface: bond1, bond: {mode: balance-xor, members: [p], arp: {interval: 2s, targets: [192.0.2.1]}}, slaac: true}
- {name: p, pci: "00:1f.6"}
- {name: v, vlan: {parent: pair, id: 5}, proxy: {http: "proxy:3128", except: [.site.example, 10.0.0.0/8], ca: /etc/ca.pem}}
probe: {url: "https://x", ca: /etc/ca.pem, timeout: 5s, retry: 1m}
networks:
- {name: s, type: switch, port: pair, subnet6: "fd00::/48", access_ports: [{port: pair, vlan: 7}], stp: {bpdu_guard: pair}, forward_lldp: true}
- {name: t, type: switch, port: pair, vlan: 9}
- {name: o, type: overlay, backend: ovs, port: wan, vni: 5001, peers: [192.0.2.2, 192.0.2.1]}
- name: l
  port: all
  subnet6: fd01::/64
  propagate_routes: true
  lan_routes: false
  clamp_mss: false
  routes: [{to: "fd02::/64", via: "fd01::2"}, {to: "::/0", port: all, probe: {gateway: true, max_cost: 0, icmp: "2001:db8::1"}}]
apps: [{name: a, interfaces: [{network: s, vlan: 7, ip6: "fd00::2"}]}]`)
	if got := valid(t, writeMapping(t, want)); !reflect.DeepEqual(got, want) {
		t.Errorf("read back\n%+v\nwant\n%+v", got, want)
	}
}

func TestEVEStacksBecomePorts(t *testing.T) {
	c := valid(t, fileText(t, samples+"vlans/bond-vlan-static.pb"))
	if other := valid(t, fileText(t, samples+"vlans/bond-vlan-static.json")); !reflect.DeepEqual(c, other) {
		t.Errorf("the encodings differ:\n%+v\n%+v", c, other)
	}
	lag := c.Beneath(c.Ports[0])[0]
	got := fmt.Sprintln(c.Ports[0].Interface, *c.Ports[0].VLAN, lag.Interface, lag.Bond.Mode, lag.Bond.MII, lag.Bond.FastLACP, c.Beneath(lag)[1].Interface)
	if want := "bond0.10 {lag 10} bond0 802.3ad {100ms 200ms 200ms} true eth1\n"; got != want {
		t.Errorf("got %swant %s", got, want)
	}
}

func TestAChangedPortGivesWayToAnUnchangedSwitchNetwork(t *testing.T) {
	const site = "version: 1\nnetworks: [{name: field, type: switch, port: eth0}]\nports:\n- name: eth0\n"
	running := config.Accept(valid(t, site), config.Config{}).Running
	next, _ := complaints(site + "- {name: pair, bond: {mode: lacp, members: [eth0]}}")
	verdict := config.Accept(next, running)
	if !reflect.DeepEqual(verdict.Running, running) || len(verdict.Problems) != 1 || verdict.Problems[0].ID != "pair" {
		t.Errorf("%+v", verdict)
	}
}
