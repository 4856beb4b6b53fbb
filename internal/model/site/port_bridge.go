package site

import "github.com/holdfast-edge/holdfast/pkg/config"

// PortBridgeID returns the ID under which nim reports the bridge of a switch network's ports.
// OVS tells VLANs apart itself, so its networks on the same ports share one.
func PortBridgeID(c config.Config, n config.Network) string {
	if ports := c.SelectPorts(n.Port); n.Backend == config.OVS && len(ports) > 0 {
		return "OVS on " + ports[0].ID
	}
	return n.ID
}
