package attach

import (
	"github.com/holdfast-edge/holdfast/internal/command/node"
	"github.com/holdfast-edge/holdfast/internal/store/container"
	"github.com/holdfast-edge/holdfast/pkg/config"
)

// Network returns the node's network that an interface names, for a runtime that creates a network of its own on top. It fails if
// zedrouter would always refuse the interface, as for a bad ACL. It reads the stored config, so it works while zedrouter is down.
func (c *Client) Network(wanted config.Interface) (config.Network, error) {
	stored, err := node.Read(c.Dirs)
	switch {
	case err != nil:
		return config.Network{}, errorf(Unavailable, "%v", err)
	case !stored.Exists:
		return config.Network{}, errorf(Unavailable, "%s has no config; apply one, or name the node's directory with the option persist", c.Dirs.Persist)
	}
	configured := stored.Verdict().Running
	id, err := container.FindNetwork(configured.Networks, wanted.Network)
	if err != nil {
		return config.Network{}, errorf(Invalid, "%v", err)
	}
	sample := container.Request{Name: "trial", Wanted: wanted}
	accepted := container.Accept(container.Without(configured, stored.Containers), configured, stored.Allocations, nil, []container.Request{sample})
	if refusal := accepted.Refused[sample.AppID()]; refusal.Outcome == container.Invalid {
		return config.Network{}, errorf(Invalid, "%s", refusal.Reason)
	}
	network := config.ByID(configured.Networks)[id]
	if network.Invalid != "" {
		return network, errorf(Unavailable, "network %q is in error: %s", network.Name, network.Invalid)
	}
	return network, nil
}
