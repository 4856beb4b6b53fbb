package config

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"time"
)

// This file has the checks of one network that look at no other object.

const (
	// maxServers is the number of addresses that fit in one DHCP option.
	maxServers = 63
	// maxRoutes keeps a DHCP reply and a router advertisement within one packet.
	maxRoutes = 40
	// firstAccessVLAN is the lowest VLAN of an access port. VLAN 1 stands for the untagged frames of trunks.
	firstAccessVLAN = 2
	maxVNI          = 1<<24 - 1
	// maxPeers is low enough that the flow which floods to all peers, those of feeds included, fits in one OpenFlow message.
	maxPeers = 500
)

func (f *checker) checkNetwork(n Network) {
	f.checkObject(n.Object)
	f.checkMTU(n.MTU)
	f.checkSubnets(n)
	check := map[NetworkType]func(Network){Local: f.checkLocal, Switch: f.checkSwitch, Overlay: f.checkOverlay}[n.Type]
	if check == nil || n.Backend != Linux && n.Backend != OVS {
		f.add("type", "type %.80q on backend %.80q is not supported", n.Type, n.Backend)
		return
	}
	if check(n); n.Type != Local {
		f.refuseKeys("is for type: local; holdfast serves nothing on a switch network or an overlay", map[string]bool{
			"gateway": n.Gateway.IsValid(), "pool": n.Pool != AddressRange{}, "domain": n.Domain != "", "dns": len(n.DNS) > 0,
			"ntp": len(n.NTP)+len(n.NTPNames) > 0, "hosts": len(n.Hosts) > 0, "routes": len(n.Routes) > 0, "propagate_routes": n.PropagateRoutes,
			"lan_routes": n.NoLANRoutes, "propagate_servers": n.PropagateServers, "probe": n.Probe != RouteProbe{},
		})
		f.refuseKeys("is for type: local; a switch network or an overlay changes no packet", map[string]bool{"clamp_mss": n.NoMSSClamp})
	}
	if n.Type != Switch {
		f.refuseKeys("is for type: switch", map[string]bool{
			"vlan": n.VLAN != 0, "access_ports": len(n.AccessPorts) > 0, "stp": len(n.BPDUGuard) > 0, "forward_lldp": n.ForwardLLDP,
		})
	}
	if n.Type != Overlay {
		f.refuseKeys("is for type: overlay", map[string]bool{"vni": n.VNI != 0, "peers": len(n.Peers) > 0})
	}
}

func (f *checker) checkSubnets(n Network) {
	switch {
	case !n.Subnet.IsValid():
	case n.Subnet.Addr().Is6():
		f.add("subnet", "subnet %s is IPv6, which goes in subnet6", n.Subnet)
	case n.Subnet != n.Subnet.Masked():
		f.add("subnet", "subnet %s has host bits set; did you mean %s?", n.Subnet, n.Subnet.Masked())
	case !isUnicast4(n.Subnet.Addr()) || n.Subnet.Bits() < 8 || n.Subnet.Bits() > 30:
		f.add("subnet", "subnet %s is not an IPv4 subnet for hosts, from /8 to /30", n.Subnet)
	}
	switch {
	case !n.Subnet6.IsValid():
	case !isUnicast6(n.Subnet6.Addr()) || n.Type == Local && n.Subnet6.Bits() != 64:
		f.add("subnet6", "subnet6 %s is not an IPv6 /64 for hosts, like fd00:10:1::/64", n.Subnet6)
	case n.Subnet6 != n.Subnet6.Masked():
		f.add("subnet6", "subnet6 %s has host bits set; did you mean %s?", n.Subnet6, n.Subnet6.Masked())
	}
}

// refuseKeys reports a problem for each key whose value in the map is true, which means that the key is set.
func (f *checker) refuseKeys(why string, keys map[string]bool) {
	for _, key := range slices.Sorted(maps.Keys(keys)) {
		if keys[key] {
			f.add(key, "%s %s", key, why)
		}
	}
}

func (f *checker) checkLocal(n Network) {
	switch usable := n.Usable(); {
	case len(f.problems) > 0:
	case !n.Subnet.IsValid() && !n.Subnet6.IsValid():
		f.add("subnet", "a local network needs a subnet, like 10.1.0.0/24, or a subnet6")
	case !n.Subnet.IsValid():
		f.refuseKeys("needs an IPv4 subnet", map[string]bool{
			"gateway": n.Gateway.IsValid(), "pool": n.Pool != AddressRange{}, "ntp": len(n.NTP)+len(n.NTPNames) > 0,
		})
	case !usable.Contains(n.Gateway):
		f.add("gateway", "gateway %s is not a host address in subnet %s", n.Gateway, n.Subnet)
	case n.Pool != AddressRange{} && (!usable.Contains(n.Pool.First) || !usable.Contains(n.Pool.Last)):
		f.add("pool", "pool %s is not within %s, the host addresses of subnet %s", n.Pool, usable, n.Subnet)
	}
	f.checkServices(n)
	if cause := probeFault(n.Probe); cause != "" {
		f.add("probe", "%s", cause)
	} else if n.Port == "" {
		f.refuseKeys("needs a port", map[string]bool{"probe": n.Probe != RouteProbe{}})
	}
	if len(n.Routes) > maxRoutes {
		f.add("routes", "%d routes is past the limit of %d on one network", len(n.Routes), maxRoutes)
		return
	}
	for index, route := range n.Routes {
		cause := routeFault(route, n)
		if cause == "" && slices.ContainsFunc(n.Routes[:index], func(r Route) bool { return r.To == route.To }) {
			cause = "it is repeated; to fail over, give one route a port label"
		}
		f.addForRoute(index, route, cause)
	}
}

// addForRoute reports a problem of a network's route, unless the cause is empty.
func (f *checker) addForRoute(index int, route Route, cause string) {
	if cause != "" && route.To.IsValid() {
		f.addForItem("routes", index, fmt.Sprintf("route to %s: %s", route.To, cause))
	} else if cause != "" {
		f.addForItem("routes", index, fmt.Sprintf("route %d: %s", index+1, cause))
	}
}

func (n Network) hasIPVersionOf(a netip.Addr) bool {
	return a.Is4() && n.Subnet.IsValid() || a.Is6() && n.Subnet6.IsValid()
}

func (f *checker) checkServices(n Network) {
	if n.Domain != "" {
		f.addError("domain", checkDomain(n.Domain))
	}
	unreachable := func(a netip.Addr) bool { return !isUnicast4(a) && !isUnicast6(a) || !n.hasIPVersionOf(a) }
	if len(n.DNS) > maxServers || slices.ContainsFunc(n.DNS, unreachable) {
		f.add("dns", "dns takes up to %d addresses that an app can reach", maxServers)
	}
	if len(n.NTP)+len(n.NTPNames) > maxServers || slices.ContainsFunc(n.NTP, notUnicast4) {
		f.add("ntp", "ntp takes up to %d names and IPv4 addresses that an app can reach", maxServers)
	}
	for _, name := range slices.Sorted(maps.Keys(n.Hosts)) {
		f.addError("hosts", checkDomain(name))
		if len(n.Hosts[name]) == 0 {
			f.add("hosts."+name, "host %q has no address", name)
		}
	}
}

func routeFault(r Route, n Network) string {
	switch {
	case !r.To.IsValid():
		return "it needs to"
	case r.To != r.To.Masked():
		return fmt.Sprintf("it has host bits set; did you mean %s?", r.To.Masked())
	case !n.hasIPVersionOf(r.To.Addr()):
		return "the network has no subnet of that IP version"
	case slices.ContainsFunc(n.routedSubnets(), func(own netip.Prefix) bool { return own.Contains(r.To.Addr()) && r.To.Bits() >= own.Bits() }):
		return "it lies in the network's own subnet"
	case probeFault(r.Probe) != "":
		return probeFault(r.Probe)
	case r.Via.IsValid():
		return viaFault(r, n)
	case r.Port == "":
		return "it needs via, port or both"
	}
	return ""
}

func probeFault(p RouteProbe) string {
	switch {
	case p.TCP != "" && p.ICMP != "":
		return "its probe has either tcp or icmp"
	case p.Interval != 0 && (p.Interval < time.Second || !p.Gateway && p.TCP+p.ICMP == ""):
		return "interval goes with gateway, tcp or icmp, and is at least 1s"
	case p.MaxCost != 0 && !p.Gateway:
		return "max_cost goes with gateway: true"
	}
	return ""
}

func viaFault(r Route, n Network) string {
	switch {
	case r.Via.Is4() != r.To.Addr().Is4() || !isRouterAddress(r.Via):
		return fmt.Sprintf("via %s cannot be its next hop", r.Via)
	case r.Via.Is6() && r.Via.IsLinkLocalUnicast() && r.Port == "":
		return "a link-local via needs a port"
	case !n.Contains(r.Via) || r.Port == "" && r.Probe == RouteProbe{}:
		return ""
	case n.isGateway(r.Via):
		return fmt.Sprintf("via %s is the network's own gateway; give a port instead, or neither port nor probe", r.Via)
	}
	return fmt.Sprintf("via %s is an app's address, so it takes no port or probe", r.Via)
}

func (f *checker) checkOverlay(n Network) {
	if n.VNI == 0 || n.VNI > maxVNI {
		f.add("vni", "an overlay needs a vni, from 1 to %d", maxVNI)
	}
	if n.Port == "" {
		f.add("port", "an overlay needs a port, through which to reach its peers")
	}
	if len(n.Peers) > maxPeers {
		f.add("peers", "%d peers is past the limit of %d on one network", len(n.Peers), maxPeers)
	}
	if i := slices.IndexFunc(n.Peers, notUnicast4); i >= 0 {
		f.add("peers", "peer %s is not the IPv4 address of a host", n.Peers[i])
	}
}

func (f *checker) checkSwitch(n Network) {
	if n.Port == "" {
		f.refuseKeys("needs a port", map[string]bool{"vlan": n.VLAN != 0, "access_ports": len(n.AccessPorts) > 0, "stp": len(n.BPDUGuard) > 0})
	}
	if n.VLAN != 0 && len(n.AccessPorts) > 0 {
		f.add("access_ports", "with vlan, the whole network is one VLAN, and has no access_ports")
	}
	for index, access := range n.AccessPorts {
		if access.Port == "" || access.VLAN == 0 {
			f.add(fmt.Sprint("access_ports.", index), "an access port needs a port and a vlan")
		}
	}
}
