package config

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"
)

// Attachment says how an app is connected: through a network namespace, or through tap devices.
type Attachment string

// The ways to attach an app.
const (
	// AttachNetns gives the app a network namespace in which eth0, eth1 and so on are configured.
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
	Inactive   bool        `json:"inactive,omitempty" key:"active"`
	Interfaces []Interface `json:"interfaces,omitempty"`
	Devices    []Claim     `json:"devices,omitempty"`
}

// maxTapQueues is the kernel's limit.
const maxTapQueues = 256

// Interface joins an app to a network.
type Interface struct {
	Name string `json:"name,omitempty"`
	// Network is the network's ID.
	Network string     `json:"network"`
	IP      netip.Addr `json:"ip,omitzero"`
	IP6     netip.Addr `json:"ip6,omitzero"`
	MAC     MAC        `json:"mac,omitzero"`
	// VLAN makes the interface an access port of a switch network. With zero, the interface is a trunk.
	VLAN    uint16    `json:"vlan,omitempty"`
	Publish []Publish `json:"publish,omitempty"`
	ACL     []Rule    `json:"acl,omitempty"`
	// Queues is the number of queues that a VM opens on the interface's tap. Zero means one.
	Queues uint16 `json:"queues,omitempty" feature:"queues"`
	// Invalid is like [Object.Invalid], for this interface alone.
	Invalid string `json:"invalid,omitempty"`
}

// Publish is port forwarding (DNAT) from a TCP, UDP or SCTP port of the node's own addresses to an app.
type Publish struct {
	Protocol Protocol `json:"protocol"`
	Port     uint16   `json:"port"`
	To       uint16   `json:"to"`
	// Via is a port's name or label. If it is set, traffic is forwarded only from the network's ports that match it.
	Via    string       `json:"via,omitempty"`
	Remote netip.Prefix `json:"remote,omitzero"`
	// Localhost also forwards the node's own connections to 127.0.0.1, whatever Via and Remote say.
	Localhost bool `json:"localhost,omitempty" feature:"localhost"`
}

// LocalhostOnly reports whether the port is published on 127.0.0.1 and nowhere else, which a Remote in 127.0.0.0/8 asks for. A release
// that ignores Localhost forwards such a port for no client, as no packet from that range arrives on a port.
func (p Publish) LocalhostOnly() bool {
	return p.Localhost && p.Remote.Addr().Is4() && p.Remote.Addr().IsLoopback()
}

func (a *App) keys(m *mapping, networks, devices resolver) {
	if !m.writing() && strings.HasPrefix(a.ID, "cni:") {
		m.fail("", 0, `an id that begins with "cni:" is a container's`)
	}
	defaultKey(m, "attach", &a.Attach, parseWord(AttachNetns, AttachTap), AttachNetns)
	valueKey(m, "netns", &a.Netns, parseText)
	negatedKey(m, "active", &a.Inactive)
	itemsKey(m, "interfaces", block, &a.Interfaces, func(i *Interface, m *mapping) { i.keys(m, networks) })
	itemsKey(m, "devices", oneLine, &a.Devices, func(c *Claim, m *mapping) { c.keys(m, devices) })
}

func (i *Interface) keys(m *mapping, networks resolver) {
	referenceKey(m, "network", &i.Network, networks)
	valueKey(m, "name", &i.Name, parseName)
	valueKey(m, "ip", &i.IP, parseAddress)
	valueKey(m, "ip6", &i.IP6, parseAddress)
	valueKey(m, "mac", &i.MAC, parseMAC)
	valueKey(m, "vlan", &i.VLAN, parseVLAN(firstAccessVLAN))
	valueKey(m, "queues", &i.Queues, parseBetween[uint16](1, maxTapQueues, "number of queues"))
	itemsKey(m, "publish", oneLine, &i.Publish, (*Publish).keys)
	itemsKey(m, "acl", oneLine, &i.ACL, (*Rule).keys)
	if m.close(); !m.writing() && len(*m.problems) > m.firstProblem {
		i.Invalid = (*m.problems)[m.firstProblem].Reason()
	}
}

func (p *Publish) keys(m *mapping) {
	p.Protocol = cmp.Or(p.Protocol, TCP)
	valueKey(m, "protocol", &p.Protocol, parseAs[Protocol])
	valueKey(m, "port", &p.Port, parseNumber[uint16](1))
	p.To = cmp.Or(p.To, p.Port)
	valueKey(m, "to", &p.To, parseNumber[uint16](1))
	valueKey(m, "via", &p.Via, parseText)
	valueKey(m, "remote", &p.Remote, parseRemote)
	valueKey(m, "localhost", &p.Localhost, parseBool)
}

// MultiQueue reports whether the interface needs a multiqueue tap.
func (i Interface) MultiQueue() bool { return i.Queues > 1 }

// Equal reports whether two apps are the same in every setting.
func (a App) Equal(o App) bool {
	return a.Object == o.Object && a.Attach == o.Attach && a.Netns == o.Netns && a.Inactive == o.Inactive &&
		sameList(a.Devices, o.Devices) && slices.EqualFunc(a.Interfaces, o.Interfaces, Interface.Equal)
}

// Equal reports whether two interfaces are the same in every setting.
func (i Interface) Equal(o Interface) bool {
	return i.Name == o.Name && i.Network == o.Network && i.IP == o.IP && i.IP6 == o.IP6 && i.MAC == o.MAC && i.VLAN == o.VLAN &&
		i.Queues == o.Queues && i.Invalid == o.Invalid && sameList(i.Publish, o.Publish) && sameList(i.ACL, o.ACL)
}
