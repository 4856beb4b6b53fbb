package compat

import (
	"bytes"
	"encoding/json"
	"go/constant"
	"go/types"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/holdfast-edge/holdfast/internal/command/node"
	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/internal/testkit/promised"
	"github.com/holdfast-edge/holdfast/persist"
	"github.com/holdfast-edge/holdfast/tests/internal/samples"
)

// topics returns the shape of each topic that the product declares. Where a reader takes only a part, it is the whole.
func topics(t *testing.T) map[string]shape {
	shapes := map[string]shape{}
	for dir, p := range source(t) {
		for _, expression := range p.TypesInfo.Types {
			topic, _ := types.Unalias(expression.Type).(*types.Named)
			if topic == nil || expression.Value == nil || !strings.HasPrefix(shortName(topic), "pubsub.Topic[") || within(dir, "tests") {
				continue
			}
			name := constant.StringVal(expression.Value)
			if s := shapeOf(t, name+":", topic.TypeArgs().At(0)); len(s.facts) > len(shapes[name].facts) {
				shapes[name] = s
			}
		}
	}
	return shapes
}

// This also keeps the fields that are stored only for a moment, or only on a failure, which no sample has.
func TestStoredFieldsStay(t *testing.T) {
	facts := shapeOf(t, "backup:", declared(t, "internal/command/node", "Backup").Type()).facts
	for _, s := range topics(t) {
		facts = append(facts, s.facts...)
	}
	promised.Check(t, "stored.txt", facts)
}

func sampleFiles(t *testing.T, name string) (paths []string) {
	t.Helper()
	err := filepath.WalkDir("../samples/stored", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Name() == name {
			paths = append(paths, path)
		}
		return err
	})
	if err != nil || paths == nil {
		t.Fatalf("no sample has a %s: %v", name, err)
	}
	return paths
}

func readFile(t *testing.T, path string) []byte {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return text
}

func TestEveryStoreOfTheSamplesIsFoundAndRead(t *testing.T) {
	var found []string
	for _, dir := range sampleFiles(t, "persist") {
		for _, named := range (store.Dirs{Persist: dir, Runtime: filepath.Join(dir, "../run")}).Stores() {
			if topics, err := samples.Read(named.Store); err != nil {
				t.Error(err)
			} else if len(topics) > 0 {
				found = append(found, named.Dir)
			}
		}
	}
	for _, log := range sampleFiles(t, "log.jsonl") {
		if !slices.Contains(found, filepath.Dir(log)) && bytes.Contains(readFile(t, log), []byte(`"value":`)) {
			t.Errorf("nothing reads %s", log)
		}
	}
}

// That is each value of each commit, as a node may be upgraded after any.
func TestEveryStoredValueSurvives(t *testing.T) {
	shapes, sampled := topics(t), map[string]bool{}
	for _, log := range sampleFiles(t, "log.jsonl") {
		for line := range bytes.Lines(readFile(t, log)) {
			var record struct {
				Topic, Key string
				Value      json.RawMessage
			}
			if err := json.Unmarshal(line, &record); err != nil {
				t.Fatalf("%s: %v", log, err)
			} else if record.Value == nil {
				continue
			}
			s, known := shapes[record.Topic]
			if sampled[record.Topic] = true; !known {
				t.Fatalf("%s: nothing reads topic %s", log, record.Topic)
			}
			value := reflect.New(s.twin).Interface()
			if err := json.Unmarshal(record.Value, value); err != nil {
				t.Fatalf("%s: topic %s: %v", log, record.Topic, err)
			}
			again, err := json.Marshal(value)
			if lost := samples.Lost(record.Topic+"/"+record.Key, record.Value, again); lost != nil || err != nil {
				t.Errorf("%s: %q %v", log, lost, err)
			}
		}
	}
	for name := range shapes {
		if !sampled[name] {
			t.Errorf("no sample has topic %s; docs/storage.md says how to add one", name)
		}
	}
}

func TestEveryBackupSurvives(t *testing.T) {
	for _, path := range sampleFiles(t, "backup.json") {
		text := readFile(t, path)
		stored, storedErr := persist.DecodeBackup[json.RawMessage](bytes.NewReader(text))
		backup, err := persist.DecodeBackup[node.Backup](bytes.NewReader(text))
		if storedErr != nil || err != nil {
			t.Fatalf("%s: %v, %v", path, storedErr, err)
		}
		again, err := json.Marshal(backup)
		if lost := samples.Lost("backup", stored, again); lost != nil || err != nil {
			t.Errorf("%s: %q %v", path, lost, err)
		}
	}
}
