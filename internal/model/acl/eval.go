package acl

import (
	"net/netip"
	"slices"

	"github.com/holdfast-edge/holdfast/pkg/config"
)

// Kind is a set of kinds of packet.
type Kind uint8

// The kinds of packet. ACLs match a packet that belongs to no connection by its own addresses and
// ports, as if its sender were opening a connection.
const (
	Connection Kind = 1 << iota
	// Untracked is what conntrack calls invalid, such as TCP whose other direction takes another path.
	Untracked
	// EchoReply is an untracked echo reply from one app to another, as after a broadcast ping.
	EchoReply
	// Discovery is ARP and IPv6 neighbour discovery.
	Discovery
	// NonIP is any other frame, and also a router advertisement from an app.
	NonIP
)

// Role is a set of facts about the other end of a connection.
type Role uint8

// The roles.
const (
	// AppAddress means that the other end has the address of an app on the same network. AppLink means that the other end is an
	// app on the same network, whatever address it uses.
	AppAddress Role = 1 << iota
	AppLink
	// Gateway is the node's address on the network, and Node is any address of the node.
	Gateway
	Node
	// Group is a broadcast or multicast address.
	Group
	// OverlayPeer is a peer of any of the node's overlays.
	OverlayPeer
)

// Packet is the first packet of a connection, or an untracked packet, as one interface sees it.
type Packet struct {
	Kind                  Kind
	Protocol              config.Protocol
	Remote                netip.Addr
	RemoteIs              Role
	RemotePort, LocalPort uint16
	// Published is the node's port that DNAT forwarded the connection from, or zero.
	Published uint16
	// Domains lists the names in host rules that have resolved to the remote address.
	Domains []string
}

// Eval returns the term that decides on a packet.
func (l List) Eval(direction config.Direction, p Packet) (match Term) {
	for match = range l.Terms(direction) {
		if !slices.ContainsFunc(fields, func(f field) bool { return !f.matches(&match, &p) }) {
			break
		}
	}
	return match
}

// Allows reports whether the term lets packets pass, at least up to its rate limit.
func (t *Term) Allows() bool { return t.Action == config.Allow }

// Limited reports whether the term drops what exceeds a rate.
func (t *Term) Limited() bool { return t.Limit != config.Rate{} }

// Binds reports whether the term can match packets of one IP version.
func (t *Term) Binds(ipv6 bool) bool { return !t.Remote.IsValid() || t.Remote.Addr().Is6() == ipv6 }

// ProtocolIn returns the protocol number to match in one IP version, or zero for any. The word icmp stands for ICMPv6 too.
func (t *Term) ProtocolIn(ipv6 bool) config.Protocol {
	if t.Protocol == config.ICMP && ipv6 {
		return config.ICMPv6
	}
	return t.Protocol
}

// field is one part of a packet that terms match on. A term matches if all fields do.
type field struct {
	matches func(*Term, *Packet) bool
	// samples returns copies of a packet with the field set: one for each range of values that the terms treat alike.
	samples func(List, Packet, []*Term) []Packet
}

// fields lists all that terms match on. Each field depends only on the fields before it. The last one, the host name, has no samples.
var fields = []field{
	{func(t *Term, p *Packet) bool { return t.Kinds&p.Kind != 0 }, sampleKinds},
	{func(t *Term, p *Packet) bool { return !t.Remote.IsValid() || t.Remote.Contains(p.Remote) }, sampleAddresses},
	numericField(func(t *Term, p *Packet) config.PortRange { return only(uint16(t.ProtocolIn(p.Remote.Is6()))) }, func(p *Packet) *config.Protocol { return &p.Protocol }),
	numericField(func(t *Term, _ *Packet) config.PortRange { return t.RemotePort }, func(p *Packet) *uint16 { return &p.RemotePort }),
	numericField(func(t *Term, _ *Packet) config.PortRange { return t.LocalPort }, func(p *Packet) *uint16 { return &p.LocalPort }),
	numericField(func(t *Term, _ *Packet) config.PortRange { return only(t.Published) }, func(p *Packet) *uint16 { return &p.Published }),
	{func(t *Term, p *Packet) bool {
		return t.RemoteIs == 0 || t.RemoteIs&p.RemoteIs != 0 || t.hasHost(p.Remote)
	}, sampleRoles},
	{func(t *Term, p *Packet) bool { return t.Host == "" || slices.Contains(p.Domains, t.Host) }, nil},
}

func (t *Term) hasHost(address netip.Addr) bool {
	for _, addresses := range t.Hosts {
		if slices.Contains(addresses, address) {
			return true
		}
	}
	return false
}
