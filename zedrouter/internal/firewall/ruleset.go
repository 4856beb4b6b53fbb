// Package firewall compiles a site into nftables objects: the base chains, each interface's ACLs, DNAT and masquerade.
//
// It is pure: it makes no system call, and the same site and [Host] always give the same objects. It fails closed:
// a link that the ruleset does not know passes nothing, and the set elements that admit an app's link depend on its ACLs.
package firewall

import (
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
	// ForwardsIPv4 and ForwardsIPv6 are true if another program has switched forwarding on for the whole node.
	ForwardsIPv4, ForwardsIPv6 bool
	// OVSUserspace is true if Open vSwitch uses its userspace datapath.
	OVSUserspace bool
	// FailedChains names the objects that the last pass could not write.
	FailedChains []string
	// TakenDNS has the gateway addresses on which another program listens on port 53.
	TakenDNS map[DNSEndpoint]bool
}

// Ruleset is what nftables should have for a site.
type Ruleset struct {
	// Objects may have one name twice. The later object counts.
	Objects []*nft.Object
	// Keep matches the objects that must stay as they are, because they depend on a port that nim has not reported on.
	Keep []func(*nft.Object) bool
	// NAT is what open connections must agree with, and NATNeeds has the objects that decide it.
	NAT      NAT
	NATNeeds []reconcile.Need
	// MarksReplies has the ports on which replies from published ports get an fwmark for policy routing.
	MarksReplies map[*site.Port]bool

	features features
	// acls is by the name of an interface's link.
	acls map[string]*compiledACL
}

// NAT describes the ruleset's DNAT and conntrack zones.
type NAT struct {
	// Published has the port forwards on each of the node's addresses.
	Published map[netip.Addr]map[ProtocolPort][]PortForward
	// Zones has the ID of each network that has a conntrack zone.
	Zones map[uint16]string
}

// HasIPv6 reports whether a local network has IPv6.
func (r *Ruleset) HasIPv6() bool { return r.features.ipv6 }

// LearnsAddresses reports whether the sets of [SeenAddresses] exist.
func (r *Ruleset) LearnsAddresses() bool { return r.features.switches }

// ACLNeed is the dependency on an interface's ACLs being in force.
func (r *Ruleset) ACLNeed(link string) reconcile.Need {
	return r.acls[link].admission.Need("no link forwards before its ACL exists")
}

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

// builder collects the objects of one ruleset.
type builder struct {
	*Ruleset
	Host
	site *site.Site
	// compiled has the ACLs of the last ruleset.
	compiled map[string]*compiledACL
	// verdicts is a hash of everything that decides whether a connection may go on.
	verdicts uint64
}

// Compile returns the ruleset for a site. It reuses the unchanged ACLs of the last ruleset, which may be the zero value.
func Compile(s *site.Site, host Host, last *Ruleset) *Ruleset {
	b := &builder{Host: host, site: s, compiled: last.acls, Ruleset: &Ruleset{
		Objects: make([]*nft.Object, 0, len(last.Objects)), MarksReplies: map[*site.Port]bool{}, acls: map[string]*compiledACL{},
		NAT: NAT{Published: map[netip.Addr]map[ProtocolPort][]PortForward{}, Zones: map[uint16]string{}},
	}}
	if !slices.ContainsFunc(s.Networks, (*site.Network).Exists) {
		return b.Ruleset
	}
	b.NATNeeds = []reconcile.Need{nft.Inet.ChainNeed("publish", natFirst), nft.Inet.ChainNeed("source_nat", natFirst)}
	for _, n := range s.Networks {
		if n.Exists() {
			b.network(n)
		}
	}
	local := LocalNetworks(s)
	b.ports(local)
	b.clampMSS(local)
	b.base()
	return b.Ruleset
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
