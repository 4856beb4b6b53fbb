package intent

import (
	"fmt"
	"net/netip"

	"github.com/holdfast-edge/holdfast/internal/model/site"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/internal/sys/nft"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/reconcile"
	"github.com/holdfast-edge/holdfast/zedrouter/internal/firewall"
	"github.com/holdfast-edge/holdfast/zedrouter/internal/ovs"
)

// The names of the kinds of item, as status shows them.
const (
	LinkKind           = "link"
	AppSideKind        = "app side"
	NATKind            = "connections"
	FDBKind            = "forwarding entries"
	FedNeighboursKind  = "fed neighbours"
	NamespaceKind      = "namespace"
	NeighbourKind      = "neighbour"
	ListenerKind       = "listener"
	ConntrackOwnerKind = "connections of"
)

// Kinds has the reconciler's handle for each kind of item.
type Kinds struct {
	Namespaces      *reconcile.Kind[Namespace]
	Nftables        *reconcile.Kind[*nft.Object]
	Links           *reconcile.Kind[Link]
	VLANs           *reconcile.Kind[kernel.VLANs]
	Addresses       *reconcile.Kind[kernel.Address]
	Neighbours      *reconcile.Kind[Neighbour]
	FDB             *reconcile.Kind[FDB]
	FedNeighbours   *reconcile.Kind[FedNeighbours]
	AppSides        *reconcile.Kind[AppSide]
	Routes          *reconcile.Kind[kernel.Route]
	Rules           *reconcile.Kind[kernel.Rule]
	Sysctls         *reconcile.Kind[kernel.Setting]
	Listeners       *reconcile.Kind[Listener]
	NAT             *reconcile.Kind[NATState]
	ConntrackOwners *reconcile.Kind[ConntrackOwner]
}

// NATState is the NAT that open connections must agree with. The kernel decides a connection's NAT once, so a conntrack
// entry that no longer agrees is deleted, and the connection's next packet makes a new one.
type NATState struct {
	kernel.Ownership
	firewall.NAT
	// Revision starts at 1, and rises by one with each change of the NAT.
	Revision uint64
	// Tampered is true if another program has changed our ruleset since the last check.
	Tampered bool
}

// Name implements [reconcile.Item].
func (NATState) Name() string { return "that NAT has decided" }

// FDB is the forwarding database of a VXLAN link. A feed may give it 100,000 entries, so they are one item, and the driver
// changes only those that differ. There is no item for a link without entries.
type FDB struct {
	kernel.Ownership
	Link string
	// Peers is the sorted list of the peers to flood to.
	Peers []netip.Addr
	// MACs says at which peer a MAC is. Each is a static entry in both the link and its bridge.
	MACs map[config.MAC]site.IPv4
	// Strays has the entries to delete or rewrite: those that only one of the link and its bridge has, and those that were learnt from a
	// peer that is gone. An entry that only the bridge has maps to the zero address.
	Strays map[config.MAC]netip.Addr
}

// Name implements [reconcile.Item].
func (f FDB) Name() string { return "on " + f.Link }

// FedNeighbours is the permanent ARP entries on an overlay's bridge, from which the bridge answers ARP requests. They are one
// item for the same reason as an [FDB], and there is no item for a bridge without any.
type FedNeighbours struct {
	kernel.Ownership
	Bridge string
	MACs   map[site.IPv4]config.MAC
	// Strays has the IPv6 entries, which are never wanted.
	Strays []IPMAC
}

// Name implements [reconcile.Item].
func (f FedNeighbours) Name() string { return "on " + f.Bridge }

// Namespace is a network namespace that is bind-mounted in our directory. Being in that directory marks it as ours.
type Namespace struct {
	Path    string
	Mounted bool
}

// Name implements [reconcile.Item].
func (n Namespace) Name() string { return n.Path }

// Owner implements [reconcile.Item].
func (n Namespace) Owner() string { return n.Path }

// Needs implements [reconcile.Item].
func (Namespace) Needs() []reconcile.Need { return nil }

// IPMAC says which MAC has an IP address.
type IPMAC struct {
	IP  netip.Addr
	MAC config.MAC
}

// Neighbour is the node's permanent ARP or NDP entry for an app. With it, an address that passes to another app is
// reachable at once, and apps do not fill the kernel's table of learnt entries.
type Neighbour struct {
	kernel.Ownership
	IPMAC
	Bridge string
}

// Name implements [reconcile.Item].
func (n Neighbour) Name() string { return n.IP.String() + " on " + n.Bridge }

// NewNeighbour returns an entry on a bridge, with no owner yet.
func NewNeighbour(bridge string, h IPMAC) Neighbour {
	return Neighbour{kernel.Ownership{Requires: []reconcile.Need{LinkNeed(bridge, "the entry goes on that")}}, h, bridge}
}

// neighbourOf returns an app's neighbour entry. The entry depends on the app's ACL, because once the ACL is in force the address's previous
// user can no longer answer for the address.
func neighbourOf(i *site.Interface, address netip.Addr, dependency reconcile.Need) Neighbour {
	n := NewNeighbour(i.Net.Bridge, IPMAC{address, i.Allocation.MAC})
	n.For, n.Requires = i.Allocation.Link(), append(n.Requires, dependency)
	if switchEnd, bridgeEnd := i.Net.UplinkNames(); i.Net.Backend == config.OVS {
		const why = "the other apps must hear of it"
		n.Requires = append(append(n.Requires, LinkNeed(bridgeEnd, why)), ovs.ForwardingNeeds(switchEnd, why)...)
	}
	return n
}

// GatewayAddress returns an address on a network's bridge.
func GatewayAddress(bridge string, prefix netip.Prefix) kernel.Address {
	ownership := kernel.Ownership{For: bridge, Requires: []reconcile.Need{LinkNeed(bridge, "the address goes on that")}}
	return kernel.Address{Ownership: ownership, Link: bridge, Prefix: prefix}
}

// Listener is one socket for a network's DHCP, DNS or router advertisements. Each socket is a separate item, so that its failure affects no
// other. Its answers can change while it stays open.
type Listener struct {
	kernel.Ownership
	Address kernel.Address
	// DNS is the protocol of a DNS listener. It is zero for a listener for DHCP or router solicitations.
	DNS config.Protocol
	// Redirected is true of a DNS listener on the spare port, because another program listens on port 53.
	Redirected bool
	// BridgeGone is true once the bridge that the socket is bound to has been deleted.
	BridgeGone bool
}

// Name implements [reconcile.Item].
func (s Listener) Name() string {
	switch is6 := s.Address.Prefix.Addr().Is6(); {
	case s.DNS != 0 && is6:
		return fmt.Sprintf("for DNS over %s and IPv6 on %s", s.DNS, s.Address.Link)
	case s.DNS != 0:
		return fmt.Sprintf("for DNS over %s on %s", s.DNS, s.Address.Link)
	case is6:
		return "for router solicitations and DHCPv6 on " + s.Address.Link
	}
	return "for DHCP on " + s.Address.Link
}

// ConntrackOwner says which link an address's conntrack entries belong to. The entries are deleted when this item is, or the next app with
// that address would inherit them.
type ConntrackOwner struct {
	kernel.Ownership
	Address netip.Addr
	Link    string
}

// Name implements [reconcile.Item].
func (t ConntrackOwner) Name() string { return t.Address.String() }
