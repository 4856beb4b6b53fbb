package attach

import (
	"github.com/holdfast-edge/holdfast/internal/model/acl"
	"github.com/holdfast-edge/holdfast/pkg/config"
)

// PublishableOn returns as much of each published port as a network can carry out. A port without a host address is published on localhost
// too, as it is on the built-in networks of podman and Docker.
func PublishableOn(n config.Network, asked []config.Publish) (possible []config.Publish) {
	for _, p := range asked {
		onPorts, onLocalhost := !p.LocalhostOnly() && n.Port != "", p.Via == "" && n.Subnet.IsValid()
		if n.Type != config.Local || !onPorts && !onLocalhost {
			continue
		}
		if p.Localhost = onLocalhost; !onPorts {
			p.Remote = acl.Loopback
		}
		possible = append(possible, p)
	}
	return possible
}
