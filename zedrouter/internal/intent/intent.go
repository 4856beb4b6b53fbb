// Package intent turns a site and the host's state into the items that the kernel should have, with their dependencies.
//
// It is pure: it makes no system call and writes no ledger. No link is made before its firewall rules, and whatever
// depends on a port that nim has not reported on is kept as it is. An item's owner is the name of a network's bridge,
// of an interface's link or of an app's namespace.
package intent

import (
	"net/netip"
	"slices"

	"github.com/holdfast-edge/holdfast/internal/model/site"
	"github.com/holdfast-edge/holdfast/internal/proto/advertise"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/internal/sys/ledger"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/reconcile"
	"github.com/holdfast-edge/holdfast/zedrouter/internal/firewall"
)

// HostState is all that an intent depends on beside the site.
type HostState struct {
	firewall.Host
	// UnusableNamespaces says, by app ID, why another program's namespace cannot be used.
	UnusableNamespaces map[string]string
	// Tunnels lists our VXLAN links.
	Tunnels []string
	// OVSKnown is true if OVS's database has been read, which says what datapath it uses.
	OVSKnown bool
	// LacksVLANs is true once a bridge has shown that the kernel cannot filter VLANs.
	LacksVLANs bool
	// TreePrioritiesTaken is true if another program has a routing rule that a tree of ours would jump over.
	TreePrioritiesTaken bool
}

// ForwardIPv6 switches IPv6 forwarding on for the whole node, as the kernel cannot do that for single links.
var ForwardIPv6 = kernel.Setting{
	Ownership: kernel.Ownership{For: "IPv6", Requires: []reconcile.Need{firewall.ForwardingNeed}}, Link: kernel.AllLinks, Key: kernel.IPv6Forwarding, Value: "1",
}

// Intent is what the kernel should have for a site.
type Intent struct {
	Items   *reconcile.Intent
	Ruleset *firewall.Ruleset
	// WantedSysctls lists the sysctls among the items.
	WantedSysctls []kernel.Setting
	// OnOVS lists the networks that Open vSwitch carries. Package ovs adds their ports and flows to the items.
	OnOVS []*site.Network
	// Claims has the ledger entries that must be stored before the items are applied.
	Claims map[ledger.Key]bool
}

// builder collects the items of one intent.
type builder struct {
	Intent
	Kinds
	HostState
	site *site.Site
	nat  NATState
}

// Build returns the intent for a site. It reuses the unchanged ACLs of the last ruleset, which may be the zero value.
func Build(k Kinds, s *site.Site, host HostState, last *firewall.Ruleset) Intent {
	b := &builder{Kinds: k, HostState: host, site: s}
	b.Intent = Intent{Items: &reconcile.Intent{}, Ruleset: firewall.Compile(s, host.Host, last), Claims: map[ledger.Key]bool{}}
	b.nat = NATState{Ownership: kernel.Ownership{Requires: b.Ruleset.NATNeeds}, NAT: b.Ruleset.NAT, AppLinks: map[netip.Addr]string{}}
	b.Nftables.Want(b.Items, b.Ruleset.Objects...)
	for _, matches := range b.Ruleset.Keep {
		b.Nftables.Hold(b.Items, matches)
	}
	b.AppSides.Hold(b.Items, func(AppSide) bool { return true })
	b.VLANs.Hold(b.Items, kernel.VLANs.IsActiveTrunk)
	for _, n := range s.Networks {
		if n.Exists() {
			b.network(n)
		}
	}
	for _, app := range s.Apps {
		switch {
		case app.Inactive:
		case app.Netns == "" && app.Attach == config.AttachNetns:
			b.Namespaces.Want(b.Items, Namespace{Path: app.Namespace, Mounted: true})
		case app.Netns != "" && b.UnusableNamespaces[app.ID] == "" && (app.Container == nil || needsSourceRouting(app)):
			// Most containers get nothing that outlasts their link, so their namespaces need not be found again to clean up.
			b.Claims[ledger.Key{Kind: ledger.Namespace, Name: app.Netns}] = true
		}
	}
	if slices.ContainsFunc(s.Networks, (*site.Network).Exists) {
		b.ports(firewall.LocalNetworks(s))
		b.NAT.Want(b.Items, b.nat)
	}
	return b.Intent
}

func (b *builder) network(n *site.Network) {
	if n.HasBridge() {
		b.Links.Want(b.Items, bridgeLink(n))
	}
	if n.Backend == config.OVS {
		// A number must not be used again while OVS may have it in a flow or port.
		b.OnOVS, b.Claims[ledger.Key{Kind: ledger.InOVS, Name: n.Bridge}] = append(b.OnOVS, n), true
	}
	var neighbours []IPMAC
	switch {
	case n.Routed():
		if neighbours = b.localNetwork(n); n.Backend == config.OVS {
			b.gatewayLink(n)
		}
	case n.Backend == config.Linux:
		b.switchNetwork(n)
	case n.BridgesPorts():
		b.uplink(n)
	}
	for _, member := range n.Members {
		b.member(member, neighbours)
	}
}

// localNetwork adds a local network's gateway, listeners and routes. It returns all addresses on the network with their MACs.
func (b *builder) localNetwork(n *site.Network) (neighbours []IPMAC) {
	for _, gateway := range n.Gateways() {
		address := GatewayAddress(n.Bridge, gateway)
		b.Addresses.Want(b.Items, address)
		b.listeners(address)
		b.nat.Subnets = append(b.nat.Subnets, gateway.Masked())
		neighbours = append(neighbours, IPMAC{gateway.Addr(), n.GatewayMAC()})
	}
	if n.Subnet6.IsValid() {
		b.Addresses.Want(b.Items, GatewayAddress(n.Bridge, netip.PrefixFrom(advertise.Router, 64)))
		neighbours = append(neighbours, IPMAC{advertise.Router, n.GatewayMAC()})
	}
	b.networkRoutes(n)
	for _, member := range n.Members {
		for _, address := range member.Allocation.Addresses() {
			neighbours = append(neighbours, IPMAC{address, member.Allocation.MAC})
		}
	}
	return neighbours
}

func (b *builder) member(i *site.Interface, neighbours []IPMAC) {
	name := i.Allocation.Link()
	var acls []reconcile.Need
	if i.Net.HasBridge() {
		acls = append(acls, b.Ruleset.ACLNeed(name))
	}
	if i.Net.Backend == config.OVS {
		acls, b.Claims[ledger.Key{Kind: ledger.InOVS, Name: name}] = append(acls, firewall.OVSLinkNeed(name)), true
	}
	var known []Neighbour
	for _, address := range i.Allocation.Addresses() {
		if i.Net.Routed() {
			known, b.nat.AppLinks[address] = append(known, neighbourOf(i, address, acls[0])), name
			b.ConntrackOwners.Want(b.Items, ConntrackOwner{kernel.Ownership{For: name, Requires: acls[:1]}, address, name})
		}
	}
	b.Neighbours.Want(b.Items, known...)
	if _, absent := b.UnusableNamespaces[i.App.ID]; absent {
		// The namespace may still exist, and only have lost its path.
		b.Links.Hold(b.Items, func(l Link) bool { return l.LinkName == name })
		return
	}
	if b.wantLink(i.Net, memberLink(i, acls, neighbours)) && i.App.Attach == config.AttachNetns {
		b.AppSides.Want(b.Items, appSideOf(i, known))
	}
}

func (b *builder) set(s kernel.Setting) {
	b.Sysctls.Want(b.Items, s)
	b.WantedSysctls = append(b.WantedSysctls, s)
}

// listeners adds the sockets on one of a network's gateway addresses.
func (b *builder) listeners(address kernel.Address) {
	owned := kernel.Ownership{For: address.Link, Requires: []reconcile.Need{kernel.Need(kernel.AddressKind, address.Name(), "it listens on that")}}
	b.Listeners.Want(b.Items, Listener{Ownership: owned, Address: address})
	for _, protocol := range firewall.DNSProtocols {
		taken := b.TakenDNS[firewall.DNSEndpoint{Address: address.Prefix.Addr(), Protocol: protocol}]
		b.Listeners.Want(b.Items, Listener{Ownership: owned, Address: address, DNS: protocol, Redirected: taken})
	}
}
