package e2e

import (
	"cmp"
	"fmt"
	"math"
	"net/netip"
	"slices"
	"time"

	"github.com/holdfast-edge/holdfast/pkg/config"
)

// The ports and networks of random configs.

// wireHost is the outside's host on every switch network.
const wireHost = 200

func hostIn(subnet netip.Prefix, number int) netip.Addr {
	address := subnet.Addr()
	for range number {
		address = address.Next()
	}
	return address
}

func namedPort(name, link string) config.Port {
	return config.Port{Object: config.Object{ID: name, Name: name}, Interface: link}
}

func (g generator) ports() []config.Port {
	wan, plant, floor, desk := namedPort("wan", "eth0"), namedPort("plant", "eth1"), namedPort("floor", "eth2"), namedPort("desk", "eth3")
	wan.DHCP, wan.Management, wan.Cost, wan.SLAAC = true, true, 5, g.oneIn(5)
	plant.Cost, plant.MTU, plant.DNS = pick[uint8](g, 0, 9), pick[uint16](g, 0, 0, 1400), []netip.Addr{netip.MustParseAddr("198.51.100.53")}
	plant.Addresses = []netip.Prefix{netip.MustParsePrefix(pick(g, "198.51.100.10/24", "198.51.100.11/24"))}
	plant.Gateway = netip.MustParseAddr(pick(g, "198.51.100.1", "198.51.100.2"))
	if !g.oneIn(3) {
		plant.Addresses = append(plant.Addresses, netip.MustParsePrefix(pick(g, "2001:db8:1::10/64", "2001:db8:1::10/56", "2001:db8:1::11/64")))
		plant.Gateway6 = netip.MustParseAddr(pick(g, "2001:db8:1::1", "fe80::1"))
	}
	if g.oneIn(5) {
		plant.Interface, plant.MAC = "", config.MAC{2, 0xaa, 0, 0, 0, 1}
	}
	if g.addUplinkKeys(&wan, &plant); g.oneIn(5) {
		plant.Gateway, plant.Gateway6 = netip.Addr{}, netip.Addr{}
	}
	floor.Labels, desk.Labels = []string{"lan"}, []string{"lan"}
	if g.vlans && g.oneIn(2) {
		floor.Interface, floor.Bond = "floor", &config.Bond{
			Mode: pick(g, config.ActiveBackup, config.BalanceXOR), Members: pick(g, []string{"eth2", "eth4"}, []string{"eth4"}),
			MII: config.MIIMonitor{Interval: 100 * time.Millisecond},
		}
	}
	if g.vlans && g.oneIn(2) {
		plant.Interface, plant.MAC, plant.VLAN = "plant", config.MAC{}, &config.VLAN{Parent: pick(g, "floor", "wan", "eth1"), ID: pick[uint16](g, 20, 21)}
	}
	// Two ports in one network take spanning tree its time.
	ports := []config.Port{wan, floor, plant, desk}[:pick(g, 1, 3, 3, 3, 3, 3, 3, 3, 3, 4)]
	slices.SortFunc(ports, func(a, b config.Port) int { return cmp.Compare(a.ID, b.ID) })
	return ports
}

// addUplinkKeys sets the keys for DHCP, the node's own routes and health. Every test of health passes in the lab.
func (g generator) addUplinkKeys(wan, plant *config.Port) {
	wan.DHCP6, plant.Optional, plant.Metered = g.oneIn(8), g.oneIn(3), g.oneIn(3)
	wan.Adopt = plant.Metered // It shares a draw, so that each seed keeps its configs.
	if wan.WaitForAny = !wan.SLAAC && !wan.DHCP6 && g.oneIn(4); g.oneIn(3) {
		plant.NTP = []string{"198.51.100.123"}
	}
	if g.oneIn(3) {
		wan.DHCPOptions = config.DHCPOptions{Hostname: "node", Ignore: []config.LeasePart{pick(g, config.LeaseSearch, config.LeaseNTP, config.LeaseMTU, config.LeaseRoutes)}}
	}
	if g.oneIn(3) {
		wan.Health = pick(g, config.HealthTest{ICMP: "198.18.0.1", Interval: time.Second}, config.HealthTest{TCP: "example.org:80", Interval: time.Minute})
	}
	for _, port := range []*config.Port{wan, plant} {
		if g.oneIn(3) {
			port.Search = []string{pick(g, "site.example", "plant.example")}
			port.Routes = []config.PortRoute{{To: netip.MustParsePrefix(pick(g, "10.60.0.0/16", "10.60.1.0/24")), Via: port.Gateway}}
		}
	}
}

func (g generator) network(o config.Object) config.Network {
	n := pick(g, g.switchNetwork, g.switchNetwork, g.overlay, g.local, g.local, g.local, g.local, g.local)(o)
	n.Backend = pick(g, config.Linux, config.Linux, config.OVS)
	return n
}

// overlay has peers that do not answer.
func (g generator) overlay(o config.Object) config.Network {
	return config.Network{
		Object: o, Type: config.Overlay, Inactive: g.oneIn(12), NoFlowLog: g.oneIn(4), Port: pick(g, "wan", "plant"), VNI: pick[uint32](g, 1, 2, 3), MTU: pick[uint16](g, 0, 0, 1300),
		Subnet: netip.MustParsePrefix(fmt.Sprintf("172.20.%d.0/24", g.IntN(3))), Peers: []netip.Addr{outsideHosts[2], outsideHosts[1]}[:g.IntN(3)],
	}
}

func (g generator) local(o config.Object) config.Network {
	n := config.Network{
		Object: o, Type: config.Local, Inactive: g.oneIn(12), NoFlowLog: g.oneIn(4), Port: pick(g, "wan", "wan", "plant", "all", "all", ""),
		Subnet: netip.MustParsePrefix(pick(g, "10.1.0.0/24", "10.1.1.0/24", "10.1.2.0/24", "10.1.3.0/24", "10.1.0.0/23", "10.1.2.0/25")),
		MTU:    pick[uint16](g, 0, 0, 0, 1300), PropagateRoutes: g.oneIn(5), NoLANRoutes: g.oneIn(5), NoMSSClamp: g.oneIn(4),
		PropagateServers: g.oneIn(3),
	}
	if g.oneIn(8) {
		n.MTU, n.FitMTU = 9000, true
	}
	if n.Port == "all" && g.oneIn(4) {
		n.Probe.Gateway = true
	}
	if n.Gateway = n.Usable().First; g.oneIn(5) {
		n.Gateway = n.Gateway.Next()
	}
	if g.oneIn(2) {
		if n.Subnet6 = netip.MustParsePrefix(fmt.Sprintf("fd00:%d::/64", 1+g.IntN(4))); g.oneIn(4) {
			n.Subnet, n.Gateway = netip.Prefix{}, netip.Addr{}
		}
	}
	if g.oneIn(3) {
		n.Hosts = map[string][]netip.Addr{"historian": {pick(g, outsideHosts...)}}
	}
	if n.Port == "all" && g.oneIn(2) {
		n.Routes = []config.Route{g.route(n)}
	}
	return n
}

func (g generator) route(n config.Network) config.Route {
	plant := netip.MustParsePrefix("203.0.113.0/24")
	return pick(g,
		config.Route{To: plant, Port: pick(g, "wan", "plant")},
		config.Route{To: plant, Via: cmp.Or(n.Gateway, netip.MustParseAddr("198.51.100.254"))},
		config.Route{To: plant, Via: netip.MustParseAddr("198.51.100.254")},
		config.Route{To: netip.MustParsePrefix("2001:db8:ffff::/48"), Port: "plant"},
		config.Route{
			To: netip.MustParsePrefix("0.0.0.0/0"), Port: "all", PreferLowerCost: true,
			Probe: config.RouteProbe{Gateway: true, MaxCost: math.MaxUint8, TCP: pick(g, "", "probe.example:80")},
		})
}

func (g generator) switchNetwork(o config.Object) config.Network {
	n := config.Network{
		Object: o, Type: config.Switch, Inactive: g.oneIn(12), NoFlowLog: g.oneIn(4), Port: pick(g, "wan", "plant", "floor", "lan", ""),
		Subnet: netip.MustParsePrefix(fmt.Sprintf("172.20.%d.0/24", g.IntN(3))), ForwardLLDP: g.oneIn(4), MTU: pick[uint16](g, 0, 0, 1300),
	}
	if g.vlans && g.oneIn(3) {
		n.VLAN = pick[uint16](g, 100, 200)
	} else if g.vlans && g.oneIn(3) {
		n.AccessPorts = []config.AccessPort{{Port: "desk", VLAN: 7}}
	}
	return n
}

// station is an interface on a switch network.
func (g generator) station(n config.Network) config.Interface {
	i := config.Interface{Network: n.ID, IP: hostIn(n.Subnet, 2+g.IntN(6)), ACL: g.acl()}
	if g.vlans && n.Type == config.Switch && n.VLAN == 0 && g.oneIn(3) {
		i.VLAN, i.IP = 7, hostIn(n.Subnet, 12+g.IntN(6))
	}
	return i
}

// addRouter gives a network a route through the address that some of its apps ask for.
func (g generator) addRouter(c config.Config, index int) config.Config {
	n, behind := &c.Networks[index], pick(g, c.Networks...)
	if n.Gateway.IsValid() {
		n.Routes = []config.Route{{To: pick(g, behind.Subnet, netip.MustParsePrefix("10.99.0.0/24")), Via: n.Gateway.Next()}}
		router := g.app(g.object("app"), []config.Network{*n, behind})
		router.Interfaces = append(router.Interfaces, config.Interface{Network: n.ID, IP: n.Gateway.Next(), ACL: g.acl()})
		c.Apps = append(c.Apps, router)
	}
	return c
}
