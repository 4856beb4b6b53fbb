package intent

import (
	"net/netip"
	"slices"

	"github.com/holdfast-edge/holdfast/internal/model/reserved"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
)

// Each network has a routing rule "iif BRIDGE lookup TABLE". The kernel tries rules one after another for each forwarded
// packet, and for a reply too, when it validates the source. So with many networks a search tree of goto rules leads a
// packet to its network's rule, by the source address. A node of the tree is all rules with one priority:
//
//	1045: from 10.0.0.0/21 goto 1197
//	1045: from 10.0.8.0/21 goto 1196
//	1047: goto 1198
//	1196: iif hf9 lookup 104009     and so on, for the networks in 10.0.8.0/21
//	1197: iif hf1 lookup 104001     and so on, for those in 10.0.0.0/21
//	1198: iif hf1 lookup 104001     and so on, for all networks
//
// The tree only saves time. The bridge alone chooses the table, and no goto leads a forwarded packet past the full list at
// the end. So a packet gets the same route with any part of the tree, or any mix of two trees, and their rules can be added
// and deleted in any order.

const (
	// maxWithoutTree is the most networks for which a plain list is as fast as a tree.
	maxWithoutTree = 32
	// branchSize is the least number of rules in a node of the tree. A node has fewer than twice as many.
	branchSize = 8
)

// sourceNetwork is a local network in one IP version.
type sourceNetwork struct {
	subnet    netip.Prefix
	bridge    string
	table     int
	hasRouter bool
}

// ruleList returns the rule of each network.
func ruleList(networks []sourceNetwork, priority int) (rules []kernel.Match) {
	for _, n := range networks {
		rules = append(rules, kernel.Match{Priority: priority, In: n.bridge, Table: n.table})
	}
	return rules
}

// ruleTree returns rules that choose the same tables as [ruleList], in a time that grows with the logarithm of the number
// of networks. There must be at least one network.
func ruleTree(networks []sourceNetwork) []kernel.Match {
	networks = slices.SortedFunc(slices.Values(networks), func(a, b sourceNetwork) int { return a.subnet.Addr().Compare(b.subnet.Addr()) })
	t := &tree{nextPriority: reserved.LastBranchPriority}
	t.addNode(reserved.TreeRootPriority, t.rulesFor(networks))
	withRouters := slices.DeleteFunc(slices.Clone(networks), func(n sourceNetwork) bool { return !n.hasRouter })
	return slices.Concat(t.rules, ruleList(withRouters, reserved.RouterNetworkPriority), ruleList(networks, reserved.AllNetworksPriority), []kernel.Match{
		{Priority: reserved.OwnTrafficPriority, In: "lo", Goto: reserved.TreeEndPriority},
		{Priority: reserved.TreeMissPriority, Goto: reserved.AllNetworksPriority},
		{Priority: reserved.TreeEndPriority},
	})
}

// tree collects the nodes of the search tree from the leaves up. Each node gets a lower priority number than the one before, as a goto can
// only lead to a higher number.
type tree struct {
	rules        []kernel.Match
	nextPriority int
}

func (t *tree) addNode(priority int, rules []kernel.Match) {
	for _, rule := range rules {
		rule.Priority = priority
		t.rules = append(t.rules, rule)
	}
}

// rulesFor returns the rules that a node needs to serve these networks, which are sorted by address. It splits their address range in half
// and recurses. If the halves have at least branchSize rules together, it adds them as a node and returns one goto to it.
func (t *tree) rulesFor(networks []sourceNetwork) []kernel.Match {
	if len(networks) == 1 {
		return ruleList(networks, 0)
	}
	whole := networks[0].subnet
	for !whole.Contains(networks[len(networks)-1].subnet.Addr()) {
		whole = netip.PrefixFrom(whole.Addr(), whole.Bits()-1).Masked()
	}
	lowerHalf := netip.PrefixFrom(whole.Addr(), whole.Bits()+1)
	middle := max(1, slices.IndexFunc(networks, func(n sourceNetwork) bool { return !lowerHalf.Contains(n.subnet.Addr()) }))
	rules := append(t.rulesFor(networks[:middle]), t.rulesFor(networks[middle:])...)
	if len(rules) < branchSize || whole.Bits() == 0 || t.nextPriority < reserved.FirstBranchPriority {
		return rules
	}
	priority := t.nextPriority
	t.nextPriority--
	t.addNode(priority, rules)
	return []kernel.Match{{From: whole, Goto: priority}}
}
