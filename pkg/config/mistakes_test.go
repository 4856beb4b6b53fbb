package config_test

import (
	"strings"
	"testing"

	"github.com/holdfast-edge/holdfast/pkg/config"
)

func TestAReservedLinkNameIsRefusedInAFileAndKeptInAStore(t *testing.T) {
	for _, name := range []string{"hfx1", "hfovs", "hfnew3", "hfcabcdefghijkl"} {
		for _, port := range []string{"{name: NAME}", "{name: p, bond: {mode: lacp, members: [NAME]}}", "{name: p, vlan: {parent: NAME, id: 5}}"} {
			c, wrong := complaints("{version: 1, ports: [" + strings.ReplaceAll(port, "NAME", name) + "]}")
			if !strings.Contains(wrong, `"`+name+`" is the name of a link that holdfast makes`) {
				t.Errorf("%s in %s: %q", name, port, wrong)
			}
			if verdict := config.Accept(c, config.Config{}); len(verdict.Running.Ports) != 1 {
				t.Errorf("%s in %s: the stored port does not run: %v", name, port, verdict.Problems)
			}
		}
	}
	valid(t, "{version: 1, ports: [{name: hfi0}]}")
}

func withACL(rules string) string {
	return `{version: 1, ports: [{name: eth0, dhcp: true}], networks: [{name: lan, port: eth0, subnet: 10.1.0.0/24}],
  apps: [{name: a, interfaces: [{network: lan, publish: [{port: 80}], acl: [` + rules + `]}]}]}`
}

func TestARuleThatCanNeverMatchIsListed(t *testing.T) {
	for rules, want := range map[string]string{
		"{action: allow}, {action: drop, protocol: tcp}":                                   "rule 2: it can never match, as earlier rules",
		"{action: drop, direction: in}, {action: drop, direction: out}, {action: allow}":   "rule 3: it can never match, as earlier rules",
		"{action: drop, direction: in}, {action: allow, protocol: tcp, published: 80}":     "rule 2: it can never match, as earlier rules",
		"{action: allow, protocol: icmpv6, remote: 192.0.2.1}":                             "rule 1: it can never match, as icmpv6",
		"{action: allow, remote: '2001:db8::/32'}":                                         `network "lan" has no subnet of the IP version`,
		"{action: allow, protocol: udp, published: 80}":                                    "does not publish udp port 80",
		"{action: allow, direction: out}, {action: drop}":                                  "",
		"{action: allow, protocol: tcp, published: 80}, {action: drop, remote: 'fe80::1'}": "",
	} {
		document, err := config.Read("f", strings.NewReader(withACL(rules)))
		if err != nil || len(document.Problems) > 0 {
			t.Fatalf("%s: %v %v", rules, err, document)
		}
		got := (&config.Error{File: "f", Problems: document.Ignored}).Error()
		if !strings.Contains(got, want) || (got == "") != (want == "") || want != "" && !strings.HasPrefix(got, "f:2: ") {
			t.Errorf("%s: got %q, want %q", rules, got, want)
		}
	}
}

func TestPortInARuleSuggestsTheKeysForPorts(t *testing.T) {
	if _, wrong := complaints(withACL("{action: allow, port: 80}")); !strings.Contains(wrong, `did you mean "remote_port" or "local_port"?`) {
		t.Error(wrong)
	}
}

func TestABrokenJSONFileIsCalledJSON(t *testing.T) {
	for _, text := range []string{"\"version\": 1,\n\"ports\": []}", `[{"version": 1}`, `x{"version": 1, "a": [}`, `{"version": 1,,}`} {
		if _, err := config.Read("site.JSON", strings.NewReader(text)); err == nil || !strings.Contains(err.Error(), "not valid JSON") {
			t.Errorf("%s: %v", text, err)
		}
	}
	if _, err := config.Read("site.json", strings.NewReader("version: 1\n")); err != nil {
		t.Errorf("YAML under the name of JSON: %v", err)
	}
}
