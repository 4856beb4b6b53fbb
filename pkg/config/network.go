package config

import (
	"net/netip"
	"slices"
	"time"
)

// NetworkType says what a network gives its apps.
type NetworkType string

// The types of network.
const (
	// Local is a bridge with DHCP, DNS and NAT.
	Local NetworkType = "local"
	// Switch joins apps to its ports at layer 2, and serves nothing.
	Switch NetworkType = "switch"
	// Overlay joins apps to those of other nodes at layer 2, over VXLAN.
	Overlay NetworkType = "overlay"
)

// Backend says what carries a network.
type Backend string

// The back ends.
const (
	// Linux is a kernel bridge with nftables.
	Linux Backend = "linux"
	// OVS is Open vSwitch.
	OVS Backend = "ovs"
)

// Network is a network for apps.
type Network struct {
	Object
	Type     NetworkType `json:"type"`
	Backend  Backend     `json:"backend"`
	Inactive bool        `json:"inactive,omitempty"`
	// Port is a port's name or label. Without one the network is isolated.
	Port string `json:"port,omitempty"`
	// Except on a local network, Subnet and Subnet6 only give the prefix for an app's address.
	Subnet  netip.Prefix `json:"subnet,omitzero"`
	Subnet6 netip.Prefix `json:"subnet6,omitzero"`
	MTU     uint16       `json:"mtu,omitempty"`
	// FitMTU lowers MTU to the smallest of the ports'.
	FitMTU bool `json:"fit_mtu,omitempty"`

	// These are for a local network. Pool is zero where apps may be given any address of the subnet.
	Gateway         netip.Addr              `json:"gateway,omitzero"`
	Pool            AddressRange            `json:"pool,omitzero"`
	Domain          string                  `json:"domain,omitempty"`
	DNS             []netip.Addr            `json:"dns,omitempty"`
	NTP             []netip.Addr            `json:"ntp,omitempty"`
	Hosts           map[string][]netip.Addr `json:"hosts,omitempty"`
	Routes          []Route                 `json:"routes,omitempty"`
	PropagateRoutes bool                    `json:"propagate_routes,omitempty"`
	// NTPNames has the time servers that are given by name.
	NTPNames []string `json:"ntp_names,omitempty"`
	// PropagateServers tells apps the ports' time servers too, and a route to each server on a port's LAN.
	PropagateServers bool `json:"propagate_servers,omitempty"`
	// Probe is that of the default routes which Port implies.
	Probe RouteProbe `json:"probe,omitzero"`
	// NoLANRoutes tells apps nothing in place of the default route while no port has a gateway.
	NoLANRoutes bool `json:"no_lan_routes,omitempty"`
	// NoMSSClamp leaves the maximum segment size of forwarded TCP connections as their ends announce it.
	NoMSSClamp bool `json:"no_mss_clamp,omitempty"`

	// These are for a switch network. VLAN is its tag on the wire.
	VLAN        uint16       `json:"vlan,omitempty"`
	AccessPorts []AccessPort `json:"access_ports,omitempty"`
	// BPDUGuard has the names or labels of the ports that are shut if they hear spanning tree.
	BPDUGuard   []string `json:"bpdu_guard,omitempty"`
	ForwardLLDP bool     `json:"forward_lldp,omitempty"`

	// These are for an overlay.
	VNI   uint32       `json:"vni,omitempty"`
	Peers []netip.Addr `json:"peers,omitempty"`
}

// Usable returns the IPv4 subnet's addresses, without its first and last.
func (n Network) Usable() AddressRange {
	if !n.Subnet.IsValid() {
		return AddressRange{}
	}
	first := n.Subnet.Masked().Addr()
	last := first.AsSlice()
	for bit := n.Subnet.Bits(); bit >= 0 && bit < first.BitLen(); bit++ {
		last[bit/8] |= 0x80 >> (bit % 8)
	}
	broadcast, _ := netip.AddrFromSlice(last)
	return AddressRange{First: first.Next(), Last: broadcast.Prev()}
}

// Allocatable returns the range from which apps without an IPv4 address of their own get one.
func (n Network) Allocatable() AddressRange {
	if n.Pool != (AddressRange{}) {
		return n.Pool
	}
	return n.Usable()
}

// Gateways returns the node's addresses on the network, with their subnets' lengths, IPv4 first.
// Only a local network has any.
func (n Network) Gateways() (gateways []netip.Prefix) {
	if n.Type == Local && n.Subnet.IsValid() {
		gateways = append(gateways, netip.PrefixFrom(n.Gateway, n.Subnet.Bits()))
	}
	if n.Type == Local && n.Subnet6.IsValid() {
		gateways = append(gateways, netip.PrefixFrom(n.Subnet6.Addr().Next(), n.Subnet6.Bits()))
	}
	return gateways
}

func (n Network) isGateway(a netip.Addr) bool {
	return slices.ContainsFunc(n.Gateways(), func(g netip.Prefix) bool { return g.Addr() == a })
}

// routed returns the subnets to which the node has a route because of this network.
func (n Network) routed() []netip.Prefix {
	return slices.DeleteFunc([]netip.Prefix{n.Subnet, n.Subnet6}, func(p netip.Prefix) bool { return n.Type != Local || !p.IsValid() })
}

// Contains reports whether an address is in one of the network's subnets.
func (n Network) Contains(address netip.Addr) bool {
	return n.Subnet.Contains(address) || n.Subnet6.Contains(address)
}

// AccessPort puts ports of a switch network in one VLAN, untagged.
type AccessPort struct {
	// Port is a name or label.
	Port string `json:"port"`
	VLAN uint16 `json:"vlan"`
}

// Route leads from a local network to a destination. It has Via, Port or both.
type Route struct {
	To netip.Prefix `json:"to"`
	// Via is a router beyond a port, or an app if it is in the network's subnet. If it is the network's
	// own gateway, apps are told the route, and the node goes by the other routes.
	Via netip.Addr `json:"via,omitzero"`
	// Port is a name or label. Of several ports, one is used at a time.
	Port string `json:"port,omitempty"`
	// PreferLowerCost returns to a cheaper port as soon as it works again.
	PreferLowerCost bool       `json:"prefer_lower_cost,omitempty"`
	Probe           RouteProbe `json:"probe,omitzero"`
}

// RouteProbe is how a route tells which of its ports work.
type RouteProbe struct {
	// Gateway pings the next hop, on ports up to MaxCost.
	Gateway bool  `json:"gateway,omitempty"`
	MaxCost uint8 `json:"max_cost,omitempty"`
	// TCP is a host and port to connect to, and ICMP a host to ping.
	TCP  string `json:"tcp,omitempty"`
	ICMP string `json:"icmp,omitempty"`
	// Interval is the time between two probes while they pass. Zero stands for a second.
	Interval time.Duration `json:"interval,omitempty"`
}

// sortRoutes makes the order in the file of no account.
func sortRoutes(routes []Route) {
	slices.SortStableFunc(routes, func(a, b Route) int { return a.To.Compare(b.To) })
}
