package config

import (
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// mapping is one YAML mapping that is being read or written. A key that is never passed to take is reported as unknown.
type mapping struct {
	problems  *[]Problem
	at        Place
	entries   []entry
	known     []string
	line      int
	isMapping bool
	// firstProblem is the number of problems that there were when the mapping was opened.
	firstProblem int
	// inner is reused for each nested mapping, as only one nested mapping is open at a time.
	inner *mapping
	// out is the node being written. If out is set, all other fields are zero.
	out *yaml.Node
}

func openMapping(problems *[]Problem, at Place, node *yaml.Node) *mapping {
	return new(mapping).openInner(problems, at, node)
}

// openInner opens a mapping nested in m. The result is valid until the next call of openInner on m.
func (m *mapping) openInner(problems *[]Problem, at Place, node *yaml.Node) *mapping {
	if m.inner == nil {
		m.inner = &mapping{}
	}
	inner := m.inner
	*inner = mapping{
		problems: problems, at: at, line: node.Line, isMapping: node.Kind == yaml.MappingNode, firstProblem: len(*problems),
		entries: appendEntries(inner.entries[:0], node), known: inner.known[:0], inner: inner.inner,
	}
	if !inner.isMapping {
		inner.fail("", node.Line, "expected keys with values here")
	}
	return inner
}

func (m *mapping) fail(key string, line int, format string, args ...any) {
	problem := m.at.at(key).problem(format, args...)
	problem.Line = line
	*m.problems = appendProblem(*m.problems, problem)
}

func (m *mapping) has(key string) bool { return findEntry(m.entries, key).key != nil }

// require reports a problem for each of the given keys that is absent.
func (m *mapping) require(keys ...string) {
	for _, key := range keys {
		if m.isMapping && !m.has(key) {
			m.fail("", m.line, "key %q is missing", key)
		}
	}
}

// take marks a key as known, and returns its value or nil.
func (m *mapping) take(key string) *yaml.Node {
	m.known = append(m.known, key)
	return findEntry(m.entries, key).value
}

// close reports the keys that are repeated or unknown. A second call reports nothing.
func (m *mapping) close() {
	m.rejectDuplicates()
	for _, e := range m.entries {
		if slices.Contains(m.known, e.name) {
			continue
		}
		hint := suggest(e.name, m.known)
		// For "port" in a rule, suggest remote_port and local_port, although "host" is the nearest spelling.
		if longer := slices.DeleteFunc(slices.Clone(m.known), func(key string) bool { return !strings.HasSuffix(key, "_"+e.name) }); len(longer) > 0 {
			hint = `; did you mean "` + strings.Join(longer, `" or "`) + `"?`
		} else if hint == "" {
			hint = "; the keys here are " + strings.Join(m.known, ", ")
		}
		m.fail("", e.key.Line, "unknown key %.80q%s", e.key.Value, hint)
	}
	m.entries = m.entries[:0]
}

func (m *mapping) rejectDuplicates() {
	if len(m.entries) < 2 {
		return
	}
	lines := make(map[string]int, len(m.entries))
	for _, e := range m.entries {
		if first, repeated := lines[e.name]; !repeated {
			lines[e.name] = e.key.Line
		} else if !e.merged {
			m.fail("", e.key.Line, "key %.80q is repeated (line %d)", e.key.Value, first)
		}
	}
}

func parseNode[T any](m *mapping, key string, node *yaml.Node, parse func(string) (T, error)) (value T, ok bool) {
	text := strings.TrimSpace(node.Value)
	switch {
	case node.Kind != yaml.ScalarNode:
		m.fail(key, node.Line, "%.80s takes a single value", key)
	case isNull(node) || text == "":
		// Treating an empty value as an absent key could widen a rule, or isolate a network.
		m.fail(key, node.Line, "%.80s has no value", key)
	default:
		var err error
		if value, err = parse(text); err == nil {
			return value, true
		}
		m.fail(key, node.Line, "%.80s: %v", key, err)
	}
	return value, false
}

func parseList[T any](m *mapping, key string, node *yaml.Node, parse func(string) (T, error)) []T {
	var values []T
	for _, element := range elements(node) {
		if value, ok := parseNode(m, key, element, parse); ok {
			values = append(values, value)
		}
	}
	return values
}
