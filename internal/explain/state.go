package explain

import (
	"github.com/holdfast-edge/holdfast/internal/ipam"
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

func leadsOut(m member) bool { return m.network.Port != "" }
