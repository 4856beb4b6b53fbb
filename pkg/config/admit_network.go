package config

import (
	"encoding/binary"
	"fmt"
	"net/netip"
	"slices"
)

func subnetField(subnet netip.Prefix) string {
	if subnet.Addr().Is6() {
		return "subnet6"
	}
	return "subnet"
}

func (f *checker) checkOverlap(field string, subnet netip.Prefix, networks []Network) {
	for i := range networks {
		other := &networks[i]
		for _, theirs := range [...]netip.Prefix{other.Subnet, other.Subnet6} {
			if other.Type == Local && theirs.Overlaps(subnet) {
				at := placeOf(KindNetwork, other.Object)
				f.conflict(field, at.at(subnetField(theirs)), "subnet %s overlaps %s (%s)", subnet, at.object(), theirs)
				return
			}
		}
	}
}

func (a *admission) admitNetwork(f *checker, n Network) {
	f.checkNetwork(n)
	for _, subnet := range n.routedSubnets() {
		f.checkOverlap(subnetField(subnet), subnet, a.running.Networks)
		for _, port := range a.running.Ports {
			for _, address := range port.Addresses {
				if at := placeOf(KindPort, port.Object); address.Overlaps(subnet) {
					f.conflict(subnetField(subnet), at.at("addresses"), "subnet %s overlaps %s (%s)", subnet, at.object(), address)
				}
			}
		}
	}
	// An invalid port still counts as a port of the network, which then waits for it.
	ports := append(a.running.SelectPorts(n.Port), slices.DeleteFunc(a.next.SelectPorts(n.Port), func(p Port) bool {
		return slices.ContainsFunc(a.running.Ports, func(r Port) bool { return r.ID == p.ID && r.Matches(n.Port) })
	})...)
	if !f.isRunning && len(f.problems) == 0 {
		a.checkPortsOf(f, n, ports)
	}
	if n.Type == Switch {
		f.checkSwitchPorts(n, a.ports, a.running.Networks)
	}
	for i := range a.running.Networks {
		if other := &a.running.Networks[i]; n.VNI != 0 && other.VNI == n.VNI {
			at := placeOf(KindNetwork, other.Object)
			f.conflict("vni", at.at("vni"), "vni %d is also that of %s", n.VNI, at.object())
		}
	}
	if len(f.problems) > 0 {
		return
	}
	a.networks[n.ID] = &admittedNetwork{n, ports, n.PoolSize(), map[vlanAddress]Place{}, map[MAC]Place{}}
	a.running.Networks = append(a.running.Networks, n)
}

// PoolSize counts the IPv4 addresses that the network can give to apps.
func (n Network) PoolSize() int {
	if !n.Subnet.IsValid() {
		return 0
	}
	pool := n.Allocatable()
	size := int(binary.BigEndian.Uint32(pool.Last.AsSlice())-binary.BigEndian.Uint32(pool.First.AsSlice())) + 1
	if pool.Contains(n.Gateway) {
		size--
	}
	return size
}

// checkPortsOf checks a network's settings against the ports that it selects.
func (a *admission) checkPortsOf(f *checker, n Network, ports []Port) {
	switch {
	case n.Port == "":
	case len(ports) == 0:
		f.add("port", "no port has the name or label %.130q%s", n.Port, suggest(n.Port, a.portSelectors()))
		return
	case n.Type == Local && !slices.ContainsFunc(ports, func(p Port) bool { return p.Addressed() || p.Invalid != "" }):
		f.add("port", "port %q has neither dhcp nor addresses, and NAT needs one of them", n.Port)
	case n.Type == Overlay && !slices.ContainsFunc(ports, Port.mayHaveIPv4):
		f.add("port", "port %q has neither dhcp nor an IPv4 address, and VXLAN needs one of them", n.Port)
	}
	own := Config{Ports: ports}
	for index, access := range n.AccessPorts {
		if len(own.SelectPorts(access.Port)) == 0 {
			f.add(fmt.Sprint("access_ports.", index), "access port %.130q is not among the network's ports", access.Port)
		}
	}
	for _, guarded := range n.BPDUGuard {
		if len(own.SelectPorts(guarded)) == 0 {
			f.add("stp.bpdu_guard", "bpdu_guard: %.130q is not among the network's ports", guarded)
		}
	}
	for index, route := range n.Routes {
		f.addForRoute(index, route, nextHopFault(route, n, ports))
	}
}

// nextHopFault says why none of a network's ports can ever carry a route, or returns "".
func nextHopFault(route Route, n Network, ports []Port) string {
	if route.Port != "" {
		ports = Config{Ports: ports}.SelectPorts(route.Port)
	}
	switch {
	case n.Contains(route.Via):
	case len(ports) == 0 && route.Port != "":
		return fmt.Sprintf("port %.130q is not among the network's ports", route.Port)
	case route.Via.IsValid() && !slices.ContainsFunc(ports, func(p Port) bool { return p.mayReach(route.Via) }):
		return fmt.Sprintf("via %s is in the subnet of neither the network nor its port", route.Via)
	}
	return ""
}

func (p Port) mayHaveIPv4() bool {
	return p.Invalid != "" || p.Unmanaged || p.DHCP || slices.ContainsFunc(p.Addresses, func(a netip.Prefix) bool { return a.Addr().Is4() })
}

// bridgesWholePorts reports whether a switch network bridges its ports themselves, and not a VLAN interface on each.
func (n Network) bridgesWholePorts() bool { return n.VLAN == 0 || n.Backend == OVS }

// sharingFault says why two switch networks cannot both be on a port.
func sharingFault(n, other Network, ports []portStack) string {
	switch {
	case other.VLAN == n.VLAN:
		return "networks on one port need different vlans"
	case other.Backend != n.Backend:
		return "networks on one port need the same backend"
	case n.Backend == OVS && slices.ContainsFunc(ports, func(p portStack) bool { return p.Matches(n.Port) != p.Matches(other.Port) }):
		return "on OVS, networks that share a port need to share all their ports"
	}
	return ""
}

// mayReach reports whether a next hop may be in one of the port's subnets, which include those learnt at run time.
func (p Port) mayReach(neighbour netip.Addr) bool {
	return p.Invalid != "" || p.Unmanaged || neighbour.Is4() && p.DHCP || neighbour.Is6() && (p.SLAAC || neighbour.IsLinkLocalUnicast()) ||
		slices.ContainsFunc(p.Addresses, func(a netip.Prefix) bool { return a.Contains(neighbour) })
}

// portSelectors lists the names and labels of all ports.
func (a *admission) portSelectors() (selectors []string) {
	for _, p := range a.next.Ports {
		selectors = append(append(selectors, p.Name), p.Labels...)
	}
	return selectors
}

// checkUnchangedSwitches refuses a new or changed port that would make an unchanged switch network invalid.
func (a *admission) checkUnchangedSwitches(f *checker, p portStack) {
	var earlier []Network
	for _, n := range a.unchangedNetworks {
		if n.Type != Switch || !p.Matches(n.Port) && len(p.lower) == 0 {
			continue
		}
		theirs := checker{at: placeOf(KindNetwork, n.Object)}
		if theirs.checkSwitchPorts(n, append(slices.Clip(a.ports), p), earlier); len(theirs.problems) > 0 {
			f.conflict("", theirs.problems[0].Place, "it does not fit %s: %s", theirs.at.object(), theirs.problems[0].Cause)
			return
		}
		earlier = append(earlier, n)
	}
}

// checkSwitchPorts finds what keeps the ports of a switch network from being bridged.
func (f *checker) checkSwitchPorts(n Network, ports []portStack, others []Network) {
	var addressed []string
	for _, p := range ports {
		if n.Port == "" || !p.Matches(n.Port) {
			continue
		}
		at := placeOf(KindPort, p.Object)
		if n.bridgesWholePorts() && p.Addressed() {
			addressed = append(addressed, at.object())
		}
		f.checkSwitchPort(n, p.Port, addressed)
		for _, upper := range ports {
			if upper.hasLower(p.Port) {
				f.checkUpper(n, p.Port, upper)
			}
		}
		for _, other := range others {
			if other.Type != Switch || other.Port == "" || !p.Matches(other.Port) {
				continue
			}
			if theirs, cause := placeOf(KindNetwork, other.Object), sharingFault(n, other, ports); cause != "" {
				f.conflict("port", theirs.at("port"), "%s is also in %s; %s", at.object(), theirs.object(), cause)
			}
		}
	}
}

// checkSwitchPort checks one port of a switch network. addressed names the ports so far that have addresses.
func (f *checker) checkSwitchPort(n Network, p Port, addressed []string) {
	var vlans []uint16
	for _, access := range n.AccessPorts {
		if p.Matches(access.Port) && !slices.Contains(vlans, access.VLAN) {
			vlans = append(vlans, access.VLAN)
		}
	}
	switch at := placeOf(KindPort, p.Object); {
	case len(vlans) > 1:
		f.conflict("port", at, "port %q is an access port of both VLAN %d and %d", p.Name, vlans[0], vlans[1])
	case !n.bridgesWholePorts() || !p.Addressed():
	case p.Unmanaged:
		f.conflict("port", at, "port %q has managed: false, so holdfast cannot put it in a bridge", p.Name)
	case len(vlans) > 0:
		f.conflict("port", at, "port %q has addresses, so it cannot be an access port", p.Name)
	case len(addressed) > 1:
		f.conflict("port", at, "%s and %s both have addresses; a switch network can share only one such port",
			addressed[0], addressed[len(addressed)-1])
	}
}

// checkUpper reports a problem if upper, a bond or VLAN on port p, keeps p from joining the switch network n.
func (f *checker) checkUpper(n Network, p Port, upper portStack) {
	switch at := placeOf(KindPort, upper.Object).at(upper.stackField()); {
	case upper.Bond != nil:
		f.conflict("port", at, "port %q is a member of bond %q; use the bond", p.Name, upper.Name)
	case upper.VLAN.ID == n.VLAN:
		f.conflict("port", at, "VLAN %d on port %q is port %q already; use that, without vlan", n.VLAN, p.Name, upper.Name)
	case upper.Matches(n.Port):
		f.conflict("port", at, "it has both port %q and port %q, which is a VLAN on that", p.Name, upper.Name)
	}
}
