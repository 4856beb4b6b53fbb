package kernel

import (
	"fmt"
	"net/netip"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/pkg/reconcile"
)

// Rule is an IPv4 routing rule that sends packets to a table.
type Rule struct {
	Ties
	Protocol int
	Priority int
	Table    int
	// In and From, where set, narrow the rule to a link and to sources.
	In   string
	From netip.Prefix
}

// Name implements [reconcile.Item].
func (r Rule) Name() string {
	name := fmt.Sprintf("%d to table %d", r.Priority, r.Table)
	if r.In != "" {
		name += " for " + r.In
	}
	if r.From.IsValid() {
		name += " from " + r.From.String()
	}
	return name
}

// SameAs reports whether two rules are the same to the kernel.
func (r Rule) SameAs(o Rule) bool {
	return r.Priority == o.Priority && r.Table == o.Table && r.In == o.In && r.From == o.From
}

// ListRules lists the IPv4 rules.
func (c *Conn) ListRules() ([]Rule, error) {
	list, err := Dump(func() ([]netlink.Rule, error) { return c.RuleList(unix.AF_INET) })
	rules := make([]Rule, len(list))
	for i, r := range list {
		rules[i] = Rule{Protocol: int(r.Protocol), Priority: r.Priority, Table: r.Table, In: r.IifName, From: prefixOf(r.Src)}
	}
	return rules, err
}

// ChangeRule adds or deletes a rule.
func (c *Conn) ChangeRule(_ Links, change reconcile.Change[Rule]) error {
	r, apply := change.Want, c.RuleAdd
	if r == nil {
		r, apply = change.Have, c.RuleDel
	}
	request := netlink.NewRule()
	request.Family, request.Protocol, request.Priority, request.Table = unix.AF_INET, uint8(r.Protocol), r.Priority, r.Table
	request.IifName, request.Src = r.In, ipNetOf(r.From)
	return apply(request)
}

// NewRuleDriver returns a driver for the rules that claim picks.
func NewRuleDriver(h *Host, claim Claim[Rule]) reconcile.Driver[Rule] {
	return &listedDriver[Rule]{Serial: Serial[Rule]{h, h.ChangeRule}, subject: RuleSubject, list: h.ListRules, claim: claim, same: Rule.SameAs}
}
