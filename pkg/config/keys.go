package config

import (
	"cmp"

	"go.yaml.in/yaml/v3"
)

// Each type of the config lists its keys once, in a method named keys, beside its fields. That method
// serves both [Read] and [Write]: each function here reads a key into a field, or writes the field if
// the mapping is being written. Write calls the method on a copy, so the method may assign to fields.

// The styles in which a mapping is written.
const (
	block   yaml.Style = 0
	oneLine            = yaml.FlowStyle
)

// valueKey is a key with a single value, whose default is the zero value.
func valueKey[T comparable](m *mapping, key string, field *T, parse func(string) (T, error)) {
	if !m.writing() || *field != *new(T) {
		alwaysKey(m, key, field, parse)
	}
}

// defaultKey is a key with a single value, whose default is byDefault.
func defaultKey[T comparable](m *mapping, key string, field *T, parse func(string) (T, error), byDefault T) {
	if !m.writing() {
		*field = byDefault
	} else if *field == byDefault {
		return
	}
	alwaysKey(m, key, field, parse)
}

// alwaysKey is a key that is written whatever its value. Reading changes the field only if the value is valid.
func alwaysKey[T comparable](m *mapping, key string, field *T, parse func(string) (T, error)) {
	if m.writing() {
		m.add(key, scalar(*field))
	} else if node := m.take(key); node != nil {
		if value, ok := parseNode(m, key, node, parse); ok {
			*field = value
		}
	}
}

// optionalKey is a key for which absent and zero differ. Its field is nil if the key is absent.
func optionalKey[T comparable](m *mapping, key string, field **T, parse func(string) (T, error)) {
	if !m.writing() {
		alwaysKey(m, key, field, optional(parse))
	} else if *field != nil {
		m.add(key, scalar(**field))
	}
}

// negatedKey is a key that is true by default. Its field has the opposite, so that the default is the zero value.
func negatedKey(m *mapping, key string, field *bool) {
	value := !*field
	defaultKey(m, key, &value, parseBool, true)
	*field = !value
}

// eitherKey is a key that takes one of two words, and whose field is true for the second.
func eitherKey(m *mapping, key string, field *bool, byDefault, other string) {
	word := byDefault
	if *field {
		word = other
	}
	defaultKey(m, key, &word, parseWord(byDefault, other), byDefault)
	*field = word == other
}

// A resolver turns the reference to an object into its ID when reading, and an ID into a reference when writing.
type resolver func(string) (string, error)

func referenceKey(m *mapping, key string, id *string, resolve resolver) {
	if m.writing() {
		*id, _ = resolve(*id)
	}
	valueKey(m, key, id, resolve)
}

// listKey is a key with a list of single values.
func listKey[T comparable](m *mapping, key string, field *[]T, parse func(string) (T, error)) {
	if !m.writing() {
		*field = parseList(m, key, m.take(key), parse)
	} else if len(*field) > 0 {
		list := m.add(key, &yaml.Node{Kind: yaml.SequenceNode, Style: oneLine})
		for _, value := range *field {
			list.Content = append(list.Content, scalar(value))
		}
	}
}

// groupKey is a key whose value is a mapping. It is written only if the argument given is true.
func groupKey(m *mapping, key string, style yaml.Style, given bool, keys func(*mapping)) {
	if m.writing() && given {
		m.add(key, writeMapping(style, keys))
	} else if node := m.take(key); node != nil {
		inner := m.openInner(m.problems, m.at.at(key), node)
		keys(inner)
		inner.close()
	}
}

// pointerKey is [groupKey] for a field that is nil without the key.
func pointerKey[T any](m *mapping, key string, style yaml.Style, field **T, keys func(*T, *mapping)) {
	groupKey(m, key, style, *field != nil, func(m *mapping) {
		*field = new(*cmp.Or(*field, new(T)))
		keys(*field, m)
	})
}

// itemsKey is a key whose value is a list of mappings.
func itemsKey[T any](m *mapping, key string, style yaml.Style, field *[]T, keys func(*T, *mapping)) {
	if m.writing() && len(*field) > 0 {
		list := m.add(key, &yaml.Node{Kind: yaml.SequenceNode})
		for _, item := range *field {
			list.Content = append(list.Content, writeMapping(style, func(m *mapping) { keys(&item, m) }))
		}
	}
	for i, node := range elements(m.take(key)) {
		*field = append(*field, *new(T))
		item := m.openInner(m.problems, m.at.item(key, i), node)
		keys(&(*field)[i], item)
		item.close()
	}
}
