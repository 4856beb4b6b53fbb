package firewall

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"

	"github.com/holdfast-edge/holdfast/internal/model/reserved"
	"github.com/holdfast-edge/holdfast/internal/model/site"
	"github.com/holdfast-edge/holdfast/internal/sys/nft"
	"github.com/holdfast-edge/holdfast/pkg/config"
)

const defaultBurst = 5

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

// aclRules match on the connection, not the packet, so that any of its packets can be judged.
func aclRules(i *site.Interface, at aclContext, direction config.Direction) []nft.Rule {
	// Where apps are known by their links no connection is stamped, and the mark has another use.
	provisional := nft.SetMark(reserved.ProvisionalMark)
	if at.byLink {
		provisional = nil
	}
	var list []nft.Rule
	refusal := deny(i.Allocation, direction, 0)
	for index, rule := range i.ACL {
		if !rule.Covers(direction) {
			continue
		}
		note := "rule " + strconv.Itoa(index+1)
		limited := rule.Limit != config.Rate{}
		if rule.Host != "" && (rule.Action == config.Drop || limited) && !at.byLink {
			// The connection's address may turn out to be the host's later.
			anyHost := rule
			anyHost.Host = ""
			for _, match := range matches(anyHost, i.Net, ofConnection(direction)) {
				list = append(list, nft.NewRule(note, match, provisional))
			}
		}
		tracked, untrackedOnly := matches(rule, i.Net, ofConnection(direction)), untrackedMatches(rule, i.Net, at, direction)
		verdict := nft.Return
		if limited {
			within := nft.All(nft.Limit(rule.Limit.Packets, rule.Limit.Per, cmp.Or(rule.Burst, defaultBurst)), provisional, nft.Return)
			for _, match := range tracked {
				list = append(list, nft.NewRule(note, match, isOriginal, within), nft.NewRule(note, match, isReply, within))
			}
			for _, match := range untrackedOnly {
				list = append(list, nft.NewRule(note, match, within))
			}
			verdict = deny(i.Allocation, direction, reserved.DropOverLimit)
		} else if rule.Action != config.Allow {
			verdict = refusal
		}
		if readsConnection(rule, i.Net) {
			tracked = append(tracked, untrackedOnly...)
		}
		for _, match := range tracked {
			list = append(list, nft.NewRule(note, match, verdict))
		}
	}
	for _, p := range i.Publish {
		passes := config.Rule{Protocol: p.Protocol, Remote: p.Remote, Published: p.Port, LocalPort: config.PortRange{First: p.To, Last: p.To}}
		for _, match := range matches(passes, i.Net, ofConnection(config.In)) {
			list = append(list, when(direction == config.In, nft.NewRule("published port", match, nft.Return))...)
		}
	}
	return append(list, nft.NewRule("no rule matches", refusal))
}

// ends says where the addresses and ports that a rule names are found.
type ends struct {
	remote                func(*ipVersion) nft.Field
	remotePort, localPort nft.Field
	// inHeader is true of fields that need a test of the IP version before them.
	inHeader bool
}

func ofConnection(direction config.Direction) ends {
	if direction == config.In {
		return ends{func(v *ipVersion) nft.Field { return v.Client }, nft.ClientPort, nft.ServerPort, false}
	}
	return ends{func(v *ipVersion) nft.Field { return v.Dialled }, nft.DialledPort, nft.ClientPort, false}
}

func ofPacket(direction config.Direction) ends {
	if direction == config.In {
		return ends{func(v *ipVersion) nft.Field { return v.Source }, nft.SourcePort, nft.DestinationPort, true}
	}
	return ends{func(v *ipVersion) nft.Field { return v.Destination }, nft.DestinationPort, nft.SourcePort, true}
}

func namesAddresses(rule config.Rule, n *site.Network) bool {
	return rule.Remote.Bits() > 0 || rule.Host != "" || rule.Neighbours && n.Routed()
}

// readsConnection reports whether a rule's usual form has a condition that no stray packet meets.
func readsConnection(rule config.Rule, n *site.Network) bool {
	return namesAddresses(rule, n) || rule.RemotePort != config.PortRange{} || rule.LocalPort != config.PortRange{}
}

// untrackedMatches returns a rule's conditions for a packet that is part of no connection.
func untrackedMatches(rule config.Rule, n *site.Network, at aclContext, direction config.Direction) []nft.Expr {
	if !n.CanMatchStray(rule, at.byLink) {
		return nil
	}
	list := matches(rule, n, ofPacket(direction))
	for i, match := range list {
		list[i] = nft.All(untracked, match)
	}
	return list
}

// matches returns a rule's conditions: once, or for each IP version if they differ in that.
func matches(rule config.Rule, n *site.Network, e ends) (list []nft.Expr) {
	byVersion := rule.Remote.IsValid() || rule.Protocol == config.ICMP || namesAddresses(rule, n)
	for _, v := range versionsOf(n.Network) {
		if (byVersion || len(list) == 0) && (!rule.Remote.IsValid() || versionOf(rule.Remote.Addr()) == v) {
			list = append(list, conditions(rule, n, v, e))
		}
	}
	return list
}

func conditions(rule config.Rule, n *site.Network, v *ipVersion, e ends) nft.Expr {
	remote, remotePort, localPort := e.remote(v), e.remotePort, e.localPort
	var match []nft.Expr
	if rule.Protocol == config.ICMP {
		match = append(match, v.isICMP())
	} else if rule.Protocol != 0 {
		match = append(match, nft.Transport.Is(byte(rule.Protocol)))
	}
	if rule.Published != 0 {
		match = append(match, published, nft.DialledPort.Between(rule.Published, rule.Published))
	}
	if ports := rule.RemotePort; ports != (config.PortRange{}) {
		match = append(match, remotePort.Between(ports.First, ports.Last))
	}
	if ports := rule.LocalPort; ports != (config.PortRange{}) {
		match = append(match, localPort.Between(ports.First, ports.Last))
	}
	if rule.Remote.Bits() == 0 || e.inHeader && namesAddresses(rule, n) {
		match = append(match, v.is)
	}
	if rule.Remote.Bits() > 0 {
		match = append(match, remote.Within(rule.Remote))
	}
	if rule.Neighbours && n.BridgesPorts() {
		match = append(match, hasSender, hasReceiver)
	} else if rule.Neighbours && n.Routed() {
		match = append(match, neighbourSet(n.Bridge, v).Has(remote))
	}
	if rule.Host != "" {
		match = append(match, hostSet(n.Bridge, rule.Host, v).Has(remote))
	}
	return nft.All(match...)
}
