package configdiff

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/aymanbagabas/go-udiff/lcs"
	"go.yaml.in/yaml/v3"

	"github.com/holdfast-edge/holdfast/internal/lists"
	"github.com/holdfast-edge/holdfast/pkg/config"
)

// Value is a key of an object whose value differs between two configs.
type Value struct {
	// Key is the path within the object, as in [config.Place.Field], such as "interfaces.0.acl.2". An index counts from zero. It
	// is the item's place in the new list, or in the old list for an item that is removed.
	Key string `json:"key"`
	// Old and New are YAML on one line. Each is empty if the key has its default value, or the list lacks the item.
	Old string `json:"old,omitempty"`
	New string `json:"new,omitempty"`
}

// Values finds the differing values of objects in two configs.
type Values struct{ before, after map[objectKey]*yaml.Node }

// NewValues prepares the comparison of two configs. Its cost grows with their size, so leave out the apps that need no comparison.
func NewValues(before, after config.Config) (Values, error) {
	old, beforeErr := parsed(before)
	next, afterErr := parsed(after)
	return Values{old, next}, cmp.Or(beforeErr, afterErr)
}

// Of returns the differing values of an object that both configs have. A top-level key that is no list of objects, such as "probe",
// is its own kind and ID.
func (v Values) Of(kind config.Kind, id string) []Value {
	before, after := v.before[objectKey{kind, id}], v.after[objectKey{kind, id}]
	switch {
	case !slices.Contains([]config.Kind{config.KindPort, config.KindNetwork, config.KindApp, config.KindDevice}, kind):
		return compare(id, before, after)
	case before == nil || after == nil:
		return nil
	}
	return compare("", before, after)
}

// parsed returns the YAML of each object and each other top-level key of a config.
func parsed(c config.Config) (map[objectKey]*yaml.Node, error) {
	text, objects, err := written(c)
	if err != nil {
		return nil, err
	}
	// Each object is parsed by itself, because the YAML library needs much memory for a large document.
	nodes, settings := map[objectKey]*yaml.Node{}, text
	for _, object := range slices.Backward(objects) {
		var part yaml.Node
		if err := yaml.Unmarshal([]byte(text[object.offset:endOf(text, object)]), &part); err != nil {
			return nil, err
		}
		nodes[object.objectKey], settings = part.Content[0].Content[0], text[:object.offset]
	}
	var document yaml.Node
	if err := yaml.Unmarshal([]byte(settings), &document); err != nil {
		return nil, err
	}
	for _, key := range keysOf(document.Content[0]) {
		nodes[objectKey{config.Kind(key), key}] = valueOf(document.Content[0], key)
	}
	return nodes, nil
}

// compare returns the differences between two YAML values, either of which may be nil. It goes into mappings and lists that are
// written over several lines. A value that is written on one line, such as a rule or a list of addresses, is compared as a whole.
func compare(path string, before, after *yaml.Node) (values []Value) {
	present := cmp.Or(after, before)
	switch {
	case present == nil:
	case present.Kind == yaml.SequenceNode && present.Style != yaml.FlowStyle:
		return compareLists(path, itemsOf(before), itemsOf(after))
	case before != nil && after != nil && before.Kind == yaml.MappingNode && after.Kind == yaml.MappingNode && after.Style != yaml.FlowStyle:
		keys := keysOf(after)
		for _, key := range append(keys, lists.Filter(keysOf(before), func(key string) bool { return !slices.Contains(keys, key) })...) {
			values = append(values, compare(strings.TrimPrefix(path+"."+key, "."), valueOf(before, key), valueOf(after, key))...)
		}
	case oneLine(before) != oneLine(after):
		return []Value{{path, oneLine(before), oneLine(after)}}
	}
	return values
}

// compareLists aligns the items that both lists have, so that one inserted rule is one difference.
func compareLists(path string, before, after []*yaml.Node) (values []Value) {
	for _, d := range lcs.DiffLines(lists.Map(before, oneLine), lists.Map(after, oneLine)) {
		for i, j := d.Start, d.ReplStart; i < d.End || j < d.ReplEnd; i, j = i+1, j+1 {
			var old, next *yaml.Node
			index := i
			if i < d.End {
				old = before[i]
			}
			if j < d.ReplEnd {
				next, index = after[j], j
			}
			values = append(values, compare(fmt.Sprint(path, ".", index), old, next)...)
		}
	}
	return values
}

func itemsOf(list *yaml.Node) []*yaml.Node {
	if list == nil {
		return nil
	}
	return list.Content
}

func keysOf(mapping *yaml.Node) (keys []string) {
	for pair := range slices.Chunk(mapping.Content, 2) {
		keys = append(keys, pair[0].Value)
	}
	return keys
}

func valueOf(mapping *yaml.Node, key string) *yaml.Node {
	if i := slices.Index(keysOf(mapping), key); i >= 0 {
		return mapping.Content[2*i+1]
	}
	return nil
}

// oneLine returns a value as YAML on one line, or "" for nil.
func oneLine(n *yaml.Node) string {
	if n == nil {
		return ""
	}
	flow := *n
	if n.Kind != yaml.ScalarNode {
		flow.Style = yaml.FlowStyle
	} else if strings.Contains(n.Value, "\n") {
		flow.Style = yaml.DoubleQuotedStyle
	}
	text, _ := yaml.Marshal(&flow) // A value that was parsed can be written.
	return strings.TrimSpace(string(text))
}
