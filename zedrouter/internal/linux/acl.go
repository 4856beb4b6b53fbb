package linux

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"

	"github.com/holdfast-edge/holdfast/internal/layout"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/zedrouter/internal/nft"
	"github.com/holdfast-edge/holdfast/zedrouter/internal/site"
)

const (
	defaultBurst = 5
	// deniedChain drops for all ACLs, as a chain's counters start anew whenever it changes.
	deniedChain = "denied"
)

// Denied counts the packets that ACLs have refused.
func (b *Backend) Denied() map[config.Backend]uint64 {
	counts := map[config.Backend]uint64{}
	if packets, err := b.firewall.Count(nft.Inet, deniedChain); err == nil {
		counts[config.Linux] = packets
	}
	if len(b.intended.onOVS) > 0 {
		if packets, err := b.ovs.Denied(); err == nil {
			counts[config.OVS] = packets
		}
	}
	return counts
}

func neighbourSet(bridge string, v *version) nft.Set {
	return newSet(nft.Inet, bridge+"_neighbours"+v.suffix, nft.NoValues, v.Source)
}

func hostSet(bridge, domain string, v *version) nft.Set {
	return newSet(nft.Inet, fmt.Sprintf("%s%s_%016x%s", nft.LearntPrefix, bridge, layout.Hash(domain), v.suffix), nft.NoValues, v.Source)
}

// hashOf stands for users' text in the kernel's names.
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
func aclRules(i *site.Interface, at surroundings, direction config.Direction) []nft.Rule {
	// Where apps are known by their links no connection is stamped, and the mark has another use.
	provisional := nft.SetMark(provisionalMark)
	if at.byLink {
		provisional = nil
	}
	var list []nft.Rule
	for index, rule := range i.ACL {
		if !rule.Covers(direction) {
			continue
		}
		note := "rule " + strconv.Itoa(index+1)
		if rule.Host != "" && (rule.Action == config.Drop || rule.Limit != config.Rate{}) && !at.byLink {
			// The connection's address may turn out to be the host's later.
			anyHost := rule
			anyHost.Host = ""
			for _, match := range matches(anyHost, direction, i.On) {
				list = append(list, nft.NewRule(note, match, provisional))
			}
		}
		for _, match := range matches(rule, direction, i.On) {
			verdict := nft.Goto(deniedChain)
			if limit := rule.Limit; limit != (config.Rate{}) {
				within := nft.All(nft.Limit(limit.Packets, limit.Per, cmp.Or(rule.Burst, defaultBurst)), provisional, nft.Return)
				list = append(list, nft.NewRule(note, match, isOriginal, within), nft.NewRule(note, match, isReply, within))
			} else if rule.Action == config.Allow {
				verdict = nft.Return
			}
			list = append(list, nft.NewRule(note, match, verdict))
		}
	}
	for _, p := range i.Publish {
		passes := config.Rule{Protocol: p.Protocol, Remote: p.Remote, Published: p.Port, LocalPort: config.PortRange{First: p.To, Last: p.To}}
		for _, match := range matches(passes, config.In, i.On) {
			list = append(list, when(direction == config.In, nft.NewRule("published port", match, nft.Return))...)
		}
	}
	return append(list, nft.NewRule("no rule matches", nft.Goto(deniedChain)))
}

// matches returns a rule's conditions: once, or for each IP version if they differ in that.
func matches(rule config.Rule, direction config.Direction, n *site.Network) (list []nft.Expr) {
	byVersion := rule.Remote.IsValid() || rule.Host != "" || rule.Protocol == config.ICMP || rule.Neighbours && n.Type == config.Local
	for _, v := range versionsOf(n.Network) {
		if (byVersion || len(list) == 0) && (!rule.Remote.IsValid() || versionOf(rule.Remote.Addr()) == v) {
			list = append(list, conditions(rule, direction, n, v))
		}
	}
	return list
}

func conditions(rule config.Rule, direction config.Direction, n *site.Network, v *version) nft.Expr {
	remote, remotePort, localPort := v.Dialled, nft.DialledPort, nft.ClientPort
	if direction == config.In {
		remote, remotePort, localPort = v.Client, nft.ClientPort, nft.ServerPort
	}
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
	if rule.Remote.Bits() > 0 {
		match = append(match, remote.Within(rule.Remote))
	} else if rule.Remote.IsValid() {
		match = append(match, v.is)
	}
	if rule.Neighbours && n.Type == config.Switch {
		match = append(match, hasSender, hasReceiver)
	} else if rule.Neighbours && n.Type == config.Local {
		match = append(match, neighbourSet(n.Bridge, v).Has(remote))
	}
	if rule.Host != "" {
		match = append(match, hostSet(n.Bridge, rule.Host, v).Has(remote))
	}
	return nft.All(match...)
}
