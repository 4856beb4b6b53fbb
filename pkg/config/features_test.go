package config

import (
	"encoding/json"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"
)

func TestFeaturesFollowFromTheFieldsThatAreSet(t *testing.T) {
	type rule struct {
		Port   int
		Helper string `feature:"helpers"`
	}
	type lan struct {
		Rules []rule
	}
	type network struct {
		Name  string
		Rules []rule
		LAN   *lan     `feature:"lan"`
		Reach []string `feature:"reach"`
	}
	index := indexFeatures[network]()
	for want, object := range map[Features]network{
		"":            {Name: "plain", Rules: []rule{{Port: 80}}},
		"helpers":     {Rules: []rule{{Port: 80}, {Helper: "ftp"}, {Helper: "sip"}}},
		"lan reach":   {LAN: &lan{}, Reach: []string{"other"}},
		"helpers lan": {LAN: &lan{Rules: []rule{{Helper: "ftp"}}}},
	} {
		if got := index.neededBy(reflect.ValueOf(&object)); got != want {
			t.Errorf("%+v needs %q, want %q", object, got, want)
		}
	}
	if !index.known["helpers"] || !index.known["lan"] || index.known[""] {
		t.Errorf("the known features are %v", index.known)
	}
}

func decoded(t *testing.T, text string) (c Config) {
	t.Helper()
	if err := json.Unmarshal([]byte(text), &c); err != nil {
		t.Fatal(err)
	}
	return c
}

const fromALaterRelease = `{
"ports": [{"id": "p", "name": "p", "interface": "eth0", "needs": ["later"]}, {"id": "q", "name": "q", "interface": "eth1"}],
"networks": [{"id": "n", "name": "n", "type": "switch", "backend": "linux", "needs": ["later"], "later": true}],
"apps": [{"id": "a", "name": "a", "attach": "tap", "needs": ["later"]}],
"devices": [{"id": "d", "name": "d", "pci": "0000:01:00.0", "needs": ["later"]}]}`

func TestAnObjectThatNeedsAnUnknownFeatureIsInvalid(t *testing.T) {
	if verdict := Accept(decoded(t, strings.ReplaceAll(fromALaterRelease, `["later"]`, "[]")), Config{}); len(verdict.Problems) > 0 {
		t.Fatalf("without the feature: %v", verdict.Problems)
	}
	stored := decoded(t, fromALaterRelease)
	again, err := json.Marshal(stored)
	if err != nil {
		t.Fatal(err)
	}
	for want, next := range map[string]Config{
		`it needs feature "later", which this release lacks`:         stored,
		`a release without feature "later" has dropped its settings`: decoded(t, string(again)),
	} {
		// What the later release has accepted is no version to go on with.
		verdict := Accept(next, stored)
		if r := verdict.Running; len(r.Ports) != 1 || r.Ports[0].ID != "q" || len(r.Networks)+len(r.Apps)+len(r.Devices) > 0 {
			t.Errorf("this runs: %+v", r)
		}
		if len(verdict.Problems) != 4 || slices.ContainsFunc(verdict.Problems, func(p Problem) bool { return !strings.Contains(p.Reason(), want) }) {
			t.Errorf("got %v, want four times %q", verdict.Problems, want)
		}
	}
}

// untagged lists the fields under a type that have no feature, and are in no field that has one.
func untagged(t reflect.Type) (fields []string) {
	if t.Kind() == reflect.Pointer || t.Kind() == reflect.Slice {
		return untagged(t.Elem())
	}
	if t.Kind() != reflect.Struct || t.PkgPath() != reflect.TypeFor[Config]().PkgPath() {
		return nil
	}
	for field := range t.Fields() {
		if field.Tag.Get("feature") == "" {
			fields = append(append(fields, t.Name()+"."+field.Name), untagged(field.Type)...)
		}
	}
	slices.Sort(fields)
	return slices.Compact(fields)
}

// The file has the fields that every release knows which reads the lists of features. It never changes.
func TestEveryNewFieldHasAFeature(t *testing.T) {
	text, err := os.ReadFile("testdata/fields_before_features.txt")
	if err != nil {
		t.Fatal(err)
	}
	before, now := strings.Fields(string(text)), untagged(reflect.TypeFor[Config]())
	for _, field := range now {
		if !slices.Contains(before, field) {
			t.Errorf(`%s needs the tag feature:"NAME", or an earlier release would run its object without it`, field)
		}
	}
	for _, field := range before {
		if !slices.Contains(now, field) {
			t.Errorf("%s is gone, or has a feature that releases which have the field do not know", field)
		}
	}
}
