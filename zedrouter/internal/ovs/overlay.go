package ovs

import (
	"fmt"
	"net/netip"

	of "github.com/digitalocean/go-openvswitch/ovs"

	"github.com/holdfast-edge/holdfast/internal/model/acl"
	"github.com/holdfast-edge/holdfast/internal/model/reserved"
	"github.com/holdfast-edge/holdfast/internal/model/site"
	"github.com/holdfast-edge/holdfast/pkg/config"
)

// overlay adds an overlay's tunnels. All peers share one port, and OVS never sends a frame back to the port that it came
// from, so nothing passes from peer to peer.
func (p *Pipeline) overlay(n *site.Network) {
	here := matches{network.is(n.Number)}
	var everyPeer actions
	for _, address := range n.Tunnel.Peers {
		p.add(classify, 1, matches{of.InPortMatch(tunnelPort), of.TunnelID(uint64(n.VNI)), field("tun_src", address), untagged},
			p.enter(n, tunnelPort, address, tag.set(0), prefilter)...)
		everyPeer = append(everyPeer, of.SetField(address.String(), "tun_dst"), of.Output(tunnelPort))
	}
	p.add(peers, 2, here.and(multicast), everyPeer...)
	p.add(peers, 2, here.and(peer.is(0)), everyPeer...)
	p.add(peers, 1, here, of.Move(peer.bits(0, 31), "NXM_NX_TUN_IPV4_DST[]"), of.Output(tunnelPort))
	encapsulate := actions{of.SetField(fmt.Sprintf("%#x", n.VNI), "tun_id")}
	if n.Tunnel.Local.IsValid() {
		encapsulate = append(encapsulate, of.SetField(n.Tunnel.Local.String(), "tun_src"))
	}
	p.output(n, here.and(receiver.is(tunnelPort)), append(encapsulate, peers.next())...)
	for mac, at := range n.Tunnel.MACs {
		p.addFeedEntry(feedEntry{uint16(n.Number), mac, at, false})
	}
	for address, mac := range n.Tunnel.Addresses {
		p.addFeedEntry(feedEntry{uint16(n.Number), mac, address, true})
	}
}

// feedEntry is an entry from a feed: a MAC with the address of its VXLAN peer or, if isARP is true, with its own IP address.
type feedEntry struct {
	network uint16
	mac     config.MAC
	address [4]byte
	isARP   bool
}

func (p *Pipeline) addFeedEntry(e feedEntry) {
	f := p.feedFlows[e]
	if f == nil {
		here, address := network.is(int(e.network)), netip.AddrFrom4(e.address)
		if e.isARP {
			f = p.compile(arpResponder, 1, matches{here, arp, field("arp_op", 1), field("arp_tpa", address)}, arpReply(address, e.mac)...)
		} else {
			f = p.compile(macLookup, 2, matches{here, field("dl_dst", e.mac)}, receiver.set(tunnelPort), peer.set(asInteger(address)))
		}
		f.fromFeed, p.feedFlows[e] = true, f
	}
	p.include(f)
}

func arpReply(address netip.Addr, mac config.MAC) actions {
	return actions{
		of.Move("NXM_OF_ETH_SRC[]", "NXM_OF_ETH_DST[]"), of.Move("NXM_NX_ARP_SHA[]", "NXM_NX_ARP_THA[]"), of.Move("NXM_OF_ARP_SPA[]", "NXM_OF_ARP_TPA[]"),
		of.SetField(mac.String(), "eth_src"), of.SetField(mac.String(), "arp_sha"), of.SetField(address.String(), "arp_spa"), of.SetField("2", "arp_op"),
		of.InPort(),
	}
}

// underlay adds the flows for the link that carries an overlay's tunnels. Only the userspace datapath needs them, as it sends and receives
// tunnel packets only through an OVS port. OVS only gets copies of the link's frames, so the kernel keeps the link and its address, and the
// node does not depend on OVS. Output to a port that has an address makes OVS decapsulate a tunnel packet, or learn from an ARP reply.
func (p *Pipeline) underlay(port int, local netip.Addr, mac config.MAC) {
	from := matches{of.InPortMatch(port), untagged}
	tunnelled := from.and(ipv4.udp, of.TransportDestinationPort(acl.VXLANPort))
	p.add(classify, 2, tunnelled.and(field("dl_src", mac), field("nw_src", local)), of.InPort())
	p.add(classify, 2, from.and(arp, field("arp_op", 1), field("dl_src", mac), field("arp_spa", local)), of.InPort())
	p.add(classify, 1, tunnelled.and(field("dl_dst", mac), field("nw_dst", local), of.IPFrag(of.IPFragFlagNo)), of.InPort())
	// This also sends the ARP reply out on the wire again. With the node's MAC as its source, no switch learns the neighbour's MAC
	// on the wrong port.
	p.add(classify, 1, from.and(arp, field("arp_op", 2), field("dl_dst", mac), field("arp_tpa", local)),
		of.SetField(mac.String(), "eth_src"), of.InPort())
}

func isUnderlay(port int) bool { return port&^0xfff == underlayPorts }

// underlayPort returns a port number for a link. The number stays the same while other links come and go.
func underlayPort(link string, taken map[int]string) int {
	for attempt := 0; ; attempt++ {
		if port := underlayPorts | int(reserved.Hash(fmt.Append(nil, link, attempt))%0x1000); taken[port] == "" || taken[port] == link {
			taken[port] = link
			return port
		}
	}
}
