// Package config is holdfast's typed model of a node's config, with its readers and validation.
//
// [Read] takes holdfast's own YAML or JSON and EVE's EdgeDevConfig into one [Config], with every
// default filled in. [Accept] decides which of its objects may run. Both are pure: nothing here
// looks at a node.
package config

import (
	"net/netip"
)

// Config is everything that a node is asked to do. The order of its objects has no meaning.
type Config struct {
	Probe    Probe     `json:"probe,omitzero"`
	Ports    []Port    `json:"ports,omitempty"`
	Networks []Network `json:"networks,omitempty"`
	Apps     []App     `json:"apps,omitempty"`
	Devices  []Device  `json:"devices,omitempty"`
}

// Empty reports whether the config asks for nothing.
func (c Config) Empty() bool { return len(c.Ports)+len(c.Networks)+len(c.Apps)+len(c.Devices) == 0 }

// Kind is a kind of object.
type Kind string

// The kinds of object.
const (
	KindPort    Kind = "port"
	KindNetwork Kind = "network"
	KindApp     Kind = "app"
	KindDevice  Kind = "device"
)

// Object is what ports, networks, apps and devices have in common.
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
	Devices    []Claim     `json:"devices,omitempty"`
}

// Interface joins an app to a network.
type Interface struct {
	Name string `json:"name,omitempty"`
	// Network is the network's ID.
	Network string     `json:"network"`
	IP      netip.Addr `json:"ip,omitzero"`
	IP6     netip.Addr `json:"ip6,omitzero"`
	MAC     MAC        `json:"mac,omitzero"`
	// VLAN makes the interface an access port of a switch network. Without, it is a trunk.
	VLAN    uint16    `json:"vlan,omitempty"`
	Publish []Publish `json:"publish,omitempty"`
	ACL     []Rule    `json:"acl,omitempty"`
	// Invalid is as [Object.Invalid], for this interface alone.
	Invalid string `json:"invalid,omitempty"`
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

// ByID indexes ports, networks, apps or devices by their IDs.
func ByID[T interface{ Identity() Object }](objects []T) map[string]T {
	index := make(map[string]T, len(objects))
	for _, object := range objects {
		index[object.Identity().ID] = object
	}
	return index
}
