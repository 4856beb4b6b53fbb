package netplan_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/holdfast-edge/holdfast/internal/command/importers/draft"
	"github.com/holdfast-edge/holdfast/internal/command/importers/netplan"
	"github.com/holdfast-edge/holdfast/internal/lists"
	"github.com/holdfast-edge/holdfast/pkg/config"
)

// conversions has netplan files without the key "network", their configs without "version", and the keys that must be listed.
var conversions = []struct{ name, netplan, config, omitted string }{
	{"static addresses, routes and resolvers",
		`ethernets: {eth0: {addresses: [192.0.2.10/24, {"2001:db8::10/64": {lifetime: forever, label: a}}], gateway4: 192.0.2.1, mtu: 9000, optional: On,
		  routes: [{to: default, via: "2001:db8::1"}, {to: 10.6.0.1/16, via: 192.0.2.9, mtu: 1300}, {to: 10.7.0.1}, {to: 10.8.0.0/16, type: blackhole}, {to: 10.9.0.0/16, table: 5}],
		  nameservers: {addresses: [192.0.2.53], search: [site.example, "~corp"]}}}`,
		`ports: [{name: eth0, adopt: true, optional: true, mtu: 9000, addresses: [192.0.2.10/24, "2001:db8::10/64"], gateway: 192.0.2.1, gateway6: "2001:db8::1",
		  routes: [{to: 10.6.0.0/16, via: 192.0.2.9}, {to: 10.7.0.1/32}], dns: [192.0.2.53], search: [site.example]}]`,
		"label mtu routes routes search"},
	{"metrics become costs",
		`ethernets: {a: {dhcp4: y}, b: {dhcp4: YES, dhcp4-overrides: {route-metric: 50}}, c: {addresses: [10.0.0.2/24], routes: [{to: 0.0.0.0/0, via: 10.0.0.3, metric: 900}, {to: default, via: 10.0.0.1, metric: 700}]}}`,
		`ports: [{name: a, adopt: true, dhcp: true, cost: 10}, {name: b, adopt: true, dhcp: true}, {name: c, adopt: true, addresses: [10.0.0.2/24], gateway: 10.0.0.1, cost: 20}]`,
		"routes"},
	{"DHCP overrides",
		`ethernets: {a: {dhcp4: true, dhcp6: true, dhcp-identifier: duid, dhcp4-overrides: {use-dns: no, use-routes: off, hostname: shop, use-hostname: true}, dhcp6-overrides: {use-dns: no, use-ntp: no}},
		  b: {dhcp4: true, gateway4: 10.0.0.1}, c: {accept-ra: true, dhcp4-overrides: {use-dns: false}}}`,
		`ports: [{name: a, adopt: true, dhcp: true, dhcp6: true, slaac: true, wait_for: any, dhcp_options: {hostname: shop, ignore: [dns, gateway, routes]}},
		  {name: b, adopt: true, dhcp: true, gateway: 10.0.0.1, dhcp_options: {ignore: [gateway]}}, {name: c, adopt: true, slaac: true, cost: 10}]`,
		"dhcp-identifier use-hostname use-ntp dhcp4-overrides"},
	{"match and set-name",
		`ethernets: {a: {match: {macaddress: "52:54:00:AA:00:01"}, set-name: wan}, b: {match: {name: eno2, driver: igb}}, c: {match: {name: "en*"}}}`,
		`ports: [{name: a, adopt: true, mac: "52:54:00:aa:00:01"}, {name: b, adopt: true, interface: eno2}, {name: c, adopt: true}]`,
		"set-name driver match"},
	{"bonds and VLANs",
		`ethernets: {e1: {mtu: 9000}, e2: {dhcp4: true}}
bonds: {b0: {interfaces: [e1, e2], mtu: 9000, parameters: {mode: active-backup, primary: e2, mii-monitor-interval: 200, up-delay: 0.5s, min-links: 1}},
  b1: {interfaces: [e3], parameters: {arp-interval: 2s, arp-ip-targets: [10.0.0.1]}}, b2: {interfaces: [e4], parameters: {mode: 802.3ad, lacp-rate: fast}}}
vlans: {inner: {id: 2, link: v30}, v30: {id: 30, link: b0}}`,
		`ports: [{name: e1}, {name: e2}, {name: b0, adopt: true, mtu: 9000, bond: {mode: active-backup, members: [e2, e1], mii: {interval: 200ms, up_delay: 400ms}}},
		  {name: b1, adopt: true, bond: {mode: balance-rr, members: [e3], arp: {interval: 2s, targets: [10.0.0.1]}}},
		  {name: b2, adopt: true, bond: {mode: 802.3ad, members: [e4], lacp_rate: fast}},
		  {name: v30, adopt: true, vlan: {parent: b0, id: 30}}, {name: inner, adopt: true, vlan: {parent: v30, id: 2}}]`,
		"dhcp4 min-links"},
	{"a bridge becomes a switch network",
		`ethernets: {e1: {}, e2: {}}
bridges: {br0: {interfaces: [e1, e2], dhcp4: true, mtu: 1400, parameters: {stp: false}}, br1: {addresses: [10.0.0.1/24]}}
vlans: {v5: {id: 5, link: br0}}`,
		`ports: [{name: e1, adopt: true, dhcp: true, mtu: 1400, labels: [br0-ports]}, {name: e2, adopt: true, mtu: 1400, labels: [br0-ports]}]
networks: [{name: br0, type: switch, port: br0-ports}, {name: br1, type: switch}]`,
		"stp addresses v5"},
	{"SR-IOV",
		`ethernets: {enp59s0f1: {embedded-switch-mode: switchdev}, vf: {link: enp59s0f1}, eno1: {virtual-function-count: 4}}`,
		`ports: [{name: enp59s0f1, adopt: true}, {name: vf, adopt: true}, {name: eno1, adopt: true}]
devices: [{name: enp59s0f1, pci: "0000:3b:00.1", vfs: 1, mode: switchdev}]`,
		"virtual-function-count"},
	{"each use of an anchor is judged by itself",
		`ethernets: {a: &base {mtu: 1400, nameservers: {search: [x.example]}}, b: {<<: *base, mtu: 1300}, c: *base}
bonds: {b0: {interfaces: [c]}}`,
		`ports: [{name: a, adopt: true, mtu: 1400, search: [x.example]}, {name: b, adopt: true, mtu: 1300, search: [x.example]}, {name: c}, {name: b0, adopt: true, bond: {mode: balance-rr, members: [c]}}]`,
		"mtu nameservers"},
	{"a conflict drops a port and what rests on it",
		`ethernets: {a: {addresses: [10.0.0.2/24]}, b: {addresses: [10.0.0.2/24]}, c: {activation-mode: manual}}
vlans: {v: {id: 5, link: b}}`,
		`ports: [{name: a, adopt: true, addresses: [10.0.0.2/24]}]`,
		"b c v"},
}

func yamlOf(t testing.TB, c config.Config) string {
	var text strings.Builder
	if err := config.Write(&text, c); err != nil {
		t.Fatal(err)
	}
	return text.String()
}

// checked returns the printed result, which `holdfast check` must accept.
func checked(t testing.TB, result draft.Result) string {
	var text strings.Builder
	if err := result.Write(&text); err != nil {
		t.Fatal(err)
	}
	if _, err := config.ReadValid("result", strings.NewReader(text.String())); err != nil {
		t.Fatalf("%v in\n%s", err, &text)
	}
	return text.String()
}

func spaced(text string) string { return strings.ReplaceAll(text, "\t", " ") }

func TestConvert(t *testing.T) {
	for _, c := range conversions {
		t.Run(c.name, func(t *testing.T) {
			result, err := netplan.Convert("file", []byte(spaced(c.netplan)))
			want, wantErr := config.ReadValid("want", strings.NewReader("version: 1\n"+spaced(c.config)))
			if err := errors.Join(err, wantErr); err != nil {
				t.Fatal(err)
			}
			omitted := lists.Map(lists.Filter(result.Notes, func(n draft.Note) bool { return n.Heading == draft.Omitted }), func(n draft.Note) string {
				return n.Subject[strings.LastIndex(n.Subject, ".")+1:]
			})
			if printed := checked(t, result); yamlOf(t, result.Config) != yamlOf(t, want) || strings.Join(omitted, " ") != c.omitted {
				t.Errorf("got\n%s\nwant %q omitted from\n%s", printed, c.omitted, yamlOf(t, want))
			}
		})
	}
}

var malformed = map[string]string{
	"network:\n  version: 3\n":                                                  "file:2: version must be 2",
	"network:\n  ethernets:\n    eth0:\n      dhcp4: s3cret\n":                  "file:4: ethernets.eth0.dhcp4 must be true or false",
	"network:\n  ethernets:\n    eth0:\n      addresses:\n      - 10.0.0.1\n":   "file:5: ethernets.eth0.addresses must be addresses with a prefix length",
	"network:\n  ethernets:\n    eth0:\n      mtu: 1500\n        s3cret\n":      "file:4: ethernets.eth0.mtu must be a whole number",
	"network:\n  ethernets:\n    eth0:\n      auth:\n        password: *s3cret": "file:5: not valid YAML: an alias has no anchor",
	"network:\n  ethernets:\n\teth0: {}\n":                                      "file:3: the line is indented with a tab",
	"network:\n  ethernets: [eth0]\n":                                           "file:2: ethernets must be a set of keys",
	"network:\n  ethernets:\n    eth0: {}\n    eth0: {}\n":                      "file:4: a key is repeated",
	"network:\n  ethernets: {a: {}}\n  bonds: {a: {}}\n":                        "file:3: bonds.a has the ID of ethernets.a",
	"network:\n  vlans:\n    v: {id: 5}\n":                                      "file:3: vlans.v must be given a link and an id",
	"network: {}\n---\nnetwork: {}\n":                                           "file:2: a second YAML document",
	"network: &loop\n  ethernets: [*loop, *loop]\n":                             "file:2: with its aliases written out",
}

func TestAMalformedFileIsAnErrorWithItsLine(t *testing.T) {
	for text, want := range malformed {
		_, err := netplan.Convert("file", []byte(text))
		if !netplan.Is([]byte(text)) || err == nil || !strings.HasPrefix(err.Error(), want) || strings.Contains(err.Error(), "s3cret") {
			t.Errorf("%q: got %v, want %s", text, err, want)
		}
	}
}

func TestAMistypedSecretIsNotPrinted(t *testing.T) {
	result, err := netplan.Convert("file", []byte("network:\n  ethernets:\n    eth0: {password:s3cret, auth: s3cret, \"a\\nb\\e\": 1}\n"))
	if printed := checked(t, result); err != nil || len(result.Notes) != 3 || strings.ContainsAny(printed, "\x1b") || strings.Contains(printed, "s3cret") {
		t.Errorf("%v\n%s", err, printed)
	}
}

func TestAConfigIsNotTakenForNetplan(t *testing.T) {
	for _, text := range []string{"version: 1\nnetwork: []\n", "networks: []\n", "apps:\n  - interfaces:\n    - network: lan\n", `{"networks": []}`} {
		if netplan.Is([]byte(text)) {
			t.Errorf("%q is taken for netplan", text)
		}
	}
}

func examples(t testing.TB) map[string][]byte {
	paths, _ := filepath.Glob("../../../../bin/_debian/usr/share/doc/netplan/examples/*.yaml")
	if len(paths) < 20 {
		t.Fatal("netplan's examples are missing; run make packages")
	}
	files := map[string][]byte{}
	for _, path := range paths {
		text, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		files[filepath.Base(path)] = text
	}
	return files
}

var (
	secret = regexp.MustCompile(`(?m)(?:password|pin|key|shared|private): "?([^\s"]{6,})`)
	// usual matches the settings that ask for what holdfast does without a key, or for netplan's own default.
	usual = regexp.MustCompile(`^(version: 2|renderer: networkd|(dhcp4|dhcp6|accept-ra): (no|false)|dhcp-identifier: mac|on-link: true|mode: balance-rr|` +
		`mii-monitor-interval: 100|scope: link)$`)
)

// TestNetplansExamplesConvertOrSayWhatTheyLack does not trust the converter's own record of the keys that it has read. It takes each
// key that is not listed out of the file, and expects another result.
func TestNetplansExamplesConvertOrSayWhatTheyLack(t *testing.T) {
	for name, text := range examples(t) {
		t.Run(name, func(t *testing.T) {
			result, err := netplan.Convert(name, text)
			if err != nil || !netplan.Is(text) {
				t.Fatal("not read: ", err)
			}
			printed := checked(t, result)
			for _, match := range secret.FindAllSubmatch(text, -1) {
				if strings.Contains(printed, string(match[1])) {
					t.Errorf("%s is printed", match[0])
				}
			}
			var document yaml.Node
			if err := yaml.Unmarshal(text, &document); err != nil {
				t.Fatal(err)
			}
			eachUnlisted(document.Content[0], "", result.Notes, func(setting string, line int) {
				without, _ := yaml.Marshal(&document)
				other, err := netplan.Convert(name, without)
				if err == nil && yamlOf(t, other.Config) == yamlOf(t, result.Config) && !usual.MatchString(setting) && !isImplied(setting, printed) {
					t.Errorf("line %d, %s, is neither carried over nor listed:\n%s", line, setting, printed)
				}
			})
		})
	}
}

// isImplied reports whether a setting has no effect by itself only because the rest of the file has the same effect.
func isImplied(setting, printed string) bool {
	key, value, _ := strings.Cut(setting, ": ")
	return key == "primary" && strings.Contains(printed, "members: ["+value) ||
		(key == "metric" || key == "route-metric") && (strings.Contains(printed, "cost: ") || strings.Count(printed, "- name:") == 1)
}

// eachUnlisted calls visit for each scalar that no note covers, while that scalar is taken out of the document.
func eachUnlisted(node *yaml.Node, path string, notes []draft.Note, visit func(setting string, line int)) {
	whole, step := node.Content, map[yaml.Kind]int{yaml.MappingNode: 2, yaml.SequenceNode: 1}[node.Kind]
	for i := 0; i < len(whole); i += step {
		first, child, childPath := whole[i], whole[i+step-1], path
		if step == 2 {
			childPath = strings.TrimPrefix(strings.TrimPrefix(path+"."+first.Value, "."), "network.")
		}
		switch {
		case slices.ContainsFunc(notes, func(n draft.Note) bool { return n.Line == first.Line && n.Subject == childPath && n.Why != "" }):
		case len(child.Content) > 0:
			eachUnlisted(child, childPath, notes, visit)
		case child.Kind != yaml.SequenceNode: // An empty list says nothing.
			node.Content = slices.Delete(slices.Clone(whole), i, i+step)
			visit(fmt.Sprintf("%s: %s", first.Value, child.Value), first.Line)
			node.Content = whole
		}
	}
}

func FuzzConvert(f *testing.F) {
	for _, c := range conversions {
		f.Add([]byte(spaced(c.netplan)))
	}
	for text := range malformed {
		f.Add([]byte(text))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		result, err := netplan.Convert("file", text)
		if _, isConfigError := errors.AsType[*config.Error](err); err == nil {
			checked(t, result)
		} else if !isConfigError {
			t.Fatal(err)
		}
	})
}
