package site

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/status"
)

// Port is a port with what nim last said of it.
type Port struct {
	config.Port
	// Status is nil while nim has not spoken of this interface in this boot. What depends on it
	// then stays as it is.
	Status *status.Port
	// Tested is true if its health includes a test beyond its gateway.
	Tested bool
}

// Usable reports whether packets can be routed through the port.
func (p *Port) Usable() bool { return p.Status != nil && p.Status.Up && len(p.Status.Addresses) > 0 }

// Present reports whether the port's interface is known to exist.
func (p *Port) Present() bool { return p.Status != nil && p.Status.MTU != 0 }

// Carries reports whether the port has an address of another one's IP version.
func (p *Port) Carries(other netip.Addr) bool {
	return p.Usable() && slices.ContainsFunc(p.Status.Addresses, func(a netip.Prefix) bool { return a.Addr().Is4() == other.Is4() })
}

// rank puts the ports that can carry a default route first, and of those the healthy ones.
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

// Known reports whether nim has spoken of all these ports.
func Known(ports []*Port) bool {
	return !slices.ContainsFunc(ports, func(p *Port) bool { return p.Status == nil })
}

// BridgePort is a port in the bridge that nim has made for a switch network.
type BridgePort struct {
	status.SwitchPort
	Port status.Port
}
