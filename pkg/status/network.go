package status

import (
	"net/netip"

	"github.com/holdfast-edge/holdfast/pkg/config"
)

// Network is the status of a network.
type Network struct {
	Object
	Backend config.Backend `json:"backend,omitempty"`
	// Number is allocated by the node, from 1 on. The names of the network's links end in it.
	Number int `json:"number,omitempty"`
	// GatewayMAC is set for a local network.
	GatewayMAC config.MAC `json:"gateway_mac,omitzero"`
	// LocalVLAN is the number that identifies the network in OVS's flows and ports.
	LocalVLAN int `json:"local_vlan,omitempty"`
	// Bridge is the link with a local network's gateway address. On other networks it is the bridge of the apps.
	Bridge   string       `json:"bridge,omitempty"`
	Subnet   netip.Prefix `json:"subnet,omitzero"`
	Gateway  netip.Addr   `json:"gateway,omitzero"`
	Subnet6  netip.Prefix `json:"subnet6,omitzero"`
	Gateway6 netip.Addr   `json:"gateway6,omitzero"`
	MTU      int          `json:"mtu,omitempty"`
	// Port is the name of the port that has the network's default route. On a switch network it
	// is the first port that is forwarding.
	Port string `json:"port,omitempty"`
	// DNS and Domain are the DNS servers and the domain that the network gives to apps.
	DNS    []netip.Addr `json:"dns,omitempty"`
	Domain string       `json:"domain,omitempty"`
	// Routes has all routes of a local network. If two routes have the same destination, the first is used.
	Routes  []Route  `json:"routes,omitempty"`
	Overlay *Overlay `json:"overlay,omitempty"`
}

// Overlay is the status of an overlay network's tunnels.
type Overlay struct {
	VNI uint32 `json:"vni"`
	// Local is the node's end of the tunnels.
	Local netip.Addr `json:"local,omitzero"`
	// Peers has the peers from the config and from feeds. MACs counts the remote MACs from feeds.
	Peers []netip.Addr `json:"peers"`
	MACs  int          `json:"macs"`
	// Held counts the peers and MACs that are kept only because the last feed is not complete.
	Held int `json:"held"`
}

// Route is where a network's packets for a destination go now. Without Port and App, it has no next hop.
type Route struct {
	To  netip.Prefix `json:"to"`
	Via netip.Addr   `json:"via,omitzero"`
	// Port and App are names.
	Port string `json:"port,omitempty"`
	App  string `json:"app,omitempty"`
	// FailedOver is true if the route has moved off a port that failed, and has not returned although that port is preferred.
	FailedOver bool `json:"failed_over,omitempty"`
	// Withheld is true for a default route that is not advertised to apps, because no port has a gateway.
	// Instead has the destinations that are advertised in place of the default route.
	Withheld bool           `json:"withheld,omitempty"`
	Instead  []netip.Prefix `json:"instead,omitempty"`
	// Problems says what is wrong with each port that the route could use, or with its app.
	Problems []string `json:"problems,omitempty"`
}
