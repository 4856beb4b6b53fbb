package ovs

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	of "github.com/digitalocean/go-openvswitch/ovs"

	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/zedrouter/internal/site"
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
func (p *Pipeline) acl(i *site.Interface) {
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
			verdict := denied.next()
			if rule.Action == config.Allow {
				verdict = s.allowed
			}
			for _, v := range versions {
				for _, when := range s.conditions(rule, v, i.On.Type) {
					p.add(s.table, lastRule-index, own.and(when...), verdict)
				}
			}
		}
	}
}

// Denied counts the packets that ACLs have refused.
func (s *Switch) Denied() (packets uint64, err error) {
	if err := s.ofFlows.err(); err != nil {
		return 0, err
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	return s.aggregate(ctx, fmt.Sprint("table=", denied), "packet_count=")
}

// conditions returns the matches of which a connection must meet one.
func (s side) conditions(rule config.Rule, v version, on config.NetworkType) (list []matches) {
	when := matches{v.is}
	if rule.Protocol == config.ICMP {
		when = when.and(field("ct_nw_proto", uint8(v.icmpNumber)))
	} else if rule.Protocol != 0 {
		when = when.and(field("ct_nw_proto", uint8(rule.Protocol)))
	}
	remote := "ct_" + v.destination
	if s.direction == config.In {
		remote = "ct_" + v.source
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
	if rule.Protocol != config.SCTP || rule.RemotePort == (config.PortRange{}) && rule.LocalPort == (config.PortRange{}) {
		return withPorts(when.and(tracked), s.remotePort, s.localPort, rule)
	}
	// The userspace datapath tracks SCTP without its ports, so those are the packet's own.
	when = when.and(field("nw_proto", uint8(config.SCTP)))
	remotePort, localPort := strings.Replace(s.remotePort, "ct_tp", "sctp", 1), strings.Replace(s.localPort, "ct_tp", "sctp", 1)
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
		when := matches{network.is(n.Number), v.is, tracked}
		p.add(clientNeighbour, 1, when.and(field("ct_"+v.source, address)), clientIsNeighbour.set())
		p.add(serverNeighbour, 1, when.and(field("ct_"+v.destination, address)), serverIsNeighbour.set())
	}
}
