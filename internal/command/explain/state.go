package explain

import (
	"net/netip"
	"slices"

	"github.com/holdfast-edge/holdfast/internal/model/ipam"
	"github.com/holdfast-edge/holdfast/internal/model/wayout"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/pkg/config"
)

// state is an accepted config with its allocations.
type state struct {
	config.Config
	given    ipam.Allocations
	networks map[string]config.Network
	apps     map[string]config.App
}

func newState(c config.Config, given ipam.Allocations) state {
	return state{Config: c, given: given, networks: config.ByID(c.Networks), apps: config.ByID(c.Apps)}
}

// member is an interface that exists.
type member struct {
	config.Interface
	app     config.App
	index   int
	given   ipam.Interface
	network config.Network
}

func (s state) members(app config.App) (members []member) {
	for index, i := range app.Interfaces {
		if network, valid := s.networks[i.Network]; valid && !app.Inactive && !network.Inactive && index < len(s.given.Apps[app.ID].Interfaces) {
			members = append(members, member{i, app, index, s.given.Apps[app.ID].Interfaces[index], network})
		}
	}
	return members
}

// leadsOut reports whether the interface gives its app a default route for an address. hasGateway
// says whether a port of its network has one for that.
func (m member) leadsOut(to netip.Addr, hasGateway bool) bool {
	if m.network.Type != config.Local || !m.given.AddressFor(to).IsValid() {
		return false
	}
	if i := slices.IndexFunc(m.network.Routes, func(r config.Route) bool { return r.To == kernel.DefaultPrefixFor(to) }); i >= 0 {
		return !m.isNextHop(m.network.Routes[i])
	}
	return m.network.Port != "" && hasGateway
}

// gatewayOutlook is what a config tells of the gateways of a network's ports, in one IP version.
type gatewayOutlook int

const (
	noGateway gatewayOutlook = iota
	// learntGateway depends on a DHCP server, a router or another program.
	learntGateway
	configuredGateway
)

func (s state) gatewayOutlook(n config.Network, version netip.Addr) (outlook gatewayOutlook) {
	for _, port := range s.SelectPorts(n.Port) {
		if wayout.Configured(port, version) {
			return configuredGateway
		} else if wayout.Learnt(port, version) {
			outlook = learntGateway
		}
	}
	return outlook
}

// expectsDefault reports whether an interface leads out, if each port that can learn a gateway does.
func (s state) expectsDefault(m member, version netip.Addr) bool {
	return m.leadsOut(version, s.gatewayOutlook(m.network, version) != noGateway)
}

// tellsLAN reports whether the interface is sure to give its app routes to the ports' subnets in place of a default route.
func (s state) tellsLAN(m member, version netip.Addr) bool {
	return !m.network.NoLANRoutes && m.leadsOut(version, true) && !s.expectsDefault(m, version) &&
		slices.ContainsFunc(s.SelectPorts(m.network.Port), func(p config.Port) bool {
			return p.DHCP && version.Is4() || slices.ContainsFunc(p.Addresses, func(a netip.Prefix) bool { return a.Addr().Is4() == version.Is4() })
		})
}

func (m member) isNextHop(r config.Route) bool {
	return r.Via.IsValid() && (r.Via == m.IP || r.Via == m.IP6)
}
