package linux

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/holdfast-edge/holdfast/internal/model/reserved"
	"github.com/holdfast-edge/holdfast/internal/model/site"
	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/internal/sys/nft"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/reconcile"
)

// protocolPort is a TCP or UDP port number.
type protocolPort struct {
	protocol config.Protocol
	port     uint16
}

// forward is where a published port leads, for some clients.
type forward struct {
	remote netip.Prefix
	to     netip.AddrPort
	link   string
}

// ports adds what ties local networks to the node's ports: forwarding, paths and published ports.
func (w *builder) ports(networks []*site.Network) {
	for _, reported := range w.site.Reported {
		for _, link := range []string{reported.Interface, reported.Bridge} {
			if link != "" {
				w.want("", portLinks.Element(nft.Name(link)))
			}
			if slices.Contains(w.bridges, link) {
				w.want("", paths.Element(nft.Name(link), nft.Name(link)))
			}
		}
	}
	if !site.Known(w.site.Ports) {
		w.holdPorts(networks)
	}
	for _, port := range w.site.Ports {
		users := slices.DeleteFunc(slices.Clone(networks), func(n *site.Network) bool { return !slices.Contains(n.Ports, port) })
		if len(users) == 0 {
			continue
		}
		if w.publish(port, users); !port.Present() {
			continue
		}
		for _, n := range users {
			w.want(n.Bridge, paths.Element(nft.Name(n.Bridge), nft.Name(port.Status.Link())))
		}
		if slices.ContainsFunc(users, func(n *site.Network) bool { return n.Subnet.IsValid() }) {
			w.setOnPort(port, "forwarding")
		}
		if slices.ContainsFunc(users, func(n *site.Network) bool { return n.Subnet6.IsValid() }) {
			w.set(forwardIPv6)
		}
	}
	if slices.ContainsFunc(networks, func(n *site.Network) bool { return n.Subnet6.IsValid() && n.HasRouter() }) {
		w.set(forwardIPv6)
	}
}

// holdPorts keeps all that is known by a port's interface, while some port's is unknown.
func (w *builder) holdPorts(networks []*site.Network) {
	w.kinds.settings.Hold(w.intent, func(kernel.Setting) bool { return true })
	w.routes.Hold(w.intent, func(r kernel.Route) bool { return r.Table >= reserved.FirstReturnTable })
	w.rules.Hold(w.intent, func(r kernel.Rule) bool {
		return r.Mask != 0 || slices.Contains([]int{reserved.RouterAppPriority, reserved.BehindRouterPriority}, r.Priority)
	})
	w.firewall.Hold(w.intent, func(o *nft.Object) bool {
		return o.In(portLinks) || o.In(portSide) || o.In(claimedTags) || o.IsChain(nft.Bridge, claimedPrefix) ||
			slices.ContainsFunc(w.bridges, func(bridge string) bool { return o.In(paths, nft.Name(bridge)...) })
	})
	for _, n := range networks {
		if !site.Known(n.Ports) {
			w.firewall.Hold(w.intent, func(o *nft.Object) bool { return o.In(paths, nft.Name(n.Bridge)...) })
		}
	}
}

func (w *builder) setOnPort(port *site.Port, key string) {
	link := port.Status.Link()
	needs := []reconcile.Need{forwardingNeed, portLinks.Element(nft.Name(link)).Need(forwardingNeed.Why)}
	w.set(kernel.Setting{Ownership: kernel.Ownership{For: link, Requires: needs}, Link: link, Key: key, Value: "1"})
}

func forwardsOn(port *site.Port, users []*site.Network) map[protocolPort][]forward {
	forwards := map[protocolPort][]forward{}
	for _, n := range users {
		for _, member := range n.Members {
			for _, p := range member.Publish {
				for _, address := range member.Allocation.Addresses() {
					if key := (protocolPort{p.Protocol, p.Port}); (p.Via == "" || port.Matches(p.Via)) && (!p.Remote.IsValid() || p.Remote.Addr().Is4() == address.Is4()) {
						forwards[key] = append(forwards[key], forward{p.Remote, netip.AddrPortFrom(address, p.To), member.Allocation.Link()})
					}
				}
			}
		}
	}
	return forwards
}

// ownAddresses returns a port's addresses of the IP versions that the firewall has.
func (w *builder) ownAddresses(port *site.Port) (addresses []netip.Addr) {
	if port.Status == nil {
		return nil
	}
	for _, address := range port.Status.Addresses {
		if address.Addr().Is4() || w.features.ipv6 {
			addresses = append(addresses, address.Addr())
		}
	}
	return addresses
}

func (w *builder) publish(port *site.Port, users []*site.Network) {
	forwards := forwardsOn(port, users)
	for _, address := range w.ownAddresses(port) {
		w.nat.published[address] = forwards
	}
	if len(forwards) == 0 {
		return
	}
	name := fmt.Sprintf("published_%08x", store.Hash(port.Selector())>>32)
	services := newSet(nft.Inet, name, nft.Chains, nft.Transport, nft.DestinationPort)
	w.translate("", services.Object(), nft.Inet.Chain(name, nil, nft.NewRule("by port", services.Dispatch(nft.Transport, nft.DestinationPort))))
	for s, targets := range forwards {
		chain := fmt.Sprintf("%s_%s_%d", name, s.protocol, s.port)
		var list []nft.Rule
		for _, f := range targets {
			v := versionOf(f.to.Addr())
			match := nft.All(v.is, nft.Transport.Is(byte(s.protocol)))
			if f.remote.Bits() > 0 {
				match = nft.All(match, v.Source.Within(f.remote))
			}
			list = append(list, nft.NewRule("to "+f.link, match, nft.Forward(f.to)))
		}
		w.translate(targets[0].link, nft.Inet.Chain(chain, nil, list...), services.Jump(chain, []byte{byte(s.protocol)}, nft.Short(s.port)))
	}
	if port.Status == nil {
		w.firewall.Hold(w.intent, func(o *nft.Object) bool { return o.LeadsTo(name) })
	}
	for _, address := range w.ownAddresses(port) {
		v, ip := versionOf(address), address.AsSlice()
		w.translate("", v.entrances.Jump(name, nft.Name(port.Status.Link()), ip), v.entrances.Jump(name, nft.Name("lo"), ip), v.hairpins.Jump(name, ip))
		// Leases from two LANs can give two ports one address. A network's own port then comes first.
		for _, n := range users {
			w.translate(n.Bridge, v.entrances.Jump(name, nft.Name(n.Bridge), ip))
		}
	}
	if slices.ContainsFunc(users, func(n *site.Network) bool { return len(n.Ports) > 1 || len(n.Network.Routes) > 0 }) {
		w.wayBack(port, users, name+"_back")
	}
}

// wayBack makes replies from a published port leave by the port that their request came in on,
// whatever the network's routes prefer.
func (w *builder) wayBack(port *site.Port, users []*site.Network, chain string) {
	if w.features.ways = true; port.Status == nil {
		w.firewall.Hold(w.intent, func(o *nft.Object) bool { return o.LeadsTo(chain) || o.IsChain(nft.Inet, chain) })
	}
	if !port.Usable() {
		return
	}
	// nim numbers its tables without a gap, and has fewer than fit in these bits.
	number := port.Status.Table & reserved.ReceiverBits
	w.want("", nft.Inet.Chain(chain, nil, nft.NewRule("by this port", nft.ChangeMark(reserved.SenderBits, reserved.ReturnMark|uint32(number)))))
	for _, address := range w.ownAddresses(port) {
		w.want("", versionOf(address).returns.Jump(chain, address.AsSlice()))
	}
	// Reverse path filtering is to look where the replies will go.
	w.setOnPort(port, "src_valid_mark")
	w.returnRoutes(port, users, number)
}

// translate adds objects that decide where a new connection goes.
func (w *builder) translate(owner string, objects ...*nft.Object) {
	w.want(owner, objects...)
	for _, object := range objects {
		w.nat.Requires = append(w.nat.Requires, object.Need("a connection that is ended must find the new rules"))
	}
}
