package site

import (
	"maps"
	"net/netip"
	"slices"

	"github.com/holdfast-edge/holdfast/internal/fdb"
	"github.com/holdfast-edge/holdfast/pkg/config"
)

const (
	// VXLANPort is the UDP port of all tunnels.
	VXLANPort = 4789
	// vxlanOverhead is the headers of Ethernet, IPv4, UDP and VXLAN.
	vxlanOverhead = 50
)

// Tunnel is what an overlay has beyond this node.
type Tunnel struct {
	// Port is the best of the network's that has an IPv4 address, which is Local. It may be nil.
	Port  *Port
	Local netip.Addr
	// Peers is sorted, and has those of the config and of feeds.
	Peers []netip.Addr
	// MACs says at which peer a MAC is, and Addresses which of those has an IPv4 address.
	MACs      map[config.MAC]netip.Addr
	Addresses map[netip.Addr]config.MAC
}

// resolveTunnel leaves out what is said of this node itself, so that all nodes can be told the same.
func (s *Site) resolveTunnel(n *Network, fed []fdb.Entry) {
	t := Tunnel{MACs: map[config.MAC]netip.Addr{}, Addresses: map[netip.Addr]config.MAC{}}
	own, ownMACs, peers := map[netip.Addr]bool{}, map[config.MAC]bool{}, map[netip.Addr]bool{}
	for _, port := range s.Reported {
		for _, address := range port.Addresses {
			own[address.Addr()] = true
		}
	}
	if i := slices.IndexFunc(n.Ports, func(p *Port) bool { return p.Carries(netip.IPv4Unspecified()) }); i >= 0 {
		addresses := n.Ports[i].Status.Addresses
		t.Port, t.Local = n.Ports[i], addresses[slices.IndexFunc(addresses, func(a netip.Prefix) bool { return a.Addr().Is4() })].Addr()
	}
	for _, member := range n.Members {
		ownMACs[member.Given.MAC] = true
	}
	for _, peer := range n.Peers {
		peers[peer] = true
	}
	for _, e := range fed {
		switch {
		case e.MAC == config.MAC{}:
			peers[e.Peer] = true
		case e.IP.Is4():
			t.Addresses[e.IP] = e.MAC
		case e.Peer.IsValid() && !own[e.Peer] && !ownMACs[e.MAC]:
			t.MACs[e.MAC] = e.Peer
		}
	}
	maps.DeleteFunc(peers, func(peer netip.Addr, _ bool) bool { return own[peer] })
	maps.DeleteFunc(t.Addresses, func(_ netip.Addr, mac config.MAC) bool { return !t.MACs[mac].IsValid() })
	t.Peers = slices.SortedFunc(maps.Keys(peers), netip.Addr.Compare)
	n.Tunnel = t
}
