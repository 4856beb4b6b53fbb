package linux

import (
	"net/netip"
	"slices"

	"github.com/holdfast-edge/holdfast/internal/model/reserved"
	"github.com/holdfast-edge/holdfast/internal/model/site"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/internal/sys/nft"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/reconcile"
)

// An overlay is a switch network whose one way out is a VXLAN link. A bridge never sends a frame
// back to the link that it came from, so nothing passes from peer to peer.

var (
	vnis = newSet(nft.Inet, "vnis", nft.NoValues, nft.VNI)
	// heardPeers pairs each VNI with its peers, and peerAddresses has those of all.
	heardPeers    = newSet(nft.Inet, "heard_peers", nft.NoValues, nft.VNI, ipv4.Source)
	peerAddresses = newSet(nft.Inet, "peers", nft.NoValues, ipv4.Destination)

	isVXLAN = toPort(site.VXLANPort)
)

func tunnelInputRules() []nft.Rule {
	return rules(nft.NewRule("from a peer", isVXLAN, ipv4.is, notFromApps, heardPeers.Has(nft.VNI, ipv4.Source), nft.Accept),
		nft.NewRule("from no peer, or heard by OVS already", isVXLAN, vnis.Has(nft.VNI), nft.Drop))
}

func tunnelForwardRules() []nft.Rule {
	return rules(nft.NewRule("behind NAT an app would pass for the node", isVXLAN, fromApps, notToApps, ipv4.is, peerAddresses.Has(ipv4.Destination), nft.Drop),
		nft.NewRule("likewise, at another address of a peer", isVXLAN, fromApps, notToApps, vnis.Has(nft.VNI), nft.Drop))
}

// guardTunnel is for both back ends. It returns what a link that listens must wait for.
func (w *builder) guardTunnel(n *site.Network) reconcile.Need {
	w.features.overlays = true
	vni := []byte{byte(n.VNI >> 16), byte(n.VNI >> 8), byte(n.VNI), 0}
	for _, peer := range n.Tunnel.Peers {
		if w.want(n.Bridge, peerAddresses.Element(peer.AsSlice())); w.carrierOf(n) != userspaceOVS {
			w.want(n.Bridge, heardPeers.Element(vni, peer.AsSlice()))
		}
	}
	w.want(n.Bridge, vnis.Element(vni))
	return vnis.Element(vni).Need("only peers are to be heard")
}

func (w *builder) tunnel(n *site.Network) {
	name, t := reserved.VXLAN(n.Number), n.Tunnel
	gate, guard := switchLinks.Element(nft.Name(name)), w.guardTunnel(n)
	w.want(name, gate, plainReceivers.Element(nft.Name(name)))
	var needs []reconcile.Need
	switch {
	case t.Port != nil:
		needs = append(needs, linkNeed(name, "the entry goes on that"))
		w.links.Want(w.intent, link{
			name: name, kind: kernel.VXLANKind, mtu: n.LinkMTU, tunnel: kernel.VXLAN{VNI: n.VNI, Local: t.Local, Port: site.VXLANPort, Learning: true},
			settings: linkSettings{alias: uplinkAlias + n.ID, master: n.Bridge, answersARP: len(t.Addresses) > 0, ready: true},
			needs:    []reconcile.Need{linkNeed(n.Bridge, "it is a port of that"), gate.Need(failClosed), guard, nft.Inet.ChainNeed("input", failClosed)},
		})
	case site.Known(n.Ports) || !slices.Contains(w.tunnels, name):
		return
	default:
		w.links.Hold(w.intent, func(l link) bool { return l.name == name })
	}
	entry := func(mac config.MAC, peer netip.Addr) {
		w.entries.Want(w.intent, forwardingEntry{Ownership: kernel.Ownership{For: name, Requires: needs}, link: name, mac: mac, peer: peer})
	}
	for _, peer := range t.Peers {
		entry(config.MAC{}, peer)
	}
	for mac, peer := range t.MACs {
		entry(mac, peer)
	}
	for address, mac := range t.Addresses {
		known := newNeighbour(n.Bridge, holding{address, mac})
		known.For = name
		w.neighbours.Want(w.intent, known)
	}
}
