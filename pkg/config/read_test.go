package config_test

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/holdfast-edge/holdfast/pkg/config"
)

const samples = "../../tests/samples/eve/"

func fileText(t testing.TB, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

// complaints returns all that is wrong with a text, as a user would see it.
func complaints(text string) (config.Config, string) {
	document, err := config.Read("f", strings.NewReader(text))
	if err != nil {
		return config.Config{}, err.Error()
	}
	if len(document.Problems) == 0 {
		return document.Config, ""
	}
	return document.Config, (&config.Error{File: "f", Problems: document.Problems}).Error()
}

func valid(t testing.TB, text string) config.Config {
	t.Helper()
	c, wrong := complaints(text)
	if wrong != "" {
		t.Fatal(wrong)
	}
	return c
}

func writeMapping(t testing.TB, c config.Config) string {
	t.Helper()
	var out bytes.Buffer
	if err := config.Write(&out, c); err != nil {
		t.Fatal(err)
	}
	return out.String()
}

func sampleFiles() []string {
	var paths []string
	for _, pattern := range []string{samples + "*.*", samples + "adam-cli/*", "../../examples/*.yaml"} {
		found, _ := filepath.Glob(pattern)
		paths = append(paths, found...)
	}
	return paths
}

func TestWrittenConfigReadsBackTheSame(t *testing.T) {
	texts := []string{`{version: 1, networks: [{name: "null", id: "1e3", subnet: 10.0.0.0/8}, {name: "null", id: "a: #b", subnet: 11.0.0.0/8}],
  apps: [{name: "\u200d~", active: no, attach: tap, interfaces: [{network: "a: #b", acl: [{action: drop, remote: "::/0", protocol: 99}]}]}]}`}
	for _, path := range sampleFiles() {
		texts = append(texts, fileText(t, path))
	}
	for _, text := range texts {
		want := valid(t, text)
		if got := valid(t, writeMapping(t, want)); !reflect.DeepEqual(got, want) {
			t.Errorf("read back\n%+v\nwant\n%+v", got, want)
		}
	}
}

func TestFileReadsTheSameHoweverItWasSavedOrTyped(t *testing.T) {
	clean := fileText(t, "../../examples/site.yaml") + "        mac: 02:ab:cd:00:00:01\n"
	utf16 := func(order unicode.Endianness, bom unicode.BOMPolicy) string {
		text, _ := unicode.UTF16(order, bom).NewEncoder().String(clean)
		return text
	}
	want := valid(t, clean)
	for name, text := range map[string]string{
		"BOM":               "\ufeff" + clean,
		"CRLF":              strings.ReplaceAll(clean, "\n", "\r\n"),
		"CR":                strings.ReplaceAll(clean, "\n", "\r"),
		"UTF-16LE":          utf16(unicode.LittleEndian, unicode.UseBOM),
		"UTF-16BE":          utf16(unicode.BigEndian, unicode.UseBOM),
		"UTF-16, no BOM":    utf16(unicode.LittleEndian, unicode.IgnoreBOM),
		"Latin-1 comment":   "# caf\xe9\n" + clean,
		"document markers":  "---\n" + clean + "---\n",
		"upper case":        strings.NewReplacer("ab:cd", "AB:CD", "allow", "ALLOW", "tcp", "TCP", "true", "Yes", "example.com", "Example.COM.", "subnet", "Subnet").Replace(clean),
		"quoted numbers":    strings.NewReplacer("8080", `"8080"`, "version: 1", "version: '1'", "burst: 10", `burst: "010"`).Replace(clean),
		"floating point":    strings.ReplaceAll(clean, "8080", "8080.0"),
		"value for a list":  strings.ReplaceAll(clean, "[198.51.100.53]", "198.51.100.53"),
		"anchors and merge": "x-rule: &out {action: drop, direction: out}\n" + strings.ReplaceAll(clean, "action: allow, direction: out", "<<: *out, action: allow"),
	} {
		if got, wrong := complaints(text); !reflect.DeepEqual(got, want) {
			t.Errorf("%s: %s\n%+v", name, wrong, got)
		}
	}
}

func TestErrorsNameLineObjectAndCause(t *testing.T) {
	const base = "version: 1\nports: [{name: wan, addresses: 192.0.2.10/24}]\nnetworks:\n- {name: lan, port: wan, subnet: 10.1.2.0/24}\n"
	const app = base + "apps:\n- name: a\n  interfaces:\n  - network: lan\n"
	for text, want := range map[string]string{
		"":                                    `f:1: the file is empty`,
		"# nothing\n":                         `f:1: the file is empty`,
		"\x00\x00\x00\x00\x00":                `f: the file is neither text nor`,
		"networks: []":                        `f:1: "version: 1" is missing`,
		"version: 2":                          `f:1: version "2" is not known`,
		"version: 1\nnetwroks: []":            `f:2: unknown key "netwroks"; did you mean "networks"?`,
		"version: 1\napps: []\napps: []":      `f:3: key "apps" is repeated (line 2)`,
		"version: 1\napps:\n\t- name: a":      `f:3: the line is indented with a tab`,
		"version: 1\n\napps: *nowhere":        `f:3: not valid YAML: unknown anchor`,
		"version: 1\n---\nversion: 1":         `f:2: a second YAML document`,
		"{\"version\": 1,\n\"apps\": [\n":     `not valid JSON`,
		"version: 1\napps:\n- attach: tap":    `f:3: this app has no name`,
		"version: 1\napps: [name: \"a\\e[\"]": `f:2: name: "a\x1b[" has a character that cannot be printed`,

		base + "- name: cameras\n  subnet: 10.1.0.0/16":            `f:6: network "cameras": subnet 10.1.0.0/16 overlaps network "lan" (10.1.2.0/24, line 4)`,
		base + "- {name: b, subnet: 192.0.0.0/16}":                 `f:5: network "b": subnet 192.0.0.0/16 overlaps port "wan" (192.0.2.10/24, line 2)`,
		base + "- {name: lan, subnet: 10.2.0.0/24}":                `f:5: network "lan": another network has the same id, "lan" (line 4)`,
		base + "- {name: b, subnet: 10.2.0.1/24}":                  `f:5: network "b": subnet 10.2.0.1/24 has host bits set; did you mean 10.2.0.0/24?`,
		base + "- {name: b, subnet: 10.2.0.0/24, port: wam}":       `no port has the name or label "wam"; did you mean "wan"?`,
		base + "- {name: b, subnet: 10.2.0.0/24, pool: 10.3.0.1}":  `pool 10.3.0.1-10.3.0.1 is not within`,
		base + "- {name: b}":                                       `f:5: network "b": a local network needs a subnet`,
		app + "    ip: 10.1.2.1":                                   `f:9: app "a": interface eth0: ip 10.1.2.1 is the gateway`,
		app + "    ip: 10.1.2.5\n  - {network: lan, ip: 10.1.2.5}": `f:10: app "a": interface eth1: ip 10.1.2.5 is also given to app "a" (line 9)`,
		app + "    mac: 01:00:00:00:00:01":                         `is a multicast address`,
		app + "    mac: 06:68:0a:01:02:01":                         `kept for gateways`,
		"version: 1\nports: [name: hf1]":                           `f:2: port "hf1": "hf1" is the name of a link that holdfast makes`,
		app + "  - network: lam":                                   `f:9: app "a": interface eth1: network "lam" is missing from the config; did you mean "lan"?`,
		app + "    acl:\n    - action: allow\n      remote:":       `f:11: app "a": interface eth0: rule 1: remote has no value`,
		app + "    acl: [{action: allow, remote_port: 80}]":        `rule 1: a port needs protocol`,
		app + "    acl: [{action: allow, remot: 10.0.0.0/8}]":      `unknown key "remot"; did you mean "remote"?`,
		app + "    acl: [{protocol: tcp}]":                         `rule 1: it needs action`,
		app + "    publish: [{port: 70000}]":                       `port: "70000" is not a whole number from 1 to 65535`,
		app + "    publish: [{port: 80}, {port: 80, to: 81}]":      `tcp port 80 on port "wan" is also published by app "a" (line 9)`,

		app + "    publish: [{port: 80, protocol: icmp}]":                                                  `protocol is tcp, udp or sctp`,
		app + "    publish: [{port: 80, localhost: true, remote: 127.0.0.1, via: wan}]":                    `via does not go with`,
		app + "    publish: [{port: 80, localhost: true, remote: 127.0.0.1}, {port: 80, localhost: true}]": `tcp port 80 on localhost is also published by app "a"`,

		strings.Replace(app, "0/24}\n", "0/30}\n", 1) + "  - network: lan": `interface eth1: network "lan" has no address left`,
	} {
		if _, got := complaints(text); !strings.Contains(got, want) || strings.Contains(got, "\n") {
			t.Errorf("for\n%s\ngot  %s\nwant %s", text, got, want)
		}
	}
}

func TestLimitsAreNamed(t *testing.T) {
	repeat := func(count int, format string) string {
		var text strings.Builder
		for i := range count {
			fmt.Fprintf(&text, format, i)
		}
		return text.String()
	}
	bomb := "version: 1\nx-0: &a0 [x]\n"
	for i := range 30 {
		bomb += fmt.Sprintf("x-%d: &a%[1]d [*a%d, *a%[2]d]\n", i+1, i)
	}
	const rules = "version: 1\nnetworks: [{name: n, subnet: 10.0.0.0/8}]\nx-r: &r {action: drop}\nx-acl: &acl ["
	for want, text := range map[string]string{
		"limit of 32 MiB": strings.Repeat(" ", 32<<20+1),
		":2: the file is past the limit of 4000000 values": "version: 1\napps: [" + strings.Repeat("0,", 4_000_000) + "]",
		"limit of 64 levels":          "version: 1\napps: " + strings.Repeat("[", 64) + strings.Repeat("]", 64),
		"past the limit of 64":        `{"apps":` + strings.Repeat("[", 100_000),
		"nesting is past":             "version: 1\nx-a: &a [*a]",
		"aliases written out":         bomb,
		"1001 networks is past":       "version: 1\nnetworks:\n" + repeat(1001, "- name: n%d\n"),
		"5001 app interfaces is past": "version: 1\napps:\n- name: a\n  interfaces:\n" + repeat(5001, "  - network: n%d\n"),
		"1001 app interfaces on one":  rules + "]\napps:\n" + repeat(1001, "- {name: a%d, interfaces: [network: n]}\n"),
		"101000 ACL rules":            rules + strings.Repeat("*r,", 1000) + "]\napps:\n" + repeat(101, "- {name: a%d, interfaces: {network: n, acl: *acl}}\n"),
		"bytes in one object":         rules + strings.Repeat("*r,", 30_000) + "]\napps: {name: a, interfaces: {network: n, acl: *acl}}",
	} {
		_, err := config.Read("f", strings.NewReader(text))
		if _, whole := errors.AsType[*config.Error](err); !whole || !strings.Contains(err.Error(), want) {
			t.Errorf("got %.200v, want %q", err, want)
		}
	}
}

func FuzzRead(f *testing.F) {
	for _, path := range sampleFiles() {
		f.Add(fileText(f, path))
	}
	f.Fuzz(func(t *testing.T, text string) {
		want, wrong := complaints(text)
		verdict := config.Accept(want, config.Config{})
		if wrong != "" {
			return
		}
		if len(verdict.Problems) > 0 {
			t.Fatalf("a node refuses what check passes: %v", verdict.Problems)
		}
		if got := valid(t, writeMapping(t, want)); !reflect.DeepEqual(got, want) {
			t.Fatalf("read back\n%+v\nwant\n%+v", got, want)
		}
	})
}
