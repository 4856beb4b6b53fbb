package site

import (
	"cmp"
	"iter"
	"net/netip"
	"slices"

	"github.com/holdfast-edge/holdfast/internal/lists"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/status"
)

// Port is a port with the status that nim last reported.
type Port struct {
	config.Port
	// Status is nil while nim has not reported on this interface in this boot. Whatever depends on the status is then left unchanged.
	Status *status.Port
	// Tested is true if the port's health includes a test of a target beyond its gateway.
	Tested bool
}

// Usable reports whether packets can be routed through the port.
func (p *Port) Usable() bool { return p.Status != nil && p.Status.Up && len(p.Status.Addresses) > 0 }

// Present reports whether the port's interface is known to exist.
func (p *Port) Present() bool { return p.Status != nil && p.Status.MTU != 0 }

// Carries reports whether the port is usable and has an address of the same IP version as other.
func (p *Port) Carries(other netip.Addr) bool { return p.AddressFor(other).IsValid() }

// AddressFor returns the port's first address of the same IP version as other. It is zero if the port is unusable or has none.
func (p *Port) AddressFor(other netip.Addr) netip.Addr {
	if !p.Usable() {
		return netip.Addr{}
	}
	return lists.First(p.Status.Addresses, func(own netip.Prefix) bool { return own.Addr().Is4() == other.Is4() }).Addr()
}

// InSubnet reports whether an address is in one of the port's own subnets.
func (p *Port) InSubnet(address netip.Addr) bool {
	return p.Usable() && slices.ContainsFunc(p.Status.Addresses, func(a netip.Prefix) bool { return a.Contains(address) })
}

// PublishedOn yields each port forwarding (DNAT) that applies on a network port of the node, with the app interface that it leads to.
func (s *Site) PublishedOn(port *Port) iter.Seq2[*Interface, config.Publish] {
	return s.published(func(i *Interface, p config.Publish) bool { return i.PublishesOn(port, p) })
}

// PublishedOnLocalhost is like [Site.PublishedOn], for the node's 127.0.0.1.
func (s *Site) PublishedOnLocalhost() iter.Seq2[*Interface, config.Publish] {
	return s.published(func(i *Interface, p config.Publish) bool { return p.Localhost && i.Allocation.IP.IsValid() })
}

func (s *Site) published(applies func(*Interface, config.Publish) bool) iter.Seq2[*Interface, config.Publish] {
	return func(yield func(*Interface, config.Publish) bool) {
		for _, n := range s.Networks {
			for _, i := range n.Members {
				for _, p := range i.Publish {
					if applies(i, p) && !yield(i, p) {
						return
					}
				}
			}
		}
	}
}

// PublishesOn reports whether p, one of the interface's port forwardings, applies on a network port of the node.
func (i *Interface) PublishesOn(port *Port, p config.Publish) bool {
	return !p.LocalhostOnly() && slices.Contains(i.Net.Ports, port) && (p.Via == "" || port.Matches(p.Via))
}

// rank returns a sort key, lowest first. Ports that can carry a default route come first, and among them the healthy ones.
func (p *Port) rank() int {
	switch {
	case !p.Usable():
		return 7
	case !p.Status.Carrier:
		return 6
	case !p.Status.Gateway.IsValid() && !p.Status.Gateway6.IsValid():
		return 5
	}
	return p.Status.Health.Penalty(cmp.Or(p.Status.Gateway, p.Status.Gateway6))
}

// CompareCost orders ports by cost, and puts a metered port behind the others of its cost.
func CompareCost(a, b config.Port) int {
	metered := map[bool]int{true: 1}
	return cmp.Or(cmp.Compare(a.Cost, b.Cost), cmp.Compare(metered[a.Metered], metered[b.Metered]))
}

func resolvePorts(c config.Config, reported map[string]status.Port) (ports []*Port) {
	for _, p := range c.Ports {
		port := &Port{Port: p, Tested: p.Health != config.HealthTest{} || p.Management && c.Probe.URL != ""}
		if s, known := reported[p.ID]; known && cmp.Or(s.Selector, s.Interface) == p.Selector() {
			port.Status = &s
		}
		ports = append(ports, port)
	}
	slices.SortStableFunc(ports, func(a, b *Port) int { return cmp.Or(cmp.Compare(a.rank(), b.rank()), CompareCost(a.Port, b.Port)) })
	return ports
}

// Known reports whether nim has reported on all these ports.
func Known(ports []*Port) bool {
	return !slices.ContainsFunc(ports, func(p *Port) bool { return p.Status == nil })
}

// BridgePort is a port in the bridge that nim has made for a switch network.
type BridgePort struct {
	status.SwitchPort
	Port status.Port
}

// PortBridgeID returns the ID under which nim reports the bridge of a switch network's ports.
// OVS separates VLANs itself, so OVS networks on the same ports share one bridge.
func PortBridgeID(c config.Config, n config.Network) string {
	if ports := c.SelectPorts(n.Port); n.Backend == config.OVS && len(ports) > 0 {
		return "OVS on " + ports[0].ID
	}
	return n.ID
}
