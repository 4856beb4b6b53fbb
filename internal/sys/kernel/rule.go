package kernel

import (
	"errors"
	"fmt"
	"net/netip"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/model/reserved"
	"github.com/holdfast-edge/holdfast/internal/sys/oplog"
	"github.com/holdfast-edge/holdfast/pkg/reconcile"
)

// Rule is a policy routing rule. It looks packets up in a table, or jumps to a later rule. A rule with
// neither Table nor Goto does nothing, and serves as the target of a jump.
type Rule struct {
	Ownership
	Protocol int
	Match
}

// Match has the fields of a rule that the kernel stores: its priority, selectors and action.
type Match struct {
	Priority, Table int
	IPv6            bool
	// These, where set, restrict the rule to an incoming link, a source prefix, a destination prefix and an fwmark.
	In         string
	From, To   netip.Prefix
	Mark, Mask uint32
	// NoDefault makes the rule ignore the table's default routes (suppress_prefixlength 0).
	NoDefault bool
	// Goto, in place of a table, is the priority of the rule to jump to. While no rule has that priority, the kernel skips this rule.
	Goto int
}

// Name implements [reconcile.Item]. It leaves out Goto, as the kernel treats two rules that differ only in Goto as the same rule.
func (r Rule) Name() string {
	name := fmt.Sprintf("%d to table %d", r.Priority, r.Table)
	if r.Table == 0 {
		name = fmt.Sprintf("%d to a later rule", r.Priority)
	}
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

// FindRules lists the rules of a protocol for which keep returns true. It lists at most limit rules, unless limit is zero.
// The kernel has no filter for rules, so the others are dropped as they arrive.
func (c *Conn) FindRules(protocol int, keep func(Rule) bool, limit int) ([]Rule, error) {
	return Dump(func() (found []Rule, err error) {
		err = c.walkRules(func(message []byte) {
			if ruleNumber(message, unix.FRA_PROTOCOL) != protocol {
				return
			}
			if rule := (Rule{Protocol: protocol, Match: parseMatch(message)}); keep(rule) && (limit == 0 || len(found) < limit) {
				found = append(found, rule)
			}
		})
		return found, err
	})
}

func (c *Conn) walkRules(visit func(message []byte)) (err error) {
	for _, family := range ipFamilies {
		dumpErr := c.dump(unix.RTM_GETRULE, func(message []byte) {
			if int(message[0]) == family {
				visit(message)
			}
		}, &nl.RtMsg{RtMsg: unix.RtMsg{Family: uint8(family)}})
		// A kernel without rules in one IP version has none of ours.
		if !errors.Is(dumpErr, unix.EAFNOSUPPORT) && !errors.Is(dumpErr, unix.EOPNOTSUPP) {
			err = errors.Join(err, dumpErr)
		}
	}
	return err
}

func ruleNumber(message []byte, attribute int) int {
	return numberOf(Attribute(message[unix.SizeofRtMsg:], attribute))
}

// hasTreePriority reports whether a rule's priority is in the range that zedrouter's tree of rules uses. The order of such a
// rule among zedrouter's rules would depend on whether zedrouter arranges them as a list or as a tree.
func hasTreePriority(message []byte) bool {
	priority := ruleNumber(message, unix.FRA_PRIORITY)
	return priority >= reserved.NetworkPriority && priority <= reserved.TreeEndPriority
}

// ruleListing is what a [Host] keeps of the routing rules.
type ruleListing struct {
	own                 []Rule
	treePrioritiesTaken bool
}

func (h *Host) listRules() (ruleListing, error) {
	return h.rules.Get(h.Version(RuleSubject), func() (listing ruleListing, err error) {
		listing.own, err = Dump(func() (own []Rule, err error) {
			err = h.walkRules(func(message []byte) {
				if ruleNumber(message, unix.FRA_PROTOCOL) == h.subscription.protocol {
					own = append(own, Rule{Protocol: h.subscription.protocol, Match: parseMatch(message)})
				} else if hasTreePriority(message) {
					listing.treePrioritiesTaken = true
				}
			})
			return own, err
		})
		return listing, err
	})
}

// TreePrioritiesTaken reports whether another program has a routing rule with a priority from [reserved.NetworkPriority]
// to [reserved.TreeEndPriority]. It is for a host with [ZedrouterSubscription].
func (h *Host) TreePrioritiesTaken() bool {
	listing, _ := h.listRules() // The driver of the rules reports the error, and changes none meanwhile.
	return listing.treePrioritiesTaken
}

func parseMatch(message []byte) Match {
	header := nl.DeserializeRtMsg(message)
	m := Match{Table: int(header.Table), IPv6: header.Family == unix.AF_INET6}
	for kind, payload := range Attributes(message[unix.SizeofRtMsg:]) {
		switch kind {
		case unix.FRA_PRIORITY:
			m.Priority = int(uint32(numberOf(payload)))
		case unix.FRA_TABLE:
			m.Table = int(uint32(numberOf(payload)))
		case unix.FRA_GOTO:
			m.Goto = int(uint32(numberOf(payload)))
		case unix.FRA_IIFNAME:
			m.In = unix.ByteSliceToString(payload)
		case unix.FRA_SRC:
			m.From = netip.PrefixFrom(addressIn(payload), int(header.Src_len))
		case unix.FRA_DST:
			m.To = netip.PrefixFrom(addressIn(payload), int(header.Dst_len))
		case unix.FRA_FWMARK:
			m.Mark = uint32(numberOf(payload))
		case unix.FRA_FWMASK:
			m.Mask = uint32(numberOf(payload))
		case unix.FRA_SUPPRESS_PREFIXLEN:
			m.NoDefault = numberOf(payload) == 0
		}
	}
	return m
}

// ChangeRule adds or deletes a rule. The kernel cannot replace one, so a rule whose Goto changes is absent for a moment.
// It builds the request itself, because the netlink library leaves NoDefault out for a table above 255.
func (c *Conn) ChangeRule(links Links, change reconcile.Change[Rule]) error {
	if change.Have != nil && change.Want != nil {
		if err := IgnoreAbsent(c.ChangeRule(links, reconcile.Change[Rule]{Have: change.Have})); err != nil {
			return err
		}
	}
	r, verb, kind, flags := change.Want, "add", unix.RTM_NEWRULE, unix.NLM_F_CREATE|unix.NLM_F_EXCL
	if r == nil {
		r, verb, kind, flags = change.Have, "delete", unix.RTM_DELRULE, 0
	}
	header, option := &nl.RtMsg{RtMsg: unix.RtMsg{Family: unix.AF_INET}}, "CONFIG_IP_MULTIPLE_TABLES"
	if r.IPv6 {
		header.Family, option = unix.AF_INET6, "CONFIG_IPV6_MULTIPLE_TABLES"
	}
	parts := []nl.NetlinkRequestData{header, Uint32(unix.FRA_PRIORITY, r.Priority), Uint32(unix.FRA_TABLE, r.Table), Bytes(unix.FRA_PROTOCOL, byte(r.Protocol))}
	switch {
	case change.Want == nil:
	case r.Goto != 0:
		parts, header.Type = append(parts, Uint32(unix.FRA_GOTO, r.Goto)), unix.FR_ACT_GOTO
	case r.Table == 0:
		header.Type = unix.FR_ACT_NOP
	default:
		header.Type = unix.FR_ACT_TO_TBL
	}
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
	err := oplog.Step(c.change(kind, flags, parts...), func() string { return verb + " routing rule " + r.Name() })
	if errors.Is(err, unix.EAFNOSUPPORT) {
		return MissingOption(option)
	}
	return NeedsOption(option, err)
}

// NewRuleDriver returns a driver for the rules that have the protocol of the host's [Subscription], and for which isOwn returns true.
func NewRuleDriver(h *Host, isOwn OwnerFilter[Rule]) reconcile.Driver[Rule] {
	list := func() ([]Rule, error) {
		listing, err := h.listRules()
		return listing.own, err
	}
	change := func(links Links, change reconcile.Change[Rule]) error {
		return oplog.WithoutStep(h.ChangeRule(links, change))
	}
	return &listedDriver[Rule]{SerialDriver: SerialDriver[Rule]{h, change}, version: h.versionOf(RuleSubject), list: list, isOwn: isOwn, same: Rule.SameAs}
}
