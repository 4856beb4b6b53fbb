// Package acl is the one place that says what an interface's ACL means.
//
// [List.Terms] turns the rules of the config into ordered terms, with the implicit rules among them.
// The first term that matches a packet decides, and every packet matches some term. The nftables and OVS back ends translate
// the terms into their rules, trace evaluates them with [List.Eval], and plan compares them with [List.Narrows].
//
// A term's [ID] depends only on the rule's position in its ACL, or on which implicit rule it is.
// So it is the same on both back ends, after a restart, and whatever other interfaces there are.
package acl

import (
	"cmp"
	"iter"
	"net/netip"
	"slices"

	"github.com/holdfast-edge/holdfast/pkg/config"
)

// ID identifies a term of one interface in [IDBits] bits. For a rule of the config, the ID is the rule's position, counted from one.
type ID uint16

// IDBits is the width of an [ID].
const IDBits = 13

// The IDs of the implicit rules. They outlive a process, so add new ones at the end. There is room for 16.
const (
	// LateRule is shared by all rules of the config whose numbers are this high or higher.
	LateRule ID = 1<<IDBits - 16 + iota
	NoMatch
	PublishedPort
	GatewayDNS
	DHCP
	// ForeignDHCP keeps apps from serving DHCP where the node does.
	ForeignDHCP
	// OverlayPort keeps apps from sending VXLAN to a peer, where NAT would make it look like the node's.
	OverlayPort
	NeighbourDiscovery
	NonIPFrames
	UntrackedPackets
)

const defaultBurst = 5

// Localhost is the address on which [config.Publish.Localhost] publishes a port, and Loopback has the addresses of its clients.
var (
	Localhost = netip.AddrFrom4([4]byte{127, 0, 0, 1})
	Loopback  = netip.PrefixFrom(Localhost, 8).Masked()
)

// Term is one entry of an ACL in one direction: a rule of the config, or an implicit rule.
type Term struct {
	ID ID
	// Number is the rule's position in the config, counted from one. It is zero for an implicit rule.
	Number int
	// Shared is true of a term that is the same for all interfaces of a network. A back end enforces such a term in its base
	// rules, and does not repeat it for each interface.
	Shared bool
	// Rule has the action and the conditions. Do not read its Direction and Neighbours: [List.Terms] has already applied them.
	config.Rule
	Kinds Kind
	// RemoteIs, unless zero, requires that the other end has one of these roles or an address in Hosts.
	RemoteIs Role
	Hosts    map[string][]netip.Addr
}

// List is the ACL of one interface.
type List struct {
	Interface *config.Interface
	Network   *config.Network
	// HasRouter is true if an app on the network may use any address.
	HasRouter bool
}

func (l List) routed() bool { return l.Network.Type == config.Local }

// Terms yields, in order, the terms for connections that are opened in one direction.
func (l List) Terms(direction config.Direction) iter.Seq[Term] {
	return func(yield func(Term) bool) {
		more := true
		emit := func(t Term) { more = more && yield(t) }
		l.sharedTerms(direction, emit)
		emit(Term{ID: NonIPFrames, Kinds: NonIP, Rule: config.Rule{Action: l.NonIPAction(direction)}})
		for index, rule := range l.Interface.ACL {
			if rule.Covers(direction) {
				emit(l.termOf(index+1, rule))
			}
		}
		for _, p := range l.Interface.Publish {
			t := Term{ID: PublishedPort, Kinds: Connection, Rule: config.Rule{
				Action: config.Allow, Protocol: p.Protocol, Remote: p.Remote, Published: p.Port, LocalPort: only(p.To),
			}}
			if direction == config.In && !p.LocalhostOnly() {
				emit(t)
			}
			if t.Remote = Loopback; direction == config.In && p.Localhost && p.Remote.IsValid() {
				emit(t)
			}
		}
		emit(Term{ID: NoMatch, Kinds: Connection | Untracked | EchoReply, Rule: config.Rule{Action: config.Drop}})
	}
}

// ReadsDestination reports whether the verdict on an outbound connection can depend on its destination address or port, which
// DNAT changes.
func (l List) ReadsDestination() bool {
	return slices.ContainsFunc(l.Interface.ACL, func(r config.Rule) bool {
		return r.Covers(config.Out) && (r.Remote.Bits() > 0 || r.Host != "" || r.Neighbours || r.RemotePort != config.PortRange{})
	})
}

func (l List) termOf(number int, rule config.Rule) Term {
	t := Term{ID: ID(min(number, int(LateRule))), Number: number, Rule: rule, Kinds: Connection}
	t.Burst = cmp.Or(rule.Burst, defaultBurst)
	switch {
	case !rule.Neighbours, l.Network.Type == config.Overlay: // On an overlay everyone is a neighbour.
	case l.routed():
		t.RemoteIs, t.Hosts = AppAddress, l.Network.Hosts
	default:
		t.RemoteIs = AppLink
	}
	// The back ends generate a second form of a rule for untracked packets, so mark only the rules that can match such packets.
	matchesEcho := rule.Protocol == 0 || rule.Protocol == config.ICMP || rule.Protocol == config.ICMPv6
	matchesApps := l.HasRouter || !rule.Remote.IsValid() || rule.Remote.Overlaps(l.Network.Subnet) || rule.Remote.Overlaps(l.Network.Subnet6)
	if l.routed() && matchesEcho && matchesApps || !l.routed() && rule.Published == 0 {
		t.Kinds |= Untracked | EchoReply
	}
	return t
}

// NonIPAction returns the action for frames that are not IP. On a switch network or an overlay, only rules without
// conditions apply to such frames. 0.0.0.0/0 does not count as a condition, because EVE has no other way to allow
// everything.
func (l List) NonIPAction(direction config.Direction) config.Action {
	for _, r := range l.Interface.ACL {
		anywhere := !r.Remote.IsValid() || r.Remote.Bits() == 0 && r.Remote.Addr().Is4()
		if !r.Covers(direction) || !anywhere || r.Protocol != 0 || r.Neighbours {
			continue
		}
		if r.Limit != (config.Rate{}) {
			break
		}
		return r.Action
	}
	return config.Drop
}
