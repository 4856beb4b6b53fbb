package site

import (
	"maps"
	"net/netip"
	"slices"

	"github.com/holdfast-edge/holdfast/internal/store/fdb"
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

// resolveTunnels leaves out what is said of this node itself, so that all nodes can be told the same.
func (s *Site) resolveTunnels(fed map[string]fdb.Entry) {
	overlays := map[string]*Tunnel{}
	for _, n := range s.Networks {
		if n.Tunnelled() {
			overlays[n.ID] = &n.Tunnel
		}
	}
	for _, t := range overlays {
		// Growing these would take longer than filling them.
		size := len(fed) / len(overlays) / 2
		t.MACs, t.Addresses = make(map[config.MAC]netip.Addr, size), make(map[netip.Addr]config.MAC, size)
	}
	own := map[netip.Addr]bool{}
	for _, port := range s.Reported {
		for _, address := range port.Addresses {
			own[address.Addr()] = true
		}
	}
	for _, e := range fed {
		switch t := overlays[e.Network]; {
		case t == nil:
		case e.MAC == config.MAC{}:
			t.Peers = append(t.Peers, e.Peer)
		case e.IP.Is4():
			t.Addresses[e.IP] = e.MAC
		case e.Peer.IsValid() && !own[e.Peer]:
			t.MACs[e.MAC] = e.Peer
		}
	}
	for _, n := range s.Networks {
		if n.Tunnelled() {
			n.finishTunnel(own)
		}
	}
}

func (n *Network) finishTunnel(own map[netip.Addr]bool) {
	t := &n.Tunnel
	if i := slices.IndexFunc(n.Ports, func(p *Port) bool { return p.Carries(netip.IPv4Unspecified()) }); i >= 0 {
		addresses := n.Ports[i].Status.Addresses
		t.Port, t.Local = n.Ports[i], addresses[slices.IndexFunc(addresses, func(a netip.Prefix) bool { return a.Addr().Is4() })].Addr()
	}
	for _, member := range n.Members {
		delete(t.MACs, member.Allocation.MAC)
	}
	maps.DeleteFunc(t.Addresses, func(_ netip.Addr, mac config.MAC) bool { return !t.MACs[mac].IsValid() })
	t.Peers = slices.DeleteFunc(append(t.Peers, n.Peers...), func(peer netip.Addr) bool { return own[peer] })
	slices.SortFunc(t.Peers, netip.Addr.Compare)
	t.Peers = slices.Compact(t.Peers)
}
