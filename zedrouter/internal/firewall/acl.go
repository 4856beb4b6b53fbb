package firewall

import (
	"fmt"
	"slices"
	"strconv"

	"github.com/holdfast-edge/holdfast/internal/lists"
	"github.com/holdfast-edge/holdfast/internal/model/acl"
	"github.com/holdfast-edge/holdfast/internal/model/reserved"
	"github.com/holdfast-edge/holdfast/internal/model/site"
	"github.com/holdfast-edge/holdfast/internal/sys/nft"
	"github.com/holdfast-edge/holdfast/pkg/config"
)

func neighbourSet(bridge string, v *ipVersion) nft.Set {
	return newSet(nft.Inet, bridge+"_neighbours"+v.suffix, nft.NoValues, v.Source)
}

func hostSet(bridge, domain string, v *ipVersion) nft.Set {
	return newSet(nft.Inet, fmt.Sprintf("%s%s_%016x%s", nft.LearntPrefix, bridge, reserved.Hash(domain), v.suffix), nft.NoValues, v.Source)
}

// watchedDomains lists the domains that the rules on a network name.
func watchedDomains(n *site.Network) (domains []string) {
	for _, member := range n.Members {
		for _, rule := range member.ACL {
			if rule.Host != "" {
				domains = append(domains, rule.Host)
			}
		}
	}
	slices.Sort(domains)
	return slices.Compact(domains)
}

// FiltersHairpins reports whether an interface needs more rules on a site with published ports than on a site without.
func FiltersHairpins(i *site.Interface) bool { return i.Net.Routed() && i.Filter().ReadsDestination() }

// outChains returns the chains for the connections that an app opens. The rules match the destination after DNAT, so that another
// program's DNAT leads nowhere that the app may not go. But a connection to a published port is matched by the node's address and port.
// One rule cannot choose between two fields, so the rules exist a second time where that can matter.
func outChains(name string, i *site.Interface, at aclContext) []*nft.Object {
	fields := ofConnection(config.Out)
	list := aclRules(i, at, config.Out, fields)
	if !at.hairpins {
		return []*nft.Object{nft.Inet.Chain(name, nil, list...)}
	}
	fields.remote, fields.remotePort = func(v *ipVersion) nft.Field { return v.OriginalDestination }, nft.OriginalPort
	return []*nft.Object{
		nft.Inet.Chain(name+"_hairpin", nil, aclRules(i, at, config.Out, fields)...),
		nft.Inet.Chain(name, nil, append(rules(nft.NewRule("to a published port", published, nft.Goto(name+"_hairpin"))), list...)...),
	}
}

// aclRules compiles one direction of an interface's ACL into nftables rules. The rules match on conntrack's fields, not on the packet's, so
// that they give the same verdict for any packet of a connection.
func aclRules(i *site.Interface, at aclContext, direction config.Direction, fields matchFields) (list []nft.Rule) {
	// Where apps are identified by their links, no verdict is cached in the conntrack mark, and the fwmark has the links' numbers.
	provisional := nft.ChangeMark(reserved.KubeProxyBits, reserved.ProvisionalMark)
	if at.byLink {
		provisional = nil
	}
	for t := range i.Filter().Terms(direction) {
		// The bridge table decides on frames that are not IP.
		if t.Shared || t.Kinds == acl.NonIP {
			continue
		}
		note := commentOf(&t)
		if t.Host != "" && (!t.Allows() || t.Limited()) && !at.byLink {
			// A later DNS reply may show that the remote address belongs to the rule's host, so the verdict must not be cached.
			anyHost := t
			anyHost.Host = ""
			for _, match := range matches(&anyHost, i.Net, fields) {
				list = append(list, nft.NewRule(note, match, provisional))
			}
		}
		tracked, untrackedOnly := matches(&t, i.Net, fields), untrackedMatches(&t, i.Net, direction)
		verdict := at.allow(i, direction, t.ID)
		if t.Limited() {
			within := nft.All(nft.Limit(t.Limit.Packets, t.Limit.Per, t.Burst), provisional, verdict)
			for _, match := range tracked {
				list = append(list, nft.NewRule(note, match, isOriginal, within), nft.NewRule(note, match, isReply, within))
			}
			for _, match := range untrackedOnly {
				list = append(list, nft.NewRule(note, match, within))
			}
			verdict = at.deny(i, direction, t.ID, reserved.DropOverLimit)
		} else if !t.Allows() {
			verdict = at.deny(i, direction, t.ID, 0)
		}
		if readsConnection(&t) {
			tracked = append(tracked, untrackedOnly...)
		}
		for _, match := range tracked {
			list = append(list, nft.NewRule(note, match, verdict))
		}
	}
	return list
}

func commentOf(t *acl.Term) string {
	switch t.ID {
	case acl.PublishedPort:
		return "published port"
	case acl.NoMatch:
		return "no rule matches"
	}
	return "rule " + strconv.Itoa(t.Number)
}

// matchFields has the fields that a rule's remote, remote_port and local_port are compared with. They are either those of
// the conntrack entry, or those of the packet's header.
type matchFields struct {
	remote                func(*ipVersion) nft.Field
	remotePort, localPort nft.Field
	// inHeader is true for the fields of the packet's header, which need a test of the IP version before them.
	inHeader bool
}

func ofConnection(direction config.Direction) matchFields {
	if direction == config.In {
		return matchFields{func(v *ipVersion) nft.Field { return v.Client }, nft.ClientPort, nft.ServerPort, false}
	}
	return matchFields{func(v *ipVersion) nft.Field { return v.Server }, nft.ServerPort, nft.ClientPort, false}
}

func ofPacket(direction config.Direction) matchFields {
	if direction == config.In {
		return matchFields{func(v *ipVersion) nft.Field { return v.Source }, nft.SourcePort, nft.DestinationPort, true}
	}
	return matchFields{func(v *ipVersion) nft.Field { return v.Destination }, nft.DestinationPort, nft.SourcePort, true}
}

func namesAddresses(t *acl.Term) bool {
	return t.Remote.Bits() > 0 || t.Host != "" || t.RemoteIs == acl.AppAddress
}

// readsConnection reports whether a term matches on addresses or ports. Its conntrack-based rules then never match an untracked packet.
func readsConnection(t *acl.Term) bool {
	return namesAddresses(t) || t.RemotePort != config.PortRange{} || t.LocalPort != config.PortRange{}
}

// untrackedMatches returns a term's conditions for a packet that has no conntrack entry.
func untrackedMatches(t *acl.Term, n *site.Network, direction config.Direction) []nft.Expr {
	if t.Kinds&acl.Untracked == 0 {
		return nil
	}
	return lists.Map(matches(t, n, ofPacket(direction)), func(match nft.Expr) nft.Expr { return nft.All(untracked, match) })
}

// matches returns a term's conditions: one expression, or one for each IP version if the conditions depend on the version.
func matches(t *acl.Term, n *site.Network, e matchFields) (list []nft.Expr) {
	byVersion := t.Remote.IsValid() || t.ProtocolIn(false) != t.ProtocolIn(true) || namesAddresses(t)
	for _, v := range versionsOf(n.Network) {
		if (byVersion || len(list) == 0) && t.Binds(v == ipv6) {
			list = append(list, conditions(t, n, v, e))
		}
	}
	return list
}

func conditions(t *acl.Term, n *site.Network, v *ipVersion, e matchFields) nft.Expr {
	remote, remotePort, localPort := e.remote(v), e.remotePort, e.localPort
	var match []nft.Expr
	if t.Protocol != 0 {
		match = append(match, nft.Transport.Is(byte(t.ProtocolIn(v == ipv6))))
	}
	if t.Published != 0 {
		match = append(match, published, nft.OriginalPort.Between(t.Published, t.Published))
	}
	if ports := t.RemotePort; ports != (config.PortRange{}) {
		match = append(match, remotePort.Between(ports.First, ports.Last))
	}
	if ports := t.LocalPort; ports != (config.PortRange{}) {
		match = append(match, localPort.Between(ports.First, ports.Last))
	}
	if t.Remote.Bits() == 0 || e.inHeader && namesAddresses(t) {
		match = append(match, v.is)
	}
	if t.Remote.Bits() > 0 {
		match = append(match, remote.Within(t.Remote))
	}
	switch t.RemoteIs {
	case acl.AppLink:
		match = append(match, hasSender, hasReceiver)
	case acl.AppAddress:
		match = append(match, neighbourSet(n.Bridge, v).Has(remote))
	}
	if t.Host != "" {
		match = append(match, hostSet(n.Bridge, t.Host, v).Has(remote))
	}
	return nft.All(match...)
}
