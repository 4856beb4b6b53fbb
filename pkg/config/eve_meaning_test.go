package config_test

import (
	"cmp"
	"fmt"
	"strings"
	"testing"

	"github.com/holdfast-edge/holdfast/pkg/config"
)

// eveSite is an EVE config with two ports, one instance and one app. Each field holds JSON members for one message.
type eveSite struct {
	top, adapter, network, instance, app string
	// acl holds the entries of the app's interface.
	acl string
}

const (
	localInstance  = `"instType": "ZnetInstLocal", "ipType": "IPV4", "ip": {"subnet": "10.1.0.0/24"}`
	natInstance    = localInstance + `, "port": {"name": "eth0"}`
	switchInstance = `"instType": "ZnetInstSwitch"`
)

func (s eveSite) String() string {
	more := func(members string) string {
		if members == "" {
			return ""
		}
		return ", " + members
	}
	return `{"deviceIoList": [{"phylabel": "eth0"}, {"phylabel": "eth1"}],
 "networks": [{"id": "wan", ` + cmp.Or(s.network, `"type": "V4Only", "ip": {"dhcp": "Client"}`) + `}, {"id": "spare", "type": "V4Only", "ip": {"dhcp": "Client"}}],
 "systemAdapterList": [{"name": "eth0", ` + cmp.Or(s.adapter, `"uplink": true, "networkUUID": "wan"`) + `}, {"name": "eth1", "networkUUID": "spare"}],
 "networkInstances": [{"uuidandversion": {"uuid": "lan"}, "activate": true, ` + cmp.Or(s.instance, natInstance) + `}],
 "apps": [{"uuidandversion": {"uuid": "web"}, "activate": true, "interfaces": [{"networkId": "lan", "acls": [` + s.acl + `]}]` + more(s.app) + `}]` + more(s.top) + `}`
}

// eveCase has what an EVE config means in holdfast YAML, or else its error. Nothing is ignored but what ignored names.
type eveCase struct {
	name string
	eveSite
	want, ignored, problem string
}

// runEVECases compares the part of each config that pick returns with that of the YAML in frame, in which %s stands for want.
func runEVECases(t *testing.T, frame string, pick func(config.Config) config.Config, cases []eveCase) {
	t.Helper()
	for _, c := range cases {
		t.Run(c.name, func(t *testing.T) {
			document, err := config.Read("f", strings.NewReader(c.String()))
			if err != nil {
				t.Fatal(err)
			}
			expectMention(t, "ignored", document.Ignored, c.ignored)
			if expectMention(t, "problems", document.Problems, c.problem); c.problem != "" {
				return
			}
			converted := valid(t, writeMapping(t, document.Config))
			if got, want := writeMapping(t, pick(converted)), writeMapping(t, pick(valid(t, fmt.Sprintf(frame, c.want)))); got != want {
				t.Errorf("got\n%s\nwant\n%s", got, want)
			}
		})
	}
}

func expectMention(t *testing.T, what string, list []config.Problem, text string) {
	t.Helper()
	if !strings.Contains(fmt.Sprint(list), text) || (text == "") != (len(list) == 0) {
		t.Errorf("%s: %v, want %q", what, list, text)
	}
}

func TestEVEPortsAreAddressedAsInEVE(t *testing.T) {
	const (
		dhcp   = `management: true, dhcp: true, `
		dual   = `slaac: true, dhcp6: true, wait_for: any, `
		vendor = `dhcp_options: {vendor_class: LFEDGE-EVE`
		static = `"uplink": true, "networkUUID": "wan", "addr": "192.0.2.10"`
	)
	client := func(kind, members string) eveSite {
		return eveSite{network: `"type": "` + kind + `", "ip": {"dhcp": "Client"` + members + `}`}
	}
	only := func(flag, members string) eveSite {
		return client("V4Only", members+`, "dhcpOptionsIgnore": {"`+flag+`": true}`)
	}
	withAddress := func(s eveSite) eveSite { s.adapter = static; return s }
	runEVECases(t, `{version: 1, ports: [{name: eth0, %s}]}`, func(c config.Config) config.Config { return config.Config{Ports: c.Ports[:1]} }, []eveCase{
		{name: "no type", eveSite: client("NETWORKTYPENOOP", ""), want: dhcp + dual + vendor + "}"},
		{name: "V4", eveSite: client("V4", ""), want: dhcp + dual + vendor + "}"},
		{name: "V6", eveSite: client("V6", ""), want: dhcp + dual + vendor + "}"},
		{name: "DualV4V6", eveSite: client("DualV4V6", ""), want: dhcp + dual + vendor + "}"},
		{name: "V4Only", eveSite: client("V4Only", ""), want: dhcp + vendor + "}"},
		{name: "V6Only", eveSite: client("V6Only", ""), want: dual + "management: true"},
		{name: "a crypto type", eveSite: client("CryptoV4", ""), problem: `port "eth0": network type CryptoV4 is not supported`},
		{name: "no vendor class", eveSite: eveSite{top: `"configItems": [{"key": "dhcp.enable.vendorclassid", "value": "false"}]`}, want: dhcp},
		{
			name:    "static IPv4 with IPv6 from the LAN",
			eveSite: withAddress(eveSite{network: `"type": "V4", "ip": {"dhcp": "Static", "subnet": "192.0.2.0/24", "gateway": "192.0.2.1"}`}),
			want:    dual + "management: true, addresses: [192.0.2.10/24], gateway: 192.0.2.1",
		},
		{
			name:    "static without a gateway takes no router's either",
			eveSite: withAddress(eveSite{network: `"type": "V4", "ip": {"dhcp": "Static", "subnet": "192.0.2.0/24", "gateway": "0.0.0.0"}`}),
			want:    dual + "management: true, addresses: [192.0.2.10/24], dhcp_options: {ignore: [gateway]}",
		},
		{name: "a static gateway replaces the lease's", eveSite: client("V4Only", `, "gateway": "192.0.2.9"`), want: dhcp + "gateway: 192.0.2.9, " + vendor + ", ignore: [gateway]}"},
		{name: "gateway 0.0.0.0 is none", eveSite: client("V4Only", `, "gateway": "0.0.0.0"`), want: dhcp + vendor + ", ignore: [gateway]}"},
		{name: "an IPv6 gateway beside DHCP", eveSite: client("V4Only", `, "gateway": "2001:db8::1"`), want: dhcp + vendor + "}", ignored: "gateway 2001:db8::1"},
		{name: "a static domain replaces the lease's", eveSite: client("V4Only", `, "domain": "site.example"`), want: dhcp + "search: [site.example], " + vendor + ", ignore: [search]}"},
		{
			name:    "static values join the lease's",
			eveSite: withAddress(client("V4Only", `, "subnet": "192.0.2.0/24", "dns": ["192.0.2.53"], "ntp": "time.example"`)),
			want:    dhcp + "addresses: [192.0.2.10/24], dns: [192.0.2.53], ntp: [time.example], " + vendor + "}",
		},
		{name: "only static time servers", eveSite: only("ntpServerExclusively", ""), want: dhcp + vendor + ", ignore: [ntp]}"},
		{name: "only static resolvers", eveSite: only("dnsConfigExclusively", `, "dns": ["192.0.2.53"]`), want: dhcp + "dns: [192.0.2.53], " + vendor + ", ignore: [dns]}"},
		{name: "only a static gateway", eveSite: only("gatewaysExclusively", ""), want: dhcp + vendor + ", ignore: [gateway]}"},
		{
			name:    "only static addresses",
			eveSite: withAddress(only("ipAddressesExclusively", `, "subnet": "192.0.2.0/24"`)),
			want:    dhcp + "addresses: [192.0.2.10/24], " + vendor + ", ignore: [address]}",
		},
		{name: "a networkUUID of zeros", eveSite: eveSite{adapter: `"networkUUID": "00000000-0000-0000-0000-000000000000"`, instance: localInstance}},
		{name: "an unknown networkUUID", eveSite: eveSite{adapter: `"networkUUID": "gone"`}, problem: `port "eth0": networkUUID "gone" is not among the networks`},
		{name: "a cost past the highest", eveSite: eveSite{adapter: `"uplink": true, "networkUUID": "wan", "cost": 300`}, want: dhcp + "cost: 255, " + vendor + "}"},
		{name: "no uplink at all", eveSite: eveSite{adapter: `"networkUUID": "wan", "cost": 7`}, want: dhcp + vendor + "}"},
		{name: "802.1X", eveSite: eveSite{top: `"pnacs": [{"logicallabel": "eth0"}]`}, problem: `port "eth0": pnacs asks for 802.1X`},
	})
}

func TestEVEInstancesMeanWhatTheyDoInEVE(t *testing.T) {
	const nat = `subnet: 10.1.0.0/24, port: eth0, lan_routes: false, propagate_servers: true, `
	routes := func(list string) eveSite { return eveSite{instance: natInstance + `, "staticRoutes": [` + list + `]`} }
	ip := func(members string) eveSite {
		return eveSite{instance: `"instType": "ZnetInstLocal", "ipType": "IPV4", "ip": {"subnet": "10.1.0.0/24", ` + members + `}`}
	}
	const frame = `{version: 1, ports: [{name: eth0, dhcp: true}, {name: eth1, dhcp: true}], networks: [{name: lan, %s}]}`
	runEVECases(t, frame, func(c config.Config) config.Config { return config.Config{Networks: c.Networks} }, []eveCase{
		{name: "one port", want: nat},
		{
			name: "several ports get a probed default route", eveSite: eveSite{instance: localInstance + `, "port": {"name": "all"}`},
			want: "subnet: 10.1.0.0/24, port: all, lan_routes: false, propagate_servers: true, probe: {gateway: true, max_cost: 0}",
		},
		{name: "the MTU is cut to the ports'", eveSite: eveSite{instance: natInstance + `, "mtu": 9000`}, want: nat + "mtu: 9000, fit_mtu: true"},
		{name: "no MSS clamping", eveSite: eveSite{top: `"configItems": [{"key": "app.enable.tcp.mss.clamping", "value": "false"}]`}, want: nat + "clamp_mss: false"},
		{name: "a route via its own gateway", eveSite: routes(`{"destinationNetwork": "10.9.0.0/16", "gateway": "10.1.0.1"}`), want: nat + "routes: [{to: 10.9.0.0/16, via: 10.1.0.1}]"},
		{name: "a route with host bits and gateway 0.0.0.0", eveSite: routes(`{"destinationNetwork": "10.9.0.7/16", "gateway": "0.0.0.0", "port": "eth0"}`), want: nat + "routes: [{to: 10.9.0.0/16, port: eth0}]"},
		{
			name: "a route twice", eveSite: routes(`{"destinationNetwork": "10.9.0.0/16", "port": "eth0"}, {"destinationNetwork": "10.9.0.0/16", "gateway": "10.1.0.7"}`),
			want: nat + "routes: [{to: 10.9.0.0/16, port: eth0}]", ignored: "a second route to 10.9.0.0/16",
		},
		{name: "a route by another network's port", eveSite: routes(`{"destinationNetwork": "10.9.0.0/16", "port": "eth1"}`), want: nat, ignored: "the route to 10.9.0.0/16"},
		{name: "a default route by another network's port", eveSite: routes(`{"destinationNetwork": "0.0.0.0/0", "port": "eth1"}`), problem: `network "lan"`},
		{name: "a route of the other IP version", eveSite: routes(`{"destinationNetwork": "2001:db8::/32", "port": "eth0"}`), want: nat, ignored: "no subnet of that IP version"},
		{name: "time servers by name", eveSite: ip(`"ntp": "10.1.0.123", "moreNtp": ["time.example"]`), want: "subnet: 10.1.0.0/24, ntp: [10.1.0.123, time.example]"},
		{name: "a range over the whole subnet", eveSite: ip(`"dhcpRange": {"start": "10.1.0.0", "end": "10.1.0.255"}`), want: "subnet: 10.1.0.0/24, pool: 10.1.0.1-10.1.0.254"},
		{name: "a bad domain", eveSite: ip(`"domain": "two words"`), want: "subnet: 10.1.0.0/24", ignored: "the domain"},
		{
			name: "a bad address of a name", eveSite: eveSite{instance: localInstance + `, "dns": [{"HostName": "plc", "Address": ["none", "10.1.0.9"]}]`},
			want: "subnet: 10.1.0.0/24, hosts: {plc: 10.1.0.9}", ignored: "an address of a DNS entry",
		},
	})
}

func TestEVEEntriesBecomeTheRulesThatEVEApplies(t *testing.T) {
	const onSwitch = `{action: allow, direction: out, protocol: udp, remote_port: 53}, {action: allow, direction: out, protocol: tcp, remote_port: 53}, {action: allow, protocol: icmpv6}`
	entry := func(action string, typesAndValues ...string) eveSite {
		var matches []string
		for i := 0; i < len(typesAndValues); i += 2 {
			matches = append(matches, fmt.Sprintf(`{"type": %q, "value": %q}`, typesAndValues[i], typesAndValues[i+1]))
		}
		return eveSite{acl: `{"matches": [` + strings.Join(matches, ", ") + `], "actions": [{` + action + `}]}`}
	}
	switched := func(s eveSite) eveSite { s.instance = switchInstance; return s }
	const portMap = `"portmap": true, "appPort": 22`
	const frame = `{version: 1, ports: [{name: eth0, dhcp: true}], networks: [{name: lan, subnet: 10.1.0.0/24, port: eth0}], apps: [{name: web, interfaces: [{network: lan, %s}]}]}`
	runEVECases(t, frame, func(c config.Config) config.Config { return config.Config{Apps: c.Apps} }, []eveCase{
		{name: "an empty host allows nothing", eveSite: entry("", "host", "")},
		{name: "a host that is an address", eveSite: entry("", "host", "192.0.2.7"), want: "acl: [{action: allow, remote: 192.0.2.7}]"},
		{name: "a host that is a subnet", eveSite: entry("", "host", "192.0.2.7/24"), want: "acl: [{action: allow, remote: 192.0.2.0/24}]"},
		{name: "a host with a leading dot", eveSite: entry("", "host", ".example.com"), want: "acl: [{action: allow, host: example.com}]"},
		{name: "a protocol by name", eveSite: entry("", "protocol", "OSPF"), want: "acl: [{action: allow, protocol: 89}]"},
		{name: "protocol all", eveSite: entry("", "protocol", "all"), want: "acl: [{action: allow}]"},
		{name: "ports by name", eveSite: entry("", "protocol", "tcp", "fport", "http", "lport", "ssh:telnet"), want: "acl: [{action: allow, protocol: tcp, remote_port: 80, local_port: 22-23}]"},
		{name: "an open range", eveSite: entry("", "protocol", "udp", "fport", "1024:"), want: "acl: [{action: allow, protocol: udp, remote_port: 1024-65535}]"},
		{name: "an unknown name", eveSite: entry("", "protocol", "tcp", "fport", "gossip"), problem: `app "web": interface eth0: rule 1: fport`},
		{name: "the last match of a type counts", eveSite: entry("", "ip", "192.0.2.1", "ip", "192.0.2.2"), want: "acl: [{action: allow, remote: 192.0.2.2}]", ignored: `"192.0.2.1"`},
		{name: "a limit without a rate", eveSite: entry(`"limit": true`, "protocol", "icmp"), want: "acl: [{action: allow, protocol: icmp, limit: 3/h}]"},
		{
			name: "a port map with a range", eveSite: entry(portMap, "protocol", "tcp", "lport", "2222:2223"),
			want: "publish: [{protocol: tcp, port: 2222, to: 22}, {protocol: tcp, port: 2223, to: 22}]",
		},
		{name: "a port map with a wide range", eveSite: entry(portMap, "protocol", "tcp", "lport", "2000:3000"), problem: "past the limit of 256 ports"},
		{
			name: "a port map on another network's port", eveSite: entry(portMap, "protocol", "tcp", "lport", "2222", "adapter", "eth1"),
			want: "acl: [{action: allow, direction: in, protocol: tcp, local_port: 22}]", ignored: `adapter "eth1" is not among the network's ports`,
		},
		{name: "a switch passes DNS and ICMPv6", eveSite: switched(eveSite{}), want: "acl: [" + onSwitch + "]"},
		{
			name: "a port map on a switch opens the app's port", eveSite: switched(entry(portMap, "protocol", "tcp", "lport", "2222")),
			want: "acl: [" + onSwitch + ", {action: allow, direction: in, protocol: tcp, local_port: 22}]", ignored: "a switch has no NAT",
		},
		{name: "a host allowed on a switch", eveSite: switched(entry("", "host", "example.com")), want: "acl: [" + onSwitch + "]", ignored: "host matches nothing on a switch"},
		{name: "a host dropped on a switch", eveSite: switched(entry(`"drop": true`, "host", "example.com")), problem: "nothing would be dropped"},
	})
}

func TestEVEProfilesAndMaintenanceStopApps(t *testing.T) {
	const runs, stopped = "active: true", "active: false"
	item := func(value string) string {
		return `"configItems": [{"key": "maintenance.mode", "value": "` + value + `"}]`
	}
	const frame = `{version: 1, networks: [{name: lan, subnet: 10.1.0.0/24}], apps: [{name: web, interfaces: [{network: lan}], %s}]}`
	runEVECases(t, frame, func(c config.Config) config.Config { return config.Config{Apps: c.Apps} }, []eveCase{
		{name: "no profile", eveSite: eveSite{app: `"profileList": ["night"]`}, want: runs},
		{name: "an app without profiles", eveSite: eveSite{top: `"globalProfile": "day"`}, want: runs},
		{name: "an app in the profile", eveSite: eveSite{top: `"globalProfile": "day"`, app: `"profileList": ["night", "day"]`}, want: runs},
		{name: "an app outside the profile", eveSite: eveSite{top: `"globalProfile": "day"`, app: `"profileList": ["night"]`}, want: stopped},
		{name: "the field", eveSite: eveSite{top: `"maintenanceMode": true`}, want: stopped},
		{name: "the item", eveSite: eveSite{top: item("enabled")}, want: stopped},
		{name: "the item beats the field", eveSite: eveSite{top: `"maintenanceMode": true, ` + item("disabled")}, want: runs},
		{name: "none leaves the field", eveSite: eveSite{top: `"maintenanceMode": true, ` + item("none")}, want: stopped},
		{name: "a bad value leaves the field", eveSite: eveSite{top: `"maintenanceMode": true, ` + item("soon")}, want: stopped, ignored: `config item "maintenance.mode"`},
	})
}

func TestEVEInterfacesAreInEVEsOrder(t *testing.T) {
	for _, test := range []struct{ name, resources, first, second, want string }{
		{name: "by the first entry's id", first: `"acls": [{"id": 9}]`, second: `"acls": [{"id": 2}]`, want: "b a"},
		{name: "as listed if one has no id", first: `"acls": [{"id": 9}]`, second: `"acls": []`, want: "a b"},
		{
			name: "as the config says", resources: `"enforceNetworkInterfaceOrder": true`,
			first: `"interfaceOrder": 2, "acls": [{"id": 1}]`, second: `"interfaceOrder": 1, "acls": [{"id": 2}]`, want: "b a",
		},
	} {
		c := valid(t, `{"networkInstances": [{"uuidandversion": {"uuid": "lan"}, `+localInstance+`}],
 "apps": [{"uuidandversion": {"uuid": "web"}, "fixedresources": {`+test.resources+`},
  "interfaces": [{"name": "a", "networkId": "lan", `+test.first+`}, {"name": "b", "networkId": "lan", `+test.second+`}]}]}`)
		if got := c.Apps[0].Interfaces[0].Name + " " + c.Apps[0].Interfaces[1].Name; got != test.want {
			t.Errorf("%s: got %s, want %s", test.name, got, test.want)
		}
	}
}
