// Package config is holdfast's typed model of a node's config, with its readers and validation.
//
// [Read] takes holdfast's own YAML or JSON and EVE's EdgeDevConfig into one [Config], with every
// default filled in. [Accept] decides which of its objects may run. Both are pure: nothing here
// looks at a node.
package config

import (
	"net/netip"
	"slices"
)

// Config is everything that a node is asked to do. The order of its objects has no meaning.
type Config struct {
	Ports    []Port    `json:"ports,omitempty"`
	Networks []Network `json:"networks,omitempty"`
	Apps     []App     `json:"apps,omitempty"`
}

// Empty reports whether the config asks for nothing.
func (c Config) Empty() bool { return len(c.Ports)+len(c.Networks)+len(c.Apps) == 0 }

// Kind is a kind of object.
type Kind string

// The kinds of object.
const (
	KindPort    Kind = "port"
	KindNetwork Kind = "network"
	KindApp     Kind = "app"
)

// Object is what ports, networks and apps have in common.
type Object struct {
	// ID is the object's identity: under another ID it is another object.
	ID   string `json:"id"`
	Name string `json:"name"`
	// Invalid is why the object could not be read whole. Such an object is never used, but it
	// is still present, which is not the same as deleted.
	Invalid string `json:"invalid,omitempty"`
}

// Identity returns the object itself, for code that handles any kind.
func (o Object) Identity() Object { return o }

// Port is one of the node's own network interfaces.
type Port struct {
	Object
	Interface  string `json:"interface"`
	Management bool   `json:"management,omitempty"`
	// Unmanaged leaves the interface to another program.
	Unmanaged bool           `json:"unmanaged,omitempty"`
	DHCP      bool           `json:"dhcp,omitempty"`
	Cost      uint8          `json:"cost,omitempty"`
	Labels    []string       `json:"labels,omitempty"`
	Addresses []netip.Prefix `json:"addresses,omitempty"`
	Gateway   netip.Addr     `json:"gateway,omitzero"`
	DNS       []netip.Addr   `json:"dns,omitempty"`
	NTP       []string       `json:"ntp,omitempty"`
	MTU       uint16         `json:"mtu,omitempty"`
}

// Matches reports whether selector is the port's name or one of its labels, implied or given.
func (p Port) Matches(selector string) bool {
	switch selector {
	case p.Name, "all":
		return true
	case "uplink":
		return p.Management
	case "freeuplink":
		return p.Management && p.Cost == 0
	}
	return slices.Contains(p.Labels, selector)
}

// SelectPorts returns the ports that a name or label stands for.
func (c Config) SelectPorts(selector string) []Port {
	var ports []Port
	for _, port := range c.Ports {
		if selector != "" && port.Matches(selector) {
			ports = append(ports, port)
		}
	}
	return ports
}

// NetworkType says what a network gives its apps.
type NetworkType string

// Local is a bridge with DHCP, DNS and NAT.
const Local NetworkType = "local"

// Backend says what carries a network.
type Backend string

// Linux is a kernel bridge with nftables.
const Linux Backend = "linux"

// Network is a network for apps.
type Network struct {
	Object
	Type     NetworkType `json:"type"`
	Backend  Backend     `json:"backend"`
	Inactive bool        `json:"inactive,omitempty"`
	// Port is a port's name or label. Without one the network is isolated.
	Port    string       `json:"port,omitempty"`
	Subnet  netip.Prefix `json:"subnet,omitzero"`
	Gateway netip.Addr   `json:"gateway,omitzero"`
	// Pool is zero where apps may be given any address of the subnet.
	Pool   AddressRange            `json:"pool,omitzero"`
	Domain string                  `json:"domain,omitempty"`
	DNS    []netip.Addr            `json:"dns,omitempty"`
	NTP    []netip.Addr            `json:"ntp,omitempty"`
	MTU    uint16                  `json:"mtu,omitempty"`
	Hosts  map[string][]netip.Addr `json:"hosts,omitempty"`
}

// Usable returns the subnet's addresses, without its first and last.
func (n Network) Usable() AddressRange {
	first := n.Subnet.Masked().Addr()
	last := first.AsSlice()
	for bit := n.Subnet.Bits(); bit >= 0 && bit < first.BitLen(); bit++ {
		last[bit/8] |= 0x80 >> (bit % 8)
	}
	broadcast, _ := netip.AddrFromSlice(last)
	return AddressRange{First: first.Next(), Last: broadcast.Prev()}
}

// Allocatable returns the range from which apps without an address of their own get one.
func (n Network) Allocatable() AddressRange {
	if n.Pool != (AddressRange{}) {
		return n.Pool
	}
	return n.Usable()
}

// Attachment says what an app's interfaces are.
type Attachment string

// The ways to attach an app.
const (
	// AttachNetns gives a network namespace eth0, eth1 and so on, set up.
	AttachNetns Attachment = "netns"
	// AttachTap gives a VM a tap device for each interface.
	AttachTap Attachment = "tap"
)

// App is a container or VM, as far as its networking goes.
type App struct {
	Object
	Attach Attachment `json:"attach"`
	// Netns is the path of another program's namespace, to use in place of a new one.
	Netns      string      `json:"netns,omitempty"`
	Inactive   bool        `json:"inactive,omitempty"`
	Interfaces []Interface `json:"interfaces,omitempty"`
}

// Equal reports whether two apps are the same in every setting.
func (a App) Equal(o App) bool {
	return a.Object == o.Object && a.Attach == o.Attach && a.Netns == o.Netns && a.Inactive == o.Inactive &&
		slices.EqualFunc(a.Interfaces, o.Interfaces, Interface.Equal)
}

// Interface joins an app to a network.
type Interface struct {
	Name string `json:"name,omitempty"`
	// Network is the network's ID.
	Network string     `json:"network"`
	IP      netip.Addr `json:"ip,omitzero"`
	MAC     MAC        `json:"mac,omitzero"`
	Publish []Publish  `json:"publish,omitempty"`
	ACL     []Rule     `json:"acl,omitempty"`
	// Invalid is as [Object.Invalid], for this interface alone.
	Invalid string `json:"invalid,omitempty"`
}

// Equal reports whether two interfaces are the same in every setting.
func (i Interface) Equal(o Interface) bool {
	return i.Name == o.Name && i.Network == o.Network && i.IP == o.IP && i.MAC == o.MAC &&
		i.Invalid == o.Invalid && slices.Equal(i.Publish, o.Publish) && slices.Equal(i.ACL, o.ACL)
}

// Publish forwards a TCP or UDP port of the node's own addresses to an app.
type Publish struct {
	Protocol Protocol `json:"protocol"`
	Port     uint16   `json:"port"`
	To       uint16   `json:"to"`
	// Via narrows the network's ports to a name or label.
	Via    string       `json:"via,omitempty"`
	Remote netip.Prefix `json:"remote,omitzero"`
}

// Action is what a rule does with a connection.
type Action string

// The actions.
const (
	Allow Action = "allow"
	Drop  Action = "drop"
)

// Direction says who opens a connection.
type Direction string

// The directions, as seen from the app.
const (
	Both Direction = "both"
	In   Direction = "in"
	Out  Direction = "out"
)

// Rule is one line of an ACL. It matches a connection that meets all of its non-zero conditions.
type Rule struct {
	Action     Action       `json:"action"`
	Direction  Direction    `json:"direction"`
	Protocol   Protocol     `json:"protocol,omitempty"`
	Remote     netip.Prefix `json:"remote,omitzero"`
	Neighbours bool         `json:"neighbours,omitempty"`
	Host       string       `json:"host,omitempty"`
	RemotePort PortRange    `json:"remote_port,omitzero"`
	LocalPort  PortRange    `json:"local_port,omitzero"`
	// Published matches connections that came in through this published port of the node.
	Published uint16 `json:"published,omitempty"`
	Limit     Rate   `json:"limit,omitzero"`
	Burst     uint32 `json:"burst,omitempty"`
}

// Covers reports whether the rule is for connections opened in that direction.
func (r Rule) Covers(d Direction) bool {
	return (r.Direction == Both || r.Direction == d) && (r.Published == 0 || d == In)
}
