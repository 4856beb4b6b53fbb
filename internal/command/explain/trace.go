package explain

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"github.com/holdfast-edge/holdfast/internal/lists"
	"github.com/holdfast-edge/holdfast/internal/model/acl"
	"github.com/holdfast-edge/holdfast/internal/model/ipam"
	"github.com/holdfast-edge/holdfast/internal/model/site"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/status"
)

// Node is the state of a node that decides what becomes of a connection.
type Node struct {
	Running     config.Config
	Allocations ipam.Allocations
	Status      status.Node
	// Learnt has the addresses that have been learnt for the hosts in ACL rules. It is keyed as in [store.Learnt].
	Learnt map[string][]netip.Addr
	// LinkTo returns the interface by which the node's own routes lead to an address, or "".
	LinkTo func(netip.Addr) string
}

// Connection is what a trace follows: a connection between an app, or the node itself, and another address.
type Connection struct {
	// AppID is empty for the node.
	AppID    string
	Remote   netip.Addr
	Protocol config.Protocol
	// Port is the server's TCP, UDP or SCTP port, and SourcePort is the client's.
	Port, SourcePort uint16
	// In means that the remote end opens the connection.
	In bool
	// ArrivesOn is the ID of the node's port on which an inbound connection arrives. If it is empty, the trace finds the port.
	ArrivesOn string
}

// Trace is what would become of a connection.
type Trace struct {
	Allowed bool `json:"allowed"`
	// Rule is the number of the matching rule in the app's own ACL, counted from one. It is zero if no rule matches.
	// For a connection of the node, it is the rule of the app that the connection reaches.
	Rule  int    `json:"rule"`
	Route string `json:"route,omitempty"`
	// Port is the name of the node's port that the connection passes through.
	Port string `json:"port,omitempty"`
	// Address is the remote end's address.
	Address netip.Addr `json:"address,omitzero"`
	Steps   []string   `json:"steps"`
}

type tracer struct {
	Node
	Connection
	Trace
	site *site.Site
	// up has the interfaces that carry traffic, and own those of them that are the traced app's.
	up, own  []*site.Interface
	apps     map[string]status.App
	networks map[string]status.Network
	lastTerm acl.ID
	// serverRule is the number of the rule that has matched in the server's ACL, if the connection got there.
	serverRule int
}

// Trace follows a connection through the routes and rules.
func (n Node) Trace(q Connection) Trace { return n.newTracer(q).follow() }

func (n Node) newTracer(q Connection) *tracer {
	t := &tracer{Node: n, Connection: q}
	t.apps = indexBy(n.Status.Apps, func(a status.App) string { return a.ID })
	t.networks = indexBy(n.Status.Networks, func(n status.Network) string { return n.ID })
	t.site = site.Resolve(site.Input{Config: n.Running, Allocations: n.Allocations, Ports: n.portsByID()})
	site.NewDefaultRoutes(t.networks).Decide(t.site)
	for _, app := range t.site.Apps {
		for _, i := range app.Existing() {
			if t.statusOf(i).State == status.Pending {
				continue
			}
			if t.up = append(t.up, i); app.ID == q.AppID {
				t.own = append(t.own, i)
			}
		}
	}
	return t
}

func (t *tracer) follow() Trace {
	t.Address = t.Remote
	switch own := t.own; {
	case t.AppID == "" && t.In:
		t.Allowed = t.toNode()
	case t.AppID == "":
		t.Allowed = t.fromNode()
	case len(own) == 0:
		t.Allowed = t.refuse("the app has no interface that is up%s", afterColon(t.apps[t.AppID].Reason))
	case t.In && acl.Loopback.Contains(t.Remote):
		t.Allowed = t.fromLocalhost(own)
	case t.Remote.IsLoopback():
		t.Allowed = t.pass("%s is the app's own address", t.Remote)
	case t.In:
		t.Allowed = t.inbound(own)
	default:
		t.Allowed = t.outbound(own)
	}
	return t.Trace
}

func (n Node) portsByID() map[string]status.Port {
	return indexBy(n.Status.Ports, func(p status.Port) string { return p.ID })
}

func indexBy[T any](items []T, key func(T) string) map[string]T {
	index := make(map[string]T, len(items))
	for _, item := range items {
		index[key(item)] = item
	}
	return index
}

func afterColon(reason string) string {
	if reason == "" {
		return ""
	}
	return ": " + reason
}

// pass adds a step to the trace, and returns true.
func (t *tracer) pass(format string, args ...any) bool {
	t.Steps = append(t.Steps, fmt.Sprintf(format, args...))
	return true
}

// refuse adds a step to the trace, and returns false.
func (t *tracer) refuse(format string, args ...any) bool { return !t.pass(format, args...) }

func (t *tracer) statusOf(i *site.Interface) status.Interface {
	if app := t.apps[i.App.ID]; i.Index < len(app.Interfaces) {
		return app.Interfaces[i.Index]
	}
	return status.Interface{}
}

// address returns an interface's address of the connection's IP version. On a switch network it may have been learnt.
func (t *tracer) address(i *site.Interface) netip.Addr {
	if t.Remote.Is6() {
		return cmp.Or(i.Allocation.IP6, t.statusOf(i).IP6)
	}
	return cmp.Or(i.Allocation.IP, t.statusOf(i).IP)
}

// hasAddress reports whether an interface has an address. It uses learnt addresses only if the config
// gives none, because the learnt addresses include the interface's former ones.
func (t *tracer) hasAddress(i *site.Interface, address netip.Addr) bool {
	if own := i.Allocation.AddressFor(address); own.IsValid() {
		return own == address
	}
	return slices.Contains(t.statusOf(i).Learnt, address)
}

// ownerOf returns the interface that has an address on a network, or nil.
func (t *tracer) ownerOf(n *site.Network, address netip.Addr) *site.Interface {
	return lists.First(t.up, func(i *site.Interface) bool { return i.Net == n && t.hasAddress(i, address) })
}

// remoteNetwork returns the local network that has the remote address, or nil.
func (t *tracer) remoteNetwork() *site.Network {
	return lists.First(t.site.Networks, func(n *site.Network) bool { return n.Exists() && n.Routed() && n.Contains(t.Remote) })
}

func portHas(port status.Port, address netip.Addr) bool {
	return slices.ContainsFunc(port.Addresses, func(a netip.Prefix) bool { return a.Addr() == address })
}

func (t *tracer) isPortAddress(address netip.Addr) bool {
	return slices.ContainsFunc(t.Status.Ports, func(p status.Port) bool { return portHas(p, address) })
}

func (t *tracer) outbound(own []*site.Interface) bool {
	if slices.ContainsFunc(own, func(i *site.Interface) bool { return t.hasAddress(i, t.Remote) }) {
		return t.pass("%s is the app's own address", t.Remote)
	}
	from := t.egress(own)
	if from == nil {
		from = t.egressBySource(own)
	}
	switch {
	case from == nil:
		return t.noRoute(own)
	case from.Net.Bridged():
		t.pass("leaves by eth%d on network %q, if the app has a route there", from.Index, from.Net.Name)
		return t.asClient(from, t.Remote) && t.bridged(from, t.asServer)
	}
	source := t.address(from)
	t.pass("leaves by eth%d (%s) on network %q", from.Index, source, from.Net.Name)
	if isGroup(t.Remote, from.Net) {
		return t.asClient(from, t.Remote) && t.pass("stays on the network, and reaches each app whose ACL allows it")
	}
	route := t.routeFrom(from.Net)
	if router := t.ownerOf(from.Net, route.Via); router != nil && route.App != "" && !from.Net.Contains(t.Remote) && router.App != from.App {
		t.Route = describeRoute(route)
		return t.filter(from, config.Out, t.packet(config.Out, t.Remote, acl.AppLink)) && t.pass("uses route %s", t.Route) &&
			t.asServer(router, source) && t.pass("reaches app %q, which decides where it goes from there", router.App.Name)
	}
	if network := t.remoteNetwork(); network != nil {
		return t.toNetwork(from, network)
	}
	return t.toOutside(from, source)
}

// toOutside follows a connection from a local network to an address outside all local networks: a published port, the node, or beyond.
func (t *tracer) toOutside(from *site.Interface, source netip.Addr) bool {
	// If a network has an uplink port, its apps reach what is published on any of the node's ports. The
	// network's own ports are tried first.
	for _, port := range slices.Concat(from.Net.Ports, t.site.Ports) {
		if from.Net.Port == "" || !port.Usable() || !portHas(*port.Status, t.Remote) {
			continue
		}
		if server, p := t.published(t.up, port, source, false); server != nil {
			t.Trace.Port = port.Name
			return t.asClient(from, t.Remote) && t.forward(server, p, port, source)
		}
	}
	if t.isPortAddress(t.Remote) {
		return t.asClient(from, t.Remote) && t.pass("reaches the node itself")
	}
	return t.asClient(from, t.Remote) && t.route(from.Net)
}

// bridged follows a connection between an interface on a switch network or an overlay and the remote
// end. If the remote end is an app, remoteACL applies that app's ACL.
func (t *tracer) bridged(own *site.Interface, remoteACL func(*site.Interface, netip.Addr) bool) bool {
	n := own.Net
	if peer := lists.First(t.up, func(i *site.Interface) bool { return i.Net == n && i.VLAN == own.VLAN && t.hasAddress(i, t.Remote) }); peer != nil {
		return remoteACL(peer, t.address(own))
	} else if other := t.ownerOf(n, t.Remote); other != nil {
		return t.refuse("app %q has %s, and is in another VLAN", other.App.Name, t.Remote)
	} else if n.Port == "" {
		return t.refuse("no app is known to have %s, and network %q has no port", t.Remote, n.Name)
	}
	if t.Trace.Port = t.networks[n.ID].Port; n.Tunnelled() {
		return t.pass("goes to the peers of network %q in VNI %d, whose own rules decide", n.Name, n.VNI)
	}
	return t.pass("is switched through the ports of network %q", n.Name)
}

// toNetwork follows a connection to an address in a local network's subnet.
func (t *tracer) toNetwork(from *site.Interface, network *site.Network) bool {
	t.Route = network.SubnetFor(t.Remote).String()
	switch server := t.ownerOf(network, t.Remote); {
	case network != from.Net:
		return t.refuse("%s is on network %q, and networks are isolated", t.Remote, network.Name)
	case t.Remote == network.GatewayFor(t.Remote):
		return t.asClient(from, t.Remote) && (t.lastTerm == acl.GatewayDNS || t.pass("reaches the node itself"))
	case server == nil:
		return t.asClient(from, t.Remote) && t.refuse("no app has address %s", t.Remote)
	default:
		return t.asClient(from, t.Remote) && t.asServer(server, t.address(from))
	}
}

func (t *tracer) inbound(own []*site.Interface) bool {
	ports := t.arrivalPorts()
	if t.ArrivesOn != "" {
		if i := lists.First(own, func(i *site.Interface) bool {
			return len(ports) > 0 && i.Net.Bridged() && slices.Contains(i.Net.Ports, ports[0])
		}); i != nil {
			t.Trace.Port = ports[0].Name
			return t.pass("arrives on port %q, and is switched to network %q", ports[0].Name, i.Net.Name) && t.asServer(i, t.Remote)
		} else if network := t.remoteNetwork(); network != nil && t.ownerOf(network, t.Remote) != nil {
			return t.refuse("%s is an app's address, which is dropped as a source on a port", t.Remote)
		}
	} else if i := cmp.Or(t.egress(own), own[0]); i.Net.Bridged() {
		return t.bridged(i, t.asClient) && t.asServer(i, t.Remote)
	} else if network := t.remoteNetwork(); network != nil {
		server, client := lists.First(own, func(i *site.Interface) bool { return i.Net == network }), t.ownerOf(network, t.Remote)
		if server == nil {
			return t.fromOtherNetwork(own, client, network)
		}
		t.Route = network.SubnetFor(t.Remote).String()
		return (client == nil || t.asClient(client, t.address(server))) && t.asServer(server, t.Remote)
	}
	return t.throughPorts(own, ports)
}

// arrivalPorts returns the ports on which an inbound connection can arrive. A client in the subnet of a port arrives on that port.
func (t *tracer) arrivalPorts() []*site.Port {
	if t.ArrivesOn != "" {
		return lists.Filter(t.site.Ports, func(p *site.Port) bool { return p.ID == t.ArrivesOn })
	}
	if onLAN := lists.Filter(t.site.Ports, func(p *site.Port) bool { return p.InSubnet(t.Remote) }); len(onLAN) > 0 {
		return onLAN
	}
	return t.site.Ports
}

// throughPorts follows a connection to an app on a local network, from outside or from one of the ports' own addresses.
func (t *tracer) throughPorts(own []*site.Interface, ports []*site.Port) bool {
	fromNode := t.isPortAddress(t.Remote)
	// The given port number is taken as a published port of the node if there is one, and else as the app's own port.
	for _, byTarget := range []bool{false, true} {
		for _, port := range ports {
			if server, p := t.published(own, port, t.Remote, byTarget); server != nil {
				return t.forward(server, p, port, t.Remote) && (fromNode || t.routeBack(server.Net, port))
			}
		}
	}
	if fromNode {
		return t.pass("comes from the node itself") && t.asServer(own[0], t.Remote)
	}
	if len(ports) > 0 && len(ports) < len(t.site.Ports) {
		t.pass("arrives on port %q", ports[0].Name)
	}
	return t.refuse("the app is behind NAT, and publishes no %s port %d to %s", t.Protocol, t.Connection.Port, t.Remote)
}

// fromLocalhost follows a connection from a loopback address: the node's if the port is published on localhost, and else the app's own.
func (t *tracer) fromLocalhost(own []*site.Interface) bool {
	server, p := t.publishedOnLocalhost()
	switch {
	case server == nil:
		return t.pass("%s is the app's own address, and the app publishes no such port on the node's localhost", t.Remote)
	case !slices.Contains(own, server):
		return t.refuse("%s port %d on localhost is published to app %q", p.Protocol, p.Port, server.App.Name)
	}
	return t.forwardFromLocalhost(server, p)
}

// publishedOnLocalhost returns the app interface to which the node's localhost forwards the connection, or nil.
func (t *tracer) publishedOnLocalhost() (*site.Interface, config.Publish) {
	for _, i := range t.up {
		for _, p := range i.Publish {
			if p.Localhost && p.Protocol == t.Protocol && p.Port == t.Connection.Port {
				return i, p
			}
		}
	}
	return nil, config.Publish{}
}

func (t *tracer) forwardFromLocalhost(server *site.Interface, p config.Publish) bool {
	t.pass("%s port %d on localhost is published to port %d of app %q", p.Protocol, p.Port, p.To, server.App.Name)
	return t.asPublished(server, p, t.Remote)
}

// fromOtherNetwork follows a connection from a network that the traced app is not on. Only a published port leads from there.
func (t *tracer) fromOtherNetwork(own []*site.Interface, client *site.Interface, network *site.Network) bool {
	var refusal []string
	for _, port := range t.site.Ports {
		server, p := t.published(own, port, t.Remote, false)
		if server == nil || client == nil || network.Port == "" {
			continue
		}
		target := port.AddressFor(t.Remote)
		outward := t.newTracer(Connection{AppID: client.App.ID, Remote: target, Protocol: t.Protocol, Port: p.Port, SourcePort: t.SourcePort})
		refusal = outward.follow().Steps
		if t.Rule = outward.serverRule; outward.Allowed {
			t.Trace.Port = port.Name
			return t.pass("app %q reaches it at %s", client.App.Name, netip.AddrPortFrom(target, p.Port)) && t.forward(server, p, port, t.Remote)
		}
	}
	if t.Steps = append(t.Steps, refusal...); refusal != nil {
		return false
	}
	return t.refuse("%s is on network %q, and networks are isolated", t.Remote, network.Name)
}

// published returns the app interface to which a port of the node forwards the connection by DNAT, or nil.
func (t *tracer) published(among []*site.Interface, port *site.Port, client netip.Addr, byTarget bool) (*site.Interface, config.Publish) {
	// Several interfaces of a container may publish one port number, and only the first gets the connections.
	taken := map[uint16]bool{}
	for _, i := range t.up {
		for _, p := range i.Publish {
			if taken[p.Port] || p.Protocol != t.Protocol || !i.PublishesOn(port, p) ||
				p.Remote.IsValid() && !p.Remote.Contains(client) || !port.Carries(client) || !i.Allocation.AddressFor(client).IsValid() {
				continue
			}
			taken[p.Port] = true
			if samePort := !byTarget && p.Port == t.Connection.Port || byTarget && p.To == t.Connection.Port; samePort && slices.Contains(among, i) {
				return i, p
			}
		}
	}
	return nil, config.Publish{}
}

// forward follows a connection through the DNAT of a published port.
func (t *tracer) forward(server *site.Interface, p config.Publish, port *site.Port, client netip.Addr) bool {
	t.pass("%s port %d on port %q is published to port %d of app %q", p.Protocol, p.Port, port.Name, p.To, server.App.Name)
	return t.asPublished(server, p, client)
}

// asPublished applies the server's ACL to a connection that has come through a published port.
func (t *tracer) asPublished(server *site.Interface, p config.Publish, client netip.Addr) bool {
	packet := t.packet(config.In, client, 0)
	packet.LocalPort, packet.Published = p.To, p.Port
	return t.filter(server, config.In, packet)
}
