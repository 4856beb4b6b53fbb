package config

import (
	"fmt"
	"math"
	"net"
	"net/netip"
	"slices"
	"strings"

	"github.com/holdfast-edge/holdfast/internal/proto/eveapi"
)

// routes leaves out those that EVE accepts and then never installs.
func (s eveScope) routes(n *Network, routes []*eveapi.IPRoute, ports []Port) {
	seen := map[netip.Prefix]bool{}
	for _, route := range routes {
		s, before := s.in(route), len(s.Problems)
		r := s.route(route)
		if n.Contains(r.Via) && (r.Port != "" || r.Probe != RouteProbe{}) {
			s.ignore("the port and probe of the route to %s, as its gateway is on the network", r.To)
			r.Port, r.Probe = "", RouteProbe{}
		}
		switch cause := nextHopFault(r, *n, ports); {
		case len(s.Problems) > before || !r.To.IsValid():
			n.Routes = append(n.Routes, r)
		case seen[r.To]:
			s.ignore("a second route to %s", r.To)
		case !n.carries(r.To.Addr()):
			s.ignore("the route to %s, as the network has no subnet of that IP version", r.To)
		case cause != "" && r.To.Bits() > 0: // A default route stays an error, or the implied one would take its place.
			s.ignore("the route to %s, as %s", r.To, cause)
		default:
			n.Routes, seen[r.To] = append(n.Routes, r), true
		}
	}
	if len(ports) > 1 && !slices.ContainsFunc(n.Routes, func(r Route) bool { return r.To.Bits() == 0 && !n.isGateway(r.Via) }) {
		n.Probe = RouteProbe{Gateway: true}
	}
}

func (s eveScope) route(route *eveapi.IPRoute) Route {
	s.failUnknown()
	s.ignoreFields("prefer_stronger_wwan_signal")
	r := Route{Port: strings.TrimSpace(route.GetPort()), PreferLowerCost: route.GetPreferLowerCost()}
	parseField(s, "destinationNetwork", route.GetDestinationNetwork(), &r.To, parsePrefix)
	r.To = r.To.Masked()
	if parseField(s, "gateway", route.GetGateway(), &r.Via, parseAddress); r.Via.IsUnspecified() {
		r.Via = netip.Addr{}
	}
	if r.Probe.Gateway = route.GetProbe().GetEnableGwPing(); r.Probe.Gateway {
		r.Probe.MaxCost = uint8(min(route.GetProbe().GetGwPingMaxCost(), math.MaxUint8))
	}
	custom := route.GetProbe().GetCustomProbe()
	switch endpoint := custom.GetProbeEndpoint(); custom.GetProbeMethod() {
	case eveapi.ConnectivityProbeMethod_CONNECTIVITY_PROBE_METHOD_UNSPECIFIED:
	case eveapi.ConnectivityProbeMethod_CONNECTIVITY_PROBE_METHOD_ICMP:
		parseField(s, "probeEndpoint", endpoint.GetHost(), &r.Probe.ICMP, parseServer)
	case eveapi.ConnectivityProbeMethod_CONNECTIVITY_PROBE_METHOD_TCP:
		parseField(s, "probeEndpoint", net.JoinHostPort(endpoint.GetHost(), fmt.Sprint(endpoint.GetPort())), &r.Probe.TCP, parseEndpoint)
	default:
		s.fail("probeMethod %s is not known", custom.GetProbeMethod())
	}
	return r
}
