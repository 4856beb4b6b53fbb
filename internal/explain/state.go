package explain

import (
	"net/netip"
	"slices"

	"github.com/holdfast-edge/holdfast/internal/ipam"
	"github.com/holdfast-edge/holdfast/internal/kernel"
	"github.com/holdfast-edge/holdfast/internal/layout"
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
	return state{Config: c, given: given, networks: layout.ByID(c.Networks), apps: layout.ByID(c.Apps)}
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

// leadsOut reports whether the interface gives its app a default route for an address.
func (m member) leadsOut(to netip.Addr) bool {
	if m.network.Type != config.Local || !m.given.AddressFor(to).IsValid() {
		return false
	}
	if i := slices.IndexFunc(m.network.Routes, func(r config.Route) bool { return r.To == kernel.AnywhereFrom(to) }); i >= 0 {
		return !m.isNextHop(m.network.Routes[i])
	}
	return m.network.Port != ""
}

func (m member) isNextHop(r config.Route) bool {
	return r.Via.IsValid() && (r.Via == m.IP || r.Via == m.IP6)
}
