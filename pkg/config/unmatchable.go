package config

import (
	"fmt"
	"slices"
)

// noteUnmatchableRules lists the ACL rules that no connection can match among the settings that have
// no effect. They are no errors, as earlier releases have accepted them.
func (r *reading) noteUnmatchableRules() {
	networks := indexByID(r.Config.Networks)
	for _, app := range r.Config.Apps {
		for index, i := range app.Interfaces {
			n := networks[i.Network]
			if n == nil || n.Invalid != "" || i.Invalid != "" {
				continue
			}
			var allIn, allOut bool // An earlier rule has no condition but that direction.
			for number, rule := range i.ACL {
				cause := whyUnmatchable(rule, i.Publish, n)
				if (allIn || !rule.Covers(In)) && (allOut || !rule.Covers(Out)) && (allIn || allOut) {
					cause = "earlier rules decide every connection in its direction"
				}
				if cause != "" {
					at := placeOf(KindApp, app.Object).item("interfaces", index).item("acl", number)
					r.Ignored = appendProblem(r.Ignored, at.problem("it can never match, as %s", cause))
				}
				if rule == (Rule{Action: rule.Action, Direction: rule.Direction}) {
					allIn, allOut = allIn || rule.Covers(In), allOut || rule.Covers(Out)
				}
			}
		}
	}
}

// whyUnmatchable returns "" for a rule that some connection may match.
func whyUnmatchable(rule Rule, published []Publish, n *Network) string {
	switch remote := rule.Remote.Addr(); {
	case rule.Protocol == ICMPv6 && remote.Is4():
		return "icmpv6 does not go with an IPv4 remote"
	case n.Type == Local && remote.IsGlobalUnicast() && !n.carries(remote):
		return fmt.Sprintf("network %q has no subnet of the IP version of remote %s", n.Name, rule.Remote)
	case rule.Published != 0 && !slices.ContainsFunc(published, func(p Publish) bool { return p.Protocol == rule.Protocol && p.Port == rule.Published }):
		return fmt.Sprintf("the interface does not publish %s port %d", rule.Protocol, rule.Published)
	}
	return ""
}
