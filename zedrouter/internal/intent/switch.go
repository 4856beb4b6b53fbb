package intent

import (
	"math"
	"slices"

	"github.com/holdfast-edge/holdfast/internal/model/acl"
	"github.com/holdfast-edge/holdfast/internal/model/reserved"
	"github.com/holdfast-edge/holdfast/internal/model/site"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/reconcile"
	"github.com/holdfast-edge/holdfast/zedrouter/internal/firewall"
)

// A switch network is a bridge of ours for its apps, and a veth pair to nim's bridge of its ports. So apps come and go
// without a topology change in spanning tree, and the node reaches them as any host on the LAN does.

func (b *builder) switchNetwork(n *site.Network) {
	if !n.SingleVLAN() {
		b.set(kernel.Setting{
			Ownership: kernel.Ownership{For: n.Bridge, Requires: []reconcile.Need{LinkNeed(n.Bridge, "that loads br_netfilter")}},
			Link:      kernel.AllLinks, Key: kernel.FilterTagged, Value: "1",
		})
	}
	if n.Tunnelled() {
		b.tunnel(n)
		return
	}
	trunks := b.uplink(n)
	hasAccess := false
	for _, member := range n.Members {
		if name := member.Allocation.Link(); b.UnusableNamespaces[member.App.ID] != "" {
			b.VLANs.HoldNamed(b.Items, kernel.VLANs{Link: name}.Name(), nil)
		} else if member.VLAN == 0 {
			trunks = append(trunks, portVLANs(name, name, 0))
		} else {
			b.VLANs.Want(b.Items, portVLANs(name, name, member.VLAN))
		}
		hasAccess = hasAccess || member.VLAN != 0
	}
	if !hasAccess {
		return
	}
	// The owner is no network or app, so that a kernel without VLAN filtering delays only the apps that ask for a VLAN.
	apart := portVLANs("VLANs of "+n.Bridge, n.Bridge, 0)
	for _, trunk := range trunks {
		if !b.LacksVLANs {
			b.VLANs.Want(b.Items, trunk)
			apart.Requires = append(apart.Requires, kernel.VLANsNeed(trunk.Link, "a trunk would pass nothing"))
		}
	}
	b.VLANs.Want(b.Items, apart)
}

func portVLANs(owner, link string, access uint16) kernel.VLANs {
	return kernel.VLANs{Ownership: kernel.Ownership{For: owner, Requires: []reconcile.Need{LinkNeed(link, "they are set on that")}}, Link: link, Access: access}
}

// uplinkPair adds one end of the veth pair that leads out of a network's bridge or OVS. It returns the other end for the caller to add.
func (b *builder) uplinkPair(n *site.Network) Link {
	switchEnd, bridgeEnd := n.UplinkNames()
	settings := LinkSettings{Alias: uplinkAlias + n.ID, Ready: true}
	start := Link{LinkName: switchEnd, Kind: VethType, TwinName: bridgeEnd, MTU: n.LinkMTU, Settings: settings}
	if n.Backend == config.OVS {
		start.Requires = []reconcile.Need{firewall.OVSLinkNeed(switchEnd)}
	} else {
		start.Settings.Master, start.Requires = n.Bridge, []reconcile.Need{LinkNeed(n.Bridge, "it is a port of that"), firewall.SwitchLinkNeed(switchEnd)}
	}
	b.wantLink(n, start)
	// With the largest MTU, this end never lowers the MTU of a bridge that has the node's addresses.
	return Link{LinkName: bridgeEnd, Kind: VethType, MTU: math.MaxUint16, Settings: settings, Requires: []reconcile.Need{LinkNeed(switchEnd, "it is the other end of that")}}
}

// uplink adds the veth pair between a switch network and its ports, and returns the VLAN trunk settings for the network's end.
func (b *builder) uplink(n *site.Network) []kernel.VLANs {
	if n.Port == "" {
		return nil
	}
	switchEnd, bridgeEnd := n.UplinkNames()
	end := b.uplinkPair(n)
	switch {
	case len(n.BridgePorts) > 0 && slices.Contains(b.Bridges, n.BridgePorts[0].Bridge):
		if end.Settings.Master = n.BridgePorts[0].Bridge; n.BridgePorts[0].VLANs && !b.LacksVLANs {
			b.VLANs.Want(b.Items, portVLANs(bridgeEnd, bridgeEnd, 0))
		}
		b.wantLink(n, end)
	case site.Known(n.Ports):
		b.wantLink(n, end)
	default:
		b.Links.HoldNamed(b.Items, bridgeEnd, nil)
		b.VLANs.HoldNamed(b.Items, kernel.VLANs{Link: bridgeEnd}.Name(), nil)
	}
	return []kernel.VLANs{portVLANs(switchEnd, switchEnd, 0)}
}

// tunnel adds an overlay's VXLAN link, with its static FDB and neighbour entries.
func (b *builder) tunnel(n *site.Network) {
	name, t := reserved.VXLAN(n.Number), n.Tunnel
	var needs []reconcile.Need
	switch {
	case t.Port != nil:
		needs = append(needs, LinkNeed(name, "the entries go on that"))
		b.Links.Want(b.Items, Link{
			LinkName: name, Kind: kernel.VXLANKind, MTU: n.LinkMTU, Tunnel: kernel.VXLAN{VNI: n.VNI, Local: t.Local, Port: acl.VXLANPort, Learning: true},
			Settings: LinkSettings{Alias: uplinkAlias + n.ID, Master: n.Bridge, AnswersARP: len(t.Addresses) > 0, Ready: true},
			Requires: append([]reconcile.Need{LinkNeed(n.Bridge, "it is a port of that")}, firewall.TunnelNeeds(n)...),
		})
	case site.Known(n.Ports) || !slices.Contains(b.Tunnels, name):
		return
	default:
		b.Links.HoldNamed(b.Items, name, nil)
	}
	if len(t.Peers)+len(t.MACs) > 0 {
		b.FDB.Want(b.Items, FDB{Ownership: kernel.Ownership{For: name, Requires: needs}, Link: name, Peers: t.Peers, MACs: t.MACs})
	}
	if len(t.Addresses) > 0 {
		owned := kernel.Ownership{For: name, Requires: []reconcile.Need{LinkNeed(n.Bridge, "the entries go on that")}}
		b.FedNeighbours.Want(b.Items, FedNeighbours{Ownership: owned, Bridge: n.Bridge, MACs: t.Addresses})
	}
}
