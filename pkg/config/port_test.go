package config_test

import (
	"reflect"
	"strings"
	"testing"
)

func TestKeysOfAnUplinkReadBackTheSame(t *testing.T) {
	c := valid(t, `version: 1
ports:
- name: wan
  dhcp: true
  dhcp6: true
  dhcp_options: {hostname: Shop-17, vendor_class: "a: b", ignore: [dns, mtu]}
  search: [site.example]
  routes: [{to: 10.60.0.0/16, via: 192.0.2.254}, {to: 10.61.0.7}]
  health: {tcp: "203.0.113.7:443", interval: 1m}
- {name: lte, dhcp: true, optional: true, metered: true, health: {icmp: far.example}}
networks:
- {name: n, port: all, subnet: 10.1.0.0/24, routes: [{to: 0.0.0.0/0, port: all, probe: {icmp: 203.0.113.7, interval: 30s}}]}
`)
	text := writeMapping(t, c)
	if again := valid(t, text); !reflect.DeepEqual(c, again) {
		t.Errorf("it reads back as another config:\n%s", text)
	}
	for _, want := range []string{"dhcp6: true", "Shop-17", "a: b", "mtu", "site.example", "10.61.0.7", "interval: 1m", "optional: true", "metered: true", "far.example", "interval: 30s"} {
		if !strings.Contains(text, want) {
			t.Errorf("%q is missing from:\n%s", want, text)
		}
	}
}

func TestErrorsOfAnUplinksKeysNameTheirCause(t *testing.T) {
	const static = "addresses: 192.0.2.10/24, "
	for keys, want := range map[string]string{
		static + "dhcp_options: {hostname: a}":                 "dhcp_options goes with dhcp or dhcp6",
		"dhcp: true, dhcp_options: {hostname: 'a b'}":          `hostname: "a b"`,
		`dhcp: true, dhcp_options: {vendor_class: "a\nb"}`:     "vendor_class",
		"dhcp: true, dhcp_options: {ignore: router}":           `ignore: "router"`,
		"dhcp: true, dhcp_options: {ignore: address}":          "needs addresses or slaac",
		"dhcp: true, gateway: 192.0.2.1":                       "unless dhcp_options has ignore: [gateway]",
		`dhcp: true, search: "a.example\nnameserver 10.0.0.1"`: "search:",
		"managed: false, dhcp6: true":                          "another program sets",
		static + "routes: [{to: default, via: 192.0.2.1}]":     "given by gateway or gateway6",
		static + "routes: [{to: 0.0.0.0/0, via: 192.0.2.1}]":   "given by gateway or gateway6",
		static + "routes: [{to: 10.6.0.0/16, via: 10.9.9.9}]":  "via 10.9.9.9 is not in the subnet",
		static + "routes: [{to: 10.6.0.0/16, via: '::2'}]":     "of one IP version",
		static + "routes: [{to: 'fd00::/64'}]":                 "no address of the IP version",
		static + "routes: [{to: 10.6.0.1}, {to: 10.6.0.1/32}]": "is repeated",
		static + "health: {interval: 5s}":                      "health needs one of tcp, icmp and url",
		static + "health: {icmp: a.example, tcp: 'b:80'}":      "health needs one of tcp, icmp and url",
		static + "health: {tcp: 203.0.113.7}":                  `tcp: "203.0.113.7"`,
		static + "health: {icmp: a.example, interval: 10ms}":   "interval",
		"health: {icmp: a.example}":                            "a port without addresses cannot be tested",
	} {
		if _, got := complaints("version: 1\nports:\n- {name: wan, " + keys + "}"); !strings.Contains(got, `f:3: port "wan"`) || !strings.Contains(got, want) {
			t.Errorf("%s:\n got %s\nwant %s", keys, got, want)
		}
	}
}
