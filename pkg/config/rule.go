package config

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// Action is what a rule does with a connection.
type Action string

// The actions.
const (
	Allow Action = "allow"
	Drop  Action = "drop"
)

// Direction says who opens a connection.
type Direction string

// The directions, as seen from the app.
const (
	Both Direction = "both"
	In   Direction = "in"
	Out  Direction = "out"
)

// Rule is one line of an ACL. It matches a connection that meets all of its non-zero conditions.
type Rule struct {
	Action     Action       `json:"action"`
	Direction  Direction    `json:"direction"`
	Protocol   Protocol     `json:"protocol,omitempty"`
	Remote     netip.Prefix `json:"remote,omitzero"`
	Neighbours bool         `json:"neighbours,omitempty"`
	Host       string       `json:"host,omitempty"`
	RemotePort PortRange    `json:"remote_port,omitzero"`
	LocalPort  PortRange    `json:"local_port,omitzero"`
	// Published matches connections that came in through this published port of the node.
	Published uint16 `json:"published,omitempty"`
	Limit     Rate   `json:"limit,omitzero"`
	Burst     uint32 `json:"burst,omitempty"`
}

// Covers reports whether the rule is for connections opened in that direction.
func (r Rule) Covers(d Direction) bool {
	return (r.Direction == Both || r.Direction == d) && (r.Published == 0 || d == In)
}

func (r *Rule) keys(m *mapping) {
	valueKey(m, "action", &r.Action, parseWord(Allow, Drop))
	defaultKey(m, "direction", &r.Direction, parseWord(In, Out, Both), Both)
	valueKey(m, "protocol", &r.Protocol, parseAs[Protocol])
	if m.writing() && r.Neighbours {
		m.add("remote", scalar("neighbours"))
	}
	valueKey(m, "remote", &r.Remote, func(text string) (netip.Prefix, error) {
		if word := strings.ToLower(text); word == "neighbours" || word == "neighbors" {
			r.Neighbours = true
			return netip.Prefix{}, nil
		}
		remote, err := parseRemote(text)
		if err != nil {
			err = fmt.Errorf("%.80q is not an address, a subnet or neighbours; a name goes in host", text)
		}
		return remote, err
	})
	valueKey(m, "host", &r.Host, func(text string) (string, error) {
		if strings.HasPrefix(text, "*.") {
			return "", errors.New(`leave out "*.": a host covers its subdomains`)
		}
		return parseDomain(text)
	})
	valueKey(m, "remote_port", &r.RemotePort, parseAs[PortRange])
	valueKey(m, "local_port", &r.LocalPort, parseAs[PortRange])
	valueKey(m, "published", &r.Published, parseNumber[uint16](1))
	valueKey(m, "limit", &r.Limit, parseAs[Rate])
	valueKey(m, "burst", &r.Burst, parseNumber[uint32](1))
}

// String returns the rule as it is written in a config.
func (r Rule) String() string {
	text, _ := yaml.Marshal(writeMapping(oneLine, r.keys))
	return string(text[:len(text)-1])
}

// noteUnmatchableRules lists the ACL rules that no connection can match as ignored settings.
// They are not errors, because earlier releases accepted them.
func (r *fileReader) noteUnmatchableRules() {
	networks := indexByID(r.Config.Networks)
	for _, app := range r.Config.Apps {
		for index, i := range app.Interfaces {
			n := networks[i.Network]
			if n == nil || n.Invalid != "" || i.Invalid != "" {
				continue
			}
			var allIn, allOut bool // True once a rule has matched every connection in that direction.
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

// whyUnmatchable says why no connection can match a rule, or returns "" if some connection may.
func whyUnmatchable(rule Rule, published []Publish, n *Network) string {
	switch remote := rule.Remote.Addr(); {
	case rule.Protocol == ICMPv6 && remote.Is4():
		return "icmpv6 does not go with an IPv4 remote"
	case n.Type == Local && remote.IsGlobalUnicast() && !n.hasIPVersionOf(remote):
		return fmt.Sprintf("network %q has no subnet of the IP version of remote %s", n.Name, rule.Remote)
	case rule.Published != 0 && !slices.ContainsFunc(published, func(p Publish) bool { return p.Protocol == rule.Protocol && p.Port == rule.Published }):
		return fmt.Sprintf("the interface does not publish %s port %d", rule.Protocol, rule.Published)
	}
	return ""
}
