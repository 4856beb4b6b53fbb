package ovs

import (
	"encoding/binary"
	"fmt"
	"net/netip"

	of "github.com/digitalocean/go-openvswitch/ovs"

	"github.com/holdfast-edge/holdfast/internal/model/site"
)

// A frame keeps its VLAN tag until it is delivered. The tag register has its VLAN within the network; a provider VLAN counts as
// untagged.

var (
	saveTag    = of.Move(tagField, tag.short())
	restoreTag = of.Move(tag.short(), tagField)
)

func setTag(value int) of.Action { return of.Load(fmt.Sprintf("%#x", value), tagField) }

func tagged(vlan uint16) int { return hasTag | int(vlan) }

func asInteger(address netip.Addr) int { return int(binary.BigEndian.Uint32(address.AsSlice())) }

func (p *Pipeline) learnMAC(n *site.Network, port int, at netip.Addr) of.Action {
	then := actions{receiver.set(port)}
	if at.IsValid() {
		then = append(then, peer.set(asInteger(at)))
	}
	return p.learn(n.ID, macLookup, macTimeout, matches{
		field(network.short(), n.Number), literal(tag.bits(0, 11)), field("NXM_OF_ETH_DST[]", "NXM_OF_ETH_SRC[]"),
	}, then...)
}

// enter returns the actions for a frame that enters a switch or overlay network by a port.
func (p *Pipeline) enter(n *site.Network, port int, from netip.Addr, tagging of.Action, next table) actions {
	return actions{network.set(n.Number), sender.set(port), tagging, p.learnMAC(n, port, from), next.next()}
}

// switched adds the app ports of a switch or overlay network.
func (p *Pipeline) switched(n *site.Network) {
	if n.ForwardLLDP {
		p.add(prefilter, 9, matches{network.is(n.Number), field("dl_dst", "01:80:c2:00:00:0e"), of.DataLinkType(0x88cc)}, forwardNonIP...)
	}
	for _, i := range n.Members {
		port := appPort(i)
		from, to := matches{of.InPortMatch(port)}, matches{receiver.is(port)}
		switch {
		case i.VLAN != 0:
			p.add(classify, 1, from.and(untagged), p.enter(n, port, netip.Addr{}, tag.set(tagged(i.VLAN)), sourceCheck)...)
			p.output(n, to.and(tag.masked(tagged(i.VLAN), tagMask)), setTag(0), of.Output(port))
		case n.SingleVLAN():
			p.add(classify, 1, from.and(untagged), p.enter(n, port, netip.Addr{}, tag.set(0), sourceCheck)...)
			p.output(n, to, setTag(0), of.Output(port))
		default:
			p.add(classify, 1, from, p.enter(n, port, netip.Addr{}, saveTag, sourceCheck)...)
			p.output(n, to, restoreTag, of.Output(port))
		}
		p.watchAddresses(i)
	}
}

// watchAddresses learns the addresses that an app uses, for its status. No packet is matched against the learnt flows.
func (p *Pipeline) watchAddresses(i *site.Interface) {
	from := matches{sender.is(appPort(i))}
	own := from.and(field("dl_src", i.Allocation.MAC))
	note := func(kind uint16, into, address string) of.Action {
		return p.learn(fmt.Sprint(i.Net.ID, i.Allocation.MAC), seen, addressTimeout,
			matches{field(sender.short(), appPort(i)), field("eth_type", kind), field(into, address)}, sender.set(0))
	}
	const arpType, ipv6Type, ipv6Source = 0x0806, 0x86dd, "NXM_NX_IPV6_SRC[]"
	p.add(sourceCheck, 2, own.and(arp), note(arpType, "NXM_OF_ARP_SPA[]", "NXM_OF_ARP_SPA[]"), arpResponder.next())
	for _, kind := range []uint8{site.NeighbourSolicitation, site.NeighbourAdvertisement} {
		discovery := own.and(icmp6(kind)...).and(field("icmp_code", 0))
		p.add(sourceCheck, 3, discovery.and(field("ipv6_src", "::")), note(ipv6Type, ipv6Source, "NXM_NX_ND_TARGET[]"), prefilter.next())
		p.add(sourceCheck, 2, discovery, note(ipv6Type, ipv6Source, ipv6Source), prefilter.next())
	}
	p.add(sourceCheck, 1, from, arpResponder.next())
}

// uplink adds the flows of a switch network's uplink. They translate its provider VLAN or, if it has none, pass all VLANs
// that no other network uses.
func (p *Pipeline) uplink(n *site.Network) {
	port := uplinkPort(n)
	from, to := matches{of.InPortMatch(port)}, matches{receiver.is(port)}
	if n.VLAN != 0 {
		p.add(classify, 1, from.and(of.VLANTCI(uint16(tagged(n.VLAN)), tagMask)), p.enter(n, port, netip.Addr{}, tag.set(0), prefilter)...)
		p.output(n, to, setTag(tagged(n.VLAN)), of.Output(port))
		return
	}
	p.add(classify, 1, from, p.enter(n, port, netip.Addr{}, saveTag, prefilter)...)
	p.output(n, to, restoreTag, of.Output(port))
	for _, vlan := range n.OthersVLANs {
		p.add(classify, 2, from.and(of.VLANTCI(uint16(tagged(vlan)), tagMask)))
		p.add(deliver, 4, to.and(tag.masked(tagged(vlan), tagMask)))
	}
}
