package site

import (
	"maps"
	"net/netip"
	"slices"

	"github.com/holdfast-edge/holdfast/pkg/config"
)

// vxlanOverhead is the size of the headers of Ethernet, IPv4, UDP and VXLAN.
const vxlanOverhead = 50

// FeedEntry is one fact that a feed has given about an overlay: a peer, a MAC at a peer, or the address of a MAC.
type FeedEntry struct {
	Network string     `json:"network"`
	Peer    netip.Addr `json:"peer,omitzero"`
	MAC     config.MAC `json:"mac,omitzero"`
	IP      netip.Addr `json:"ip,omitzero"`
}

// IPv4 is an address in a sixth of the memory that [netip.Addr] takes, for the tables that feeds fill.
type IPv4 [4]byte

// Addr returns the address in its usual type.
func (a IPv4) Addr() netip.Addr { return netip.AddrFrom4(a) }

func (a IPv4) String() string { return a.Addr().String() }

// Tunnel is an overlay's VXLAN state: the local endpoint, the peers, and the MACs and addresses at those peers.
type Tunnel struct {
	// Port is the network's most preferred port that has an IPv4 address, or nil. Local is that address.
	Port  *Port
	Local netip.Addr
	// Peers has the peers from the config and from feeds, sorted.
	Peers []netip.Addr
	// MACs maps a remote MAC to its peer. Addresses maps an IPv4 address to one of those MACs.
	MACs      map[config.MAC]IPv4
	Addresses map[IPv4]config.MAC
}

// resolveTunnels fills in each overlay's Tunnel. It skips the entries about this node, so that all nodes can be given the same list.
func (s *Site) resolveTunnels(networks []*Network, fed map[string]FeedEntry) {
	overlays := map[string]*Tunnel{}
	for _, n := range networks {
		if n.Tunnelled() {
			overlays[n.ID] = &n.Tunnel
		}
	}
	if len(overlays) == 0 {
		return
	}
	for _, t := range overlays {
		// Size the maps in advance, because growing them would take longer than filling them.
		size := len(fed) / len(overlays) / 2
		t.MACs, t.Addresses = make(map[config.MAC]IPv4, size), make(map[IPv4]config.MAC, size)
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
			t.Addresses[e.IP.As4()] = e.MAC
		case e.Peer.Is4() && !own[e.Peer]:
			t.MACs[e.MAC] = e.Peer.As4()
		}
	}
	for _, n := range networks {
		if n.Tunnelled() {
			n.finishTunnel(own)
		}
	}
}

func (n *Network) finishTunnel(own map[netip.Addr]bool) {
	t := &n.Tunnel
	if i := slices.IndexFunc(n.Ports, func(p *Port) bool { return p.Carries(netip.IPv4Unspecified()) }); i >= 0 {
		t.Port, t.Local = n.Ports[i], n.Ports[i].AddressFor(netip.IPv4Unspecified())
	}
	for _, member := range n.Members {
		delete(t.MACs, member.Allocation.MAC)
	}
	maps.DeleteFunc(t.Addresses, func(_ IPv4, mac config.MAC) bool { return t.MACs[mac] == IPv4{} })
	t.Peers = slices.DeleteFunc(append(t.Peers, n.Peers...), func(peer netip.Addr) bool { return own[peer] })
	slices.SortFunc(t.Peers, netip.Addr.Compare)
	t.Peers = slices.Compact(t.Peers)
}
