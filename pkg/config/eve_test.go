package config_test

import (
	"fmt"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/holdfast-edge/holdfast/pkg/config"
)

func TestEVEEncodingsAgree(t *testing.T) {
	paths, _ := filepath.Glob(samples + "*.pb")
	if len(paths) == 0 {
		t.Fatal("no samples")
	}
	for _, path := range paths {
		name := strings.TrimSuffix(filepath.Base(path), ".pb") + ".json"
		want := valid(t, fileText(t, path))
		for _, other := range []string{samples + name, samples + "adam-cli/" + name} {
			if got := valid(t, fileText(t, other)); !reflect.DeepEqual(got, want) {
				t.Errorf("%s gives\n%+v\nwant\n%+v", other, got, want)
			}
		}
	}
}

func TestEVERulesKeepTheirMeaning(t *testing.T) {
	c := valid(t, fileText(t, samples+"local-acl.pb"))
	got := fmt.Sprintln(c.Apps[0].Interfaces[0].ACL) + fmt.Sprintln(c.Apps[1].Interfaces[0].ACL)
	want := "[{action: allow, direction: in, protocol: tcp, published: 8080} {action: drop, remote: 203.0.113.0/24} {action: allow, remote: 0.0.0.0/0}]\n" +
		"[{action: allow, remote: neighbours} {action: allow, protocol: tcp, remote: 198.51.100.0/24, remote_port: 8883} " +
		"{action: allow, host: example.com} {action: allow, protocol: icmp, limit: 5/s, burst: 10}]\n"
	if got != want {
		t.Errorf("got\n%swant\n%s", got, want)
	}
}

func TestEVESettingsAreIgnoredOnlyWhereHarmless(t *testing.T) {
	sample := fileText(t, samples+"local-acl.json")
	for _, test := range []struct{ before, insert, ignored, problem string }{
		{before: `"apps"`, insert: `"volumes": [{}],`, ignored: `"volumes"`},
		{before: `"interfaces"`, insert: `"drives": [{}],`, ignored: `app "web": "drives"`},
		{before: `"instType"`, insert: `"cfg": {"oconfig": "x"},`, ignored: `network "lan": "cfg"`},
		{before: `"instType"`, insert: `"vlanAccessPorts": [{"vlanId": 5}],`, ignored: `network "lan": "vlanAccessPorts"`},
		{before: `"portmap"`, insert: `"mirror": true,`, problem: `app "web": interface eth0: rule 1: "mirror" is not known`},
		{before: `"matches"`, insert: `"dir": "SIDEWAYS",`, problem: `rule 1: dir -1 is not known`},
		{before: `"portmap"`, insert: `"drop": true,`, problem: `exclude one another`},
	} {
		document, err := config.Read("f", strings.NewReader(strings.Replace(sample, test.before, test.insert+test.before, 1)))
		if err != nil {
			t.Fatal(err)
		}
		refused := len(config.Accept(document.Config, config.Config{}).Problems) > 0
		if !strings.Contains(fmt.Sprint(document.Ignored), test.ignored) ||
			!strings.Contains(fmt.Sprint(document.Problems), test.problem) || refused != (test.problem != "") {
			t.Errorf("with %s\nignored: %v\nproblems: %v", test.insert, document.Ignored, document.Problems)
		}
	}
}
