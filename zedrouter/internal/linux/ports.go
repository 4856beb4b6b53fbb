package linux

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/holdfast-edge/holdfast/internal/kernel"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/zedrouter/internal/nft"
	"github.com/holdfast-edge/holdfast/zedrouter/internal/site"
)

// service is a TCP or UDP port number.
type service struct {
	protocol config.Protocol
	port     uint16
}

// forward is where a published port leads, for some clients.
type forward struct {
	remote netip.Prefix
	to     netip.AddrPort
	link   string
}

// ports adds what ties the networks to the node's ports: forwarding, paths and published ports.
func (w *builder) ports(ports []*site.Port, networks []*site.Network) {
	for _, port := range ports {
		name := nft.Name(port.Interface)
		guard := portLinks.Element(name)
		w.want("", guard)
		if slices.Contains(w.bridgedPorts, port.Interface) {
			w.want("", paths.Element(name, name))
		}
		users := slices.DeleteFunc(slices.Clone(networks), func(n *site.Network) bool { return !slices.Contains(n.Ports, port) })
		if len(users) == 0 {
			continue
		}
		for _, n := range users {
			w.want(n.Bridge, paths.Element(nft.Name(n.Bridge), name))
		}
		w.publish(port, users)
		if port.Status == nil {
			w.kinds.settings.Hold(w.intent, func(s kernel.Setting) bool { return s.Link == port.Interface })
		} else if port.Status.MTU != 0 {
			setting := kernel.Setting{Link: port.Interface, Key: "forwarding", Value: "1"}
			setting.For = port.Interface
			setting.Requires = append(setting.Requires, forwardingNeed, guard.Need(forwardingNeed.Why))
			w.kinds.settings.Want(w.intent, setting)
			w.settings = append(w.settings, setting)
		}
	}
}

func (w *builder) publish(port *site.Port, users []*site.Network) {
	forwards := map[service][]forward{}
	for _, n := range users {
		for _, member := range n.Members {
			for _, p := range member.Publish {
				if key := (service{p.Protocol, p.Port}); p.Via == "" || port.Matches(p.Via) {
					forwards[key] = append(forwards[key], forward{p.Remote, netip.AddrPortFrom(member.Given.IP, p.To), member.Given.Link()})
				}
			}
		}
	}
	if port.Status != nil {
		for _, address := range port.Status.Addresses {
			w.nat.published[address.Addr()] = forwards
		}
	}
	if len(forwards) == 0 {
		return
	}
	name := fmt.Sprintf("published_%08x", hashOf(port.Interface)>>32)
	services := newSet(nft.Inet, name, nft.Chains, nft.Transport, nft.DestinationPort)
	w.translate("", services.Object(), nft.Inet.Chain(name, nil, nft.NewRule("by port", services.Dispatch(nft.Transport, nft.DestinationPort))))
	for s, targets := range forwards {
		chain := fmt.Sprintf("%s_%s_%d", name, s.protocol, s.port)
		var rules []nft.Rule
		for _, f := range targets {
			match := nft.All(isIPv4, nft.Transport.Is(byte(s.protocol)))
			if f.remote.Bits() > 0 {
				match = nft.All(match, nft.Source.Within(f.remote))
			}
			rules = append(rules, nft.NewRule("to "+f.link, match, nft.Forward(f.to)))
		}
		w.translate(targets[0].link, nft.Inet.Chain(chain, nil, rules...), services.Jump(chain, []byte{byte(s.protocol)}, nft.Short(s.port)))
	}
	if port.Status == nil {
		w.firewall.Hold(w.intent, func(o *nft.Object) bool { return o.LeadsTo(name) })
		return
	}
	for _, address := range port.Status.Addresses {
		ip := address.Addr().AsSlice()
		w.translate("", entrances.Jump(name, nft.Name(port.Interface), ip), entrances.Jump(name, nft.Name("lo"), ip))
		for _, n := range users {
			w.translate(n.Bridge, entrances.Jump(name, nft.Name(n.Bridge), ip))
		}
	}
}

// translate adds objects that decide where a new connection goes.
func (w *builder) translate(owner string, objects ...*nft.Object) {
	w.want(owner, objects...)
	for _, object := range objects {
		w.nat.Requires = append(w.nat.Requires, object.Need("a connection that is ended must find the new rules"))
	}
}
