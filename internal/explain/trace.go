package explain

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"github.com/holdfast-edge/holdfast/internal/ipam"
	"github.com/holdfast-edge/holdfast/internal/layout"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/status"
)

// Node is what decides a connection.
type Node struct {
	Running config.Config
	Given   ipam.Allocations
	Status  status.Node
	// Learnt is keyed as in [layout.Learnt].
	Learnt map[string][]netip.Addr
}

// Question is a connection between an app and another address.
type Question struct {
	AppID    string
	Remote   netip.Addr
	Protocol config.Protocol
	// Port is the server's, and SourcePort the client's.
	Port, SourcePort uint16
	// In means that the remote end opens the connection.
	In bool
}

// Trace is what would become of a connection.
type Trace struct {
	Allowed bool `json:"allowed"`
	// Rule is the rule of the app's own ACL that matches, counted from one, or zero.
	Rule  int    `json:"rule"`
	Route string `json:"route,omitempty"`
	// Port is the port that the connection uses.
	Port  string   `json:"port,omitempty"`
	Steps []string `json:"steps"`
}

type tracer struct {
	Node
	Question
	Trace
	state state
	all   []member
}

// Trace follows a connection through the routes and rules.
func (n Node) Trace(q Question) Trace {
	t := &tracer{Node: n, Question: q, state: newState(n.Running, n.Given)}
	for _, app := range n.Running.Apps {
		t.all = append(t.all, t.state.members(app)...)
	}
	own := t.state.members(t.state.apps[q.AppID])
	switch {
	case len(own) == 0:
		t.Allowed = t.refuse("the app has no interface that is up")
	case q.Remote.IsLoopback():
		t.Allowed = t.pass("%s is the app's own address", q.Remote)
	case q.In:
		t.Allowed = t.inbound(own)
	default:
		t.Allowed = t.outbound(own)
	}
	return t.Trace
}

func (t *tracer) pass(format string, args ...any) bool {
	t.Steps = append(t.Steps, fmt.Sprintf(format, args...))
	return true
}

func (t *tracer) refuse(format string, args ...any) bool { return !t.pass(format, args...) }

func (t *tracer) holder(address netip.Addr) (member, bool) {
	i := slices.IndexFunc(t.all, func(m member) bool { return m.given.IP == address })
	if i < 0 {
		return member{}, false
	}
	return t.all[i], true
}

func (t *tracer) networkOf(address netip.Addr) (config.Network, bool) {
	i := slices.IndexFunc(t.Running.Networks, func(n config.Network) bool { return !n.Inactive && n.Subnet.Contains(address) })
	if i < 0 {
		return config.Network{}, false
	}
	return t.Running.Networks[i], true
}

// portsOf returns a network's ports that have addresses, the cheapest first.
func (t *tracer) portsOf(n config.Network) (ports []status.Port) {
	selected := t.Running.SelectPorts(n.Port)
	slices.SortStableFunc(selected, func(a, b config.Port) int { return cmp.Compare(a.Cost, b.Cost) })
	for _, c := range selected {
		if i := slices.IndexFunc(t.Status.Ports, func(p status.Port) bool { return p.ID == c.ID && p.Up && len(p.Addresses) > 0 }); i >= 0 {
			ports = append(ports, t.Status.Ports[i])
		}
	}
	return ports
}

func has(port status.Port, address netip.Addr) bool {
	return slices.ContainsFunc(port.Addresses, func(a netip.Prefix) bool { return a.Addr() == address })
}

func (t *tracer) isNode(address netip.Addr) bool {
	return slices.ContainsFunc(t.Status.Ports, func(p status.Port) bool { return has(p, address) })
}

func (t *tracer) outbound(own []member) bool {
	i := slices.IndexFunc(own, func(m member) bool { return m.network.Subnet.Contains(t.Remote) })
	if i < 0 {
		i = slices.IndexFunc(own, leadsOut)
	}
	if i < 0 {
		return t.refuse("the app has no route: its networks have no port")
	}
	from := own[i]
	if slices.ContainsFunc(own, func(m member) bool { return m.given.IP == t.Remote }) {
		return t.pass("%s is the app's own address", t.Remote)
	}
	t.pass("leaves by eth%d (%s) on network %q", from.index, from.given.IP, from.network.Name)
	asClient := end{config.Out, t.Remote, t.Question.Port, t.SourcePort, 0}

	if t.Remote.IsMulticast() || t.Remote == from.network.Usable().Last.Next() || t.Remote.As4() == [4]byte{255, 255, 255, 255} {
		return t.judge(from, asClient) && t.pass("stays on the network, and reaches each app whose ACL allows it")
	}
	if network, inside := t.networkOf(t.Remote); inside {
		return t.toNetwork(from, asClient, network)
	}
	for _, port := range t.portsOf(from.network) {
		if server, p, found := t.published(t.all, port, from.given.IP, false); found && has(port, t.Remote) {
			t.Trace.Port = port.Name
			return t.judge(from, asClient) && t.enter(server, p, port, from.given.IP)
		}
	}
	if t.isNode(t.Remote) {
		return t.judge(from, asClient) && t.pass("reaches the node itself")
	}
	return t.judge(from, asClient) && t.route(from.network)
}

func (t *tracer) toNetwork(from member, asClient end, network config.Network) bool {
	t.Route = network.Subnet.String()
	switch server, held := t.holder(t.Remote); {
	case network.ID != from.Network:
		return t.refuse("%s is on network %q, and networks are isolated", t.Remote, network.Name)
	case t.Remote == network.Gateway && t.Question.Port == 53 && (t.Protocol == config.UDP || t.Protocol == config.TCP):
		return t.pass("DNS to the gateway always passes")
	case t.Remote == network.Gateway:
		return t.judge(from, asClient) && t.pass("reaches the node itself")
	case !held:
		return t.judge(from, asClient) && t.refuse("no app has address %s", t.Remote)
	default:
		return t.judge(from, asClient) && t.judge(server, end{config.In, from.given.IP, t.SourcePort, t.Question.Port, 0})
	}
}

// route finds the way from a network to the outside.
func (t *tracer) route(n config.Network) bool {
	ports, best := t.portsOf(n), netip.Prefix{}
	for _, port := range ports {
		for _, address := range port.Addresses {
			if address.Contains(t.Remote) && address.Bits() > best.Bits() {
				best, t.Route, t.Trace.Port = address, address.Masked().String(), port.Name
			}
		}
	}
	for _, port := range ports {
		uplink := func(s status.Network) bool { return s.ID == n.ID && s.Port == port.Name }
		if t.Route == "" && port.Gateway.IsValid() && slices.ContainsFunc(t.Status.Networks, uplink) {
			t.Route, t.Trace.Port = "default via "+port.Gateway.String(), port.Name
		}
	}
	if t.Route == "" {
		return t.refuse("network %q has no route to %s", n.Name, t.Remote)
	}
	return t.pass("uses route %s on port %q, with NAT", t.Route, t.Trace.Port)
}

func (t *tracer) inbound(own []member) bool {
	if network, inside := t.networkOf(t.Remote); inside {
		i := slices.IndexFunc(own, func(m member) bool { return m.Network == network.ID })
		if i < 0 {
			return t.refuse("%s is on network %q, and networks are isolated", t.Remote, network.Name)
		}
		t.Route = network.Subnet.String()
		if client, isApp := t.holder(t.Remote); isApp && !t.judge(client, end{config.Out, own[i].given.IP, t.Question.Port, t.SourcePort, 0}) {
			return false
		}
		return t.judge(own[i], end{config.In, t.Remote, t.SourcePort, t.Question.Port, 0})
	}
	fromNode := t.isNode(t.Remote)
	// The port asked about is the node's if one is published so, and else the app's.
	for _, byTarget := range []bool{false, true} {
		for _, m := range own {
			for _, port := range t.portsOf(m.network) {
				if server, p, found := t.published([]member{m}, port, t.Remote, byTarget); found {
					return t.enter(server, p, port, t.Remote) && (fromNode || t.route(m.network))
				}
			}
		}
	}
	if fromNode {
		return t.pass("comes from the node itself") && t.judge(own[0], end{config.In, t.Remote, t.SourcePort, t.Question.Port, 0})
	}
	return t.refuse("the app is behind NAT, and publishes no %s port %d to %s", t.Protocol, t.Question.Port, t.Remote)
}

func (t *tracer) published(among []member, port status.Port, client netip.Addr, byTarget bool) (member, config.Publish, bool) {
	selects := func(selector string) bool {
		return slices.ContainsFunc(t.Running.SelectPorts(selector), func(p config.Port) bool { return p.ID == port.ID })
	}
	for _, m := range among {
		for _, p := range m.Publish {
			if (!byTarget && p.Port == t.Question.Port || byTarget && p.To == t.Question.Port) && p.Protocol == t.Protocol &&
				(!p.Remote.IsValid() || p.Remote.Contains(client)) && selects(m.network.Port) && (p.Via == "" || selects(p.Via)) {
				return m, p, true
			}
		}
	}
	return member{}, config.Publish{}, false
}

func (t *tracer) enter(server member, p config.Publish, port status.Port, client netip.Addr) bool {
	t.pass("%s port %d on port %q is published to port %d of app %q", p.Protocol, p.Port, port.Name, p.To, server.app.Name)
	return t.judge(server, end{config.In, client, t.SourcePort, p.To, p.Port})
}

// end is a connection as one app's ACL sees it.
type end struct {
	direction             config.Direction
	remote                netip.Addr
	remotePort, localPort uint16
	published             uint16
}

func (t *tracer) judge(m member, e end) bool {
	for index, rule := range m.ACL {
		if !t.matches(rule, m, e) {
			continue
		}
		if m.app.ID == t.AppID && (e.direction == config.In) == t.In {
			t.Rule = index + 1
		}
		t.pass("rule %d of app %q matches: %s", index+1, m.app.Name, rule)
		return rule.Action == config.Allow
	}
	if e.published != 0 {
		return t.pass("no rule of app %q drops it", m.app.Name)
	}
	return t.refuse("no rule of app %q matches", m.app.Name)
}

func (t *tracer) matches(r config.Rule, m member, e end) bool {
	return r.Covers(e.direction) && (r.Protocol == 0 || r.Protocol == t.Protocol) &&
		(!r.Remote.IsValid() || r.Remote.Contains(e.remote)) && (r.Published == 0 || r.Published == e.published) &&
		r.RemotePort.Contains(e.remotePort) && r.LocalPort.Contains(e.localPort) &&
		(!r.Neighbours || t.isNeighbour(m.network, e.remote)) &&
		(r.Host == "" || slices.Contains(t.Learnt[layout.LearntKey(m.Network, r.Host)], e.remote))
}

func (t *tracer) isNeighbour(n config.Network, address netip.Addr) bool {
	if holder, held := t.holder(address); held && holder.Network == n.ID {
		return true
	}
	for _, addresses := range n.Hosts {
		if slices.Contains(addresses, address) {
			return true
		}
	}
	return false
}
