package config_test

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"go.yaml.in/yaml/v3"

	"github.com/holdfast-edge/holdfast/pkg/config"
)

func schema(t *testing.T) *jsonschema.Schema {
	t.Helper()
	compiled, err := jsonschema.NewCompiler().Compile("../../deploy/holdfast.schema.json")
	if err != nil {
		t.Fatal(err)
	}
	return compiled
}

// readerSays returns all that the reader says of a file.
func readerSays(text string) string {
	document, err := config.Read("test", strings.NewReader(text))
	if err != nil {
		return err.Error()
	}
	var lines []string
	for _, problem := range document.Problems {
		lines = append(lines, problem.Reason())
	}
	return strings.Join(lines, "\n")
}

// A schemaWalk puts values at one place of a file, and compares the reader's answers with the schema.
type schemaWalk struct {
	*testing.T
	path string
	file func(value string) string
}

func (w schemaWalk) compare(s *jsonschema.Schema) {
	switch {
	case s.Properties != nil:
		w.compareKeys(s)
	case len(s.AnyOf) == 2 && s.AnyOf[1].Ref != nil:
		w.compare(s.AnyOf[1].Ref)
	case s.Enum != nil:
		said := readerSays(w.file("qqqq"))
		var words []string
		for _, value := range s.Enum.Values {
			if words = append(words, fmt.Sprint(value)); strings.Contains(readerSays(w.file(fmt.Sprint(value))), fmt.Sprintf("%q is not", value)) {
				w.Errorf("%s: the reader refuses %v", w.path, value)
			}
		}
		listed := regexp.MustCompile(`"qqqq" is not (.*)`).FindStringSubmatch(said)
		if listed == nil || slices.ContainsFunc(regexp.MustCompile(`, | or `).Split(strings.TrimPrefix(listed[1], "one of "), -1), func(word string) bool { return !slices.Contains(words, word) }) {
			w.Errorf("%s: the schema has %v, and the reader says: %s", w.path, words, said)
		}
	case s.Minimum != nil:
		least, most := s.Minimum.Num().Int64(), s.Maximum.Num().Int64()
		for number, valid := range map[int64]bool{least - 1: false, least: true, most: true, most + 1: false} {
			if said := readerSays(w.file(fmt.Sprint(number))); strings.Contains(said, fmt.Sprintf(`"%d" is not`, number)) == valid {
				w.Errorf("%s: the schema's bounds are %d and %d, and of %d the reader says: %s", w.path, least, most, number, said)
			}
		}
	}
}

func (w schemaWalk) compareKeys(s *jsonschema.Schema) {
	with := func(key, value string) string {
		identity := ""
		if w.path == "" {
			identity = "version: 1, "
		} else if s.Properties["name"] != nil && key != "name" {
			identity = "name: a, "
		}
		return w.file("{" + identity + key + ": " + value + "}")
	}
	said, keys := readerSays(with("qqqqqqqq", "1")), slices.Sorted(maps.Keys(s.Properties))
	known := regexp.MustCompile(`the keys here are (.*)`).FindStringSubmatch(said)
	if known == nil || !slices.Equal(slices.Sorted(slices.Values(strings.Split(known[1], ", "))), keys) {
		w.Errorf("%s: the schema has %v, and the reader says: %s", w.path, keys, said)
	}
	for _, key := range keys {
		property := cmp.Or(s.Properties[key].Ref, s.Properties[key])
		if property.Description == "" {
			w.Errorf("%s/%s has no description", w.path, key)
		}
		schemaWalk{w.T, w.path + "/" + key, func(value string) string { return with(key, value) }}.compare(property)
	}
}

func TestSchemaHasTheReadersKeysWordsAndBounds(t *testing.T) {
	schemaWalk{t, "", func(value string) string { return value }}.compare(schema(t))
}

func TestSchemaTakesExamplesAndConvertedSamples(t *testing.T) {
	examples, _ := filepath.Glob("../../examples/*.yaml")
	samples, _ := filepath.Glob("../../tests/samples/eve/*.pb")
	further, _ := filepath.Glob("../../tests/samples/eve/*/*.pb")
	if len(examples) == 0 || len(samples) == 0 {
		t.Fatal("there are no files")
	}
	compiled := schema(t)
	for _, path := range slices.Concat(examples, samples, further) {
		text, _ := os.ReadFile(path)
		if document, err := config.Read(path, bytes.NewReader(text)); err != nil {
			t.Fatal(err)
		} else if document.EVE != nil {
			var converted bytes.Buffer
			_ = config.Write(&converted, document.Config)
			text = converted.Bytes()
		}
		var tree map[string]any
		if err := yaml.Unmarshal(text, &tree); err != nil {
			t.Fatal(err)
		}
		text, _ = json.Marshal(tree)
		instance, _ := jsonschema.UnmarshalJSON(bytes.NewReader(text))
		if err := compiled.Validate(instance); err != nil {
			t.Errorf("%s: %v", path, err)
		}
	}
}
