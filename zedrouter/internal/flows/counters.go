package flows

import (
	"fmt"

	"github.com/holdfast-edge/holdfast/internal/model/acl"
	"github.com/holdfast-edge/holdfast/internal/model/reserved"
	"github.com/holdfast-edge/holdfast/internal/store/flowlog"
	"github.com/holdfast-edge/holdfast/pubsub"
)

// countedACLs has, by link, the digest of the ACL that the link's counters are for.
const countedACLs pubsub.Topic[uint64] = "counted-acls"

// counters has the rule counters and the losses of the interfaces that have any.
type counters struct {
	// interfaces is by the link's number.
	interfaces map[int]*interfaceCounters
	// site is the site that the counters are for.
	site *datedSite
	// changed has the counters that the store lacks.
	changedRules  map[*flowlog.RuleCounters]bool
	changedLosses map[*flowlog.Losses]bool
}

type interfaceCounters struct {
	acl    uint64
	rules  map[acl.ID]*flowlog.RuleCounters
	losses flowlog.Losses
}

func newCounters() counters {
	return counters{interfaces: map[int]*interfaceCounters{}, changedRules: map[*flowlog.RuleCounters]bool{}, changedLosses: map[*flowlog.Losses]bool{}}
}

func ruleKey(c *flowlog.RuleCounters) string { return fmt.Sprint(c.Link, "/", c.RuleID) }

// countersOf returns an interface's counters, or nil if the interface has gone or has no flow logging.
func (l *log) countersOf(e flowlog.Endpoint) *interfaceCounters {
	number := reserved.LinkNumber(e.Link)
	m := l.site.find(number)
	if m == nil || m.App.ID != e.AppID || m.Net.NoFlowLog {
		return nil
	}
	if l.interfaces[number] == nil {
		l.interfaces[number] = &interfaceCounters{m.aclDigest(), map[acl.ID]*flowlog.RuleCounters{}, flowlog.Losses{Endpoint: endpointOf(m.Interface)}}
		countedACLs.Put(l.batch(), e.Link, m.aclDigest())
	}
	return l.interfaces[number]
}

// ruleCounters returns a rule's counters for a change. The change is discarded if the ACL with that digest is no longer in force.
func (l *log) ruleCounters(e flowlog.Endpoint, aclDigest uint64, id acl.ID) *flowlog.RuleCounters {
	c := l.countersOf(e)
	if c == nil || c.acl != aclDigest || id == 0 {
		return &flowlog.RuleCounters{}
	}
	if c.rules[id] == nil {
		c.rules[id] = &flowlog.RuleCounters{Endpoint: c.losses.Endpoint, Rule: flowlog.RuleNumber(id), RuleID: id}
	}
	l.changedRules[c.rules[id]] = true
	return c.rules[id]
}

// losses returns an interface's losses for a change.
func (l *log) losses(e flowlog.Endpoint) *flowlog.Losses {
	c := l.countersOf(e)
	if c == nil {
		return &flowlog.Losses{}
	}
	l.changedLosses[&c.losses] = true
	return &c.losses
}

func (l *log) flushCounters() {
	for c := range l.changedRules {
		flowlog.Rules.Put(l.batch(), ruleKey(c), *c)
	}
	for c := range l.changedLosses {
		flowlog.Lost.Put(l.batch(), c.Link, *c)
	}
	clear(l.changedRules)
	clear(l.changedLosses)
}

// followSite removes the counters of each interface that has gone, has another name, or no longer has flow logging. It resets the rule
// counters of each ACL that has changed, as a rule's number may now be another rule's. No change of a counter may be unflushed.
func (l *log) followSite(s *datedSite) {
	if l.site == s {
		return
	}
	if l.site = s; l.publisher != nil {
		l.batch() // The next commit stores the generation.
	}
	for number, c := range l.interfaces {
		m, link := s.find(number), c.losses.Link
		gone := m == nil || m.Net.NoFlowLog || endpointOf(m.Interface) != c.losses.Endpoint
		if !gone && m.aclDigest() == c.acl {
			continue
		}
		for _, rule := range c.rules {
			flowlog.Rules.Delete(l.batch(), ruleKey(rule))
		}
		if gone {
			delete(l.interfaces, number)
			flowlog.Lost.Delete(l.batch(), link)
			countedACLs.Delete(l.batch(), link)
			continue
		}
		c.acl, c.rules = m.aclDigest(), map[acl.ID]*flowlog.RuleCounters{}
		countedACLs.Put(l.batch(), link, c.acl)
	}
}

func (l *log) restoreCounters() {
	for link, digest := range published(l, countedACLs) {
		l.interfaces[reserved.LinkNumber(link)] = &interfaceCounters{digest, map[acl.ID]*flowlog.RuleCounters{}, flowlog.Losses{Endpoint: flowlog.Endpoint{Link: link}}}
	}
	for _, rule := range published(l, flowlog.Rules) {
		if c := l.interfaces[reserved.LinkNumber(rule.Link)]; c != nil {
			c.rules[rule.RuleID], c.losses.Endpoint = &rule, rule.Endpoint
		}
	}
	for link, losses := range published(l, flowlog.Lost) {
		if c := l.interfaces[reserved.LinkNumber(link)]; c != nil {
			c.losses = losses
		}
	}
}
