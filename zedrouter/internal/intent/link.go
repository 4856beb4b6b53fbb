package intent

import (
	"net/netip"
	"slices"

	"github.com/holdfast-edge/holdfast/internal/model/reserved"
	"github.com/holdfast-edge/holdfast/internal/model/site"
	"github.com/holdfast-edge/holdfast/internal/proto/advertise"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/reconcile"
	"github.com/holdfast-edge/holdfast/zedrouter/internal/firewall"
)

// The kernel's names for the kinds of link that we make.
const (
	BridgeType = kernel.BridgeKind
	VethType   = "veth"
	TapType    = kernel.TapKind
)

// Link is a network's bridge, the node's end of an app's interface, or an end of an uplink.
type Link struct {
	LinkName, Kind string
	Settings       LinkSettings
	// MTU is zero if any MTU is acceptable.
	MTU int
	// Peer describes a veth's end in an app. A change of it needs a new link.
	Peer    Peer
	PeerMAC config.MAC
	// PeerName is the name that the app's end is created with. For a container, that end is created only if the namespace
	// still has the ID in Container.
	PeerName  string
	Container kernel.NamespaceID
	// TakenInto is the namespace into which a runtime moves the app's end, if Peer.Handover is true. Once it is set, the link is not made
	// again.
	TakenInto string
	// Tunnel has a VXLAN link's settings. A change of them needs a new link.
	Tunnel kernel.VXLAN
	// MultiQueue is true of a multiqueue tap. A change of it needs a new link.
	MultiQueue bool
	// TwinName is the name of a veth's other end, if that end stays in the node's namespace.
	TwinName string
	Requires []reconcile.Need
}

// LinkSettings is what can change on an existing link.
type LinkSettings struct {
	Alias, Master string
	// MAC is set only for a bridge.
	MAC                 config.MAC
	Hairpin, AnswersARP bool
	SwitchedBy          Switcher
	// RoutesIPv4 and RoutesIPv6 are true of a bridge on which the node is a router.
	RoutesIPv4, RoutesIPv6, ForwardsLLDP bool
	// Ready is true of a link that is up and not being deleted and, if it is a bridge, passes its frames to netfilter.
	Ready bool
}

// Peer identifies the app's end of a veth pair.
type Peer struct {
	Namespace string
	Index     int
	// Address is part of Peer so that a new address causes a new link, and the old address is not left behind in the app.
	Address  netip.Prefix
	Switched bool
	// Handover is true if the app's end is made in the node's namespace, for a container runtime to take. Namespace is then empty.
	Handover bool
}

// Name implements [reconcile.Item].
func (l Link) Name() string { return l.LinkName }

// Owner implements [reconcile.Item].
func (l Link) Owner() string { return l.LinkName }

// Needs implements [reconcile.Item].
func (l Link) Needs() []reconcile.Need { return l.Requires }

// LinkNeed is the dependency on a link.
func LinkNeed(name, why string) reconcile.Need { return kernel.Need(LinkKind, name, why) }

func bridgeLink(n *site.Network) Link {
	return Link{
		LinkName: n.Bridge, Kind: BridgeType, MTU: n.LinkMTU, Requires: firewall.BaseNeeds,
		Settings: LinkSettings{
			Alias: NetworkAlias + n.ID, MAC: n.GatewayMAC(), Ready: true, ForwardsLLDP: n.ForwardLLDP,
			RoutesIPv4: n.Gateway.IsValid(), RoutesIPv6: n.Routed() && n.Subnet6.IsValid(),
		},
	}
}

func memberLink(i *site.Interface, acls []reconcile.Need) Link {
	l := Link{
		LinkName: i.Allocation.Link(), Kind: TapType, MTU: i.Net.LinkMTU, MultiQueue: i.MultiQueue(),
		// Hairpin mode lets an app reach itself by DNAT, as at its own published port or Kubernetes Service, through the bridge port that it sends on.
		Settings: LinkSettings{Alias: aliasOf(i), Master: i.Net.Bridge, Hairpin: i.Net.Routed(), Ready: true},
	}
	if i.Net.Backend == config.OVS {
		l.Settings.Master, l.Settings.Hairpin = "", false
	}
	if i.App.Attach == config.AttachNetns {
		l.Kind, l.Peer, l.PeerMAC, l.PeerName = VethType, peerOf(i), i.Allocation.MAC, i.NameInApp()
	}
	if c := i.App.Container; c != nil {
		l.Container = kernel.NamespaceID(c.Namespace)
	}
	if l.Peer.Handover {
		l.PeerName, l.TakenInto = reserved.HandoverLink(i.Allocation.Number), i.App.Namespace
	}
	if l.Requires = append(l.BridgePortNeeds(i.App.OwnNamespace()), acls...); i.VLAN != 0 && l.Settings.Master != "" {
		l.Requires = append(l.Requires, kernel.VLANsNeed(i.Net.Bridge, "without that the app would be in every VLAN"))
	}
	return l
}

// Stations returns every IP address, with its MAC, on the local network of an app's link. They are announced to an app
// whose link moves to that network.
func Stations(s *site.Site, l Link) (stations []IPMAC) {
	alias, _ := ParseAppAlias(l.Settings.Alias)
	app := s.App(alias.App)
	if app == nil {
		return nil
	}
	i := slices.IndexFunc(app.Members, func(i *site.Interface) bool { return i.Exists() && i.Net.Routed() && i.Allocation.Link() == l.LinkName })
	if i < 0 {
		return nil
	}
	n := app.Members[i].Net
	for _, gateway := range n.Gateways() {
		stations = append(stations, IPMAC{gateway.Addr(), n.GatewayMAC()})
	}
	if n.Subnet6.IsValid() {
		stations = append(stations, IPMAC{advertise.Router, n.GatewayMAC()})
	}
	for _, member := range n.Members {
		for _, address := range member.Allocation.Addresses() {
			stations = append(stations, IPMAC{address, member.Allocation.MAC})
		}
	}
	return stations
}

// BridgePortNeeds returns the dependencies on the link's bridge, and on its app's namespace if zedrouter makes the namespace.
func (l Link) BridgePortNeeds(ownNamespace bool) []reconcile.Need {
	var needs []reconcile.Need
	if l.Settings.Master != "" {
		needs = append(needs, LinkNeed(l.Settings.Master, "it is a port of that"))
	}
	if l.Kind == VethType && ownNamespace {
		needs = append(needs, kernel.Need(NamespaceKind, l.Peer.Namespace, "its other end goes there"))
	}
	return needs
}
