package config

import (
	"bytes"
	"cmp"
	"fmt"
	"io"

	"go.yaml.in/yaml/v3"
)

// Write prints a valid config as holdfast YAML that [Read] turns into the same config.
// Settings that have their default are left out.
func Write(w io.Writer, c Config) error {
	top := newFields(0)
	top.add("version", &yaml.Node{Kind: yaml.ScalarNode, Value: "1"})
	if c.Probe.URL != "" {
		top.add("probe", writeProbe(c.Probe).node)
	}
	var text bytes.Buffer
	networks, devices := shortNames(c.Networks), shortNames(c.Devices)
	err := cmp.Or(
		top.encode(&text),
		encodeEach(&text, "ports", c.Ports, writePort),
		encodeEach(&text, "networks", c.Networks, writeNetwork),
		encodeEach(&text, "apps", c.Apps, func(a App) fields { return writeApp(a, networks, devices) }),
		encodeEach(&text, "devices", c.Devices, writeDevice))
	if err == nil {
		_, err = text.WriteTo(w)
	}
	return err
}

// encodeEach encodes a list one object at a time, as the library keeps all of a document in memory, at great cost.
func encodeEach[T any](text *bytes.Buffer, key string, objects []T, write func(T) fields) error {
	for i := range objects {
		var part bytes.Buffer
		list := newFields(0)
		addEach(list, key, objects[i:i+1], write)
		if err := list.encode(&part); err != nil {
			return err
		}
		if i > 0 {
			part.Next(len(key + ":\n"))
		}
		text.Write(part.Bytes())
	}
	return nil
}

func (f fields) encode(w io.Writer) error {
	encoder := yaml.NewEncoder(w)
	encoder.SetIndent(2)
	return cmp.Or(encoder.Encode(f.node), encoder.Close())
}

// shortNames has, by ID, the name of each object that can be referred to by it.
func shortNames[T identified](objects []T) map[string]string {
	resolve, names := references("", objects), map[string]string{}
	for _, object := range objects {
		if id, _ := resolve(object.Identity().Name); id == object.Identity().ID {
			names[id] = object.Identity().Name
		}
	}
	return names
}

// fields is a mapping being written.
type fields struct{ node *yaml.Node }

func newFields(style yaml.Style) fields {
	return fields{&yaml.Node{Kind: yaml.MappingNode, Style: style}}
}

func (f fields) add(key string, value *yaml.Node) {
	f.node.Content = append(f.node.Content, scalar(key), value)
}

// nest adds a mapping that is written on one line.
func (f fields) nest(key string) fields {
	inner := newFields(yaml.FlowStyle)
	f.add(key, inner.node)
	return inner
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

func writeApp(a App, networkNames, deviceNames map[string]string) fields {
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
		addSet(f, "ip6", i.IP6)
		addMAC(f, i.MAC)
		addSet(f, "vlan", i.VLAN)
		addEach(f, "publish", i.Publish, writePublish)
		addEach(f, "acl", i.ACL, writeRule)
		return f
	})
	addEach(f, "devices", a.Devices, func(c Claim) fields {
		f := newFields(yaml.FlowStyle)
		addSet(f, "device", cmp.Or(deviceNames[c.Device], c.Device))
		f.add("vf", scalar(c.VF))
		addMAC(f, c.MAC)
		addSet(f, "vlan", c.VLAN)
		return f
	})
	return f
}

func addOptional[T comparable](f fields, key string, value *T) {
	if value != nil {
		f.add(key, scalar(*value))
	}
}

func writeDevice(d Device) fields {
	f := writeObject(d.Object)
	f.add("pci", &yaml.Node{Kind: yaml.ScalarNode, Style: yaml.DoubleQuotedStyle, Value: d.PCI})
	addSet(f, "driver", d.Driver)
	addOptional(f, "vfs", d.VFs)
	addSet(f, "vf_driver", d.VFDriver)
	addSet(f, "pf_bb_config", d.PFBBConfig)
	addSet(f, "pf_bb_config_text", d.PFBBConfigText)
	addSet(f, "pf_bb_fft_table", d.PFBBFFTTable)
	addSet(f, "token_file", d.TokenFile)
	addSet(f, "mode", d.Mode)
	addEach(f, "vf", d.VF, func(vf VF) fields {
		f := newFields(yaml.FlowStyle)
		f.add("index", scalar(vf.Index))
		addSet(f, "driver", vf.Driver)
		addMAC(f, vf.MAC)
		addOptional(f, "vlan", vf.VLAN)
		addOptional(f, "trust", vf.Trust)
		addOptional(f, "spoofchk", vf.SpoofCheck)
		addOptional(f, "qos", vf.QoS)
		addSet(f, "min_tx_rate", vf.MinTxRate)
		addSet(f, "max_tx_rate", vf.MaxTxRate)
		addSet(f, "link_state", vf.LinkState)
		addSet(f, "mtu", vf.MTU)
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
