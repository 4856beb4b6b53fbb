package nim

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/holdfast-edge/holdfast/internal/model/reserved"
	"github.com/holdfast-edge/holdfast/internal/service"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/status"
)

const defaultMTU = 1500

// wiring is a config of the ports, laid over the links that there are.
type wiring struct {
	// ports has the config's ports, and then the interfaces that are named beneath them.
	ports   []*port
	bridges []*bridge
	// exits has one entry for each IP version for which a port has a gateway.
	exits []exit
	// resolvers is what the node's resolver file is to have.
	resolvers resolverChoice
}

// port is a port with its place among the links.
type port struct {
	config.Port
	// name is that of its interface, and link is nil while that does not exist.
	name string
	link *kernel.Link
	// absent is set if the interface neither exists nor can be made.
	absent *status.Condition
	// lower has a bond's members or a VLAN's parent, and upper what rests on this port.
	lower, upper []*port
	// seats is the port's part in switch networks.
	seats []*seat
	// holder is the link for its addresses: its own, or the bridge that it is in.
	holder string
	table  int

	leased
	health status.Health
	// starting is true while a new port may still be getting its carrier or lease, and undecided while a
	// check of its health has no verdict yet.
	starting, undecided bool
}

// bridge joins the ports of a switch network.
type bridge struct {
	config.Network
	name  string
	seats []*seat
}

// seat is one port in one bridge.
type seat struct {
	bridge *bridge
	port   *port
	// link is the port's interface, or a VLAN on it.
	link string
	// refusal is why the port is left out of the bridge.
	refusal string
}

func (s *seat) owner() string { return s.link + " in " + s.bridge.name }

// made reports whether nim makes the port's interface.
func (p *port) made() bool { return p.Bond != nil || p.VLAN != nil }

// bond returns the bond that the port is a member of, or nil.
func (p *port) bond() *port {
	if i := slices.IndexFunc(p.upper, func(u *port) bool { return u.Bond != nil && u.absent == nil }); i >= 0 {
		return p.upper[i]
	}
	return nil
}

// untagged returns the seat that the port's own interface has, or nil.
func (p *port) untagged() *seat {
	if i := slices.IndexFunc(p.seats, func(s *seat) bool { return s.bridge.VLAN == 0 && s.refusal == "" }); i >= 0 {
		return p.seats[i]
	}
	return nil
}

// carrier reports whether frames can reach the port's addresses. In a bridge, any cable will do.
func (p *port) carrier(links kernel.Links) bool {
	running := func(name string) bool { return links.ByName[name] != nil && links.ByName[name].Running }
	if p.link == nil || running(p.name) {
		return p.link != nil
	}
	return p.holder != p.name && p.Addressed() && p.untagged() != nil && running(p.holder) &&
		slices.ContainsFunc(p.untagged().bridge.seats, func(s *seat) bool { return running(s.link) })
}

// hashOf stands for users' text in the kernel's names and numbers, so that none has to be stored.
func hashOf(parts ...string) uint64 {
	return reserved.Hash(strings.Join(parts, "\x00")) >> 24
}

func wire(c portConfig, now view) *wiring {
	w := &wiring{}
	for _, asked := range c.ports {
		w.ports = append(w.ports, &port{Port: asked})
	}
	w.findLinks(now)
	for _, p := range w.ports {
		for _, asked := range (config.Config{Ports: c.ports}).Beneath(p.Port) {
			lower := w.beneath(asked, now)
			if p.lower, lower.upper = append(p.lower, lower), append(lower.upper, p); p.Bond != nil && lower.Addressed() {
				p.refuse("interface-in-use", "member %s is port %q, which has addresses", lower.name, lower.Name)
			}
		}
	}
	settled := map[*port]bool{}
	for _, p := range w.ports {
		p.settle(settled)
	}
	for _, n := range c.switches {
		w.addBridge(n)
	}
	w.numberTables()
	for _, p := range w.ports {
		// Addresses move only once the port is in a bridge, so a bridge that fails takes none away.
		if p.holder = p.name; p.untagged() != nil && p.link != nil && now.links.ByIndex[p.link.Master].IsPortBridge() {
			p.holder = p.untagged().bridge.name
		}
	}
	return w
}

func (w *wiring) findLinks(now view) {
	users := map[string]*port{}
	// Ports that have a name for their interface go first, as only the config can keep them apart.
	for _, byName := range []bool{true, false} {
		for _, p := range w.ports {
			if byName != (p.Interface != "") {
				continue
			}
			if p.find(now); p.absent == nil && users[p.name] != nil {
				p.refuse("interface-in-use", "%s is interface %s, which is also port %q", p.Selector(), p.name, users[p.name].Name)
				p.name = ""
			} else if p.absent == nil {
				users[p.name] = p
			}
		}
	}
}

// beneath returns the port for a member or parent. An interface may be a port that is selected in
// another way; else it becomes a port of its own.
func (w *wiring) beneath(asked config.Port, now view) *port {
	if i := slices.IndexFunc(w.ports, func(p *port) bool {
		return p.Selector() == asked.Selector() || asked.ID == "" && p.name == asked.Interface
	}); i >= 0 {
		return w.ports[i]
	}
	p := &port{Port: asked}
	p.find(now)
	w.ports = append(w.ports, p)
	return p
}

func (p *port) refuse(code status.Code, format string, args ...any) {
	p.link, p.absent = nil, new(service.Failed(code, format, args...))
}

func (p *port) wait(code status.Code, format string, args ...any) {
	p.link, p.absent = nil, new(service.Pending(code, format, args...))
}

func (p *port) find(now view) {
	p.name, p.link = p.Interface, now.links.ByName[p.Interface]
	switch {
	case p.made() && p.link != nil && !p.link.MadeByNim():
		p.refuse("interface-in-use", "another program has an interface %s; give this one another name in interface", p.name)
	case p.made():
	case p.Interface == "":
		p.findByAddress(now)
	case p.link == nil || p.link.MadeByNim() || p.link.MadeByZedrouter():
		p.wait("interface-absent", "interface %s does not exist%s", p.name, now.listInterfaces())
	}
}

func (p *port) findByAddress(now view) {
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
		p.wait("interface-absent", "no interface has %s", p.Selector())
	case 1:
		p.name, p.link = names[0], now.links.ByName[names[0]]
	default:
		p.refuse("interface-ambiguous", "%s fits interfaces %s; select one in another way", p.Selector(), strings.Join(names, " and "))
	}
}

// settle makes a bond or VLAN absent if all beneath it is. A bond that exists stays, as its
// members may be on their way back.
func (p *port) settle(settled map[*port]bool) {
	if settled[p] {
		return
	}
	settled[p] = true
	for _, lower := range p.lower {
		lower.settle(settled)
	}
	if p.made() && p.absent == nil && (p.Bond == nil || p.link == nil) && !slices.ContainsFunc(p.lower, func(l *port) bool { return l.absent == nil }) {
		p.wait("interface-absent", "%s", p.lower[0].absent.Reason)
	}
}

func (w *wiring) addBridge(n config.Network) {
	b := &bridge{Network: n, name: reserved.PortBridge(hashOf(n.ID))}
	for _, p := range w.ports {
		if p.ID == "" || !p.Matches(n.Port) {
			continue
		}
		s := &seat{bridge: b, port: p, link: p.name}
		if n.VLAN != 0 {
			s.link = reserved.PortVLAN(hashOf(p.Selector(), fmt.Sprint(n.VLAN)))
		}
		b.seats, p.seats = append(b.seats, s), append(p.seats, s)
	}
	w.bridges = append(w.bridges, b)
}

func (w *wiring) numberTables() {
	taken := map[int]bool{}
	for _, p := range slices.SortedFunc(slices.Values(w.ports), func(a, b *port) int { return cmp.Compare(a.Selector(), b.Selector()) }) {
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
