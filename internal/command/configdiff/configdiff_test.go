package configdiff

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/holdfast-edge/holdfast/pkg/config"
)

const sample = `version: 1
ports: [{name: wan, interface: eth0, addresses: [192.0.2.10/24], gateway: 192.0.2.1}]
networks: [{name: lan, port: wan, subnet: 10.1.0.0/24}]
apps:
  - {name: a, interfaces: [{network: lan, acl: [{action: allow, protocol: tcp, remote_port: 80}, {action: allow, protocol: icmp}]}]}
  - {name: c, interfaces: [{network: lan}]}
devices: [{name: fec, pci: "f7:00.0", driver: vfio-pci, vfs: 1, pf_bb_config_text: "[MODE]\n\n  - name: x\n"}]
`

func read(t *testing.T, text string) config.Config {
	t.Helper()
	document, err := config.Read("site.yaml", strings.NewReader(text))
	if err != nil || len(document.Problems) > 0 {
		t.Fatal(err, document.Problems)
	}
	return document.Config
}

func TestValuesNameEachDifferenceOnce(t *testing.T) {
	for _, c := range []struct {
		old, next string
		kind      config.Kind
		id        string
		want      []Value
	}{
		{"gateway: 192.0.2.1", "gateway: 192.0.2.2, mtu: 1400", "port", "wan", []Value{{"gateway", "192.0.2.1", "192.0.2.2"}, {"mtu", "", "1400"}}},
		{", gateway: 192.0.2.1", "", "port", "wan", []Value{{"gateway", "192.0.2.1", ""}}},
		{"10/24]", "10/24, 192.0.2.11/24]", "port", "wan", []Value{{"addresses", "[192.0.2.10/24]", "[192.0.2.10/24, 192.0.2.11/24]"}}},
		{"port: 80", "port: 81", "app", "a", []Value{
			{"interfaces.0.acl.0", "{action: allow, protocol: tcp, remote_port: 80}", "{action: allow, protocol: tcp, remote_port: 81}"}}},
		{"acl: [", "acl: [{action: drop, protocol: udp}, ", "app", "a", []Value{{"interfaces.0.acl.0", "", "{action: drop, protocol: udp}"}}},
		{", {action: allow, protocol: icmp}", "", "app", "a", []Value{{"interfaces.0.acl.1", "{action: allow, protocol: icmp}", ""}}},
		{"{network: lan}]", "{network: lan}, {network: lan, acl: [action: allow]}]", "app", "c", []Value{{"interfaces.1", "", "{network: lan, acl: [{action: allow}]}"}}},
		{"[MODE]", "[UL]", "device", "fec", []Value{{"pf_bb_config_text", `"[MODE]\n\n  - name: x"`, `"[UL]\n\n  - name: x"`}}},
		{"apps:", "silence: [foreign-setting]\napps:", "silence", "silence", []Value{{"silence", "", "[foreign-setting]"}}},
		{"port: 80", "port: 81", "app", "c", nil},
	} {
		values, err := NewValues(read(t, sample), read(t, strings.Replace(sample, c.old, c.next, 1)))
		if got := values.Of(c.kind, c.id); err != nil || !slices.Equal(got, c.want) {
			t.Errorf("%q to %q: got %q, %v; want %q", c.old, c.next, got, err, c.want)
		}
	}
}

func TestUnifiedDiffKeepsObjectsApart(t *testing.T) {
	after := strings.NewReplacer("protocol: icmp", "protocol: udp", "  - {name: c", "  - {name: b, interfaces: [{network: lan}]}\n  - {name: c").Replace(sample)
	got, err := Unified("old", "new", read(t, sample), read(t, after))
	want := `--- old
+++ new
@@ -14,7 +14,10 @@ app "a"
       - network: lan
         acl:
           - {action: allow, protocol: tcp, remote_port: 80}
-          - {action: allow, protocol: icmp}
+          - {action: allow, protocol: udp}
+  - name: b
+    interfaces:
+      - network: lan
   - name: c
     interfaces:
       - network: lan
`
	if err != nil || got != want {
		t.Errorf("got %v\n%s\nwant\n%s", err, got, want)
	}
	if same, err := Unified("old", "new", read(t, sample), read(t, sample)); same != "" || err != nil {
		t.Errorf("equal configs differ: %v\n%s", err, same)
	}
}

func TestUnifiedDiffOfManyScatteredChangesIsMinimal(t *testing.T) {
	const apps = 600
	site := func(port int) config.Config {
		text := "version: 1\nnetworks: [{name: lan, subnet: 10.1.0.0/16}]\napps:\n"
		for i := range apps {
			text += fmt.Sprintf("  - {name: a%d, interfaces: [{network: lan, acl: [{action: allow, protocol: tcp, remote_port: %d}]}]}\n", i, port)
		}
		return read(t, text)
	}
	diff, err := Unified("old", "new", site(80), site(443))
	if removed := strings.Count(diff, "\n-"); err != nil || removed != apps {
		t.Fatalf("%d lines are removed, want %d: %v", removed, apps, err)
	}
}
