package config

import (
	"bytes"
	"cmp"
	"fmt"
	"io"

	"go.yaml.in/yaml/v3"
)

// Write prints a valid config as holdfast YAML that [Read] turns into the same config.
// Settings that have their default value are left out.
func Write(w io.Writer, c Config) error {
	var text bytes.Buffer
	networks, devices := nameResolver(c.Networks), nameResolver(c.Devices)
	err := cmp.Or(
		encode(&text, func(m *mapping) {
			m.add("version", scalar(1))
			groupKey(m, "probe", block, c.Probe.URL != "", c.Probe.keys)
			c.silenceKey(m)
		}),
		encodeEach(&text, "ports", c.Ports, (*Port).keys),
		encodeEach(&text, "networks", c.Networks, (*Network).keys),
		encodeEach(&text, "apps", c.Apps, func(a *App, m *mapping) { a.keys(m, networks, devices) }),
		encodeEach(&text, "devices", c.Devices, (*Device).keys))
	if err == nil {
		_, err = text.WriteTo(w)
	}
	return err
}

// encodeEach encodes a list one object at a time, because the YAML library needs much memory for a large document.
func encodeEach[T identified](text *bytes.Buffer, key string, objects []T, keys func(*T, *mapping)) error {
	withIdentity := func(object *T, m *mapping) {
		o := (*object).Identity()
		valueKey(m, "name", &o.Name, parseName)
		defaultKey(m, "id", &o.ID, parseName, o.Name)
		keys(object, m)
	}
	for i := range objects {
		var part bytes.Buffer
		if err := encode(&part, func(m *mapping) { itemsKey(m, key, block, new(objects[i:i+1]), withIdentity) }); err != nil {
			return err
		}
		if i > 0 {
			part.Next(len(key + ":\n"))
		}
		text.Write(part.Bytes())
	}
	return nil
}

func encode(w io.Writer, keys func(*mapping)) error {
	encoder := yaml.NewEncoder(w)
	encoder.SetIndent(2)
	return cmp.Or(encoder.Encode(writeMapping(block, keys)), encoder.Close())
}

// nameResolver returns a resolver from an object's ID to its name, or to the ID if the name is ambiguous.
func nameResolver[T identified](objects []T) resolver {
	resolve, names := idResolver("", objects), map[string]string{}
	for _, object := range objects {
		if id, _ := resolve(object.Identity().Name); id == object.Identity().ID {
			names[id] = object.Identity().Name
		}
	}
	return func(id string) (string, error) { return cmp.Or(names[id], id), nil }
}

// writeMapping calls the function keys to write a new YAML mapping, and returns the mapping.
func writeMapping(style yaml.Style, keys func(*mapping)) *yaml.Node {
	m := &mapping{out: &yaml.Node{Kind: yaml.MappingNode, Style: style}}
	keys(m)
	return m.out
}

func (m *mapping) writing() bool { return m.out != nil }

// add writes a key, and returns its value.
func (m *mapping) add(key string, value *yaml.Node) *yaml.Node {
	m.out.Content = append(m.out.Content, scalar(key), value)
	return value
}

func scalar[T comparable](value T) *yaml.Node {
	node := &yaml.Node{Kind: yaml.ScalarNode, Value: fmt.Sprint(value)}
	switch any(value).(type) {
	case string:
		node.Tag = "!!str" // A name such as "null" is then quoted.
	case MAC:
		node.Style = yaml.DoubleQuotedStyle
	}
	return node
}
