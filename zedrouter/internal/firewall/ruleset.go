// Package firewall compiles a site into nftables objects: the base chains, each interface's ACLs, DNAT and masquerade.
//
// It is pure: it makes no system call, and the same site and [Host] always give the same objects. It fails closed:
// a link that the ruleset does not know passes nothing, and the set elements that let an app's frames pass depend on its ACLs.
package firewall

import (
	"maps"
	"net/netip"
	"slices"

	"github.com/holdfast-edge/holdfast/internal/model/site"
	"github.com/holdfast-edge/holdfast/internal/sys/nft"
	"github.com/holdfast-edge/holdfast/pkg/reconcile"
)

// Host is the state of the node that the ruleset depends on.
type Host struct {
	// Bridges lists the bridges of nim and of other programs.
	Bridges []string
	// ForwardsIPv4 lists the ports' links on which IPv4 forwarding would be on without holdfast.
	ForwardsIPv4 []string
	// ForwardsIPv6 is true if another program has switched IPv6 forwarding on.
	ForwardsIPv6 bool
	// NodeWideIPv4 and NodeWideIPv6 are true if the sysctls show that another program has enabled forwarding for the whole node. That
	// program may have switched forwarding off again for a port.
	NodeWideIPv4, NodeWideIPv6 bool
	// SharesIPv6 is true if holdfast has switched IPv6 forwarding on, and another program's containers or VMs may rely on it.
	SharesIPv6 bool
	// OVSUserspace is true if Open vSwitch uses its userspace datapath.
	OVSUserspace bool
	// LacksFlowLog is true if the kernel refuses the objects of [FlowLogTrial].
	LacksFlowLog bool
	// FailedChains names the objects that the last pass could not write.
	FailedChains []string
	// TakenDNS has the gateway addresses on which another program listens on port 53.
	TakenDNS map[DNSEndpoint]bool
}

// Equal reports whether two states give the same ruleset.
func (h Host) Equal(other Host) bool {
	return slices.Equal(h.ForwardsIPv4, other.ForwardsIPv4) && h.ForwardsIPv6 == other.ForwardsIPv6 && h.SharesIPv6 == other.SharesIPv6 &&
		h.NodeWideIPv4 == other.NodeWideIPv4 && h.NodeWideIPv6 == other.NodeWideIPv6 && h.OVSUserspace == other.OVSUserspace && h.LacksFlowLog == other.LacksFlowLog &&
		slices.Equal(h.Bridges, other.Bridges) && slices.Equal(h.FailedChains, other.FailedChains) && maps.Equal(h.TakenDNS, other.TakenDNS)
}

// Ruleset is a part of what nftables should have for a site. The parts are each [Interface], each [Network], [Ports] and [Base].
type Ruleset struct {
	// Objects may have two objects of the same name. The later one wins.
	Objects []*nft.Object
	// Keep matches the objects that must stay as they are, because they depend on a port that nim has not reported on.
	Keep []func(*nft.Object) bool
	Summary
}

// Summary is what the base chains must know of the other parts.
type Summary struct {
	features features
	// verdicts is a sum of the hashes of everything that decides whether a connection may go on.
	verdicts uint64
}

// Add makes the summary cover another part too.
func (s *Summary) Add(part Summary) {
	s.features.add(part.features)
	s.verdicts += part.verdicts
}

// Remove undoes [Summary.Add] for the part of an [Interface].
func (s *Summary) Remove(part Summary) { s.verdicts -= part.verdicts }

// PortRuleset is the part that joins local networks to ports.
type PortRuleset struct {
	Ruleset
	// NAT is the NAT that open connections must agree with. NATNeeds has the nftables objects that implement it.
	NAT      NAT
	NATNeeds []reconcile.Need
	// MarksReplies has the ports on which replies from published ports get an fwmark for policy routing.
	MarksReplies map[*site.Port]bool
	// compiled has the objects of each published port, which the next call of [Ports] reuses.
	compiled map[publishedKey]*publishedPort
}

// NAT describes the ruleset's DNAT and conntrack zones.
type NAT struct {
	// Published has the port forwards on each of the node's addresses.
	Published map[netip.Addr]map[ProtocolPort][]PortForward
	// Zones has the ID of each network that has a conntrack zone.
	Zones map[uint16]string
	// Chains has the names of the objects with the DNAT rules.
	Chains map[string]bool
}

// Equal reports whether two rulesets have the same DNAT and zones.
func (n NAT) Equal(other NAT) bool {
	return maps.Equal(n.Zones, other.Zones) &&
		maps.EqualFunc(n.Published, other.Published, func(a, b map[ProtocolPort][]PortForward) bool { return maps.EqualFunc(a, b, slices.Equal) })
}

// HasIPv6 reports whether a local network has IPv6.
func (s Summary) HasIPv6() bool { return s.features.ipv6 }

// LearnsAddresses reports whether the sets of [SeenAddresses] exist.
func (s Summary) LearnsAddresses() bool { return s.features.switches }

const failClosed = "no link exists without the firewall"

var (
	// ForwardingNeed is a dependency of every sysctl that switches forwarding on.
	ForwardingNeed = nft.Inet.ChainNeed("forward", "the node must not route between its ports")
	// BaseNeeds has the base chains, which must exist before any bridge.
	BaseNeeds = []reconcile.Need{
		nft.Inet.ChainNeed("forward", failClosed), nft.Inet.ChainNeed("input", failClosed), nft.Inet.ChainNeed("output", failClosed),
		nft.Inet.ChainNeed("prerouting", failClosed), nft.Inet.ChainNeed("source_nat", failClosed),
		nft.Bridge.ChainNeed("prerouting", failClosed), nft.Bridge.ChainNeed("forward", failClosed),
	}
)

// PortNeeds returns the dependencies of a sysctl that lets a port forward.
func PortNeeds(link string) []reconcile.Need {
	return []reconcile.Need{ForwardingNeed, portLinks.Element(nft.Name(link)).Need(ForwardingNeed.Why)}
}

// SwitchLinkNeed is the dependency of an uplink or tunnel in a switch network's bridge.
func SwitchLinkNeed(link string) reconcile.Need {
	return switchLinks.Element(nft.Name(link)).Need(failClosed)
}

// PortSideNeed is the dependency of the link that joins OVS to a local network's bridge.
func PortSideNeed(link string) reconcile.Need {
	return portSide.Element(nft.Name(link)).Need(failClosed)
}

// OVSLinkNeed is the dependency of a link that OVS switches.
func OVSLinkNeed(link string) reconcile.Need {
	return ovsLinks.Element(nft.Name(link)).Need("the node itself must not take its frames")
}

// builder collects the objects of one part.
type builder struct {
	PortRuleset
	Host
	site *site.Site
	// earlier has the published ports that the previous call of [Ports] compiled.
	earlier map[publishedKey]*publishedPort
}

// Network returns the part of the ruleset for a network that is to exist, without the parts of its app interfaces.
func Network(n *site.Network, host Host) Ruleset {
	b := &builder{Host: host}
	b.network(n)
	return b.Ruleset
}

// Ports returns the part of the ruleset that depends on all ports and networks. Among apps it depends only on those that publish a port or
// are routers. The summary must cover all networks. Unchanged published ports are reused from earlier.
func Ports(s *site.Site, host Host, networks Summary, earlier PortRuleset) PortRuleset {
	b := &builder{Host: host, site: s, earlier: earlier.compiled, PortRuleset: PortRuleset{
		NAT:          NAT{Published: map[netip.Addr]map[ProtocolPort][]PortForward{}, Zones: map[uint16]string{}, Chains: make(map[string]bool, len(earlier.compiled))},
		NATNeeds:     []reconcile.Need{nft.Inet.ChainNeed("publish", natFirst), nft.Inet.ChainNeed("source_nat", natFirst)},
		MarksReplies: map[*site.Port]bool{},
		compiled:     make(map[publishedKey]*publishedPort, len(earlier.compiled)),
	}}
	b.features.ipv6 = networks.HasIPv6()
	for _, n := range s.Networks {
		if n.Exists() && (n.HasRouter() || n.Bridged() && n.HasBridge()) {
			b.NAT.Zones[zoneOf(n)] = n.ID
		}
	}
	local := LocalNetworks(s)
	b.ports(local)
	b.clampMSS(local)
	return b.PortRuleset
}

// Base returns the tables, and the sets and chains that all networks share. The summary must cover all other parts.
func Base(host Host, all Summary) Ruleset {
	b := &builder{Host: host}
	b.Summary = all
	b.base()
	return Ruleset{Objects: b.Objects}
}

// LocalNetworks returns the local networks that are to exist.
func LocalNetworks(s *site.Site) []*site.Network {
	return slices.DeleteFunc(slices.Clone(s.Networks), func(n *site.Network) bool { return !n.Exists() || n.Bridged() })
}

func (b *builder) want(owner string, objects ...*nft.Object) {
	for _, object := range objects {
		b.Objects = append(b.Objects, object.OwnedBy(owner))
	}
}

func (b *builder) keep(matches func(*nft.Object) bool) { b.Keep = append(b.Keep, matches) }
