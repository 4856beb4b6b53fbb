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
	keepTag = of.Move(tagField, tag.short())
	giveTag = of.Move(tag.short(), tagField)
)

func setTag(value int) of.Action { return of.Load(fmt.Sprintf("%#x", value), tagField) }

func tagged(vlan uint16) int { return hasTag | int(vlan) }

func number(address netip.Addr) int { return int(binary.BigEndian.Uint32(address.AsSlice())) }

func (p *Pipeline) learnMAC(n *site.Network, port int, at netip.Addr) of.Action {
	then := actions{receiver.set(port)}
	if at.IsValid() {
		then = append(then, peer.set(number(at)))
	}
	return p.learn(n.ID, macs, macTimeout, matches{
		field(network.short(), n.Number), word(tag.bits(0, 11)), field("NXM_OF_ETH_DST[]", "NXM_OF_ETH_SRC[]"),
	}, then...)
}

// enter returns the actions for a frame that enters a switch or overlay network by a port.
func (p *Pipeline) enter(n *site.Network, port int, from netip.Addr, tagging of.Action, next table) actions {
	return actions{network.set(n.Number), sender.set(port), tagging, p.learnMAC(n, port, from), next.next()}
}

func (p *Pipeline) switched(n *site.Network) {
	if n.ForwardLLDP {
		p.add(sort, 9, matches{network.is(n.Number), field("dl_dst", "01:80:c2:00:00:0e"), of.DataLinkType(0x88cc)}, append(actions{plain.set()}, lookUp...)...)
	}
	for _, i := range n.Members {
		port := appPort(i)
		from, to := matches{of.InPortMatch(port)}, matches{receiver.is(port)}
		switch {
		case i.VLAN != 0:
			p.add(classify, 1, from.and(untagged), p.enter(n, port, netip.Addr{}, tag.set(tagged(i.VLAN)), guard)...)
			p.output(n, to.and(tag.masked(tagged(i.VLAN), tagMask)), setTag(0), of.Output(port))
		case n.SingleVLAN():
			p.add(classify, 1, from.and(untagged), p.enter(n, port, netip.Addr{}, tag.set(0), guard)...)
			p.output(n, to, setTag(0), of.Output(port))
		default:
			p.add(classify, 1, from, p.enter(n, port, netip.Addr{}, keepTag, guard)...)
			p.output(n, to, giveTag, of.Output(port))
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
	p.add(guard, 2, own.and(arp), note(arpType, "NXM_OF_ARP_SPA[]", "NXM_OF_ARP_SPA[]"), answer.next())
	for _, kind := range []uint8{site.NeighbourSolicitation, site.NeighbourAdvertisement} {
		discovery := own.and(icmp6(kind)...).and(field("icmp_code", 0))
		p.add(guard, 3, discovery.and(field("ipv6_src", "::")), note(ipv6Type, ipv6Source, "NXM_NX_ND_TARGET[]"), sort.next())
		p.add(guard, 2, discovery, note(ipv6Type, ipv6Source, ipv6Source), sort.next())
	}
	p.add(guard, 1, from, answer.next())
}

// uplink translates a provider VLAN, or else passes all VLANs that are no other network's.
func (p *Pipeline) uplink(n *site.Network) {
	port := uplinkPort(n)
	from, to := matches{of.InPortMatch(port)}, matches{receiver.is(port)}
	switch {
	case n.Port == "":
	case n.VLAN != 0:
		p.add(classify, 1, from.and(of.VLANTCI(uint16(tagged(n.VLAN)), tagMask)), p.enter(n, port, netip.Addr{}, tag.set(0), sort)...)
		p.output(n, to, setTag(tagged(n.VLAN)), of.Output(port))
	default:
		p.add(classify, 1, from, p.enter(n, port, netip.Addr{}, keepTag, sort)...)
		p.output(n, to, giveTag, of.Output(port))
		for _, vlan := range n.OthersVLANs {
			p.add(classify, 2, from.and(of.VLANTCI(uint16(tagged(vlan)), tagMask)))
			p.add(deliver, 4, to.and(tag.masked(tagged(vlan), tagMask)))
		}
	}
}
