package ovs

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	of "github.com/digitalocean/go-openvswitch/ovs"

	"github.com/holdfast-edge/holdfast/internal/model/acl"
	"github.com/holdfast-edge/holdfast/internal/model/site"
	"github.com/holdfast-edge/holdfast/pkg/config"
)

// topPriority is the priority of an ACL's first rule. Each further rule has one less.
const topPriority = 60_000

func versionOf(address netip.Addr) ipVersion {
	if address.Is6() {
		return ipv6
	}
	return ipv4
}

// side is the client's or the server's side of a connection, with the table, registers and fields that its ACL uses.
type side struct {
	direction             config.Direction
	table                 table
	own, other            register
	otherIsNeighbour      flag
	remotePort, localPort string
	allowed               of.Action
	// decisionShift is the position of the side's decision in the register decisions.
	decisionShift int
	// losses is the table that counts, for each of the side's terms, what the flow log has no room for.
	losses table
}

var (
	clientSide = side{config.Out, clientACL, client, server, serverIsNeighbour, "ct_tp_dst", "ct_tp_src", serverACL.next(), 0, clientLosses}
	serverSide = side{config.In, serverACL, server, client, clientIsNeighbour, "ct_tp_src", "ct_tp_dst", deliver.next(), 16, serverLosses}
	sides      = []side{clientSide, serverSide}
)

// decision is the ID of the term that has decided on a packet, with the verdict. It is zero if the side's ACL was not asked.
type decision uint16

const (
	decided decision = 1 << (acl.IDBits + iota)
	refused
)

func decisionOf(t *acl.Term) decision {
	if t.Allows() {
		return decision(t.ID) | decided
	}
	return decision(t.ID) | decided | refused
}

func (s side) decide(d decision) of.Action {
	return of.Load(fmt.Sprintf("%#x", uint16(d)), decisions.bits(s.decisionShift, s.decisionShift+15))
}

// has matches a packet if these bits of the side's decision are as in value.
func (s side) has(bits, value decision) of.Match {
	return decisions.masked(int(value)<<s.decisionShift, uint32(bits)<<s.decisionShift)
}

// verdict returns the actions that carry out a decision.
func (s side) verdict(d decision) actions {
	if d&refused == 0 {
		return actions{s.decide(d), s.allowed}
	}
	return actions{s.decide(d), of.Move(s.own.short(), droppedBy.short()), denied.next()}
}

// acl adds an interface's ACL. It matches on conntrack's fields, not the packet's, so a changed rule applies to open connections.
func (p *Pipeline) acl(i *site.Interface) {
	p.countDrops(i)
	for _, s := range sides {
		own := matches{s.own.is(appPort(i))}
		for t := range i.Filter().Terms(s.direction) {
			if t.Kinds == acl.NonIP && t.Allows() {
				p.add(s.table, topPriority+1, own.and(nonIP.isSet()), s.allowed)
			}
			// The base flows have the other implicit rules, and nftables filters what comes through a published port.
			if t.Number == 0 || t.Published != 0 {
				continue
			}
			verdict := s.verdict(decisionOf(&t))
			for _, v := range versions {
				if !t.Binds(v == ipv6) {
					continue
				}
				list := s.conditions(&t, v)
				if t.Kinds&acl.Untracked != 0 {
					remotePort, localPort := s.portFields(t.Protocol)
					list = append(list, withPorts(s.addressConditions(&t, v, "").and(invalid), remotePort, localPort, &t)...)
				}
				for _, when := range list {
					p.add(s.table, topPriority+1-t.Number, own.and(when...), verdict...)
				}
			}
		}
	}
}

// addressConditions returns a term's matches other than ports.
// The prefix is "ct_" for the fields of the connection, and empty for those of the packet.
func (s side) addressConditions(t *acl.Term, v ipVersion, prefix string) matches {
	when := matches{v.is}
	if t.Protocol != 0 {
		when = when.and(field(prefix+"nw_proto", uint8(t.ProtocolIn(v == ipv6))))
	}
	remote := prefix + v.destination
	if s.direction == config.In {
		remote = prefix + v.source
	}
	switch {
	case t.Remote.Bits() > 0:
		when = when.and(field(remote, t.Remote))
	case t.RemoteIs == acl.AppAddress:
		when = when.and(s.otherIsNeighbour.isSet())
	case t.RemoteIs == acl.AppLink:
		when = when.and(s.other.isApp())
	}
	return when
}

// portFields returns the names of the packet's own port fields, for a packet that the client sends.
func (s side) portFields(protocol config.Protocol) (remote, local string) {
	name := map[config.Protocol]string{config.TCP: "tcp", config.UDP: "udp", config.SCTP: "sctp"}[protocol]
	return strings.Replace(s.remotePort, "ct_tp", name, 1), strings.Replace(s.localPort, "ct_tp", name, 1)
}

// conditions returns alternatives: a connection matches the term if it meets any of them.
func (s side) conditions(t *acl.Term, v ipVersion) []matches {
	when := s.addressConditions(t, v, "ct_")
	if t.Protocol != config.SCTP || t.RemotePort == (config.PortRange{}) && t.LocalPort == (config.PortRange{}) {
		return withPorts(when.and(tracked), s.remotePort, s.localPort, t)
	}
	// The userspace datapath tracks SCTP without its ports, so those are the packet's own.
	when = when.and(field("nw_proto", uint8(config.SCTP)))
	remotePort, localPort := s.portFields(config.SCTP)
	return append(withPorts(when.and(tracked+"-rpl"), remotePort, localPort, t), withPorts(when.and(tracked+"+rpl"), localPort, remotePort, t)...)
}

func withPorts(when matches, remoteField, localField string, t *acl.Term) (list []matches) {
	for _, remotePort := range portMatches(remoteField, t.RemotePort) {
		for _, localPort := range portMatches(localField, t.LocalPort) {
			list = append(list, slices.Concat(when, remotePort, localPort))
		}
	}
	return list
}

// portMatches covers a range with the fewest masks.
func portMatches(name string, ports config.PortRange) (list []matches) {
	if ports == (config.PortRange{}) {
		return []matches{nil}
	}
	for first, last := int(ports.First), int(ports.Last); first <= last; {
		size := 1
		for first%(2*size) == 0 && first+2*size-1 <= last {
			size *= 2
		}
		list, first = append(list, matches{field(name, fmt.Sprintf("%#x/%#x", first, 0x10000-size))}), first+size
	}
	return list
}

// neighbours marks the ends of a connection that are apps or hosts of a local network.
func (p *Pipeline) neighbours(n *site.Network) {
	for _, address := range n.Neighbours() {
		v := versionOf(address)
		for prefix, state := range map[string]literal{"ct_": tracked, "": invalid} {
			when := matches{network.is(n.Number), v.is, state}
			p.add(clientNeighbour, 1, when.and(field(prefix+v.source, address)), clientIsNeighbour.set())
			p.add(serverNeighbour, 1, when.and(field(prefix+v.destination, address)), serverIsNeighbour.set())
		}
	}
}

// The priorities of the two flows that count an interface's drops.
const countsToApp, countsFromApp = 1, 2

// countDrops adds flows that do not change with the interface's rules, and so keep their counters.
func (p *Pipeline) countDrops(i *site.Interface) {
	own := matches{droppedBy.is(appPort(i))}
	for priority, when := range map[int]matches{countsToApp: own, countsFromApp: own.and(sender.is(appPort(i)))} {
		p.addCounter(i, dropCounters, priority, when)
	}
}
