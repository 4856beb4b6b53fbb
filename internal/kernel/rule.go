package kernel

import (
	"errors"
	"fmt"
	"net/netip"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/pkg/reconcile"
)

// Rule is a routing rule that sends packets to a table.
type Rule struct {
	Ties
	Protocol int
	Match
}

// Match is what the kernel knows of a rule.
type Match struct {
	Priority, Table int
	IPv6            bool
	// These, where set, narrow the rule to a link, to sources, to destinations and to a mark.
	In         string
	From, To   netip.Prefix
	Mark, Mask uint32
	// NoDefault makes the rule pass over the table's default routes.
	NoDefault bool
}

// Name implements [reconcile.Item].
func (r Rule) Name() string {
	name := fmt.Sprintf("%d to table %d", r.Priority, r.Table)
	for _, part := range []struct {
		set  bool
		text string
	}{
		{r.IPv6, " in IPv6"}, {r.In != "", " for " + r.In}, {r.From.IsValid(), " from " + r.From.String()},
		{r.To.IsValid(), " to " + r.To.String()}, {r.Mask != 0, fmt.Sprintf(" with mark %#x/%#x", r.Mark, r.Mask)},
		{r.NoDefault, " without its default"},
	} {
		if part.set {
			name += part.text
		}
	}
	return name
}

// SameAs reports whether two rules are the same to the kernel.
func (r Rule) SameAs(o Rule) bool { return r.Match == o.Match }

// ListRules lists the rules.
func (c *Conn) ListRules() (rules []Rule, err error) {
	list, err := Dump(func() ([]netlink.Rule, error) { return c.RuleList(unix.AF_UNSPEC) })
	for _, r := range list {
		match := Match{
			Priority: r.Priority, Table: r.Table, IPv6: r.Family == unix.AF_INET6, In: r.IifName,
			From: prefixOf(r.Src), To: prefixOf(r.Dst), Mark: r.Mark, NoDefault: r.SuppressPrefixlen == 0,
		}
		if r.Mask != nil {
			match.Mask = *r.Mask
		}
		if r.Family == unix.AF_INET || r.Family == unix.AF_INET6 {
			rules = append(rules, Rule{Protocol: int(r.Protocol), Match: match})
		}
	}
	return rules, err
}

// ChangeRule adds or deletes a rule. The library leaves NoDefault out for a table past 255.
func (c *Conn) ChangeRule(_ Links, change reconcile.Change[Rule]) error {
	r, kind, flags := change.Want, unix.RTM_NEWRULE, unix.NLM_F_CREATE|unix.NLM_F_EXCL
	if r == nil {
		r, kind, flags = change.Have, unix.RTM_DELRULE, 0
	}
	header, option := &nl.RtMsg{RtMsg: unix.RtMsg{Family: unix.AF_INET}}, "CONFIG_IP_MULTIPLE_TABLES"
	if r.IPv6 {
		header.Family, option = unix.AF_INET6, "CONFIG_IPV6_MULTIPLE_TABLES"
	}
	if change.Want != nil {
		header.Type = unix.FR_ACT_TO_TBL
	}
	parts := []nl.NetlinkRequestData{header, Uint32(unix.FRA_PRIORITY, r.Priority), Uint32(unix.FRA_TABLE, r.Table), Bytes(unix.FRA_PROTOCOL, byte(r.Protocol))}
	if r.In != "" {
		parts = append(parts, Text(unix.FRA_IIFNAME, r.In))
	}
	if r.From.IsValid() {
		parts, header.Src_len = append(parts, Bytes(unix.FRA_SRC, r.From.Addr().AsSlice()...)), uint8(r.From.Bits())
	}
	if r.To.IsValid() {
		parts, header.Dst_len = append(parts, Bytes(unix.FRA_DST, r.To.Addr().AsSlice()...)), uint8(r.To.Bits())
	}
	if r.Mask != 0 {
		parts = append(parts, Uint32(unix.FRA_FWMARK, r.Mark), Uint32(unix.FRA_FWMASK, r.Mask))
	}
	if r.NoDefault {
		parts = append(parts, Uint32(unix.FRA_SUPPRESS_PREFIXLEN, 0))
	}
	err := c.change(kind, flags, parts...)
	if errors.Is(err, unix.EAFNOSUPPORT) {
		return MissingOption(option)
	}
	return NeedsOption(option, err)
}

// NewRuleDriver returns a driver for the rules that claim picks.
func NewRuleDriver(h *Host, claim Claim[Rule]) reconcile.Driver[Rule] {
	return &listedDriver[Rule]{Serial: Serial[Rule]{h, h.ChangeRule}, subject: RuleSubject, list: h.ListRules, claim: claim, same: Rule.SameAs}
}
