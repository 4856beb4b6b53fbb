package zedrouter

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/holdfast-edge/holdfast/internal/model/reserved"
	"github.com/holdfast-edge/holdfast/internal/model/site"
	"github.com/holdfast-edge/holdfast/internal/service"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/status"
	"github.com/holdfast-edge/holdfast/zedrouter/internal/datapath"
)

// bridgeCondition returns the condition of a network itself, without regard to its ports.
func bridgeCondition(n *site.Network, result datapath.Result) status.Condition {
	own := service.ConditionOf(result.Report, n.Bridge)
	switch {
	case n.Blocked != "" && !n.Inactive:
		return service.Pending("subnet-conflict", "%s", n.Blocked)
	case own.Done() && n.Inactive:
		return inactive
	case n.Backend != config.OVS || n.Inactive:
	case result.OVSDown != "":
		return service.Pending("ovs-down", "it waits for Open vSwitch: %s", result.OVSDown)
	case own.Done() && n.Routed():
		switchEnd, bridgeEnd := n.UplinkNames()
		return service.ConditionOf(result.Report, reserved.OVSBridge, switchEnd, bridgeEnd)
	case own.Done():
		return service.ConditionOf(result.Report, reserved.OVSBridge)
	}
	return own
}

func overlayCondition(n *site.Network, result datapath.Result) status.Condition {
	port := cmp.Or(n.Tunnel.Port, n.Ports[0])
	switch subject := fmt.Sprintf("port %q", port.Name); {
	case !port.Status.Done() && (n.Tunnel.Port == nil || !port.Status.Carrier):
		return waitingFor("port-not-online", subject, port.Status.Condition)
	case n.Tunnel.Port == nil:
		return service.Pending("no-address", "%s has no IPv4 address", subject)
	case n.Backend == config.OVS:
		return service.ConditionOf(result.Report, reserved.OVSTunnel)
	}
	return service.ConditionOf(result.Report, reserved.VXLAN(n.Number))
}

func describeNetwork(n *site.Network, result datapath.Result) status.Network {
	s := status.Network{
		Object: status.Object{ID: n.ID, Name: n.Name, Condition: bridgeCondition(n, result)},
		Subnet: n.Subnet, Gateway: n.Gateway, Subnet6: n.Subnet6, Gateway6: n.GatewayFor(kernel.AnyIPv6.Addr()),
		Backend: n.Backend, MTU: n.LinkMTU, DNS: n.Resolvers(), Domain: n.Domain,
	}
	if !n.Exists() {
		return s
	}
	s.Number, s.Bridge, s.Routes = n.Number, n.Bridge, describeRoutes(n)
	if n.Routed() {
		s.GatewayMAC = n.GatewayMAC()
	}
	if n.Backend == config.OVS {
		s.LocalVLAN = n.Number
	}
	if !n.HasBridge() {
		s.Bridge = reserved.OVSBridge
	}
	if t := n.Tunnel; n.Tunnelled() {
		s.Overlay = &status.Overlay{VNI: n.VNI, Local: t.Local, Peers: append([]netip.Addr{}, t.Peers...), MACs: len(t.MACs)}
	}
	if n.Tunnel.Port != nil {
		s.Port = n.Tunnel.Port.Name
	} else if i := slices.IndexFunc(n.BridgePorts, forwards); i >= 0 {
		s.Port = n.BridgePorts[i].Port.Name
	} else if uplink := n.Uplink(); uplink != nil && n.Routed() {
		s.Port = uplink.Name
	}
	switch unknown := slices.IndexFunc(n.Ports, func(p *site.Port) bool { return p.Status == nil }); {
	case !s.Done() || n.Port == "":
	case len(n.Ports) == 0:
		s.Condition = service.Pending("port-not-online", "port %q has no valid config", n.Port)
	case unknown >= 0:
		s.Condition = service.Pending("port-not-online", "nim has not reported on port %q", n.Ports[unknown].Name)
	case n.BridgesPorts():
		s.Condition = switchCondition(n, result)
	case n.Tunnelled():
		s.Condition = overlayCondition(n, result)
	default:
		s.Condition = uplinkCondition(n, result)
	}
	return s
}

func describeRoutes(n *site.Network) (routes []status.Route) {
	for _, r := range n.Routes {
		s := status.Route{To: r.To, Via: r.Via, FailedOver: r.FailedOver, Withheld: r.Withheld, Instead: r.Instead, Problems: r.Problems}
		if r.Router != nil {
			s.App = r.Router.App.Name
		} else if r.Hop != nil {
			s.Port, s.Via = r.Hop.Port.Name, r.Hop.Via
		}
		routes = append(routes, s)
	}
	for _, c := range n.Connected() {
		routes = append(routes, status.Route{To: c.To, Port: c.Port.Name})
	}
	for _, r := range n.Leased() {
		routes = append(routes, status.Route{To: r.To, Via: r.Via, Port: r.Port.Name})
	}
	return routes
}

// noUplinkWarnings warns of each local network that has no working default route although its ports are up. A network
// whose ports are down is pending and gets no warning. Neither does a network whose port is configured without a gateway,
// as it is meant to reach only that port's LAN.
func noUplinkWarnings(s *site.Site) (warnings []string) {
	for _, n := range s.Networks {
		if n.Bridged() || !n.Exists() || len(n.Ports) == 0 || !site.Known(n.Ports) || !n.Ports[0].Usable() || !n.Ports[0].Status.Carrier {
			continue
		}
		var problems []string
		leadsOut := false
		for _, r := range n.Routes {
			switch {
			case r.To.Bits() != 0:
			case r.Router != nil:
				leadsOut = true
			case r.Hop == nil && (!r.Implied || slices.ContainsFunc(n.Ports, expectsGateway)):
				problems = append(problems, r.Problems...)
			case r.Hop == nil:
			case r.Hop.Port.Status.Health.Penalty(r.To.Addr()) > 0 && r.Hop.Port.Status.Health.Reason != "" && !r.Hop.Port.Status.Health.Recovering:
				problems = append(problems, fmt.Sprintf("port %q: %s", r.Hop.Port.Name, r.Hop.Port.Status.Health.Reason))
			default:
				leadsOut = true
			}
		}
		if !leadsOut && len(problems) > 0 {
			warnings = append(warnings, fmt.Sprintf("network %q has no way out: %s", n.Name, strings.Join(slices.Compact(problems), "; ")))
		}
	}
	return abridge(warnings, "have no way out")
}

// mtuWarnings warns of each network whose config asks for a larger MTU than one of its ports can carry.
func mtuWarnings(s *site.Site) (warnings []string) {
	for _, n := range s.Networks {
		narrow := slices.IndexFunc(n.Ports, func(p *site.Port) bool { return p.Present() && p.Status.MTU < int(n.MTU) })
		switch {
		case !n.Exists():
		case n.Tunnelled() && n.LinkMTU != 0 && n.LinkMTU < int(n.MTU):
			warnings = append(warnings, fmt.Sprintf("network %q asks for mtu %d and has %d, which is all that its port leaves beside the VXLAN headers", n.Name, n.MTU, n.LinkMTU))
		case narrow >= 0 && n.FitMTU:
			warnings = append(warnings, fmt.Sprintf("network %q asks for mtu %d and has %d, which is the smallest of its ports'", n.Name, n.MTU, n.LinkMTU))
		case narrow >= 0:
			port, effect := n.Ports[narrow], "larger packets are fragmented or refused"
			if n.BridgesPorts() {
				effect = "larger frames are lost"
			}
			warnings = append(warnings, fmt.Sprintf("network %q has mtu %d, and its port %q only %d: %s", n.Name, n.MTU, port.Name, port.Status.MTU, effect))
		}
	}
	return abridge(warnings, "have a larger mtu than their ports")
}

// abridge keeps the first few warnings about networks, and counts the rest.
func abridge(warnings []string, predicate string) []string {
	const most = 10
	if len(warnings) <= most {
		return warnings
	}
	return append(warnings[:most], fmt.Sprintf("%d more networks %s", len(warnings)-most, predicate))
}

// expectsGateway reports whether a port gets its gateway from DHCP, router advertisements or another program.
func expectsGateway(p *site.Port) bool {
	return site.LearnsGateway(p.Port, kernel.AnyIPv4.Addr()) || site.LearnsGateway(p.Port, kernel.AnyIPv6.Addr())
}

func uplinkCondition(n *site.Network, result datapath.Result) status.Condition {
	if i := slices.IndexFunc(n.Routes, func(r *site.Route) bool { return r.Probing != "" }); i >= 0 {
		return service.Pending("route-probing", "the route to %s is probing port %q", n.Routes[i].To, n.Routes[i].Probing)
	}
	best := n.Ports[0]
	subject := fmt.Sprintf("port %q", best.Name)
	switch forwarding := service.ConditionOf(result.Report, best.Status.Link()); {
	case best.Present() && !forwarding.Done():
		return waitingFor("port-not-online", subject, forwarding)
	case best.Usable() && best.Status.Carrier:
		return service.Online
	case !best.Status.Done():
		return waitingFor("port-not-online", subject, best.Status.Condition)
	}
	return service.Pending("no-address", "%s has no address", subject)
}

func forwards(member site.BridgePort) bool { return member.State == kernel.Forwarding.String() }

// switchCondition returns a switch network's condition: online once no port is listening or learning, and one port forwards.
func switchCondition(n *site.Network, result datapath.Result) status.Condition {
	if len(n.BridgePorts) == 0 {
		return service.Pending("link-not-forwarding", "nim has not made a bridge of its ports")
	}
	for _, member := range n.BridgePorts {
		switch {
		case member.Problem != nil:
			c := *member.Problem
			c.Reason = fmt.Sprintf("port %q: %s", member.Port.Name, c.Reason)
			return c
		case member.State == kernel.Listening.String() || member.State == kernel.Learning.String():
			return service.Pending("spanning-tree", "spanning tree is %s on port %q", member.State, member.Port.Name)
		}
	}
	if first := n.BridgePorts[0].Port; !slices.ContainsFunc(n.BridgePorts, forwards) {
		if first.Done() {
			return service.Pending("link-not-forwarding", "port %q does not forward yet", first.Name)
		}
		return waitingFor("port-not-online", fmt.Sprintf("port %q", first.Name), first.Condition)
	}
	switchEnd, bridgeEnd := n.UplinkNames()
	for _, name := range []string{switchEnd, bridgeEnd} {
		link := result.Links.ByName[name]
		switch c := service.ConditionOf(result.Report, name); {
		case !c.Done():
			return c
		case name == switchEnd && n.Backend == config.OVS:
		case link == nil || link.Master == 0 || link.AsPort.State != kernel.Forwarding:
			return service.Pending("link-not-forwarding", "link %s to its ports does not forward yet", name)
		}
	}
	return service.Online
}
