package ovs

import (
	"slices"

	of "github.com/digitalocean/go-openvswitch/ovs"

	"github.com/holdfast-edge/holdfast/internal/model/acl"
	"github.com/holdfast-edge/holdfast/internal/model/site"
)

// ipVersion is an IP version, with the names of its fields.
type ipVersion struct {
	is, icmp, udp, tcp     literal
	source, destination    string
	dhcpClient, dhcpServer uint16
	echoReply              uint8
}

var (
	ipv4     = ipVersion{"ip", "icmp", "udp", "tcp", "nw_src", "nw_dst", acl.DHCPClientPort, acl.DHCPServerPort, 0}
	ipv6     = ipVersion{"ipv6", "icmp6", "udp6", "tcp6", "ipv6_src", "ipv6_dst", acl.DHCP6ClientPort, acl.DHCP6ServerPort, 129}
	versions = []ipVersion{ipv4, ipv6}

	multicast = field("dl_dst", "01:00:00:00:00:00/01:00:00:00:00:00")
	unicast   = field("dl_dst", "00:00:00:00:00:00/01:00:00:00:00:00")
	untagged  = of.VLANTCI(0, hasTag)
	tracked   = literal("ct_state=+trk-inv")
	invalid   = literal("ct_state=+trk+inv")
)

const (
	arp = literal("arp")
	// hasTag and tagMask are for vlan_tci, in which OVS has a bit that says that a tag is present.
	hasTag, tagMask = 0x1000, 0x1fff
	tagField        = "NXM_OF_VLAN_TCI[]"
)

func icmp6(kind uint8) matches { return matches{ipv6.icmp, field("icmp_type", kind)} }

func (v ipVersion) dhcp(from, to uint16) matches {
	return matches{v.udp, of.TransportSourcePort(from), of.TransportDestinationPort(to)}
}

// base adds the flows that are the same for all sites.
func (p *Pipeline) base() {
	// If no flow matched, OVS would send each packet to the connected OpenFlow clients.
	for _, t := range []table{
		classify, sourceCheck, prefilter, conntrack, clientNeighbour, serverNeighbour, macLookup, dropCounters, deliver, peers, logFilter,
	} {
		p.add(t, 0, nil)
	}
	p.add(arpResponder, 0, nil, prefilter.next())
	p.separateTraffic()
	p.filterUntracked()
	// There are no conntrack helpers, so only ICMP errors are related to a connection.
	p.add(conntrack, 2, matches{literal("ct_state=+trk+rel")}, bypassACLs...)
	p.add(conntrack, 1, matches{literal("ct_state=+trk")}, toACLs...)
	p.add(forward, 2, matches{receiver.is(0)})
	p.add(forward, 1, nil, roles.next())
	p.roles()
	for _, s := range sides {
		p.add(s.table, 0, nil, s.verdict(decision(acl.NoMatch)|decided|refused)...)
	}
	p.add(denied, 0, nil, dropCounters.next())
	p.add(clientACL, topPriority+1, matches{client.isNoApp()}, serverACL.next())
	p.add(serverACL, topPriority+1, matches{server.isNoApp()}, deliver.next())
}

// The action lists that pass a packet on to its receivers.
var (
	findReceiver = actions{macLookup.next(), forward.next()}
	toACLs       = slices.Concat(actions{saveArrivalTag, clientNeighbour.next(), serverNeighbour.next()}, findReceiver, actions{logFilter.next()})
	bypassACLs   = append(actions{sender.set(exempt), receiverExempt.set()}, findReceiver...)
	forwardNonIP = append(actions{nonIP.set()}, findReceiver...)
)

// filterUntracked says which of the packets that conntrack finds invalid go on to the ACLs. The others are dropped.
func (p *Pipeline) filterUntracked() {
	for _, v := range versions {
		// A fragment that was not reassembled shows no ports, and would get past a rule that drops by port number.
		whole := matches{invalid, v.is, of.IPFrag(of.IPFragFlagNo)}
		p.add(conntrack, 4, whole.and(onLocal.isUnset()), findReceiver...)
		p.add(conntrack, 4, whole.and(onLocal.isSet(), sender.isApp(), unicast, v.icmp, field("icmp_type", v.echoReply)), toACLs...)
	}
	p.add(conntrack, 3, matches{invalid})
}

// separateTraffic separates the traffic that ACLs filter from the traffic that always passes.
func (p *Pipeline) separateTraffic() {
	for _, nested := range []uint16{0x8100, 0x88a8, 0x9100} {
		p.add(prefilter, 9, matches{of.DataLinkType(nested)})
	}
	p.add(prefilter, 8, matches{field("dl_dst", "01:80:c2:00:00:00/ff:ff:ff:ff:ff:f0")})
	p.add(prefilter, 5, matches{arp}, bypassACLs...)
	for _, kind := range []uint8{site.ListenerReport, site.ListenerDone, site.RouterSolicitation, site.NeighbourSolicitation, site.NeighbourAdvertisement, site.ListenerReport2} {
		p.add(prefilter, 5, icmp6(kind), bypassACLs...)
	}
	for _, asRouter := range []uint8{site.ListenerQuery, site.RouterAdvertisement, site.Redirect} {
		p.add(prefilter, 5, icmp6(asRouter), append(actions{nonIP.set(), receiverExempt.set()}, findReceiver...)...)
	}
	for _, v := range versions {
		p.add(prefilter, 5, v.dhcp(v.dhcpServer, v.dhcpClient).and(sender.isNoApp()), bypassACLs...)
		for _, port := range []uint16{v.dhcpServer, v.dhcpClient} {
			// Only the node serves DHCP on a local network, and requests have gone to it already.
			p.add(prefilter, 4, matches{onLocal.isSet(), sender.isApp(), v.udp, of.TransportDestinationPort(port)})
		}
		p.add(prefilter, 3, v.dhcp(v.dhcpClient, v.dhcpServer), sender.set(exempt), conntrack.next())
		p.add(prefilter, 3, v.dhcp(v.dhcpServer, v.dhcpClient), receiverExempt.set(), conntrack.next())
		p.add(prefilter, 2, matches{v.is}, conntrack.next())
	}
	p.add(prefilter, 1, nil, forwardNonIP...)
}

// roles finds out which end has opened the connection, since ACLs filter every packet by its connection.
func (p *Pipeline) roles() {
	assign := func(priority int, when matches, senderIs, receiverIs register) {
		from, undecided := of.Move(sender.short(), senderIs.short()), decisions.set(0)
		p.add(roles, priority, when.and(receiverExempt.isUnset()), from, of.Move(receiver.short(), receiverIs.short()), undecided, clientACL.next())
		p.add(roles, priority, when.and(receiverExempt.isSet()), from, receiverIs.set(exempt), undecided, clientACL.next())
	}
	assign(2, matches{literal("ct_state=+trk+rpl")}, server, client)
	assign(1, nil, client, server)
}
