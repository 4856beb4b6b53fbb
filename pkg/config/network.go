package config

import (
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/holdfast-edge/holdfast/internal/lists"
)

// NetworkType says what a network gives its apps.
type NetworkType string

// The types of network.
const (
	// Local is a bridge with DHCP, DNS and NAT.
	Local NetworkType = "local"
	// Switch joins apps to the network's ports at layer 2. It provides no DHCP, DNS or NAT.
	Switch NetworkType = "switch"
	// Overlay joins apps to those of other nodes at layer 2, over VXLAN.
	Overlay NetworkType = "overlay"
)

// Backend says which data plane implements a network.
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
	Inactive bool        `json:"inactive,omitempty" key:"active"`
	// Port is a port's name or label. Without one the network is isolated.
	Port string `json:"port,omitempty"`
	// Except on a local network, Subnet and Subnet6 only give the prefix for an app's address.
	Subnet  netip.Prefix `json:"subnet,omitzero"`
	Subnet6 netip.Prefix `json:"subnet6,omitzero"`
	MTU     uint16       `json:"mtu,omitempty"`
	// FitMTU lowers MTU to the smallest MTU of the network's ports.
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
	NTPNames []string `json:"ntp_names,omitempty" key:"ntp"`
	// PropagateServers also gives apps the ports' NTP servers, and a route to each DNS or NTP server that is on a port's LAN.
	PropagateServers bool `json:"propagate_servers,omitempty"`
	// Probe is the probe of the implicit default routes through Port.
	Probe RouteProbe `json:"probe,omitzero"`
	// NoLANRoutes stops apps from getting routes to the ports' LANs.
	// By default, apps get these routes in place of a default route while no port has a gateway.
	NoLANRoutes bool `json:"no_lan_routes,omitempty" key:"lan_routes"`
	// NoMSSClamp turns off the clamping of the maximum segment size of forwarded TCP connections.
	NoMSSClamp bool `json:"no_mss_clamp,omitempty" key:"clamp_mss"`

	// NoFlowLog turns off the records of the apps' connections and DNS answers, and the counters of their rules. A release that ignores the
	// field records nothing either, so the field needs no feature.
	NoFlowLog bool `json:"no_flow_log,omitempty" key:"flow_log" feature:"-"`

	// These are for a switch network. VLAN is its tag on the wire.
	VLAN        uint16       `json:"vlan,omitempty"`
	AccessPorts []AccessPort `json:"access_ports,omitempty"`
	// BPDUGuard has the names or labels of the ports that are disabled when they receive a spanning tree BPDU.
	BPDUGuard   []string `json:"bpdu_guard,omitempty" key:"stp"`
	ForwardLLDP bool     `json:"forward_lldp,omitempty"`

	// These are for an overlay.
	VNI   uint32       `json:"vni,omitempty"`
	Peers []netip.Addr `json:"peers,omitempty"`
}

func (n *Network) keys(m *mapping) {
	defaultKey(m, "type", &n.Type, parseWord(Local, Switch, Overlay), Local)
	defaultKey(m, "backend", &n.Backend, parseWord(Linux, OVS), Linux)
	negatedKey(m, "active", &n.Inactive)
	valueKey(m, "port", &n.Port, parseText)
	valueKey(m, "subnet", &n.Subnet, parsePrefix)
	defaultKey(m, "gateway", &n.Gateway, parseAddress, n.defaultGateway())
	valueKey(m, "pool", &n.Pool, parseAs[AddressRange])
	valueKey(m, "subnet6", &n.Subnet6, parsePrefix)
	valueKey(m, "domain", &n.Domain, parseDomain)
	listKey(m, "dns", &n.DNS, parseAddress)
	n.ntpKey(m)
	valueKey(m, "mtu", &n.MTU, parseMTU)
	valueKey(m, "fit_mtu", &n.FitMTU, parseBool)
	n.hostsKey(m)
	itemsKey(m, "routes", oneLine, &n.Routes, (*Route).keys)
	valueKey(m, "propagate_routes", &n.PropagateRoutes, parseBool)
	valueKey(m, "propagate_servers", &n.PropagateServers, parseBool)
	groupKey(m, "probe", oneLine, n.Probe != RouteProbe{}, n.Probe.keys)
	negatedKey(m, "lan_routes", &n.NoLANRoutes)
	negatedKey(m, "clamp_mss", &n.NoMSSClamp)
	negatedKey(m, "flow_log", &n.NoFlowLog)
	valueKey(m, "vlan", &n.VLAN, parseVLAN(1))
	itemsKey(m, "access_ports", oneLine, &n.AccessPorts, func(a *AccessPort, m *mapping) {
		valueKey(m, "port", &a.Port, parseText)
		valueKey(m, "vlan", &a.VLAN, parseVLAN(firstAccessVLAN))
	})
	groupKey(m, "stp", oneLine, len(n.BPDUGuard) > 0, func(m *mapping) { listKey(m, "bpdu_guard", &n.BPDUGuard, parseText) })
	valueKey(m, "forward_lldp", &n.ForwardLLDP, parseBool)
	valueKey(m, "vni", &n.VNI, parseVNI)
	listKey(m, "peers", &n.Peers, parseAddress)
}

// Equal reports whether two networks are the same in every setting.
func (n Network) Equal(o Network) bool {
	return n.Object == o.Object && n.Type == o.Type && n.Backend == o.Backend && n.Inactive == o.Inactive && n.Port == o.Port &&
		n.Subnet == o.Subnet && n.Subnet6 == o.Subnet6 && n.MTU == o.MTU && n.VLAN == o.VLAN && sameList(n.AccessPorts, o.AccessPorts) &&
		sameList(n.BPDUGuard, o.BPDUGuard) && n.ForwardLLDP == o.ForwardLLDP && n.VNI == o.VNI && sameList(n.Peers, o.Peers) &&
		n.FitMTU == o.FitMTU && n.NoFlowLog == o.NoFlowLog && n.sameLocalSettings(o)
}

func (n Network) sameLocalSettings(o Network) bool {
	return n.Gateway == o.Gateway && n.Pool == o.Pool && n.Domain == o.Domain && sameList(n.DNS, o.DNS) && sameList(n.NTP, o.NTP) &&
		maps.EqualFunc(n.Hosts, o.Hosts, sameList) && sameList(n.Routes, o.Routes) && n.PropagateRoutes == o.PropagateRoutes &&
		n.NoLANRoutes == o.NoLANRoutes && n.NoMSSClamp == o.NoMSSClamp && n.Probe == o.Probe && sameList(n.NTPNames, o.NTPNames) &&
		n.PropagateServers == o.PropagateServers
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

// routedSubnets returns the subnets to which the node has a route because of this network.
func (n Network) routedSubnets() []netip.Prefix {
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

// parseTimeServer accepts an address or a DNS name, but does not take a mistyped address for a name.
func parseTimeServer(text string) (string, error) {
	if _, err := parseAddress(text); err != nil && strings.Trim(text, "0123456789.") == "" {
		return "", err
	}
	return parseServer(text)
}

// addTimeServer adds a server to NTP if it is an address, or else to NTPNames.
func (n *Network) addTimeServer(server string) {
	if address, err := parseAddress(server); err == nil {
		n.NTP = append(n.NTP, address)
	} else {
		n.NTPNames = append(n.NTPNames, server)
	}
}

func (n Network) defaultGateway() netip.Addr {
	if n.Type != Local {
		return netip.Addr{}
	}
	return n.Usable().First
}

// ntpKey reads or writes the key ntp. It is one list in the file, and two in the model: NTP and NTPNames.
func (n *Network) ntpKey(m *mapping) {
	servers := lists.Map(n.NTP, netip.Addr.String)
	servers, n.NTP, n.NTPNames = append(servers, n.NTPNames...), nil, nil
	listKey(m, "ntp", &servers, parseTimeServer)
	for _, server := range servers {
		n.addTimeServer(server)
	}
}

// hostsKey reads or writes the key hosts, a mapping from DNS names to their addresses.
func (n *Network) hostsKey(m *mapping) {
	if m.writing() {
		groupKey(m, "hosts", block, len(n.Hosts) > 0, func(m *mapping) {
			for _, name := range slices.Sorted(maps.Keys(n.Hosts)) {
				listKey(m, name, new(n.Hosts[name]), parseAddress)
			}
		})
	} else if hosts := m.take("hosts"); hosts != nil && !isNull(hosts) {
		n.readHosts(m.openInner(m.problems, m.at.at("hosts"), hosts))
	}
}

func (n *Network) readHosts(m *mapping) {
	m.rejectDuplicates()
	for _, e := range m.entries {
		name, ok := parseNode(m, "hosts", e.key, parseDomain)
		if _, seen := n.Hosts[name]; ok && !seen {
			n.addHost(name, parseList(m, name, e.value, parseAddress)...)
		}
	}
}

func (n *Network) addHost(name string, addresses ...netip.Addr) {
	if n.Hosts == nil {
		n.Hosts = map[string][]netip.Addr{}
	}
	n.Hosts[name] = append(n.Hosts[name], addresses...)
}
