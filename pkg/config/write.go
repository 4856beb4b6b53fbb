package config

import (
	"fmt"
	"io"
	"maps"
	"math"
	"slices"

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

func writeProbe(p Probe) fields {
	f := newFields(0)
	addSet(f, "url", p.URL)
	addSet(f, "ca", p.CA)
	addUnless(f, "timeout", p.Timeout, defaultProbeTimeout)
	addUnless(f, "retry", p.Retry, defaultProbeRetry)
	return f
}

func addMAC(f fields, mac MAC) {
	if mac != (MAC{}) {
		f.add("mac", &yaml.Node{Kind: yaml.ScalarNode, Style: yaml.DoubleQuotedStyle, Value: mac.String()})
	}
}

func writePort(p Port) fields {
	f := writeObject(p.Object)
	if p.Interface != p.Name {
		addSet(f, "interface", p.Interface)
	}
	addMAC(f, p.MAC)
	addSet(f, "pci", p.PCI)
	if p.Bond != nil {
		f.add("bond", writeBond(*p.Bond).node)
	}
	if p.VLAN != nil {
		vlan := f.nest("vlan")
		addSet(vlan, "parent", p.VLAN.Parent)
		addSet(vlan, "id", p.VLAN.ID)
	}
	addSet(f, "management", p.Management)
	addUnless(f, "managed", !p.Unmanaged, true)
	addSet(f, "dhcp", p.DHCP)
	addSet(f, "slaac", p.SLAAC)
	addSet(f, "cost", p.Cost)
	addList(f, "labels", p.Labels)
	addList(f, "addresses", p.Addresses)
	addSet(f, "gateway", p.Gateway)
	addSet(f, "gateway6", p.Gateway6)
	addList(f, "dns", p.DNS)
	addList(f, "ntp", p.NTP)
	addSet(f, "mtu", p.MTU)
	if p.Proxy != nil {
		proxy := newFields(0)
		addSet(proxy, "http", p.Proxy.HTTP)
		addSet(proxy, "https", p.Proxy.HTTPS)
		addList(proxy, "except", p.Proxy.Except)
		addSet(proxy, "ca", p.Proxy.CA)
		f.add("proxy", proxy.node)
	}
	return f
}

func writeBond(b Bond) fields {
	f := newFields(0)
	addSet(f, "mode", b.Mode)
	addList(f, "members", b.Members)
	if b.ARP.Interval != 0 {
		arp := f.nest("arp")
		addSet(arp, "interval", b.ARP.Interval)
		addList(arp, "targets", b.ARP.Targets)
	} else if b.MII != (MIIMonitor{Interval: defaultMIIInterval}) {
		mii := f.nest("mii")
		addSet(mii, "interval", b.MII.Interval)
		addSet(mii, "up_delay", b.MII.UpDelay)
		addSet(mii, "down_delay", b.MII.DownDelay)
	}
	if b.FastLACP {
		addSet(f, "lacp_rate", "fast")
	}
	return f
}

func writeNetwork(n Network) fields {
	f := writeObject(n.Object)
	addUnless(f, "type", n.Type, Local)
	addUnless(f, "backend", n.Backend, Linux)
	addUnless(f, "active", !n.Inactive, true)
	addSet(f, "port", n.Port)
	addSet(f, "subnet", n.Subnet)
	addUnless(f, "gateway", n.Gateway, n.usualGateway())
	addSet(f, "pool", n.Pool)
	addSet(f, "subnet6", n.Subnet6)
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
	addEach(f, "routes", n.Routes, writeRoute)
	addSet(f, "propagate_routes", n.PropagateRoutes)
	addSet(f, "vlan", n.VLAN)
	addEach(f, "access_ports", n.AccessPorts, func(a AccessPort) fields {
		f := newFields(yaml.FlowStyle)
		addSet(f, "port", a.Port)
		addSet(f, "vlan", a.VLAN)
		return f
	})
	if len(n.BPDUGuard) > 0 {
		addList(f.nest("stp"), "bpdu_guard", n.BPDUGuard)
	}
	addSet(f, "forward_lldp", n.ForwardLLDP)
	return f
}

func writeRoute(r Route) fields {
	f := newFields(yaml.FlowStyle)
	addSet(f, "to", r.To)
	addSet(f, "via", r.Via)
	addSet(f, "port", r.Port)
	addSet(f, "prefer_lower_cost", r.PreferLowerCost)
	if r.Probe != (RouteProbe{}) {
		probe := f.nest("probe")
		if addSet(probe, "gateway", r.Probe.Gateway); r.Probe.Gateway {
			addUnless(probe, "max_cost", r.Probe.MaxCost, math.MaxUint8)
		}
		addSet(probe, "tcp", r.Probe.TCP)
		addSet(probe, "icmp", r.Probe.ICMP)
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
		addSet(f, "ip6", i.IP6)
		addMAC(f, i.MAC)
		addSet(f, "vlan", i.VLAN)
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
