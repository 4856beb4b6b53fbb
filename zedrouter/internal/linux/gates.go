package linux

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/holdfast-edge/holdfast/internal/model/reserved"
	"github.com/holdfast-edge/holdfast/internal/model/site"
	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/internal/sys/nft"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/reconcile"
)

// What ties one local network, or one interface, into the base of the firewall.

func (w *builder) localFirewall(n *site.Network) {
	bridge := nft.Name(n.Bridge)
	if w.want(n.Bridge, paths.Element(bridge, bridge)); n.Port != "" {
		w.translate(n.Bridge, uplinked.Element(bridge))
	}
	for _, gateway := range n.Gateways() {
		v, ip := versionOf(gateway.Addr()), gateway.Addr().AsSlice()
		if w.want(n.Bridge, v.gateways.Element(ip), v.ownGateways.Element(bridge, ip)); v == ipv4 {
			w.want(n.Bridge, dhcpServers.Element(ip))
		}
		for _, domain := range watchedDomains(n) {
			w.want(n.Bridge, hostSet(n.Bridge, domain, v).Object())
		}
		w.wantNeighbours(n, v)
	}
	for _, port := range n.Ports {
		w.verdicts += store.Hash(n.Bridge + " " + port.Selector())
	}
	if n.HasRouter() {
		w.features.routers = true
		w.want(n.Bridge, routerBridges.Element(bridge))
		w.trackApart(n, routerZoneRules(n)...)
	}
}

func (w *builder) wantNeighbours(n *site.Network, v *version) {
	set, addresses := neighbourSet(n.Bridge, v), n.Neighbours()
	if len(addresses) > 0 {
		w.want(n.Bridge, set.Object())
	}
	for _, address := range addresses {
		if element := set.Element(address.AsSlice()); versionOf(address) == v {
			w.want(n.Bridge, element)
			w.verdicts += element.Digest()
		}
	}
}

func zoneOfNetwork(n *site.Network) nft.Expr {
	return nft.SetZone(reserved.FirstLinuxZone + uint16(n.Number))
}

func (w *builder) trackApart(n *site.Network, list ...nft.Rule) {
	w.nat.zones[reserved.FirstLinuxZone+uint16(n.Number)] = n.ID
	w.want(n.Bridge, nft.Inet.Chain(n.Bridge+"_zone", nil, list...), zones.Jump(n.Bridge+"_zone", nft.Name(n.Bridge)))
}

// routerZoneRules track apart what goes from app to app. A router may send the same packet on to
// a port, and NAT is decided only the first time that a zone sees a connection.
func routerZoneRules(n *site.Network) []nft.Rule {
	mac := n.GatewayMAC()
	list := rules(nft.NewRule("bridged", nft.DestinationMAC.IsNot(mac[:]...), zoneOfNetwork(n), nft.Return))
	var routes []*site.Route
	for _, gateway := range n.Gateways() {
		routes = append(routes, &site.Route{Route: config.Route{To: gateway.Masked()}})
	}
	routes = append(routes, n.Routes...)
	slices.SortStableFunc(routes, func(a, b *site.Route) int { return cmp.Compare(b.To.Bits(), a.To.Bits()) })
	for _, r := range routes {
		v := versionOf(r.To.Addr())
		if match := nft.All(v.is, v.Destination.Within(r.To)); r.Router != nil {
			list = append(list, nft.NewRule("routed to an app", match, zoneOfNetwork(n), nft.Return))
		} else {
			list = append(list, nft.NewRule("routed elsewhere", match, nft.Return))
		}
	}
	return list
}

// surroundings is all that an interface's part of the firewall depends on, beside the interface itself.
type surroundings struct {
	bridge                   string
	switched, byLink, router bool
	// tagless is true on a switch network that is one VLAN.
	tagless bool
	// subnets decide which rules can match a stray packet.
	subnets [2]netip.Prefix
}

// compiledACL is an interface's part of the firewall, with all that it was made from.
type compiledACL struct {
	from    site.Interface
	at      surroundings
	objects []*nft.Object
	digest  uint64
	// guard is an object without which the interface can send nothing.
	guard *nft.Object
}

// memberFirewall adds an interface's rules, and returns what its link must wait for.
func (w *builder) memberFirewall(i *site.Interface, at surroundings) reconcile.Need {
	link := i.Allocation.Link()
	at.router = i.App.Router && !at.switched
	acl := w.compiled[link]
	if acl == nil || acl.at != at || acl.from.Allocation != i.Allocation || !acl.from.Equal(i.Interface) {
		acl = compileACL(i, at)
	}
	w.acls[link] = acl
	w.firewall.Want(w.intent, acl.objects...)
	w.verdicts += acl.digest
	return acl.guard.Need("no link forwards before its ACL exists")
}

func compileACL(i *site.Interface, at surroundings) *compiledACL {
	link, number := i.Allocation.Link(), uint32(i.Allocation.Number)
	name, mac, out, in := nft.Name(link), i.Allocation.MAC[:], link+"_out", link+"_in"
	// No gate opens before all guards stand. The others open nothing by themselves.
	guards := []*nft.Object{nft.Inet.Chain(out, nil, aclRules(i, at, config.Out)...), nft.Inet.Chain(in, nil, aclRules(i, at, config.In)...)}
	var gates []*nft.Object
	others := []*nft.Object{stations.Element(name, mac)}
	if at.switched {
		gates, others = append(gates, switchLinks.Element(name)), append(others, switchMemberships(i, at)...)
	} else {
		for _, address := range i.Allocation.Addresses() {
			v, ip := versionOf(address), address.AsSlice()
			guards = append(guards, v.apps.Element(ip), v.clients.Jump(out, ip), v.servers.Jump(in, ip))
			if gates = append(gates, v.senders.Element(name, mac, ip), v.holders.Element(name, ip)); at.router {
				gates = append(gates, routers.Element(name, v.etherType))
			}
		}
		if at.router && i.Allocation.IP.IsValid() {
			gates = append(gates, routers.Element(name, arpType))
		}
	}
	if at.byLink {
		for _, mark := range [][]byte{nft.Word(number << reserved.SenderShift), nft.Word(number)} {
			guards = append(guards, linkClients.Jump(out, mark), linkServers.Jump(in, mark))
		}
		guards = append(guards, senderMarks.Marking(number<<reserved.SenderShift, name), receiverMarks.Jump(link+"_mark", name),
			nft.Bridge.Chain(link+"_mark", nil, nft.NewRule("for "+link, nft.ChangeMark(reserved.SenderBits, number))))
	} else {
		guards, gates = append(guards, receivers.Jump(in, nft.Word(reserved.FloodMark+number))), append(gates, floodMarks.Marking(reserved.FloodMark+number, name))
	}
	if len(i.Publish) > 0 {
		others = append(others, reflections.Element(name, name))
	}
	acl := &compiledACL{from: site.Interface{Interface: i.Interface, Allocation: i.Allocation}, at: at, guard: gates[0]}
	var needs []reconcile.Need
	for _, guard := range guards {
		acl.objects = append(acl.objects, guard.OwnedBy(link))
		acl.digest += guard.Digest()
		needs = append(needs, guard.Need("no frame passes before the ACL is in force"))
	}
	for _, gate := range gates {
		acl.objects = append(acl.objects, gate.OwnedBy(link, needs...))
	}
	for _, other := range others {
		acl.objects = append(acl.objects, other.OwnedBy(link))
	}
	return acl
}

func switchMemberships(i *site.Interface, at surroundings) (elements []*nft.Object) {
	name := nft.Name(i.Allocation.Link())
	if i.VLAN == 0 && !at.tagless {
		elements = append(elements, trunks.Element(name))
	}
	if site.AllowsPlainFrames(i.ACL, config.Out) {
		elements = append(elements, plainSenders.Element(name))
	}
	if site.AllowsPlainFrames(i.ACL, config.In) {
		elements = append(elements, plainReceivers.Element(name))
	}
	return elements
}
