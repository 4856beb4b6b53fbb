package config

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// readNative reads holdfast's own format.
func (r *reading) readNative(root *yaml.Node) {
	top := openMapping(&r.fatal, Place{}, root)
	// Keys that begin with "x-" are a place to define anchors.
	top.entries = slices.DeleteFunc(top.entries, func(e entry) bool { return strings.HasPrefix(e.name(), "x-") })
	switch version := top.take("version"); {
	case version == nil:
		r.refuse(root.Line, `"version: 1" is missing`)
	case plainNumber(strings.TrimSpace(version.Value)) != "1":
		r.refuse(version.Line, "version %.80q is not known; this release reads version 1", version.Value)
		return
	}
	r.sources[Place{}] = root
	readMapping(top, "probe", func(m *mapping) { r.Config.Probe = readProbe(m) })
	for _, node := range elements(top.take("ports")) {
		r.Config.Ports = append(r.Config.Ports, r.readPort(node))
	}
	for _, node := range elements(top.take("networks")) {
		r.Config.Networks = append(r.Config.Networks, r.readNetwork(node))
	}
	for _, node := range elements(top.take("devices")) {
		r.Config.Devices = append(r.Config.Devices, r.readDevice(node))
	}
	networks, devices := references(KindNetwork, r.Config.Networks), references(KindDevice, r.Config.Devices)
	for _, node := range elements(top.take("apps")) {
		r.Config.Apps = append(r.Config.Apps, r.readApp(node, networks, devices))
	}
	top.close()
}

// openObject reads an object's identity. The function that it returns ends the reading, and
// gives the first problem outside the object's interfaces.
func (r *reading) openObject(kind Kind, node *yaml.Node, o *Object) (*mapping, func() string) {
	m := openMapping(&r.fatal, Place{}, node)
	readValue(m, "name", &o.Name, parseName)
	readValue(m, "id", &o.ID, parseName)
	o.ID, o.Name = cmp.Or(o.ID, o.Name), cmp.Or(o.Name, o.ID)
	if _, named := m.find("name"); o.ID == "" && !named && node.Kind == yaml.MappingNode {
		r.refuse(node.Line, "this %s has no name", kind)
	}
	m.problems = &r.Problems
	if o.ID != "" {
		m.at = r.addSource(kind, *o, node)
	}
	before := len(r.Problems)
	return m, func() string {
		m.close()
		for _, problem := range r.Problems[before:] {
			if _, inInterface := problem.Interface(); !inInterface {
				return problem.Reason()
			}
		}
		return ""
	}
}

func parseName(text string) (string, error) { return text, checkName(text) }

// references returns the parser of an object's ID or name, which gives its ID.
func references[T identified](kind Kind, objects []T) func(string) (string, error) {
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

func (r *reading) readApp(node *yaml.Node, parseNetwork, parseDevice func(string) (string, error)) App {
	a := App{Attach: AttachNetns}
	m, finish := r.openObject(KindApp, node, &a.Object)
	if strings.HasPrefix(a.ID, "cni:") {
		*m.problems = appendProblem(*m.problems, m.at.problem(`an id that begins with "cni:" is a container's`))
	}
	readValue(m, "attach", &a.Attach, parseWord(AttachNetns, AttachTap))
	readValue(m, "netns", &a.Netns, parseText)
	readValue(m, "active", &a.Inactive, parseNegated)
	for index, node := range elements(m.take("interfaces")) {
		before := len(r.Problems)
		i := readInterface(openMapping(m.problems, m.at.item("interfaces", index), node), parseNetwork)
		i.Invalid = r.invalidSince(before)
		a.Interfaces = append(a.Interfaces, i)
	}
	a.Devices = readMappings(m, "devices", func(m *mapping) Claim { return readClaim(m, parseDevice) })
	a.Invalid = finish()
	return a
}

func readInterface(m *mapping, parseNetwork func(string) (string, error)) Interface {
	var i Interface
	readValue(m, "network", &i.Network, parseNetwork)
	readValue(m, "name", &i.Name, parseName)
	readValue(m, "ip", &i.IP, parseAddress)
	readValue(m, "ip6", &i.IP6, parseAddress)
	readValue(m, "mac", &i.MAC, parseMAC)
	readValue(m, "vlan", &i.VLAN, parseVLAN(firstAccessVLAN))
	i.Publish = readMappings(m, "publish", readPublish)
	i.ACL = readMappings(m, "acl", readRule)
	m.close()
	return i
}

func readPublish(m *mapping) Publish {
	p := Publish{Protocol: TCP}
	readValue(m, "protocol", &p.Protocol, parseAs[Protocol])
	readValue(m, "port", &p.Port, parseNumber[uint16](1))
	p.To = p.Port
	readValue(m, "to", &p.To, parseNumber[uint16](1))
	readValue(m, "via", &p.Via, parseText)
	readValue(m, "remote", &p.Remote, parseRemote)
	return p
}

func readRule(m *mapping) Rule {
	rule := Rule{Direction: Both}
	readValue(m, "action", &rule.Action, parseWord(Allow, Drop))
	readValue(m, "direction", &rule.Direction, parseWord(In, Out, Both))
	readValue(m, "protocol", &rule.Protocol, parseAs[Protocol])
	readValue(m, "remote", &rule.Remote, func(text string) (netip.Prefix, error) {
		if word := strings.ToLower(text); word == "neighbours" || word == "neighbors" {
			rule.Neighbours = true
			return netip.Prefix{}, nil
		}
		remote, err := parseRemote(text)
		if err != nil {
			err = fmt.Errorf("%.80q is not an address, a subnet or neighbours; a name goes in host", text)
		}
		return remote, err
	})
	readValue(m, "host", &rule.Host, func(text string) (string, error) {
		if strings.HasPrefix(text, "*.") {
			return "", errors.New(`leave out "*.": a host covers its subdomains`)
		}
		return parseDomain(text)
	})
	readValue(m, "remote_port", &rule.RemotePort, parseAs[PortRange])
	readValue(m, "local_port", &rule.LocalPort, parseAs[PortRange])
	readValue(m, "published", &rule.Published, parseNumber[uint16](1))
	readValue(m, "limit", &rule.Limit, parseAs[Rate])
	readValue(m, "burst", &rule.Burst, parseNumber[uint32](1))
	return rule
}
