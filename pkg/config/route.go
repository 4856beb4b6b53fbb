package config

import (
	"fmt"
	"math"
	"net/netip"
	"strings"
	"time"
)

// Route leads from a local network to a destination. It has Via, Port or both.
type Route struct {
	To netip.Prefix `json:"to"`
	// Via is the next hop: a router on a port's link, or an app if the address is in the network's subnet. If Via is the
	// network's own gateway, apps get the route, and the node forwards their packets by the network's other routes.
	Via netip.Addr `json:"via,omitzero"`
	// Port is a name or label. Of several ports, one is used at a time.
	Port string `json:"port,omitempty"`
	// PreferLowerCost moves the route back to a port of lower cost as soon as that port works again.
	PreferLowerCost bool       `json:"prefer_lower_cost,omitempty"`
	Probe           RouteProbe `json:"probe,omitzero"`
}

// RouteProbe says how to test which of a route's ports work.
type RouteProbe struct {
	// Gateway pings the next hop, on the ports whose cost is at most MaxCost.
	Gateway bool  `json:"gateway,omitempty"`
	MaxCost uint8 `json:"max_cost,omitempty"`
	// TCP is a host and port to connect to, and ICMP a host to ping.
	TCP  string `json:"tcp,omitempty"`
	ICMP string `json:"icmp,omitempty"`
	// Interval is the time between two probes while they pass. Zero stands for a second.
	Interval time.Duration `json:"interval,omitempty"`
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
		p.MaxCost = 0 // max_cost is written only if gateway is true.
	}
	defaultKey(m, "max_cost", &p.MaxCost, parseNumber[uint8](0), anyCost)
	valueKey(m, "tcp", &p.TCP, parseEndpoint)
	valueKey(m, "icmp", &p.ICMP, parseServer)
	valueKey(m, "interval", &p.Interval, parseDuration(time.Second))
}
