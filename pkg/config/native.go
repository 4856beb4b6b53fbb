package config

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// readNative reads holdfast's own format.
func (r *fileReader) readNative(root *yaml.Node) {
	top := openMapping(&r.fatal, Place{}, root)
	// Keys that begin with "x-" are a place to define anchors.
	top.entries = slices.DeleteFunc(top.entries, func(e entry) bool { return strings.HasPrefix(e.name, "x-") })
	switch version := top.take("version"); {
	case version == nil:
		r.fatalf(root.Line, `"version: 1" is missing`)
	case trimPointZero(strings.TrimSpace(version.Value)) != "1":
		r.fatalf(version.Line, "version %.80q is not known; this release reads version 1", version.Value)
		return
	}
	r.sources[objectKey{}] = root
	groupKey(top, "probe", block, true, r.Config.Probe.keys)
	r.Config.silenceKey(top)
	r.Config.Ports = readObjects(r, top, top.take("ports"), KindPort, (*Port).keys)
	r.Config.Networks = readObjects(r, top, top.take("networks"), KindNetwork, (*Network).keys)
	r.Config.Devices = readObjects(r, top, top.take("devices"), KindDevice, (*Device).keys)
	networks, devices := idResolver(KindNetwork, r.Config.Networks), idResolver(KindDevice, r.Config.Devices)
	r.Config.Apps = readObjects(r, top, top.take("apps"), KindApp, func(a *App, m *mapping) { a.keys(m, networks, devices) })
	top.close()
	r.noteUnmatchableRules()
}

// readObjects reads a list of ports, networks, devices or apps. An object's first problem outside its interfaces makes it invalid.
func readObjects[T any, P objectPointer[T]](r *fileReader, top *mapping, list *yaml.Node, kind Kind, keys func(*T, *mapping)) []T {
	objects := slices.Grow([]T(nil), len(elements(list)))
	for i, node := range elements(list) {
		objects = append(objects, *new(T))
		o := P(&objects[i]).object()
		m := r.openObject(top, kind, node, o)
		before := len(r.Problems)
		keys(&objects[i], m)
		m.close()
		for _, problem := range r.Problems[before:] {
			if _, inInterface := problem.Interface(); !inInterface && o.Invalid == "" {
				o.Invalid = problem.Reason()
			}
		}
	}
	return objects
}

// openObject reads an object's name and ID. A problem with those makes the whole file unusable.
func (r *fileReader) openObject(top *mapping, kind Kind, node *yaml.Node, o *Object) *mapping {
	m := top.openInner(&r.fatal, Place{}, node)
	valueKey(m, "name", &o.Name, parseName)
	valueKey(m, "id", &o.ID, parseName)
	o.ID, o.Name = cmp.Or(o.ID, o.Name), cmp.Or(o.Name, o.ID)
	if o.ID == "" && !m.has("name") && m.isMapping {
		r.fatalf(node.Line, "this %s has no name", kind)
	}
	m.problems = &r.Problems
	if o.ID != "" {
		m.at = r.addSource(kind, *o, node)
	}
	return m
}

func parseName(text string) (string, error) { return text, checkName(text) }

// idResolver returns a resolver from an object's name or ID to its ID.
func idResolver[T identified](kind Kind, objects []T) resolver {
	named := map[string][]string{}
	for _, object := range objects {
		if o := object.Identity(); !slices.Contains(named[o.Name], o.ID) {
			named[o.Name] = append(named[o.Name], o.ID)
		}
	}
	for _, object := range objects {
		named[object.Identity().ID] = []string{object.Identity().ID}
	}
	return func(text string) (string, error) {
		switch ids := named[text]; len(ids) {
		case 0:
			return text, nil
		case 1:
			return ids[0], nil
		default:
			return "", fmt.Errorf("%d %ss are named %q; give the id of one", len(ids), kind, text)
		}
	}
}
