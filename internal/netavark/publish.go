package netavark

import (
	"fmt"
	"math"
	"strings"

	"github.com/holdfast-edge/holdfast/internal/attach"
	"github.com/holdfast-edge/holdfast/pkg/config"
)

// portMapping publishes Range consecutive ports, for each protocol of a list with commas.
type portMapping struct {
	HostIP        string `json:"host_ip"`
	HostPort      uint16 `json:"host_port"`
	ContainerPort uint16 `json:"container_port"`
	Range         uint16 `json:"range"`
	Protocol      string `json:"protocol"`
}

// published returns the ports that the network of wanted is to publish. podman gives all mappings to each network of a container, and does
// not say whether there are other networks. So a mapping that this network cannot publish gets a warning, and not an error.
func (p Plugin) published(client *attach.Client, mappings []portMapping, wanted config.Interface) ([]config.Publish, error) {
	ports, err := singlePorts(mappings)
	if err != nil || len(ports) == 0 {
		return nil, err
	}
	asked, err := client.Published(ports)
	if err != nil {
		return nil, err
	}
	target, err := client.Network(wanted)
	if err != nil {
		return nil, err
	}
	possible := attach.PublishableOn(target, asked)
	if left := len(asked) - len(possible); left > 0 {
		fmt.Fprintf(p.Warnings, "holdfast: warning: network %q cannot publish %d of the container's %d ports; only another of its networks can\n",
			target.Name, left, len(asked))
	}
	return possible, nil
}

// singlePorts expands podman's ranges and lists of protocols.
func singlePorts(mappings []portMapping) (ports []attach.PortMapping, err error) {
	for _, m := range mappings {
		count := max(m.Range, 1)
		if first := max(m.HostPort, m.ContainerPort); int(first)+int(count)-1 > math.MaxUint16 {
			return nil, fmt.Errorf("a range of %d ports from %d ends past port %d", count, first, math.MaxUint16)
		}
		for protocol := range strings.SplitSeq(m.Protocol, ",") {
			if err := attach.CheckPortCount(len(ports) + int(count)); err != nil {
				return nil, err
			}
			for i := range count {
				ports = append(ports, attach.PortMapping{HostPort: m.HostPort + i, ContainerPort: m.ContainerPort + i, Protocol: protocol, HostIP: m.HostIP})
			}
		}
	}
	return ports, nil
}
