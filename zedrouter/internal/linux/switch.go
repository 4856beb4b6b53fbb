package linux

import (
	"fmt"
	"math"
	"slices"

	"github.com/holdfast-edge/holdfast/internal/model/site"
	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/internal/sys/nft"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/reconcile"
)

// A switch network is a bridge of ours for its apps, and a veth pair to nim's bridge of its ports.
// So apps come and go without a word in spanning tree, and the node meets them as any host does.

const claimedPrefix = "claimed_"

func (w *builder) switchNetwork(n *site.Network) {
	w.features.switches = true
	w.want(n.Bridge, switches.Element(nft.Name(n.Bridge)))
	w.trackApart(n, nft.NewRule("its addresses are its own", zoneOfNetwork(n)))
	if !n.SingleVLAN() {
		w.set(kernel.Setting{
			Ownership: kernel.Ownership{For: n.Bridge, Requires: []reconcile.Need{linkNeed(n.Bridge, "that loads br_netfilter")}},
			Link:      kernel.AllLinks, Key: kernel.FilterTagged, Value: "1",
		})
	}
	if n.Tunnelled() {
		w.tunnel(n)
		return
	}
	trunks := w.uplink(n)
	hasAccess := false
	for _, member := range n.Members {
		if name := member.Allocation.Link(); w.absent[member.App.ID] != "" {
			w.vlans.Hold(w.intent, func(v kernel.VLANs) bool { return v.Link == name })
		} else if member.VLAN == 0 {
			trunks = append(trunks, portVLANs(name, name, 0))
		} else {
			w.vlans.Want(w.intent, portVLANs(name, name, member.VLAN))
		}
		hasAccess = hasAccess || member.VLAN != 0
	}
	if !hasAccess {
		return
	}
	// Its owner is no object, so that a kernel without VLANs holds up only the apps that ask for one.
	apart := portVLANs("VLANs of "+n.Bridge, n.Bridge, 0)
	for _, trunk := range trunks {
		if !w.lacksVLANs {
			w.vlans.Want(w.intent, trunk)
			apart.Requires = append(apart.Requires, kernel.VLANsNeed(trunk.Link, "a trunk would pass nothing"))
		}
	}
	w.vlans.Want(w.intent, apart)
}

func portVLANs(owner, link string, access uint16) kernel.VLANs {
	return kernel.VLANs{Ownership: kernel.Ownership{For: owner, Requires: []reconcile.Need{linkNeed(link, "they are set on that")}}, Link: link, Access: access}
}

// uplink joins the network to its ports, and returns the trunk that it has for that.
func (w *builder) uplink(n *site.Network) []kernel.VLANs {
	if n.Port == "" {
		return nil
	}
	near, far := n.UplinkNames()
	w.features.switches = true
	w.want(near, portSide.Element(nft.Name(far)))
	start := link{name: near, kind: vethType, twin: far, mtu: n.LinkMTU, settings: linkSettings{alias: uplinkAlias + n.ID, ready: true}}
	if n.Backend == config.OVS {
		start.needs = []reconcile.Need{w.handToOVS(near)}
	} else {
		gate := switchLinks.Element(nft.Name(near))
		if w.want(near, gate, plainReceivers.Element(nft.Name(near))); n.VLAN == 0 {
			w.want(near, trunks.Element(nft.Name(near)))
		}
		start.settings.master, start.needs = n.Bridge, []reconcile.Need{linkNeed(n.Bridge, "it is a port of that"), gate.Need(failClosed)}
	}
	w.wantLink(n, start)
	// With the largest MTU, this end never lowers that of a bridge that has the node's addresses.
	end := link{
		name: far, kind: vethType, mtu: math.MaxUint16, settings: linkSettings{alias: uplinkAlias + n.ID, ready: true},
		needs: []reconcile.Need{linkNeed(near, "it is the other end of that")},
	}
	switch {
	case len(n.BridgePorts) > 0 && slices.Contains(w.bridges, n.BridgePorts[0].Bridge):
		if end.settings.master = n.BridgePorts[0].Bridge; n.BridgePorts[0].VLANs && !w.lacksVLANs {
			w.vlans.Want(w.intent, portVLANs(far, far, 0))
		}
		w.wantLink(n, end)
	case site.Known(n.Ports):
		w.wantLink(n, end)
	default:
		w.links.Hold(w.intent, func(l link) bool { return l.name == far })
		w.vlans.Hold(w.intent, func(v kernel.VLANs) bool { return v.Link == far })
	}
	for _, seat := range n.BridgePorts {
		w.seat(n, seat)
	}
	return []kernel.VLANs{portVLANs(near, near, 0)}
}

func (w *builder) seat(n *site.Network, seat site.BridgePort) {
	if seat.Interface == "" {
		return
	}
	w.want(n.Bridge, portSide.Element(nft.Name(seat.Interface)), paths.Element(nft.Name(seat.Bridge), nft.Name(seat.Bridge)))
	if seat.Interface != seat.Port.Interface || len(seat.Port.Tags) == 0 {
		return
	}
	// What comes in with these tags never reaches the bridge, so none may go out from there.
	var drops []nft.Rule
	for _, tag := range seat.Port.Tags {
		drops = append(drops, nft.NewRule(fmt.Sprint("VLAN ", tag), isTagged, nft.Tag.Masked(0x0f, 0xff).Is(nft.Short(tag)...), nft.Drop))
	}
	chain := fmt.Sprintf("%s%08x", claimedPrefix, store.Hash(seat.Interface)>>32)
	w.want(n.Bridge, nft.Bridge.Chain(chain, nil, drops...), claimedTags.Jump(chain, nft.Name(seat.Interface)))
}
