package firewall

import (
	"strings"

	"github.com/holdfast-edge/holdfast/internal/model/acl"
	"github.com/holdfast-edge/holdfast/internal/model/reserved"
	"github.com/holdfast-edge/holdfast/internal/model/site"
	"github.com/holdfast-edge/holdfast/internal/sys/nft"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/reconcile"
)

// An overlay is a switch network whose only uplink is a VXLAN link. A bridge never sends a frame back to the link that it
// came from, so nothing passes from peer to peer.

var (
	vnis = newSet(nft.Inet, "vnis", nft.NoValues, nft.VNI)
	// heardPeers pairs each VNI with its peers, and peerAddresses has the peers of all overlays.
	heardPeers    = newSet(nft.Inet, "heard_peers", nft.NoValues, nft.VNI, ipv4.Source)
	peerAddresses = newSet(nft.Inet, "peers", nft.NoValues, ipv4.Destination)

	// heardPeersPrefix begins the name of every element of heardPeers, as an element's name ends in its key.
	heardPeersPrefix = heardPeers.Element().Name()

	isVXLAN = toPort(acl.VXLANPort)
)

func tunnelInputRules() []nft.Rule {
	return rules(nft.NewRule("from a peer", isVXLAN, ipv4.is, notFromApps, heardPeers.Has(nft.VNI, ipv4.Source), nft.Accept),
		nft.NewRule("from no peer, or heard by OVS already", isVXLAN, vnis.Has(nft.VNI), nft.Drop))
}

func tunnelForwardRules() []nft.Rule {
	return rules(nft.NewRule("behind NAT an app would pass for the node", isVXLAN, fromApps, notToApps, ipv4.is, peerAddresses.Has(ipv4.Destination), nft.Drop),
		nft.NewRule("likewise, at another address of a peer", isVXLAN, fromApps, notToApps, vnis.Has(nft.VNI), nft.Drop))
}

// vniKey returns a VNI as the VXLAN header has it.
func vniKey(n *site.Network) []byte {
	return []byte{byte(n.VNI >> 16), byte(n.VNI >> 8), byte(n.VNI), 0}
}

// TunnelNeeds returns the dependencies of an overlay's VXLAN link.
func TunnelNeeds(n *site.Network) []reconcile.Need {
	return []reconcile.Need{SwitchLinkNeed(reserved.VXLAN(n.Number)), vnis.Element(vniKey(n)).Need("only peers are to be heard"), nft.Inet.ChainNeed("input", failClosed)}
}

// AdmitsPeer reports whether the object with this name is one that lets a peer send to an overlay.
func AdmitsPeer(name string) bool { return strings.HasPrefix(name, heardPeersPrefix) }

// overlay lets only an overlay's peers send to its VNI, on both back ends.
func (b *builder) overlay(n *site.Network) {
	b.features.overlays = true
	vni := vniKey(n)
	for _, peer := range n.Tunnel.Peers {
		if b.want(n.Bridge, peerAddresses.Element(peer.AsSlice())); n.Backend != config.OVS || !b.OVSUserspace {
			b.want(n.Bridge, heardPeers.Element(vni, peer.AsSlice()))
		}
	}
	if b.want(n.Bridge, vnis.Element(vni)); n.Backend == config.Linux {
		name := reserved.VXLAN(n.Number)
		b.want(name, switchLinks.Element(nft.Name(name)), plainReceivers.Element(nft.Name(name)))
	}
}
