package firewall

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"github.com/holdfast-edge/holdfast/internal/lists"
	"github.com/holdfast-edge/holdfast/internal/model/acl"
	"github.com/holdfast-edge/holdfast/internal/model/reserved"
	"github.com/holdfast-edge/holdfast/internal/model/site"
	"github.com/holdfast-edge/holdfast/internal/sys/nft"
	"github.com/holdfast-edge/holdfast/pkg/config"
)

// ProtocolPort is a TCP, UDP or SCTP port number.
type ProtocolPort struct {
	Protocol config.Protocol
	Port     uint16
}

// PortForward is the DNAT target of a published port, for the clients in Remote.
type PortForward struct {
	Remote netip.Prefix
	To     netip.AddrPort
	Link   string
}

// publishedKey identifies a published port in one verdict map. services is the map's name.
type publishedKey struct {
	services string
	ProtocolPort
}

// publishedPort is the chain and the elements of a published port, with the forwards and the node's addresses that they were made from.
type publishedPort struct {
	forwards       []PortForward
	addresses      []netip.Addr
	chain, element *nft.Object
	translations   []*nft.Object
}

// ports adds the rules that connect local networks to the node's ports: the allowed paths, and DNAT for published ports.
func (b *builder) ports(networks []*site.Network) {
	for _, n := range networks {
		if n.Port != "" {
			b.wantNAT(n.Bridge, uplinked.Element(nft.Name(n.Bridge)))
		}
	}
	for _, reported := range b.site.Reported {
		for _, link := range []string{reported.Interface, reported.Bridge} {
			if link != "" {
				b.want("", portLinks.Element(nft.Name(link)))
			}
			if slices.Contains(b.Bridges, link) {
				b.want("", paths.Element(nft.Name(link), nft.Name(link)))
			}
		}
	}
	if !site.Known(b.site.Ports) {
		b.keepPorts(networks)
	}
	b.publishOnLocalhost()
	for _, port := range b.site.Ports {
		users := UsersOf(port, networks)
		if len(users) == 0 {
			continue
		}
		if b.publish(port, users); !port.Present() {
			continue
		}
		for _, n := range users {
			b.want(n.Bridge, paths.Element(nft.Name(n.Bridge), nft.Name(port.Status.Link())))
		}
	}
}

// UsersOf returns those of the networks that use a port.
func UsersOf(port *site.Port, networks []*site.Network) []*site.Network {
	return slices.DeleteFunc(slices.Clone(networks), func(n *site.Network) bool { return !slices.Contains(n.Ports, port) })
}

// keepPorts keeps the objects that name a port's interface, while nim has not reported on some port.
func (b *builder) keepPorts(networks []*site.Network) {
	bridges := map[string]bool{}
	for _, bridge := range b.Bridges {
		bridges[bridge] = true
	}
	for _, n := range networks {
		bridges[n.Bridge] = !site.Known(n.Ports)
	}
	b.keep(func(o *nft.Object) bool {
		return o.In(portLinks) || o.In(portSide) || o.In(claimedTags) || o.IsChain(nft.Bridge, claimedPrefix) || o.In(paths) && bridges[o.FirstLink()]
	})
}

// forwardsOn returns the DNAT targets of each port number, in order of app ID. If several interfaces of a container publish the same
// number, the first therefore gets the connections, whichever network it is on.
func forwardsOn(port *site.Port, users []*site.Network) map[ProtocolPort][]PortForward {
	var publishers []*site.Interface
	for _, n := range users {
		publishers = append(publishers, lists.Filter(n.Members, func(i *site.Interface) bool { return len(i.Publish) > 0 })...)
	}
	slices.SortStableFunc(publishers, func(a, b *site.Interface) int { return cmp.Compare(a.App.ID, b.App.ID) })
	forwards := map[ProtocolPort][]PortForward{}
	for _, member := range publishers {
		for _, p := range member.Publish {
			for _, address := range member.Allocation.Addresses() {
				if key := (ProtocolPort{p.Protocol, p.Port}); member.PublishesOn(port, p) && (!p.Remote.IsValid() || p.Remote.Addr().Is4() == address.Is4()) {
					forwards[key] = append(forwards[key], PortForward{p.Remote, netip.AddrPortFrom(address, p.To), member.Allocation.Link()})
				}
			}
		}
	}
	return forwards
}

// portAddresses returns a port's addresses of the IP versions that the firewall has.
func (b *builder) portAddresses(port *site.Port) (addresses []netip.Addr) {
	if port.Status == nil {
		return nil
	}
	for _, address := range port.Status.Addresses {
		if address.Addr().Is4() || b.features.ipv6 {
			addresses = append(addresses, address.Addr())
		}
	}
	return addresses
}

func (b *builder) publish(port *site.Port, users []*site.Network) {
	forwards := forwardsOn(port, users)
	for _, address := range b.portAddresses(port) {
		b.NAT.Published[address] = forwards
	}
	if len(forwards) == 0 {
		return
	}
	name := fmt.Sprintf("published_%08x", reserved.Hash(port.Selector())>>32)
	if b.wantForwards(name, forwards, b.portAddresses(port)); port.Status == nil {
		b.keep(func(o *nft.Object) bool {
			return o.LeadsTo(name) || o.In(ipv4.forwards) || b.features.ipv6 && o.In(ipv6.forwards)
		})
	}
	for _, address := range b.portAddresses(port) {
		v, ip := versionOf(address), address.AsSlice()
		b.wantNAT("", v.publishedAt.Jump(name, nft.Name(port.Status.Link()), ip), v.publishedAt.Jump(name, nft.Name("lo"), ip), v.hairpins.Jump(name, ip))
		// Leases from two LANs can give two ports the same address. A network's own port then takes precedence.
		for _, n := range users {
			b.wantNAT(n.Bridge, v.publishedAt.Jump(name, nft.Name(n.Bridge), ip))
		}
	}
	if slices.ContainsFunc(users, func(n *site.Network) bool { return len(n.Ports) > 1 || len(n.Network.Routes) > 0 }) {
		b.markReplies(port, name+"_back")
	}
}

// wantForwards adds the chain with this name, which does the DNAT of the ports that are published on some addresses of the node.
func (b *builder) wantForwards(name string, forwards map[ProtocolPort][]PortForward, addresses []netip.Addr) {
	services := newSet(nft.Inet, name, nft.Chains, nft.Transport, nft.DestinationPort)
	b.wantNAT("", services.Object(), nft.Inet.Chain(name, nil, nft.NewRule("by port", services.Dispatch(nft.Transport, nft.DestinationPort))))
	for s, targets := range forwards {
		key := publishedKey{name, s}
		p := b.earlier[key]
		if p == nil || !slices.Equal(p.forwards, targets) || !slices.Equal(p.addresses, addresses) {
			p = compilePublished(services, s, targets, addresses)
		}
		b.compiled[key], b.NAT.Chains[p.chain.Name()] = p, true
		b.Objects = append(append(b.Objects, p.chain, p.element), p.translations...)
		b.NATNeeds = append(b.NATNeeds, p.chain.Need(natFirst), p.element.Need(natFirst))
	}
}

func compilePublished(services nft.Set, s ProtocolPort, forwards []PortForward, addresses []netip.Addr) *publishedPort {
	var list []nft.Rule
	var translations []*nft.Object
	for _, f := range forwards {
		v := versionOf(f.To.Addr())
		match := nft.All(v.is, nft.Transport.Is(byte(s.Protocol)))
		if f.Remote.Bits() > 0 {
			match = nft.All(match, v.Source.Within(f.Remote))
		}
		if slices.Contains(addresses, acl.Localhost) {
			match = nft.All(match, nft.ClearSource)
		}
		list = append(list, nft.NewRule("to "+f.Link, match, tagAsOwn, nft.DNAT(f.To)))
		for _, address := range addresses {
			if versionOf(address) == v {
				key := [][]byte{{byte(s.Protocol)}, address.AsSlice(), nft.Short(s.Port), f.To.Addr().AsSlice(), nft.Short(f.To.Port())}
				translations = append(translations, v.forwards.Element(key...).OwnedBy(f.Link))
			}
		}
	}
	name, owner := fmt.Sprintf("%s_%s_%d", services.Name, s.Protocol, s.Port), forwards[0].Link
	chain := nft.Inet.Chain(name, nil, list...).OwnedBy(owner)
	return &publishedPort{forwards, addresses, chain, services.Jump(name, []byte{byte(s.Protocol)}, nft.Short(s.Port)).OwnedBy(owner), translations}
}

// markReplies sets an fwmark, so that policy routing sends replies from a published port out through the port that the
// request came in on, whatever the network's routes prefer.
func (b *builder) markReplies(port *site.Port, chain string) {
	if b.features.replyMarks = true; port.Status == nil {
		b.keep(func(o *nft.Object) bool { return o.LeadsTo(chain) || o.IsChain(nft.Inet, chain) })
	}
	if !port.Usable() {
		return
	}
	// nim numbers its routing tables without a gap, and has few enough that their numbers differ within ReceiverBits.
	number := port.Status.Table & reserved.ReceiverBits
	b.want("", nft.Inet.Chain(chain, nil, nft.NewRule("by this port", nft.ChangeMark(senderAndKubeProxyBits, reserved.RouteMark|uint32(number)))))
	for _, address := range b.portAddresses(port) {
		b.want("", versionOf(address).returns.Jump(chain, address.AsSlice()))
	}
	b.MarksReplies[port] = true
}

const natFirst = "a connection that is ended must find the new rules"

// wantNAT adds objects that decide the NAT of new connections.
func (b *builder) wantNAT(owner string, objects ...*nft.Object) {
	b.want(owner, objects...)
	for _, object := range objects {
		b.NATNeeds = append(b.NATNeeds, object.Need(natFirst))
	}
}
