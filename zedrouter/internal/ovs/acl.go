package ovs

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	of "github.com/digitalocean/go-openvswitch/ovs"

	"github.com/holdfast-edge/holdfast/internal/model/site"
	"github.com/holdfast-edge/holdfast/pkg/config"
)

// lastRule is the highest priority that a rule has. The first rule has it.
const lastRule = 60_000

func versionOf(address netip.Addr) version {
	if address.Is6() {
		return ipv6
	}
	return ipv4
}

// side is an app's part in a connection.
type side struct {
	direction             config.Direction
	table                 table
	own, other            register
	otherIsNeighbour      flag
	remotePort, localPort string
	allowed               of.Action
}

var sides = []side{
	{config.Out, clientACL, client, server, serverIsNeighbour, "ct_tp_dst", "ct_tp_src", serverACL.next()},
	{config.In, serverACL, server, client, clientIsNeighbour, "ct_tp_src", "ct_tp_dst", deliver.next()},
}

// acl matches on the connection, not the packet, so that a changed rule binds open connections.
func (p *Pipeline) acl(i *site.Interface, hasRouter bool) {
	p.countDrops(i)
	for _, s := range sides {
		own := matches{s.own.is(appPort(i))}
		if site.AllowsPlainFrames(i.ACL, s.direction) {
			p.add(s.table, lastRule+1, own.and(plain.isSet()), s.allowed)
		}
		for index, rule := range i.ACL {
			// What comes through a published port is judged where it is translated.
			if !rule.Covers(s.direction) || rule.Published != 0 {
				continue
			}
			verdict := s.deny()
			if rule.Action == config.Allow {
				verdict = actions{s.allowed}
			}
			for _, v := range versions {
				list := s.conditions(rule, v, i.Net.Type)
				if i.Net.CanMatchStray(rule, hasRouter) {
					list = append(list, s.strayConditions(rule, v, i.Net.Type)...)
				}
				for _, when := range list {
					p.add(s.table, lastRule-index, own.and(when...), verdict...)
				}
			}
		}
	}
}

// addressConditions returns a rule's matches other than ports, or nil if it is for the other IP version.
// The prefix is "ct_" for the fields of the connection, and empty for those of the packet.
func (s side) addressConditions(rule config.Rule, v version, on config.NetworkType, prefix string) matches {
	when := matches{v.is}
	if rule.Protocol == config.ICMP {
		when = when.and(field(prefix+"nw_proto", uint8(v.icmpNumber)))
	} else if rule.Protocol != 0 {
		when = when.and(field(prefix+"nw_proto", uint8(rule.Protocol)))
	}
	remote := prefix + v.destination
	if s.direction == config.In {
		remote = prefix + v.source
	}
	switch {
	case rule.Remote.IsValid() && versionOf(rule.Remote.Addr()) != v:
		return nil
	case rule.Remote.Bits() > 0:
		when = when.and(field(remote, rule.Remote))
	case rule.Neighbours && on == config.Local:
		when = when.and(s.otherIsNeighbour.isSet())
	case rule.Neighbours && on == config.Switch:
		when = when.and(s.other.isApp())
	}
	return when
}

// portFields returns the names of the packet's own ports, for one that the client sends.
func (s side) portFields(protocol config.Protocol) (remote, local string) {
	name := map[config.Protocol]string{config.TCP: "tcp", config.UDP: "udp", config.SCTP: "sctp"}[protocol]
	return strings.Replace(s.remotePort, "ct_tp", name, 1), strings.Replace(s.localPort, "ct_tp", name, 1)
}

// strayConditions returns the matches of which a packet that is part of no connection must meet one.
func (s side) strayConditions(rule config.Rule, v version, on config.NetworkType) []matches {
	when := s.addressConditions(rule, v, on, "")
	if when == nil {
		return nil
	}
	remotePort, localPort := s.portFields(rule.Protocol)
	return withPorts(when.and(stray), remotePort, localPort, rule)
}

// conditions returns the matches of which a connection must meet one.
func (s side) conditions(rule config.Rule, v version, on config.NetworkType) []matches {
	when := s.addressConditions(rule, v, on, "ct_")
	if when == nil {
		return nil
	}
	if rule.Protocol != config.SCTP || rule.RemotePort == (config.PortRange{}) && rule.LocalPort == (config.PortRange{}) {
		return withPorts(when.and(tracked), s.remotePort, s.localPort, rule)
	}
	// The userspace datapath tracks SCTP without its ports, so those are the packet's own.
	when = when.and(field("nw_proto", uint8(config.SCTP)))
	remotePort, localPort := s.portFields(config.SCTP)
	return append(withPorts(when.and(tracked+"-rpl"), remotePort, localPort, rule), withPorts(when.and(tracked+"+rpl"), localPort, remotePort, rule)...)
}

func withPorts(when matches, remoteField, localField string, rule config.Rule) (list []matches) {
	for _, remotePort := range portMatches(remoteField, rule.RemotePort) {
		for _, localPort := range portMatches(localField, rule.LocalPort) {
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
		for prefix, state := range map[string]word{"ct_": tracked, "": stray} {
			when := matches{network.is(n.Number), v.is, state}
			p.add(clientNeighbour, 1, when.and(field(prefix+v.source, address)), clientIsNeighbour.set())
			p.add(serverNeighbour, 1, when.and(field(prefix+v.destination, address)), serverIsNeighbour.set())
		}
	}
}
