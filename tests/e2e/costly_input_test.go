package e2e

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/holdfast-edge/holdfast/internal/testkit/harness"
	"github.com/holdfast-edge/holdfast/persist"
)

// costlyInput is a file that is small enough to be read, and costs far more once it is decoded.
type costlyInput struct {
	name, command string
	text          func() string
	// limit is what the refusal must name. A valid file has none.
	limit string
}

// onlyErrors stands in for the limit of a file that is past none, and is refused for its errors.
const onlyErrors = "none"

const versionLine = "version: 1\n"

var repeat = strings.Repeat

func numbered(count int, format string) string {
	var text []byte
	for i := range count {
		text = fmt.Appendf(text, format, i)
	}
	return string(text)
}

// wire nests a text in protobuf fields of these numbers, the outermost first.
func wire(content string, numbers ...protowire.Number) string {
	if len(numbers) == 0 {
		return content
	}
	return string(protowire.AppendString(protowire.AppendTag(nil, numbers[0], protowire.BytesType), wire(content, numbers[1:]...)))
}

// backupOf gives a config a good checksum.
func backupOf(config string) string {
	data, _ := persist.EncodeBackup(json.RawMessage(`{"generation":1,"config":` + config + "}"))
	return string(data)
}

// padding is YAML with nearly this many values that mean nothing.
func padding(values int) string {
	return "x-keys:\n" + repeat("-\n"+numbered(1000, " k%d: value\n"), values/2001)
}

// The numbers of fields in EVE's schema.
const eveApps, eveInterfaces, eveACLs, eveMatches = 4, 6, 40, 1

// These are refused early, and so are quick.
var refusedEarly = []costlyInput{
	{"aliases of a long text", "check", func() string {
		return versionLine + "x-a: &a " + repeat("a", 1<<20) + "\nports: [{name: eth0, labels: [" + repeat("*a,", 5000) + "]}]"
	}, "64 MiB"},
	{"aliases of a long list", "check", func() string {
		return versionLine + "x-a: &a [" + repeat("{},", 1000) + "]\napps: [{name: a, interfaces: [" + repeat("{acl: *a},", 3000) + "]}]"
	}, "1000000 items"},
	{"aliases of errors", "check", func() string {
		return versionLine + "x-a: &a {" + numbered(1000, "k%d: 1,") + "}\napps: [{name: a, interfaces: [" + repeat("*a,", 1500) + "]}]"
	}, "100000"},
	{"a long prefix of tags", "check", func() string {
		return "%TAG !t! tag:" + repeat("a", 1<<20) + "\n---\n" + versionLine + "x-a: [" + repeat("!t!a 1,", 5000) + "]"
	}, "64 MiB"},
	{"nested lists", "check", func() string {
		return versionLine + "x-a: [" + repeat(repeat("[", 50)+repeat("]", 50)+",", 200_000) + "]"
	}, "4000000 values"},
	{"keys without values", "check", func() string { return versionLine + "x-a: {" + repeat("a,", 3_900_000) + "}" }, "4000000 values"},
	{"a list behind a false comment", "check", func() string { return versionLine + "x-a: [\"\n#\"," + repeat("0,", 8_000_000) + "]" }, "4000000 values"},
	{"comments", "check", func() string { return versionLine + repeat("#\n #\n", 3_000_000) }, "4000000 values"},
	{"a long JSON list", "check", func() string { return `{"version": 1, "ports": [` + repeat("{},", 3_900_000) + "{}]}" }, "100000 items"},
	{"EVE's JSON", "check", func() string { return `{"id": {}, "apps": [` + repeat("{},", 3_900_000) + "{}]}" }, "100000 items"},
	{"EVE's apps", "check", func() string { return wire("a", 1, 1) + repeat(wire("", eveApps), 16_000_000) }, "100000 items"},
	{"EVE's rules", "check", func() string { return repeat(wire(repeat(wire("", eveACLs), 50_000), eveApps, eveInterfaces), 200) }, "1000000 items"},
	{"StarlingX's records", "convert", func() string { return "[{'pciaddr': 1}," + repeat("{},", 10_000_000) + "]" }, "100000 items"},
	{"StarlingX's nesting", "convert", func() string { return "{'pciaddr': " + repeat("[", 8<<20) }, "64 levels"},
	{"a backup's list", "restore", func() string { return backupOf(`{"ports":[` + repeat("{},", 4_000_000) + "{}]}") }, "100000 items"},
	{"a backup's objects", "restore", func() string { return backupOf(`{"ports":[` + repeat("{},", 1000) + "{}]}") }, "1000"},
	{"a backup's nesting", "restore", func() string { return repeat("[", 8<<20) }, "64 levels"},
}

const longestRule = `{"action": "allow", "direction": "in", "protocol": "udp", "remote": "2001:db8::/64", "remote_port": "1000-2000", ` +
	`"local_port": "3000-4000", "limit": "5/s", "burst": 10}`

// largestSite has the most networks, apps and rules, in a form that is both JSON and YAML.
func largestSite() string {
	var networks, apps []string
	for n := range 1000 {
		networks = append(networks, fmt.Sprintf(`{"name": "net%d", "subnet": "10.%d.%d.0/24", "subnet6": "fd00:%[1]d::/64"}`, n, n/256, n%256))
	}
	for a := range 5000 {
		apps = append(apps, fmt.Sprintf(`{"name": "app%d", "interfaces": [{"network": "net%d", "acl": [%s]}]}`, a, a%1000, repeat(longestRule+",\n", 19)+longestRule))
	}
	return `{"version": 1, "networks": [` + strings.Join(networks, ",\n") + `], "apps": [` + strings.Join(apps, ",\n") + "]}"
}

// largestEVESite has the most rules, and nearly the most values, in EVE's JSON.
func largestEVESite() string {
	const rule = `{"matches":[{"type":"ip","value":"203.0.113.0/24"},{"type":"protocol","value":"tcp"},{"type":"fport","value":"80"}],` +
		`"actions":[{"drop":false,"limit":true,"limitrate":10,"limitunit":"s","limitburst":5}],"id":1,"name":"web","dir":"EGRESS"}`
	app := `{"uuidandversion":{"uuid":"a%d"},"displayname":"a%[1]d","activate":true,"interfaces":[{"networkId":"n","acls":[` + repeat(rule+",", 199) + rule + "]}]},"
	return `{"networkInstances":[{"uuidandversion":{"uuid":"n"},"displayname":"n","activate":true,"instType":"ZnetInstLocal","ipType":"IPV4",` +
		`"ip":{"subnet":"10.10.0.0/16"}}],"apps":[` + strings.TrimSuffix(numbered(500, app), ",") + "]}"
}

// These are as costly as the early limits let a file be.
var nearTheLimits = []costlyInput{
	{"the largest site as JSON", "check", largestSite, ""},
	{"the largest site as YAML", "check", func() string { return "---\n" + largestSite() }, ""},
	{"the largest site converted", "convert", largestSite, ""},
	{"the largest site as EVE's JSON", "check", largestEVESite, ""},
	{"the most values", "check", func() string { return versionLine + padding(3_990_000) }, ""},
	{"the most comments", "check", func() string { return versionLine + repeat("#\n #\n", 660_000) }, ""},
	{"the most values, as items", "check", func() string { return versionLine + "x-a:\n" + repeat("- value\n", 3_990_000) }, "100000 items"},
	{"the most values, with errors", "check", func() string {
		return versionLine + "networks:\n" + numbered(9, "- name: n%d\n  routes:\n"+repeat("  - x\n", 100_000)) + padding(2_190_000)
	}, "100000"},
	{"the most values, with conflicts", "check", func() string {
		return versionLine + "x-a: &a [" + repeat("{},", 990) + "]\nnetworks:\n" + numbered(990, "- {name: n%d, subnet: 10.0.0.0/8, routes: *a}\n") + padding(2_000_000)
	}, "40"},
	{"the most values as JSON", "check", func() string {
		return `{"version": 1, "ports": [` + repeat("{"+numbered(1000, `"k%d":"value",`)+`"name":"a"},`, 1990) + "{}]}"
	}, "1000"},
	{"the most values as broken JSON, and then YAML", "check", func() string {
		return `{"version": 1, "x-a": [` + repeat("{"+numbered(1000, `"k%d":"value",`)+`"a":1},`, 1300) + "word]}"
	}, ""},
	{"the longest text", "check", func() string { return versionLine + "apps: [{name: a, netns: /" + repeat("<", 31<<20) + "}]" }, "1046528"},
	{"the longest text in Latin-1", "convert", func() string { return versionLine + "apps: [{name: a, netns: /" + repeat("\x80", 31<<20) + "}]" }, "64 MiB"},
	{"the most errors in EVE's protobuf", "check", func() string {
		return repeat(wire(repeat(wire(repeat(wire("", eveMatches), 8), eveACLs), 20), eveApps, eveInterfaces), 5000)
	}, "100000"},
	{"the most values and errors in EVE's JSON", "check", func() string {
		rule := `{"matches":[` + repeat(`{"a":1},`, 4) + "{}]," + numbered(11, `"key%d":"value",`) + `"a":1},`
		return `{"id": {}, "apps": [` + repeat(`{"interfaces":[{"acls":[`+repeat(rule, 18)+"{}]}]},", 4999) + "{}]}"
	}, "100000"},
	{"the most errors in EVE's JSON", "check", func() string {
		rule := `{"matches":[` + repeat(`{"a":1},`, 8) + "{}]},"
		return `{"id": {}, "apps": [` + repeat(`{"interfaces":[{"acls":[`+repeat(rule, 18)+"{}]}]},", 4999) + "{}]}"
	}, "100000"},
	{"the most unknown fields in EVE's protobuf", "check", func() string {
		return repeat(wire(repeat("\xf8\x07\x00\xf0\x07\x00", 390), eveApps), 5000)
	}, onlyErrors},
	{"the most values in StarlingX's records", "convert", func() string { return "[{'pciaddr': 1}," + repeat("["+repeat("{'a':1},", 1000)+"],", 1100) + "]" }, "1000000 items"},
	{"the longest text in a backup", "restore", func() string { return backupOf(`{"apps":[{"netns":"` + repeat("a", 127<<20) + `"}]}`) }, "1046528"},
	{"the most items in a backup", "restore", func() string {
		return backupOf(`{"apps":[` + repeat(`{"interfaces":[`+repeat("{},", 9)+"{}]},", 90_000) + "{}]}")
	}, "5000"},
	{"a backup that is too long", "restore", func() string { return repeat(" ", 129<<20) }, "128 MiB"},
}

func TestCostlyInputIsRefusedEarly(t *testing.T) {
	t.Parallel()
	if harness.WatchesForRaces() {
		tryCostlyInputs(t, refusedEarly, "unlimited") // The detector maps far more than it uses.
	} else {
		tryCostlyInputs(t, refusedEarly, fmt.Sprint(1<<30))
	}
}

func TestEachLimitOfInputFitsInMemory(t *testing.T) {
	if *memoryCap == 0 {
		t.Skip("make limits runs it")
	}
	tryCostlyInputs(t, nearTheLimits, fmt.Sprint(*memoryCap<<20))
}

func tryCostlyInputs(t *testing.T, inputs []costlyInput, memory string) {
	for _, input := range inputs {
		t.Run(input.name, func(t *testing.T) {
			dir := t.TempDir()
			if err := os.WriteFile(filepath.Join(dir, "file"), []byte(input.text()), 0o600); err != nil {
				t.Fatal(err)
			}
			var said bytes.Buffer
			command := exec.Command("prlimit", "--data="+memory, "--core=0", harness.Program(), input.command, "file")
			command.Dir, command.Stderr = dir, &said
			command.Env = append(os.Environ(), "HOLDFAST_PERSIST="+dir+"/persist", "HOLDFAST_RUNTIME="+dir+"/run")
			err := command.Run()
			if command.ProcessState == nil {
				t.Fatal(err)
			}
			ended := command.ProcessState
			t.Logf("%.1f s of CPU, and at most %d MiB resident", (ended.UserTime() + ended.SystemTime()).Seconds(), ended.SysUsage().(*syscall.Rusage).Maxrss>>10)
			// Go's runtime exits 2 as well, so it is the message that tells a refusal from a crash.
			named := regexp.MustCompile(`past the limit of ` + input.limit + `\b`).Match(said.Bytes())
			named = named || input.limit == onlyErrors && bytes.HasPrefix(said.Bytes(), []byte("file:"))
			if input.limit == "" && err != nil || input.limit != "" && (ended.ExitCode() != 2 || !named) {
				t.Errorf("%v: %.300s", err, &said)
			}
			if _, err := os.Stat(dir + "/persist"); err == nil {
				t.Error("something has been stored")
			}
		})
	}
}
