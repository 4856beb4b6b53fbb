package linux

import (
	"net/netip"

	"github.com/holdfast-edge/holdfast/internal/model/reserved"
	"github.com/holdfast-edge/holdfast/internal/model/site"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/internal/sys/nft"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/reconcile"
)

const linkKind = "link"

// The kernel's names for the kinds of link that we make.
const (
	bridgeType = kernel.BridgeKind
	vethType   = "veth"
	tapType    = "tun"
)

// link is a network's bridge, the node's end of an app's interface, or an end of an uplink.
type link struct {
	name, kind string
	settings   linkSettings
	// mtu is zero where any will do.
	mtu int
	// peer is what a veth is made for. It cannot change.
	peer    peer
	peerMAC config.MAC
	// inner is the name that the other end is made with. A container's is made only in the namespace with that ID.
	inner     string
	container kernel.NamespaceID
	// tunnel cannot change either.
	tunnel kernel.VXLAN
	// twin is the name of a veth's other end, if that stays in the node.
	twin string
	// company has the addresses on the link's network, for an app that moves there.
	company []holding
	needs   []reconcile.Need
}

type linkSettings struct {
	alias, master string
	// mac is a bridge's.
	mac                 config.MAC
	hairpin, answersARP bool
	carrier             carrier
	// routes and routes6 are true of a bridge on which the node is a router.
	routes, routes6, lldp bool
	// ready is true of a link that is up and not leaving and, if a bridge, filters.
	ready bool
}

type peer struct {
	namespace string
	index     int
	// address is here so that a new one comes with a new link, and none is left behind in the app.
	address  netip.Prefix
	switched bool
}

func (l link) Name() string            { return l.name }
func (l link) Owner() string           { return l.name }
func (l link) Needs() []reconcile.Need { return l.needs }

func linkNeed(name, why string) reconcile.Need { return kernel.Need(linkKind, name, why) }

const failClosed = "no link exists without the firewall"

var (
	bridgeNeeds = []reconcile.Need{
		nft.Inet.ChainNeed("forward", failClosed), nft.Inet.ChainNeed("input", failClosed), nft.Inet.ChainNeed("output", failClosed),
		nft.Inet.ChainNeed("prerouting", failClosed), nft.Inet.ChainNeed("source_nat", failClosed),
		nft.Bridge.ChainNeed("prerouting", failClosed), nft.Bridge.ChainNeed("forward", failClosed),
	}
)

func bridgeLink(n *site.Network) link {
	return link{
		name: n.Bridge, kind: bridgeType, mtu: n.LinkMTU, needs: bridgeNeeds,
		settings: linkSettings{
			alias: networkAlias + n.ID, mac: n.GatewayMAC(), ready: true, lldp: n.ForwardLLDP,
			routes: n.Gateway.IsValid(), routes6: n.Routed() && n.Subnet6.IsValid(),
		},
	}
}

func memberLink(i *site.Interface, guards []reconcile.Need, company []holding) link {
	l := link{
		name: i.Allocation.Link(), kind: tapType, mtu: i.Net.LinkMTU, company: company,
		// An app reaches its own published port through the port of the bridge that it sends on.
		settings: linkSettings{alias: aliasOf(i), master: i.Net.Bridge, hairpin: len(i.Publish) > 0, ready: true},
	}
	if i.Net.Backend == config.OVS {
		l.settings.master, l.settings.hairpin = "", false
	}
	if i.App.Attach == config.AttachNetns {
		l.kind, l.peer, l.peerMAC, l.inner = vethType, peerOf(i), i.Allocation.MAC, i.NameInApp()
	}
	if c := i.App.Container; c != nil {
		l.container = c.Namespace
	}
	if l.needs = append(l.memberNeeds(i.App.Netns == ""), guards...); i.VLAN != 0 && l.settings.master != "" {
		l.needs = append(l.needs, kernel.VLANsNeed(i.Net.Bridge, "without that the app would be in every VLAN"))
	}
	return l
}

func (l link) memberNeeds(ownNamespace bool) []reconcile.Need {
	var needs []reconcile.Need
	if l.settings.master != "" {
		needs = append(needs, linkNeed(l.settings.master, "it is a port of that"))
	}
	if l.kind == vethType && ownNamespace {
		needs = append(needs, kernel.Need(namespaceKind, l.peer.namespace, "its other end goes there"))
	}
	return needs
}

// masterOf leaves out the kernel datapath of OVS, which takes and releases links by itself.
func masterOf(l *kernel.Link, links kernel.Links) string {
	if l == nil || links.ByIndex[l.Master] == nil || links.ByIndex[l.Master].Kind == "openvswitch" {
		return ""
	}
	return links.Name(l.Master)
}

func observedLink(l *kernel.Link, links kernel.Links, namespaces map[int]string, filtering bool) link {
	observed := link{name: l.Name, kind: l.Kind, mtu: l.MTU, tunnel: l.VXLAN, settings: linkSettings{
		master: masterOf(l, links), hairpin: l.AsPort.Hairpin, answersARP: l.AsPort.NeighSuppress, ready: l.Up && l.Group == reserved.AppGroup,
	}}
	observed.settings.carrier, observed.settings.alias = splitAlias(l.Alias)
	if l.Kind == bridgeType {
		observed.settings.mac, observed.needs = l.MAC, bridgeNeeds
		observed.settings.ready = observed.settings.ready && l.Bridge.CallsNetfilter && filtering
		observed.settings.routes, observed.settings.routes6 = l.Forwarding, l.IPv6 && l.IPv6Router
		observed.settings.lldp = l.Bridge.ForwardMask&kernel.ForwardLLDP != 0
		return observed
	}
	if l.Kind == vethType {
		mark, _ := parseAppAlias(l.Alias)
		observed.peer = peer{namespaces[l.PeerNamespace], mark.index, mark.address, mark.switched}
	}
	observed.needs = observed.memberNeeds(true)
	return observed
}

func (*linkDriver) Compare(have, want link) reconcile.Difference {
	if have.kind != want.kind || have.peer != want.peer || have.tunnel != want.tunnel {
		return reconcile.Replace
	}
	return kernel.UpdateUnless(have.settings == want.settings && (want.mtu == 0 || have.mtu == want.mtu))
}

// Conflicts is true of two tunnels with one VNI, and of two links whose other ends would have one
// name in one namespace.
func (*linkDriver) Conflicts(leaving, want link) bool {
	return want.tunnel.VNI != 0 && leaving.tunnel.VNI == want.tunnel.VNI ||
		want.peer.namespace != "" && leaving.peer.index == want.peer.index && leaving.peer.namespace == want.peer.namespace
}
