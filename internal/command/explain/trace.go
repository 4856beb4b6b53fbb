package explain

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"github.com/holdfast-edge/holdfast/internal/model/ipam"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/status"
)

// Node is what decides a connection.
type Node struct {
	Running config.Config
	Given   ipam.Allocations
	Status  status.Node
	// Learnt is keyed as in [store.Learnt].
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
	apps  map[string]status.App
}

// Trace follows a connection through the routes and rules.
func (n Node) Trace(q Question) Trace {
	t := &tracer{Node: n, Question: q, state: newState(n.Running, n.Given), apps: map[string]status.App{}}
	for _, app := range n.Status.Apps {
		t.apps[app.ID] = app
	}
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

// address returns an interface's own for the connection. On a switch network it may have been learnt.
func (t *tracer) address(m member) netip.Addr {
	shown := t.shown(m)
	if t.Remote.Is6() {
		return cmp.Or(m.given.IP6, shown.IP6)
	}
	return cmp.Or(m.given.IP, shown.IP)
}

func (t *tracer) shown(m member) status.Interface {
	if app := t.apps[m.app.ID]; m.network.Type != config.Local && m.index < len(app.Interfaces) {
		return app.Interfaces[m.index]
	}
	return status.Interface{}
}

// holds goes by learnt addresses only where the config gives none, as they include those that an interface had before.
func (t *tracer) holds(m member, address netip.Addr) bool {
	if own := m.given.AddressFor(address); own.IsValid() {
		return own == address
	}
	return slices.Contains(t.shown(m).Learnt, address)
}

func (t *tracer) holder(n config.Network, address netip.Addr) (member, bool) {
	i := slices.IndexFunc(t.all, func(m member) bool { return m.Network == n.ID && t.holds(m, address) })
	if i < 0 {
		return member{}, false
	}
	return t.all[i], true
}

// networkOf finds the local network that has an address.
func (t *tracer) networkOf(address netip.Addr) (config.Network, bool) {
	i := slices.IndexFunc(t.Running.Networks, func(n config.Network) bool { return !n.Inactive && n.Type == config.Local && n.Contains(address) })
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

// isFlooded reports whether an address is a multicast or broadcast one on a local network.
func isFlooded(address netip.Addr, n config.Network) bool {
	return address.IsMulticast() || address == n.Usable().Last.Next() || address == netip.AddrFrom4([4]byte{255, 255, 255, 255})
}

func (t *tracer) outbound(own []member) bool {
	if slices.ContainsFunc(own, func(m member) bool { return t.holds(m, t.Remote) }) {
		return t.pass("%s is the app's own address", t.Remote)
	}
	from, routed := t.wayOut(own)
	if !routed {
		return t.noRoute(own)
	}
	asClient := end{config.Out, t.Remote, t.Question.Port, t.SourcePort, 0}
	if from.network.Type != config.Local {
		t.pass("leaves by eth%d on network %q, if the app has a route there", from.index, from.network.Name)
		return t.judge(from, asClient) && t.switched(from, config.In)
	}
	source := t.address(from)
	t.pass("leaves by eth%d (%s) on network %q", from.index, source, from.network.Name)
	if isFlooded(t.Remote, from.network) {
		return t.judge(from, asClient) && t.pass("stays on the network, and reaches each app whose ACL allows it")
	}
	route := t.routeFrom(from.network)
	if router, held := t.holder(from.network, route.Via); held && route.App != "" && !from.network.Contains(t.Remote) && router.app.ID != from.app.ID {
		t.Route = describeRoute(route)
		return t.judge(from, asClient) && t.pass("uses route %s", t.Route) && t.judge(router, end{config.In, source, t.SourcePort, t.Question.Port, 0}) &&
			t.pass("reaches app %q, which decides where it goes from there", router.app.Name)
	}
	if network, inside := t.networkOf(t.Remote); inside {
		return t.toNetwork(from, asClient, network)
	}
	for _, port := range t.hairpinPorts(from.network) {
		if server, p, found := t.published(t.all, port, source, false); found {
			t.Trace.Port = port.Name
			return t.judge(from, asClient) && t.enter(server, p, port, source)
		}
	}
	if t.isNode(t.Remote) {
		return t.judge(from, asClient) && t.pass("reaches the node itself")
	}
	return t.judge(from, asClient) && t.route(from.network)
}

// hairpinPorts returns the ports with the remote address whose published ports a network's apps reach.
// A network with any port reaches all of them, and its own first.
func (t *tracer) hairpinPorts(n config.Network) []status.Port {
	if n.Port == "" {
		return nil
	}
	return slices.DeleteFunc(slices.Concat(t.portsOf(n), t.Status.Ports), func(p status.Port) bool { return !has(p, t.Remote) })
}

// switched follows a connection between an interface on a switch network and the remote end, whose
// part in it is the given direction.
func (t *tracer) switched(own member, theirs config.Direction) bool {
	i := slices.IndexFunc(t.all, func(m member) bool { return m.Network == own.Network && m.VLAN == own.VLAN && t.holds(m, t.Remote) })
	switch other, held := t.holder(own.network, t.Remote); {
	case i >= 0 && theirs == config.In:
		return t.judge(t.all[i], end{config.In, t.address(own), t.SourcePort, t.Question.Port, 0})
	case i >= 0:
		return t.judge(t.all[i], end{config.Out, t.address(own), t.Question.Port, t.SourcePort, 0})
	case held:
		return t.refuse("app %q has %s, and is in another VLAN", other.app.Name, t.Remote)
	case own.network.Port == "":
		return t.refuse("no app is known to have %s, and network %q has no port", t.Remote, own.network.Name)
	}
	if i := slices.IndexFunc(t.Status.Networks, func(n status.Network) bool { return n.ID == own.Network }); i >= 0 {
		t.Trace.Port = t.Status.Networks[i].Port
	}
	if own.network.Type == config.Overlay {
		return t.pass("goes to the peers of network %q in VNI %d, whose own rules decide", own.network.Name, own.network.VNI)
	}
	return t.pass("is switched through the ports of network %q", own.network.Name)
}

// gatewayOf is for a local network that has the remote address.
func (t *tracer) gatewayOf(n config.Network) netip.Prefix {
	gateways := n.Gateways()
	return gateways[slices.IndexFunc(gateways, func(g netip.Prefix) bool { return g.Contains(t.Remote) })]
}

func (t *tracer) toNetwork(from member, asClient end, network config.Network) bool {
	gateway := t.gatewayOf(network)
	t.Route = gateway.Masked().String()
	switch server, held := t.holder(network, t.Remote); {
	case network.ID != from.Network:
		return t.refuse("%s is on network %q, and networks are isolated", t.Remote, network.Name)
	case t.Remote == gateway.Addr() && t.Question.Port == 53 && (t.Protocol == config.UDP || t.Protocol == config.TCP):
		return t.pass("DNS to the gateway always passes")
	case t.Remote == gateway.Addr():
		return t.judge(from, asClient) && t.pass("reaches the node itself")
	case !held:
		return t.judge(from, asClient) && t.refuse("no app has address %s", t.Remote)
	default:
		return t.judge(from, asClient) && t.judge(server, end{config.In, t.address(from), t.SourcePort, t.Question.Port, 0})
	}
}

func (t *tracer) inbound(own []member) bool {
	if m, _ := t.wayOut(own); m.network.Type != config.Local {
		return t.switched(m, config.Out) && t.judge(m, end{config.In, t.Remote, t.SourcePort, t.Question.Port, 0})
	}
	if network, inside := t.networkOf(t.Remote); inside {
		i := slices.IndexFunc(own, func(m member) bool { return m.Network == network.ID })
		if i < 0 {
			return t.fromOtherNetwork(own, network)
		}
		t.Route = t.gatewayOf(network).Masked().String()
		if client, isApp := t.holder(network, t.Remote); isApp && !t.judge(client, end{config.Out, t.address(own[i]), t.Question.Port, t.SourcePort, 0}) {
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
					return t.enter(server, p, port, t.Remote) && (fromNode || t.routeBack(m.network, port))
				}
			}
		}
	}
	if fromNode {
		return t.pass("comes from the node itself") && t.judge(own[0], end{config.In, t.Remote, t.SourcePort, t.Question.Port, 0})
	}
	return t.refuse("the app is behind NAT, and publishes no %s port %d to %s", t.Protocol, t.Question.Port, t.Remote)
}

// fromOtherNetwork follows a connection from an app on a network that the traced app is not on. Only a published port leads from there.
func (t *tracer) fromOtherNetwork(own []member, network config.Network) bool {
	client, isApp := t.holder(network, t.Remote)
	var refusal []string
	for _, port := range t.Status.Ports {
		server, p, found := t.published(own, port, t.Remote, false)
		if !found || !isApp || network.Port == "" {
			continue
		}
		dialled := port.Addresses[slices.IndexFunc(port.Addresses, func(a netip.Prefix) bool { return a.Addr().Is4() == t.Remote.Is4() })].Addr()
		outward := t.Node.Trace(Question{AppID: client.app.ID, Remote: dialled, Protocol: t.Protocol, Port: p.Port, SourcePort: t.SourcePort})
		if refusal = outward.Steps; outward.Allowed {
			t.Trace.Port = port.Name
			return t.pass("app %q reaches it at %s", client.app.Name, netip.AddrPortFrom(dialled, p.Port)) && t.enter(server, p, port, t.Remote)
		}
	}
	if t.Steps = append(t.Steps, refusal...); refusal != nil {
		return false
	}
	return t.refuse("%s is on network %q, and networks are isolated", t.Remote, network.Name)
}

func (t *tracer) published(among []member, port status.Port, client netip.Addr, byTarget bool) (member, config.Publish, bool) {
	selects := func(selector string) bool {
		return slices.ContainsFunc(t.Running.SelectPorts(selector), func(p config.Port) bool { return p.ID == port.ID })
	}
	if !slices.ContainsFunc(port.Addresses, func(a netip.Prefix) bool { return a.Addr().Is4() == client.Is4() }) {
		return member{}, config.Publish{}, false
	}
	for _, m := range among {
		if !m.given.AddressFor(client).IsValid() {
			continue
		}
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
