package firewall

import (
	"net/netip"

	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/lists"
	"github.com/holdfast-edge/holdfast/internal/model/site"
	"github.com/holdfast-edge/holdfast/internal/sys/nft"
	"github.com/holdfast-edge/holdfast/pkg/config"
)

// ipVersion is IPv4 or IPv6, with the firewall's sets of its addresses.
type ipVersion struct {
	nft.Addresses
	// suffix ends the names of this version's sets.
	suffix    string
	etherType []byte
	// The expression is matches this IP version in the inet table, and frame matches it in the bridge table.
	is, frame nft.Expr
	icmp      config.Protocol
	// unreachable is the ICMP type of "destination unreachable".
	unreachable byte
	isEchoReply nft.Expr

	apps, gateways, ownGateways nft.Set
	// clients and servers map the addresses at the two ends of a connection to their ACLs.
	clients, servers nft.Set
	// publishedAt maps a link and one of the node's addresses to the chain of the ports that are published there.
	publishedAt nft.Set
	// hairpins is like publishedAt, but keyed by the address alone. It is for the apps of all networks that have a port.
	hairpins nft.Set
	// returns maps one of the node's addresses to the chain that sets the fwmark for replies through the port with that address.
	returns nft.Set
	// forwards has every translation that a published port makes, as the values of [translation].
	forwards nft.Set
	// senders has the MAC and address that each link may send from, and receivers the addresses that it may receive for.
	senders, receivers nft.Set
	// seen has the addresses that apps use on switch networks.
	seen nft.Set
}

func newVersion(a nft.Addresses, suffix string, protocol byte, etherType uint16, icmp config.Protocol, unreachable, echoReply byte) *ipVersion {
	inet := func(name string, values nft.Values, key ...nft.Field) nft.Set {
		return newSet(nft.Inet, name+suffix, values, key...)
	}
	bridge := func(name string, key ...nft.Field) nft.Set {
		return newSet(nft.Bridge, name+suffix, nft.NoValues, key...)
	}
	return &ipVersion{
		Addresses: a, suffix: suffix, etherType: nft.Short(etherType), icmp: icmp, unreachable: unreachable,
		is: nft.IPVersion.Is(protocol), frame: nft.EtherType.Is(nft.Short(etherType)...),
		apps: inet("apps", nft.NoValues, a.Source), gateways: inet("gateways", nft.NoValues, a.Source),
		ownGateways: inet("own_gateways", nft.NoValues, nft.InLink, a.Destination),
		clients:     inet("clients", nft.Chains, a.Client), servers: inet("servers", nft.Chains, a.Server),
		publishedAt: inet("entrances", nft.Chains, nft.InLink, a.Destination), returns: inet("returns", nft.Chains, a.OriginalDestination),
		senders: bridge("senders", nft.InLink, nft.SourceMAC, a.Source), receivers: bridge("holders", nft.OutLink, a.Destination),
		hairpins: inet("hairpins", nft.Chains, a.Destination), isEchoReply: nft.All(nft.Transport.Is(byte(icmp)), nft.ICMPType.Is(echoReply)),
		forwards: inet("forwards", nft.NoValues, translation(a)...),
		seen:     bridge(nft.SeenPrefix+"addresses", nft.InLink, nft.SourceMAC, a.Source),
	}
}

var (
	ipv4         = newVersion(nft.IPv4, "", unix.NFPROTO_IPV4, unix.ETH_P_IP, config.ICMP, 3, 0)
	ipv6         = newVersion(nft.IPv6, "6", unix.NFPROTO_IPV6, unix.ETH_P_IPV6, config.ICMPv6, 1, 129)
	bothVersions = []*ipVersion{ipv4, ipv6}
)

func versionOf(address netip.Addr) *ipVersion {
	if address.Is6() {
		return ipv6
	}
	return ipv4
}

// versionsOf returns the IP versions that a network can carry.
func versionsOf(n config.Network) []*ipVersion {
	if n.Type != config.Local {
		return bothVersions
	}
	return lists.Map(n.Gateways(), func(gateway netip.Prefix) *ipVersion { return versionOf(gateway.Addr()) })
}

// translation returns the fields that describe a connection's DNAT: its protocol, and its destination before and after.
func translation(a nft.Addresses) []nft.Field {
	return []nft.Field{nft.ConnectionProtocol, a.OriginalDestination, nft.OriginalPort, a.Server, nft.ServerPort}
}

// forwardedRules applies an action to the packets that meet a condition, if their connection is translated just as one of the published
// ports would translate it. There is a rule for each protocol, and one for ICMP errors, because nft cannot load a saved ruleset in which a
// connection's ports are looked up before the protocol is named.
func (v *ipVersion) forwardedRules(note string, condition, action nft.Expr) []nft.Rule {
	protocols := []nft.Expr{nft.All(v.is, isTCP), nft.All(v.is, isUDP), nft.All(v.is, nft.Transport.Is(unix.IPPROTO_SCTP)), nft.All(v.is, v.isICMP())}
	return lists.Map(protocols, func(protocol nft.Expr) nft.Rule {
		return nft.NewRule(note, condition, protocol, v.forwards.Has(translation(v.Addresses)...), action)
	})
}

func (v *ipVersion) isICMP() nft.Expr { return nft.Transport.Is(byte(v.icmp)) }

// each returns the rules that build gives for each version.
func each(versions []*ipVersion, build func(v *ipVersion) []nft.Rule) (rules []nft.Rule) {
	for _, v := range versions {
		rules = append(rules, build(v)...)
	}
	return rules
}

func icmp6Types(first, last byte) nft.Expr {
	return nft.All(ipv6.isICMP(), nft.ICMPType.From(first, last))
}

var findsNeighbours = icmp6Types(site.NeighbourSolicitation, site.NeighbourAdvertisement)
