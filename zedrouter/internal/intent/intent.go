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
	// OVSKnown is true once OVS's database has been read, so that it is known which datapath OVS uses.
	OVSKnown bool
	// LacksVLANs is true once a bridge has shown that the kernel cannot filter VLANs.
	LacksVLANs bool
	// TreePrioritiesTaken is true if another program has a routing rule that the goto rules of [ruleTree] would skip.
	TreePrioritiesTaken bool
}

// ForwardIPv6 is the sysctl that switches IPv6 forwarding on for the whole node, as the kernel cannot do so for single links.
var ForwardIPv6 = kernel.Setting{
	Ownership: kernel.Ownership{For: "IPv6", Requires: []reconcile.Need{firewall.ForwardingNeed}}, Link: kernel.AllLinks, Key: kernel.IPv6Forwarding, Value: "1",
}

// countBytes is the sysctl that gives the flow log the bytes of connections. It exists once the firewall has loaded conntrack.
var countBytes = kernel.Setting{
	Ownership: kernel.Ownership{For: "flow log", Requires: []reconcile.Need{firewall.ForwardingNeed}}, Link: kernel.AllLinks, Key: kernel.ConntrackAccounting, Value: "1",
}

// sameForApps reports whether two states give all apps the same items, apart from their namespaces.
func (h HostState) sameForApps(other HostState) bool {
	return h.OVSKnown == other.OVSKnown && h.OVSUserspace == other.OVSUserspace && h.LacksFlowLog == other.LacksFlowLog
}

// sameForNetworks reports whether two states give the same items in all scopes other than those of apps.
func (h HostState) sameForNetworks(other HostState) bool {
	return h.sameForApps(other) && h.Equal(other.Host) && h.LacksVLANs == other.LacksVLANs && slices.Equal(h.Tunnels, other.Tunnels) &&
		h.TreePrioritiesTaken == other.TreePrioritiesTaken
}

// part is the data that is remembered about one scope, apart from its items.
type part struct {
	summary firewall.Summary
	acls    []*firewall.InterfaceRuleset
	sysctls []kernel.Setting
	// claims has the ledger entries that must be stored before the items are applied.
	claims []ledger.Key
}

// builder collects the items of one scope.
type builder struct {
	Items *reconcile.Intent
	part
	Kinds
	HostState
	site *site.Site
	// summaryOfAll covers the scopes that are built before this scope. earlierACLs is from this scope's previous build.
	summaryOfAll firewall.Summary
	earlierACLs  []*firewall.InterfaceRuleset
	// sitePublishes is true if any app publishes a port to other apps.
	sitePublishes bool
	// Ruleset is set only in the scope of the ports.
	Ruleset firewall.PortRuleset
}

func (b *builder) addRules(r firewall.Ruleset) {
	b.Nftables.Want(b.Items, r.Objects...)
	for _, matches := range r.Keep {
		b.Nftables.Hold(b.Items, matches)
	}
	b.summary.Add(r.Summary)
}

// portsVersion is the last ruleset of the scope of the ports, with the revision of its [NATState].
type portsVersion struct {
	firewall.PortRuleset
	revision uint64
}

// portsScope adds what depends on all ports and networks, and on the apps that publish a port or are routers.
func (b *builder) portsScope(last *portsVersion) {
	b.Ruleset = firewall.Ports(b.site, b.Host, b.summaryOfAll, last.PortRuleset)
	if last.revision == 0 || !last.NAT.Equal(b.Ruleset.NAT) {
		last.revision++
	}
	last.PortRuleset = b.Ruleset
	b.addRules(b.Ruleset.Ruleset)
	b.ports(firewall.LocalNetworks(b.site))
	if slices.ContainsFunc(b.site.Networks, func(n *site.Network) bool { return n.Exists() && b.LogsFlows(n) }) {
		b.set(countBytes)
	}
	b.NAT.Want(b.Items, NATState{Ownership: kernel.Ownership{Requires: b.Ruleset.NATNeeds}, NAT: b.Ruleset.NAT, Revision: last.revision})
}

// network adds a network's items, without those of its app interfaces. The items may depend on those interfaces, and on
// other networks' config.
func (b *builder) network(n *site.Network) {
	b.addRules(firewall.Network(n, b.Host))
	if n.HasBridge() {
		b.Links.Want(b.Items, bridgeLink(n))
	}
	if n.Backend == config.OVS {
		b.claimInOVS(n.Bridge)
	}
	switch {
	case n.Routed():
		if b.localNetwork(n); n.Backend == config.OVS {
			b.gatewayLink(n)
		}
	case n.Backend == config.Linux:
		b.switchNetwork(n)
	case n.BridgesPorts():
		b.uplink(n)
	}
}

// claimInOVS adds a ledger entry that keeps a link's number from being reused while OVS may have the number in a flow or port.
func (b *builder) claimInOVS(link string) {
	b.claims = append(b.claims, ledger.Key{Kind: ledger.InOVS, Name: link})
}

// localNetwork adds a local network's gateway, listeners and routes.
func (b *builder) localNetwork(n *site.Network) {
	for _, gateway := range n.Gateways() {
		address := GatewayAddress(n.Bridge, gateway)
		b.Addresses.Want(b.Items, address)
		b.listeners(address)
	}
	if n.Subnet6.IsValid() {
		b.Addresses.Want(b.Items, GatewayAddress(n.Bridge, netip.PrefixFrom(advertise.Router, 64)))
	}
	b.networkRoutes(n)
}

// app adds an app's namespace and interfaces. These items may depend only on the data of the site that [site.App.SameAs] compares.
func (b *builder) app(app *site.App) {
	switch {
	case app.Inactive:
	case app.OwnNamespace():
		b.Namespaces.Want(b.Items, Namespace{Path: app.Namespace, Mounted: true})
	case app.Netns != "" && b.UnusableNamespaces[app.ID] == "" && (app.Container == nil || needsSourceRouting(app)):
		// Most containers get nothing that outlasts their link, so their namespaces need not be found again to clean up.
		b.claims = append(b.claims, ledger.Key{Kind: ledger.Namespace, Name: app.Netns})
	}
	for _, member := range app.Members {
		if member.Exists() {
			b.member(member)
		}
	}
}

func (b *builder) member(i *site.Interface) {
	name, rules := i.Allocation.Link(), firewall.Interface(i, b.Host, b.sitePublishes, b.earlierACLs)
	b.acls = append(b.acls, rules)
	if b.addRules(rules.Ruleset); i.Net.Backend == config.OVS {
		b.claimInOVS(name)
	}
	var known []Neighbour
	for _, address := range i.Allocation.Addresses() {
		if i.Net.Routed() {
			known = append(known, neighbourOf(i, address, rules.Needs[0]))
			b.ConntrackOwners.Want(b.Items, ConntrackOwner{kernel.Ownership{For: name, Requires: rules.Needs[:1]}, address, name})
		}
	}
	b.Neighbours.Want(b.Items, known...)
	if _, absent := b.UnusableNamespaces[i.App.ID]; absent {
		// The namespace may still exist, and only have lost its path.
		b.Links.HoldNamed(b.Items, name, nil)
		return
	}
	if i.App.HandedOver() && i.Net.LinkMTU == 0 {
		// The container's end gets its MTU only when it is made, so wait until the MTU is known.
		b.Links.HoldNamed(b.Items, name, nil)
		return
	}
	if b.wantLink(i.Net, memberLink(i, rules.Needs)) && i.App.Attach == config.AttachNetns && !i.App.HandedOver() {
		b.AppSides.Want(b.Items, appSideOf(i, known))
	}
}

func (b *builder) set(s kernel.Setting) {
	b.Sysctls.Want(b.Items, s)
	b.sysctls = append(b.sysctls, s)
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
