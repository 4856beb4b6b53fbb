package config

import (
	"errors"
	"fmt"
	"net/netip"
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
	text, _ := yaml.Marshal(written(oneLine, r.keys))
	return string(text[:len(text)-1])
}
