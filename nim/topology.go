package nim

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/holdfast-edge/holdfast/internal/lists"
	"github.com/holdfast-edge/holdfast/internal/model/reserved"
	"github.com/holdfast-edge/holdfast/internal/service"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/status"
	"github.com/holdfast-edge/holdfast/pubsub"
)

const defaultMTU = 1500

// topology is a port config resolved against the links that exist: which interface each port has, and what is stacked on what.
type topology struct {
	// ports has the config's ports, and then the other interfaces that they name as a bond's members or a VLAN's parent.
	ports   []*port
	bridges []*bridge
	// egress has one entry for each IP version for which a port has a gateway.
	egress []egress
	// resolvers is what the node's resolver file is to have.
	resolvers resolverChoice
}

// port is a configured port, with its interface and its place in the topology.
type port struct {
	config.Port
	// name is the name of the port's interface, and link is nil while the interface does not exist.
	name string
	link *kernel.Link
	// unavailable is set, to the reason, if the interface neither exists nor can be created.
	unavailable *status.Condition
	// lower has a bond's members or a VLAN's parent, and upper the bonds and VLANs on this port.
	lower, upper []*port
	// bridgePorts has the port's membership in the bridge of each switch network that uses it.
	bridgePorts []*bridgePort
	// l3Link is the link that has the port's addresses: its own interface, or the bridge that it is in.
	l3Link string
	table  int

	dynamicConfig
	health status.Health
	// starting is true while a new port may still be getting its carrier or lease, and undecided while a
	// check of its health has no verdict yet.
	starting, undecided bool
}

// bridge joins the ports of a switch network.
type bridge struct {
	config.Network
	name  string
	ports []*bridgePort
}

// bridgePort is one port in one bridge.
type bridgePort struct {
	bridge *bridge
	port   *port
	// link is the port's interface, or a VLAN on it.
	link string
	// refusal is why the port is left out of the bridge.
	refusal string
}

func (s *bridgePort) owner() string { return s.link + " in " + s.bridge.name }

// isVirtual reports whether the port's interface is a bond or a VLAN, which nim creates.
func (p *port) isVirtual() bool { return p.Bond != nil || p.VLAN != nil }

// bond returns the bond that the port is a member of, or nil.
func (p *port) bond() *port {
	return lists.First(p.upper, func(u *port) bool { return u.Bond != nil && u.unavailable == nil })
}

// untaggedBridgePort returns the bridge membership of the port's own interface, as opposed to a VLAN on it, or nil.
func (p *port) untaggedBridgePort() *bridgePort {
	return lists.First(p.bridgePorts, func(s *bridgePort) bool { return s.bridge.VLAN == 0 && s.refusal == "" })
}

// carrier reports whether frames can reach the port's addresses. If they are on a bridge, a carrier on any of its ports is
// enough.
func (p *port) carrier(links kernel.Links) bool {
	running := func(name string) bool { return links.ByName[name] != nil && links.ByName[name].Running }
	if p.link == nil || running(p.name) {
		return p.link != nil
	}
	return p.l3Link != p.name && p.Addressed() && p.untaggedBridgePort() != nil && running(p.l3Link) &&
		slices.ContainsFunc(p.untaggedBridgePort().bridge.ports, func(s *bridgePort) bool { return running(s.link) })
}

// hashOf derives a link's name or a table's number from the config's text, so that neither has to be stored.
func hashOf(parts ...string) uint64 {
	return reserved.Hash(strings.Join(parts, "\x00")) >> 24
}

// resolveTopology finds each port's interface, and stacks bonds, VLANs and bridges on them.
func resolveTopology(c portConfig, now hostState) *topology {
	topo := &topology{ports: lists.Map(c.ports, func(requested config.Port) *port { return &port{Port: requested} })}
	topo.findLinks(now)
	for _, p := range topo.ports {
		for _, requested := range (config.Config{Ports: c.ports}).Beneath(p.Port) {
			lower := topo.lowerPort(requested, now)
			if p.lower, lower.upper = append(p.lower, lower), append(lower.upper, p); p.Bond != nil && lower.Addressed() {
				p.markFailed("interface-in-use", "member %s is port %q, which has addresses", lower.name, lower.Name)
			}
		}
	}
	for _, p := range lists.Filter(topo.ports, (*port).isForeign) {
		if fault := p.adoptionFault(now.links); fault != "" {
			p.markFailed("interface-in-use", "another program has an interface %s that cannot be adopted: %s", p.name, fault)
		}
	}
	visited := map[*port]bool{}
	for _, p := range topo.ports {
		p.propagateUnavailable(visited)
	}
	for _, n := range c.switches {
		topo.addBridge(n)
	}
	topo.numberTables()
	for _, p := range topo.ports {
		// Addresses move only once the port is in a bridge, so a bridge that fails takes none away.
		if p.l3Link = p.name; p.untaggedBridgePort() != nil && p.link != nil && now.links.ByIndex[p.link.Master].IsPortBridge() {
			p.l3Link = p.untaggedBridgePort().bridge.name
		}
	}
	return topo
}

func (topo *topology) findLinks(now hostState) {
	users := map[string]*port{}
	// Ports that name their interface go first, so that they win over a port that selects the same interface by MAC or PCI
	// address.
	for _, byName := range []bool{true, false} {
		for _, p := range topo.ports {
			if byName != (p.Interface != "") {
				continue
			}
			if p.find(now); p.unavailable == nil && users[p.name] != nil {
				p.markFailed("interface-in-use", "%s is interface %s, which is also port %q", p.Selector(), p.name, users[p.name].Name)
				p.name = ""
			} else if p.unavailable == nil {
				users[p.name] = p
			}
		}
	}
}

// lowerPort returns the port for a bond's member or a VLAN's parent. It returns a configured port if one has that
// interface, even if selected by MAC or PCI address. Otherwise the interface is added as a port.
func (topo *topology) lowerPort(requested config.Port, now hostState) *port {
	p := lists.First(topo.ports, func(p *port) bool {
		return p.Selector() == requested.Selector() || requested.ID == "" && p.name == requested.Interface
	})
	if p == nil {
		p = &port{Port: requested}
		p.find(now)
		topo.ports = append(topo.ports, p)
	}
	return p
}

func (p *port) markFailed(code status.Code, format string, args ...any) {
	p.link, p.unavailable = nil, new(service.Failed(code, format, args...))
}

func (p *port) markPending(code status.Code, format string, args ...any) {
	p.link, p.unavailable = nil, new(service.Pending(code, format, args...))
}

func (p *port) find(now hostState) {
	p.name, p.link = p.Interface, now.links.ByName[p.Interface]
	switch {
	case p.isForeign() && !p.Adopt:
		p.markFailed("interface-in-use", "another program has an interface %s; give this one another name in interface, or take that one over with adopt: true", p.name)
	case p.isVirtual():
	case p.Interface == "":
		p.findByAddress(now)
	case p.link == nil || p.link.MadeByNim() || p.link.MadeByZedrouter():
		p.markPending("interface-absent", "interface %s does not exist%s", p.name, now.listInterfaces())
	}
}

func (p *port) findByAddress(now hostState) {
	var names []string
	for name, link := range now.links.ByName {
		// These kinds have the MAC of another link.
		if link.MadeByZedrouter() || link.Kind == kernel.BridgeKind || link.Kind == kernel.BondKind || link.Kind == kernel.VLANKind {
			continue
		}
		if p.PCI == "" && link.PermanentMAC == p.MAC || p.PCI != "" && link.Kind == "" && now.busAddress(name) == p.PCI {
			names = append(names, name)
		}
	}
	switch slices.Sort(names); len(names) {
	case 0:
		p.markPending("interface-absent", "no interface has %s", p.Selector())
	case 1:
		p.name, p.link = names[0], now.links.ByName[names[0]]
	default:
		p.markFailed("interface-ambiguous", "%s fits interfaces %s; select one in another way", p.Selector(), strings.Join(names, " and "))
	}
}

// propagateUnavailable makes a bond or VLAN unavailable if all of its lower ports are. A bond that exists stays, as its members
// may come back.
func (p *port) propagateUnavailable(visited map[*port]bool) {
	if visited[p] {
		return
	}
	visited[p] = true
	for _, lower := range p.lower {
		lower.propagateUnavailable(visited)
	}
	if p.isVirtual() && p.unavailable == nil && (p.Bond == nil || p.link == nil) && !slices.ContainsFunc(p.lower, func(l *port) bool { return l.unavailable == nil }) {
		p.markPending("interface-absent", "%s", p.lower[0].unavailable.Reason)
	}
}

func (topo *topology) addBridge(n config.Network) {
	b := &bridge{Network: n, name: reserved.PortBridge(hashOf(n.ID))}
	for _, p := range topo.ports {
		if p.ID == "" || !p.Matches(n.Port) {
			continue
		}
		s := &bridgePort{bridge: b, port: p, link: p.name}
		if n.VLAN != 0 {
			s.link = reserved.PortVLAN(hashOf(p.Selector(), fmt.Sprint(n.VLAN)))
		}
		b.ports, p.bridgePorts = append(b.ports, s), append(p.bridgePorts, s)
	}
	topo.bridges = append(topo.bridges, b)
}

func (topo *topology) numberTables() {
	taken := map[int]bool{}
	for _, p := range slices.SortedFunc(slices.Values(topo.ports), func(a, b *port) int { return cmp.Compare(a.Selector(), b.Selector()) }) {
		if !p.Addressed() {
			continue
		}
		number := int(hashOf(p.Selector()) % reserved.PortTables)
		for taken[number] {
			number = (number + 1) % reserved.PortTables
		}
		p.table, taken[number] = reserved.FirstPortTable+number, true
	}
}

// bondMACTopic is keyed by the bond's interface.
const bondMACTopic pubsub.Topic[config.MAC] = "bond-macs"

// chooseBondMACs gives each bond the MAC of its first member. While that member is missing, the bond keeps its
// last MAC. The DHCP server therefore sees the same MAC whichever member comes up first.
func chooseBondMACs(topo *topology, last map[string]config.MAC) map[string]config.MAC {
	macs, others := map[string]config.MAC{}, map[config.MAC]*port{}
	for _, p := range topo.ports {
		if p.link != nil && !p.isVirtual() {
			others[p.link.PermanentMAC] = p
		}
	}
	for _, p := range topo.ports {
		if p.Bond == nil {
			continue
		}
		mac := last[p.name]
		if owner := others[mac]; owner != nil && owner.bond() != p {
			mac = config.MAC{}
		}
		for i, member := range p.lower {
			if member.link != nil && i == 0 {
				mac = member.link.PermanentMAC
			} else if member.link != nil {
				mac = cmp.Or(mac, member.link.PermanentMAC)
			}
		}
		macs[p.name] = mac
	}
	return macs
}
