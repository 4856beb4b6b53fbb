package config

import (
	"fmt"
	"math"
	"net/netip"
	"slices"
	"strings"
	"time"
)

// Route leads from a local network to a destination. It has Via, Port or both.
type Route struct {
	To netip.Prefix `json:"to"`
	// Via is a router beyond a port, or an app if it is in the network's subnet. If it is the network's
	// own gateway, apps are told the route, and the node goes by the other routes.
	Via netip.Addr `json:"via,omitzero"`
	// Port is a name or label. Of several ports, one is used at a time.
	Port string `json:"port,omitempty"`
	// PreferLowerCost returns to a cheaper port as soon as it works again.
	PreferLowerCost bool       `json:"prefer_lower_cost,omitempty"`
	Probe           RouteProbe `json:"probe,omitzero"`
}

// RouteProbe is how a route tells which of its ports work.
type RouteProbe struct {
	// Gateway pings the next hop, on ports up to MaxCost.
	Gateway bool  `json:"gateway,omitempty"`
	MaxCost uint8 `json:"max_cost,omitempty"`
	// TCP is a host and port to connect to, and ICMP a host to ping.
	TCP  string `json:"tcp,omitempty"`
	ICMP string `json:"icmp,omitempty"`
	// Interval is the time between two probes while they pass. Zero stands for a second.
	Interval time.Duration `json:"interval,omitempty"`
}

// sortRoutes makes the order in the file of no account.
func sortRoutes(routes []Route) {
	slices.SortStableFunc(routes, func(a, b Route) int { return a.To.Compare(b.To) })
}

func (r *Route) keys(m *mapping) {
	valueKey(m, "to", &r.To, func(text string) (netip.Prefix, error) {
		if strings.EqualFold(text, "default") {
			return netip.Prefix{}, fmt.Errorf("write %s as 0.0.0.0/0 or ::/0", text)
		}
		return parseRemote(text)
	})
	valueKey(m, "via", &r.Via, func(text string) (netip.Addr, error) {
		via, err := parseAddress(text)
		if err != nil {
			err = fmt.Errorf("%w; for an app, give the ip of its interface", err)
		}
		return via, err
	})
	valueKey(m, "port", &r.Port, parseText)
	valueKey(m, "prefer_lower_cost", &r.PreferLowerCost, parseBool)
	groupKey(m, "probe", oneLine, r.Probe != RouteProbe{}, r.Probe.keys)
}

func (p *RouteProbe) keys(m *mapping) {
	var anyCost uint8
	if valueKey(m, "gateway", &p.Gateway, parseBool); p.Gateway {
		anyCost = math.MaxUint8
	} else {
		p.MaxCost = 0 // It is written only beside gateway.
	}
	defaultKey(m, "max_cost", &p.MaxCost, parseNumber[uint8](0), anyCost)
	valueKey(m, "tcp", &p.TCP, parseEndpoint)
	valueKey(m, "icmp", &p.ICMP, parseServer)
	valueKey(m, "interval", &p.Interval, parseDuration(time.Second))
}
