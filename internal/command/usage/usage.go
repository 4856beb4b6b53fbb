// Package usage is the counters part of "holdfast status NAME": the traffic of a port, a network or an app, and of an app's rules.
package usage

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/holdfast-edge/holdfast/internal/command/terminal"
	"github.com/holdfast-edge/holdfast/internal/lists"
	"github.com/holdfast-edge/holdfast/internal/model/acl"
	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/internal/store/counters"
	"github.com/holdfast-edge/holdfast/internal/store/flowlog"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/status"
)

// Report has one object's counters. For an app they are the sum over its interfaces.
type Report struct {
	counters.Counters
	Interfaces []Interface `json:"interfaces,omitempty"`
}

// Interface has the counters of an app's interface.
type Interface struct {
	Name    string `json:"name"`
	Network string `json:"network"`
	counters.Counters
	// Rules has each rule of the ACL, and then each implicit rule that has decided something. It is nil if the network has no flow log.
	Rules []Rule `json:"rules,omitzero"`
}

// Rule is a rule with its counters, which are those of [flowlog.RuleCounters].
type Rule struct {
	// Rule is the position in the ACL, counted from one, or zero for an implicit rule.
	Rule        int    `json:"rule"`
	Text        string `json:"text"`
	Connections uint64 `json:"connections"`
	Packets     uint64 `json:"packets"`
	Bytes       uint64 `json:"bytes"`
	Drops       uint64 `json:"drops"`
}

// Read returns the counters of an object, or nil if it has none. running is the config whose rules are in force.
func Read(dirs store.Dirs, now status.Node, running config.Config, kind config.Kind, id string) (*Report, error) {
	if kind == config.KindDevice {
		return nil, nil
	}
	sample, err := counters.NewReader(dirs).Read(now)
	if kind == config.KindApp {
		app, _ := lists.Find(now.Apps, func(a status.App) bool { return a.ID == id })
		rules, rulesErr := flowlog.ReadCounters(dirs)
		if rulesErr != nil {
			rulesErr = fmt.Errorf("cannot read the rules' counters: %w", rulesErr)
		}
		return ofApp(app, running, sample, rules.Rules), cmp.Or(err, rulesErr)
	}
	byID := sample.Ports
	if kind == config.KindNetwork {
		byID = sample.Networks
	}
	if counted, exists := byID[id]; exists {
		return &Report{Counters: counted}, nil
	}
	return nil, err
}

// InterfaceName returns the name of the interface at a position in an app.
func InterfaceName(app status.App, index int) string {
	if app.Container != nil {
		return app.Container.Interface
	}
	return cmp.Or(app.Interfaces[index].Name, fmt.Sprint("eth", index))
}

func ofApp(app status.App, running config.Config, sample counters.Sample, rules []flowlog.RuleCounters) *Report {
	var r Report
	accepted, _ := lists.Find(running.Apps, func(a config.App) bool { return a.ID == app.ID })
	for index, i := range app.Interfaces {
		counted, exists := sample.Interfaces[counters.Interface{AppID: app.ID, Link: i.HostInterface}]
		if !exists {
			continue
		}
		next := Interface{Name: InterfaceName(app, index), Network: i.Network, Counters: counted}
		logged := slices.ContainsFunc(running.Networks, func(n config.Network) bool { return n.ID == i.NetworkID && !n.NoFlowLog })
		if logged && index < len(accepted.Interfaces) {
			own := lists.Filter(rules, func(c flowlog.RuleCounters) bool { return c.AppID == app.ID && c.Link == i.HostInterface })
			next.Rules = ofRules(accepted.Interfaces[index].ACL, own)
		}
		r.Counters, r.Interfaces = r.Plus(counted), append(r.Interfaces, next)
	}
	if r.Interfaces == nil {
		return nil
	}
	return &r
}

func ofRules(list []config.Rule, counted []flowlog.RuleCounters) []Rule {
	rules := make([]Rule, len(list))
	for index, rule := range list {
		rules[index] = Rule{Rule: index + 1, Text: rule.String()}
	}
	for _, c := range counted {
		rule := Rule{c.Rule, "", c.Connections, c.Packets, c.Bytes, c.Drops}
		switch {
		case c.Rule == 0:
			rule.Text = RuleName(c.RuleID)
			rules = append(rules, rule)
		case c.Rule <= len(list):
			rule.Text = rules[c.Rule-1].Text
			rules[c.Rule-1] = rule
		}
	}
	return rules
}

// implicitNames has the names of the implicit rules, in the order of their IDs.
var implicitNames = [...]string{
	"no match", "published port", "gateway DNS", "DHCP", "foreign DHCP", "overlay port", "neighbour discovery", "not IP", "untracked",
}

// RuleName returns a rule's position, or a name for an implicit rule.
func RuleName(id acl.ID) string {
	if i := int(id) - int(acl.NoMatch); i >= 0 && i < len(implicitNames) {
		return implicitNames[i]
	}
	return fmt.Sprint(uint16(id))
}

// Print prints the report as tables, each after an empty line.
func (r *Report) Print(out *terminal.Output) {
	var rows [][]string
	add := func(prefix string, c counters.Counters) {
		for i, t := range []counters.Traffic{c.Sent, c.Received} {
			rows = append(rows, row(prefix+[]string{"sent", "received"}[i], t.Bytes, t.Packets, t.Errors, t.LinkDrops, t.ACLDrops, t.LimitDrops))
		}
	}
	if len(r.Interfaces) < 2 {
		add("", r.Counters)
	} else {
		for _, i := range r.Interfaces {
			add(i.Name+" ", i.Counters)
		}
	}
	out.Line("")
	out.Table([]string{"TRAFFIC", "BYTES", "PACKETS", "ERRORS", "LINK DROPS", "ACL DROPS", "LIMIT DROPS"}, rows)
	for _, i := range r.Interfaces {
		i.printRules(out)
	}
}

func (i Interface) printRules(out *terminal.Output) {
	switch {
	case i.Rules == nil:
		out.Line("")
		out.Sentence(fmt.Sprintf("the rules of %s are not counted, as network %q has flow_log: false", i.Name, i.Network))
	case len(i.Rules) > 0:
		out.Line("")
		out.Table([]string{"RULE", "CONNECTIONS", "PACKETS", "BYTES", "DROPS", "ACL OF " + i.Name}, lists.Map(i.Rules, func(r Rule) []string {
			number := "-"
			if r.Rule > 0 {
				number = fmt.Sprint(r.Rule)
			}
			return append(row(number, r.Connections, r.Packets, r.Bytes, r.Drops), r.Text)
		}))
	}
}

func row(first string, numbers ...uint64) []string {
	return append([]string{first}, lists.Map(numbers, func(n uint64) string { return fmt.Sprint(n) })...)
}
