package netplan

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/holdfast-edge/holdfast/internal/command/importers/draft"
	"github.com/holdfast-edge/holdfast/internal/lazyregexp"
	"github.com/holdfast-edge/holdfast/internal/limit/bounded"
	"github.com/holdfast-edge/holdfast/internal/lists"
	"github.com/holdfast-edge/holdfast/internal/plaintext"
	"github.com/holdfast-edge/holdfast/pkg/config"
)

// maxValues bounds a file with its aliases written out.
const maxValues = 20_000

// file has the errors of one file.
type file struct {
	problems []config.Problem
	values   int
}

// value is a YAML value with its place, and with what has become of it. Each use of an anchor has values of its own. The methods
// of a nil value return what an absent key means.
//
// No message quotes a value that has not been understood, because a misplaced line may hold a password.
type value struct {
	file *file
	kind yaml.Kind
	// key is empty for an item of a list. path is made of the keys that lead to the value.
	key, path string
	line      int
	scalar    string
	children  []*value
	// read is true once the converter has looked at the value, and failed once the value has caused an error.
	read, failed bool
	// omitted is why the value is not carried over.
	omitted string
}

func (f *file) fail(line int, format string, args ...any) {
	f.problems = append(f.problems, config.Problem{Place: config.Place{Line: line}, Cause: fmt.Sprintf(format, args...)})
}

// parse returns the file's one document, or nil.
func (f *file) parse(text []byte) (root *value) {
	for documents := yaml.NewDecoder(bytes.NewReader(text)); ; {
		var document yaml.Node
		switch err := documents.Decode(&document); {
		case errors.Is(err, io.EOF):
			return root
		case err != nil:
			line, cause := plaintext.YAMLError(text, err)
			if strings.Contains(cause, "unknown anchor") {
				cause = "not valid YAML: an alias has no anchor; quote a value that begins with *"
			}
			f.fail(line, "%s", cause)
			return nil
		case len(document.Content) == 0 || document.Content[0].Tag == "!!null":
		case root != nil:
			f.fail(document.Line, "a second YAML document begins here; convert each by itself")
			return nil
		default:
			root = f.build(document.Content[0], &value{line: document.Content[0].Line}, 0)
		}
	}
}

// plainKey matches the part of a key that is safe to print. With a space missing, YAML reads "password:secret" as one key.
var plainKey = lazyregexp.New(`^[\w.@/-]{0,64}`)

// build fills in a value, whose key, path and line are set.
func (f *file) build(node *yaml.Node, v *value, depth int) *value {
	if node.Kind == yaml.AliasNode {
		node = node.Alias
	}
	v.file, v.kind = f, node.Kind
	if f.values++; f.values > maxValues || depth > bounded.MaxDepth {
		if len(f.problems) == 0 {
			f.fail(v.line, "with its aliases written out, the file is past the limit of %d values or %d levels", maxValues, bounded.MaxDepth)
		}
		f.values = maxValues
		return v
	}
	switch {
	case node.Tag == "!!null":
		v.kind = 0
	case node.Kind == yaml.ScalarNode:
		v.scalar = node.Value
	case node.Kind == yaml.SequenceNode:
		for _, item := range node.Content {
			v.children = append(v.children, f.build(item, &value{path: v.path, line: item.Line}, depth+1))
		}
	default:
		f.buildMapping(node, v, depth)
	}
	return v
}

func (f *file) buildMapping(node *yaml.Node, v *value, depth int) {
	var merged []*value
	taken := map[string]bool{}
	for i := 0; i+1 < len(node.Content); i += 2 {
		key, content := node.Content[i], node.Content[i+1]
		if key.Tag == "!!merge" {
			sources := f.build(content, &value{path: v.path, line: key.Line}, depth+1)
			if sources.kind != yaml.SequenceNode {
				sources.children = []*value{new(*sources)}
			}
			for _, source := range sources.children {
				merged = append(merged, source.entries()...)
			}
			continue
		}
		path := strings.TrimPrefix(v.path+"."+plainKey().FindString(key.Value), ".")
		child := f.build(content, &value{key: key.Value, path: strings.TrimPrefix(path, "network."), line: key.Line}, depth+1)
		if key.Kind != yaml.ScalarNode {
			f.fail(key.Line, "a key must be plain text")
		} else if taken[key.Value] {
			f.fail(key.Line, "a key is repeated")
		}
		v.children, taken[key.Value] = append(v.children, child), true
	}
	for _, child := range merged {
		if !taken[child.key] {
			v.children, taken[child.key] = append(v.children, child), true
		}
	}
}

// is marks the value as read, and reports whether it is of a kind. Another kind is an error, unless the value is empty.
func (v *value) is(kind yaml.Kind, what string) bool {
	if v == nil {
		return false
	}
	if v.read = true; v.kind != kind && (v.kind != 0 || kind == yaml.ScalarNode) {
		v.mustBe(what)
	}
	return v.kind == kind
}

func (v *value) mustBe(what string) {
	if !v.failed {
		v.failed = true
		v.file.fail(v.line, "%s must be %s", v.path, what)
	}
}

// entries returns the values of a mapping.
func (v *value) entries() []*value {
	if !v.is(yaml.MappingNode, "a set of keys") {
		return nil
	}
	return v.children
}

// items returns the values of a list.
func (v *value) items() []*value {
	if !v.is(yaml.SequenceNode, "a list") {
		return nil
	}
	return v.children
}

// get returns the value of a mapping's key, or nil. The value counts as not carried over until it is read.
func (v *value) get(key string) *value {
	return lists.First(v.entries(), func(child *value) bool { return child.key == key })
}

func (v *value) text() string {
	if !v.is(yaml.ScalarNode, "a single value") {
		return ""
	}
	return v.scalar
}

// parsed returns a value as a T, or the zero T if the value is absent or wrong.
func parsed[T any](v *value, what string, parse func(string) (T, error)) (result T) {
	if !v.is(yaml.ScalarNode, what) {
		return result
	}
	understood, err := parse(v.scalar)
	if err != nil {
		v.mustBe(what)
		return result
	}
	return understood
}

var errSyntax = errors.New("invalid syntax")

func (v *value) isTrue() bool {
	return parsed(v, "true or false", func(text string) (bool, error) {
		switch strings.ToLower(text) {
		case "true", "yes", "on", "y":
			return true, nil
		case "false", "no", "off", "n":
			return false, nil
		}
		return false, errSyntax
	})
}

func (v *value) isFalse() bool { return v != nil && !v.isTrue() }

func (v *value) number(bits int) int {
	return int(parsed(v, fmt.Sprintf("a whole number below %d", uint64(1)<<bits), func(text string) (uint64, error) { return strconv.ParseUint(text, 10, bits) }))
}

// milliseconds reads a time whose unit may be left out.
func (v *value) milliseconds() time.Duration {
	return parsed(v, "a time, like 100 or 100ms", func(text string) (time.Duration, error) {
		if strings.Trim(text, "0123456789") == "" {
			text += "ms"
		}
		return time.ParseDuration(strings.ReplaceAll(text, " ", ""))
	})
}

func (v *value) address() netip.Addr { return parsed(v, "an IP address", netip.ParseAddr) }

// omit says why a value is not carried over. The first reason stays.
func (v *value) omit(why string) {
	if v != nil && v.omitted == "" {
		v.read, v.omitted = true, why
	}
}

func (v *value) omitOnError(err error) {
	if err != nil {
		v.omit(err.Error())
	}
}

// omissions lists the outermost values that were omitted or never read. So no key can be lost without a note.
func (v *value) omissions() (notes []draft.Note) {
	if !v.read {
		v.omit(whyUnread(v.key))
	}
	if v.omitted != "" {
		return []draft.Note{{Heading: draft.Omitted, Line: v.line, Subject: v.path, Why: v.omitted}}
	}
	for _, child := range v.children {
		notes = append(notes, child.omissions()...)
	}
	return notes
}
