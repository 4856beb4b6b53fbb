package config

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/holdfast-edge/holdfast/internal/proto/eveapi"
)

// maxMappedRange limits the port range of one port map. Each port in the range becomes a published port.
const maxMappedRange = 256

// switchRules are EVE's implicit rules on a switch, other than those that are implicit in holdfast too.
var switchRules = []Rule{
	{Action: Allow, Direction: Out, Protocol: UDP, RemotePort: PortRange{53, 53}},
	{Action: Allow, Direction: Out, Protocol: TCP, RemotePort: PortRange{53, 53}},
	{Action: Allow, Direction: Both, Protocol: ICMPv6},
}

// eveEntry is one entry of an ACL.
type eveEntry struct {
	Rule
	// appPort is zero unless the entry is a port map. via is the label that limits a port map to some ports.
	appPort uint16
	via     string
	// matchesNothing is true if the entry matches on an empty host name.
	// EVE's test tool, eden, gives this entry to an app that may reach only the node.
	matchesNothing bool
}

// acl translates the ACL entries of an app interface into rules and published ports.
func (s eveScope) acl(entries []*eveapi.ACE, network eveInstance) (rules []Rule, published []Publish, ids EntryIDs) {
	if network.bridged() {
		rules, ids = slices.Clone(switchRules), EntryIDs{Rules: make([]int32, len(switchRules)), Implicit: len(switchRules)}
	}
	// EVE's port maps are entries of the ACL, where the first match wins, so no later rule may drop or limit their
	// traffic. pending holds an allow rule for each port map, and is inserted before the first rule that could.
	var pending []Rule
	for index, ace := range entries {
		s := s.scope(s.at.item("acl", index), ace)
		switch e := s.entry(ace); {
		case s.failed() || e.matchesNothing:
		case e.Host != "" && network.bridged() && e.Action == Allow:
			s.ignore("the entry, as host matches nothing on a switch")
		case e.Host != "" && network.bridged():
			s.fail("host matches nothing on a switch, so nothing would be dropped")
		case e.appPort != 0 && network.cannotMap(e) != "":
			s.ignore("the port map, as %s; the app's port is open", network.cannotMap(e))
			rules = append(rules, Rule{Action: Allow, Direction: In, Protocol: e.Protocol, Remote: e.Remote, LocalPort: PortRange{e.appPort, e.appPort}})
			ids.Rules = append(ids.Rules, ace.GetId())
		case e.appPort != 0:
			for offset := range e.LocalPort.Last - e.LocalPort.First + 1 {
				p := Publish{Protocol: e.Protocol, Port: e.LocalPort.First + offset, To: e.appPort, Via: e.via, Remote: e.Remote}
				published, ids.Publish = append(published, p), append(ids.Publish, ace.GetId())
				pending = append(pending, Rule{Action: Allow, Direction: In, Protocol: p.Protocol, Remote: p.Remote, Published: p.Port})
			}
			s.mappedPorts += int(e.LocalPort.Last - e.LocalPort.First)
		default:
			if e.Covers(In) && (e.Action == Drop || e.Limit != Rate{}) {
				ids.Rules = append(ids.Rules, ids.Publish[len(ids.Publish)-len(pending):]...)
				rules, pending = append(rules, pending...), nil
			}
			rules, ids.Rules = append(rules, e.Rule), append(ids.Rules, ace.GetId())
		}
	}
	return rules, published, ids
}

// cannotMap says why no packet can ever match a port map that EVE accepts, or returns "".
// It returns "" for a local instance that names no port: EVE refuses a port map there, and so does holdfast's validation.
func (n eveInstance) cannotMap(e eveEntry) string {
	switch {
	case n.bridged():
		return "a switch has no NAT"
	case !n.namesPort || n.Invalid != "":
	case len(n.ports) == 0:
		return "the network is isolated"
	case e.via != "" && !slices.ContainsFunc(n.ports, func(p Port) bool { return p.Matches(e.via) }):
		return fmt.Sprintf("adapter %.130q is not among the network's ports", e.via)
	case e.Remote.IsValid() && !n.hasIPVersionOf(e.Remote.Addr()):
		return "its ip is of another IP version than the network"
	}
	return ""
}

// entry translates one entry. It also validates the rule, as only here can an error give the entry's position in EVE's list.
func (s eveScope) entry(ace *eveapi.ACE) (e eveEntry) {
	s.failUnknown()
	e.Action = Allow
	e.Direction = map[eveapi.ACEDirection]Direction{
		eveapi.ACEDirection_BOTH: Both, eveapi.ACEDirection_INGRESS: In, eveapi.ACEDirection_EGRESS: Out,
	}[ace.GetDir()]
	if e.Direction == "" {
		s.fail("dir %s is not known", ace.GetDir())
	}
	s.matches(&e, ace.GetMatches())
	s.actions(&e, ace.GetActions())
	if cause := ruleFault(e.Rule); cause != "" && !s.failed() {
		s.fail("%s", cause)
	}
	return e
}

func (s eveScope) matches(e *eveEntry, matches []*eveapi.ACEMatch) {
	seen := map[string]bool{}
	for _, match := range slices.Backward(matches) {
		s := s.in(match)
		s.failUnknown()
		kind, value := strings.ToLower(strings.TrimSpace(match.GetType())), strings.TrimSpace(match.GetValue())
		if _, err := parseRemote(value); err == nil && kind == "host" {
			kind = "ip"
		}
		switch {
		case !seen[kind]:
			seen[kind] = true
			s.match(e, kind, value)
		case kind == "host" || kind == "adapter":
			s.fail("it has two matches of type %q", kind)
		default:
			s.ignore("match %.80q with the value %.80q, as the last of a type counts", kind, value)
		}
	}
	if e.Neighbours && e.Remote.Bits() == 0 {
		e.Remote = netip.Prefix{}
	}
}

// match translates one condition. As in EVE, an empty protocol or port matches all.
func (s eveScope) match(e *eveEntry, kind, value string) {
	if value == "" && (kind == "ip" || kind == "adapter") {
		s.fail("match %q has no value", kind)
	}
	switch kind {
	case "ip":
		parseField(s, kind, value, &e.Remote, parseRemote)
		e.Remote = e.Remote.Masked()
	case "host":
		parseField(s, kind, value, &e.Host, func(text string) (string, error) {
			return parseDomain(strings.TrimPrefix(text, ".")) // EVE's resolver ignores a leading dot.
		})
		e.matchesNothing = value == ""
	case "eidset":
		e.Neighbours = true
	case "protocol":
		parseField(s, kind, value, &e.Protocol, parseIptablesProtocol)
	case "lport":
		parseField(s, kind, value, &e.LocalPort, parseIptablesPorts)
	case "fport":
		parseField(s, kind, value, &e.RemotePort, parseIptablesPorts)
	case "adapter":
		e.via = value
	default:
		s.fail("match type %.80q is not known", kind)
	}
}

func (s eveScope) actions(e *eveEntry, actions []*eveapi.ACEAction) {
	var action *eveapi.ACEAction
	if len(actions) > 1 {
		s.fail("it has more than one action")
	} else if len(actions) == 1 {
		action = actions[0]
		s.in(action).failUnknown()
	}
	switch drop, limit, portMap := action.GetDrop(), action.GetLimit(), action.GetPortmap(); {
	case drop && limit || drop && portMap || limit && portMap:
		s.fail("drop, limit and portmap exclude one another")
	case portMap:
		s.portMap(e, action)
	case e.via != "":
		s.fail("only a port map can match an adapter")
	case drop:
		e.Action = Drop
	case limit && action.GetLimitrate() == 0:
		e.Limit, e.Burst = Rate{3, time.Hour}, action.GetLimitburst() // The default of iptables.
	case limit:
		rate := fmt.Sprintf("%d/%s", action.GetLimitrate(), cmp.Or(action.GetLimitunit(), "s"))
		parseField(s, "limitrate", rate, &e.Limit, parseAs[Rate])
		e.Burst = action.GetLimitburst()
	}
}

func (s eveScope) portMap(e *eveEntry, action *eveapi.ACEAction) {
	switch further := int(e.LocalPort.Last - e.LocalPort.First); {
	case e.Neighbours || e.Host != "" || e.RemotePort != PortRange{}:
		s.fail("a port map matches only protocol, lport, ip and adapter")
	case e.LocalPort.First == 0 || action.GetAppPort() == 0:
		s.fail("a port map needs an lport and an appPort")
	case further >= maxMappedRange:
		s.fail("the lport of a port map is past the limit of %d ports", maxMappedRange)
	case s.mappedPorts+further > maxRules:
		s.fail("the ranges of the port maps are past the limit of %d ports", maxRules)
	default:
		numberField(s, "appPort", action.GetAppPort(), &e.appPort, parseNumber[uint16](1))
	}
}
