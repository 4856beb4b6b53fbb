package config

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"path"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/holdfast-edge/holdfast/internal/limit/bounded"
	"github.com/holdfast-edge/holdfast/internal/plaintext"
)

// parseTree reads JSON or YAML into nodes that know their lines, with aliases resolved.
// A text that is neither gets the error of the format that its first character or its file's name suggests.
func parseTree(name string, text []byte) (*yaml.Node, *Problem) {
	if !bytes.HasPrefix(bytes.TrimSpace(text), []byte("{")) && !strings.EqualFold(path.Ext(name), ".json") {
		return parseYAML(text)
	}
	root, problem := parseJSON(text)
	if problem != nil {
		if root, yamlProblem := parseYAML(text); yamlProblem == nil {
			return root, nil
		}
	}
	return root, problem
}

func parseYAML(text []byte) (*yaml.Node, *Problem) {
	if problem := checkYAMLCost(text); problem != nil {
		return nil, problem
	}
	var root *yaml.Node
	for documents := yaml.NewDecoder(bytes.NewReader(text)); ; {
		var document yaml.Node
		err := documents.Decode(&document)
		switch {
		case errors.Is(err, io.EOF) && root == nil:
			return nil, &Problem{Place: Place{Line: 1}, Cause: `the file is empty; a config with nothing in it is "version: 1"`}
		case errors.Is(err, io.EOF):
			return root, (&aliasExpander{}).resolve(root, 1)
		case err != nil:
			return nil, yamlProblem(text, err)
		case len(document.Content) == 0 || isNull(document.Content[0]):
		case root != nil:
			return nil, &Problem{Place: Place{Line: document.Line}, Cause: "a second YAML document begins here; a config is one"}
		default:
			root = document.Content[0]
		}
	}
}

func yamlProblem(text []byte, err error) *Problem {
	line, cause := plaintext.YAMLError(text, err)
	if strings.Contains(cause, "max depth") {
		return problemAt(line, bounded.ErrTooDeep)
	}
	return &Problem{Place: Place{Line: line}, Cause: cause}
}

// aliasExpander replaces aliases by what they stand for, and measures the result.
type aliasExpander struct {
	bounded.Shape
	text bounded.Size
	// aliased is true once an alias has been met.
	aliased bool
}

func (e *aliasExpander) resolve(node *yaml.Node, depth int) *Problem {
	if depth > bounded.MaxDepth && node.Kind != yaml.ScalarNode {
		return problemAt(node.Line, bounded.ErrTooDeep)
	}
	if err := e.count(node); err != nil && e.aliased {
		return problemAt(node.Line, fmt.Errorf("with its aliases written out %w", err))
	} else if err != nil {
		return problemAt(node.Line, err)
	}
	for i, child := range node.Content {
		if child.Kind == yaml.AliasNode {
			node.Content[i], e.aliased = child.Alias, true
		}
		if problem := e.resolve(node.Content[i], depth+1); problem != nil {
			return problem
		}
	}
	return nil
}

func (e *aliasExpander) count(node *yaml.Node) error {
	if e.text += bounded.Size(len(node.Value)); e.text > maxText {
		return fmt.Errorf("the file is past the limit of %s", maxText)
	}
	err := e.Value()
	if node.Kind == yaml.MappingNode {
		return cmp.Or(err, e.Key(len(node.Content)/2))
	}
	for i := 0; i < len(node.Content) && err == nil; i++ {
		err = e.Item(i + 1)
	}
	return err
}

func isNull(node *yaml.Node) bool { return node.Kind == yaml.ScalarNode && node.Tag == "!!null" }

// entry is one key of a mapping.
type entry struct {
	key, value *yaml.Node
	// name is the key in lower case.
	name string
	// merged is true for an entry that comes from "<<". An earlier entry with the same key overrides it.
	merged bool
}

func newEntry(key, value *yaml.Node) entry {
	return entry{key: key, value: value, name: strings.ToLower(strings.TrimSpace(key.Value))}
}

// entries lists a mapping's own keys, and then those that it merges in. Any other node has none.
func entries(mapping *yaml.Node) []entry { return appendEntries(nil, mapping) }

func appendEntries(own []entry, mapping *yaml.Node) []entry {
	var merged []entry
	for i := 0; i+1 < len(mapping.Content) && mapping.Kind == yaml.MappingNode; i += 2 {
		key, value := mapping.Content[i], mapping.Content[i+1]
		if key.Tag != "!!merge" {
			own = append(own, newEntry(key, value))
			continue
		}
		for _, source := range elements(value) {
			if source.Kind != yaml.MappingNode {
				own = append(own, newEntry(key, source))
				continue
			}
			for _, e := range entries(source) {
				merged = append(merged, entry{e.key, e.value, e.name, true})
			}
		}
	}
	return append(own, merged...)
}

// findEntry returns the first entry with this name, or the zero entry.
func findEntry(entries []entry, name string) entry {
	for i := range entries {
		if entries[i].name == name {
			return entries[i]
		}
	}
	return entry{}
}

// elements returns the items of a list. A single value counts as a list of one.
func elements(node *yaml.Node) []*yaml.Node {
	switch {
	case node == nil || isNull(node):
		return nil
	case node.Kind == yaml.SequenceNode:
		return node.Content
	}
	return []*yaml.Node{node}
}

// lineOf returns the line of a field, which is a path of keys and indexes, or of the longest part of the path that exists.
func lineOf(node *yaml.Node, field string) int {
	line := node.Line
	for step := range strings.SplitSeq(field, ".") {
		if index, err := strconv.Atoi(step); err == nil && index < len(elements(node)) {
			node = elements(node)[index]
			line = node.Line
		} else if e := findEntry(entries(node), step); e.key != nil {
			node, line = e.value, e.key.Line
		} else {
			break
		}
	}
	return line
}
