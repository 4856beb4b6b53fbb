package config

import (
	"fmt"
	"io"
	"maps"
	"slices"

	"go.yaml.in/yaml/v3"
)

// Write prints a valid config as holdfast YAML that [Read] turns into the same config.
// Settings that have their default are left out.
func Write(w io.Writer, c Config) error {
	top := newFields(0)
	top.add("version", &yaml.Node{Kind: yaml.ScalarNode, Value: "1"})
	addEach(top, "ports", c.Ports, writePort)
	addEach(top, "networks", c.Networks, writeNetwork)

	resolve, names := networkReferences(c.Networks), map[string]string{}
	for _, n := range c.Networks {
		if id, _ := resolve(n.Name); id == n.ID {
			names[n.ID] = n.Name
		}
	}
	addEach(top, "apps", c.Apps, func(a App) fields { return writeApp(a, names) })

	encoder := yaml.NewEncoder(w)
	encoder.SetIndent(2)
	if err := encoder.Encode(top.node); err != nil {
		return err
	}
	return encoder.Close()
}

// fields is a mapping being written.
type fields struct{ node *yaml.Node }

func newFields(style yaml.Style) fields {
	return fields{&yaml.Node{Kind: yaml.MappingNode, Style: style}}
}

func (f fields) add(key string, value *yaml.Node) {
	f.node.Content = append(f.node.Content, scalar(key), value)
}

func scalar[T comparable](value T) *yaml.Node {
	node := &yaml.Node{Kind: yaml.ScalarNode, Value: fmt.Sprint(value)}
	if _, isText := any(value).(string); isText {
		node.Tag = "!!str" // Has a name such as "null" quoted.
	}
	return node
}

func addUnless[T comparable](f fields, key string, value, usual T) {
	if value != usual {
		f.add(key, scalar(value))
	}
}

func addSet[T comparable](f fields, key string, value T) { addUnless(f, key, value, *new(T)) }

func addList[T comparable](f fields, key string, values []T) {
	list := &yaml.Node{Kind: yaml.SequenceNode, Style: yaml.FlowStyle}
	for _, value := range values {
		list.Content = append(list.Content, scalar(value))
	}
	if len(values) > 0 {
		f.add(key, list)
	}
}

func addEach[T any](f fields, key string, values []T, write func(T) fields) {
	list := &yaml.Node{Kind: yaml.SequenceNode}
	for _, value := range values {
		list.Content = append(list.Content, write(value).node)
	}
	if len(values) > 0 {
		f.add(key, list)
	}
}

func writeObject(o Object) fields {
	f := newFields(0)
	addSet(f, "name", o.Name)
	addUnless(f, "id", o.ID, o.Name)
	return f
}

func writePort(p Port) fields {
	f := writeObject(p.Object)
	addUnless(f, "interface", p.Interface, p.Name)
	addSet(f, "management", p.Management)
	addUnless(f, "managed", !p.Unmanaged, true)
	addSet(f, "dhcp", p.DHCP)
	addSet(f, "cost", p.Cost)
	addList(f, "labels", p.Labels)
	addList(f, "addresses", p.Addresses)
	addSet(f, "gateway", p.Gateway)
	addList(f, "dns", p.DNS)
	addList(f, "ntp", p.NTP)
	addSet(f, "mtu", p.MTU)
	return f
}

func writeNetwork(n Network) fields {
	f := writeObject(n.Object)
	addUnless(f, "type", n.Type, Local)
	addUnless(f, "backend", n.Backend, Linux)
	addUnless(f, "active", !n.Inactive, true)
	addSet(f, "port", n.Port)
	addSet(f, "subnet", n.Subnet)
	addUnless(f, "gateway", n.Gateway, n.Usable().First)
	addSet(f, "pool", n.Pool)
	addSet(f, "domain", n.Domain)
	addList(f, "dns", n.DNS)
	addList(f, "ntp", n.NTP)
	addSet(f, "mtu", n.MTU)
	if len(n.Hosts) > 0 {
		hosts := newFields(0)
		for _, name := range slices.Sorted(maps.Keys(n.Hosts)) {
			addList(hosts, name, n.Hosts[name])
		}
		f.add("hosts", hosts.node)
	}
	return f
}

func writeApp(a App, networkNames map[string]string) fields {
	f := writeObject(a.Object)
	addUnless(f, "attach", a.Attach, AttachNetns)
	addSet(f, "netns", a.Netns)
	addUnless(f, "active", !a.Inactive, true)
	addEach(f, "interfaces", a.Interfaces, func(i Interface) fields {
		f := newFields(0)
		if name, unique := networkNames[i.Network]; unique {
			i.Network = name
		}
		addSet(f, "network", i.Network)
		addSet(f, "name", i.Name)
		addSet(f, "ip", i.IP)
		if i.MAC != (MAC{}) {
			f.add("mac", &yaml.Node{Kind: yaml.ScalarNode, Style: yaml.DoubleQuotedStyle, Value: i.MAC.String()})
		}
		addEach(f, "publish", i.Publish, writePublish)
		addEach(f, "acl", i.ACL, writeRule)
		return f
	})
	return f
}

func writePublish(p Publish) fields {
	f := newFields(yaml.FlowStyle)
	addSet(f, "protocol", p.Protocol)
	addSet(f, "port", p.Port)
	addSet(f, "to", p.To)
	addSet(f, "via", p.Via)
	addSet(f, "remote", p.Remote)
	return f
}

func writeRule(r Rule) fields {
	f := newFields(yaml.FlowStyle)
	addSet(f, "action", r.Action)
	addUnless(f, "direction", r.Direction, Both)
	addSet(f, "protocol", r.Protocol)
	addSet(f, "remote", r.Remote)
	if r.Neighbours {
		addSet(f, "remote", "neighbours")
	}
	addSet(f, "host", r.Host)
	addSet(f, "remote_port", r.RemotePort)
	addSet(f, "local_port", r.LocalPort)
	addSet(f, "published", r.Published)
	addSet(f, "limit", r.Limit)
	addSet(f, "burst", r.Burst)
	return f
}

// String returns the rule as it is written in a config.
func (r Rule) String() string {
	text, _ := yaml.Marshal(writeRule(r).node)
	return string(text[:len(text)-1])
}
