package config

import (
	"encoding/binary"
	"fmt"
	"net/netip"
	"path"
	"slices"
)

// admission holds the objects admitted so far, and the resources that they have claimed.
type admission struct {
	next, running     Config
	unchangedNetworks []Network
	first, all        []Problem

	networks  map[string]*admittedNetwork
	netns     map[string]Place
	addresses map[netip.Addr]Place
	macs      map[networkMAC]Place
	published map[publishedPort][]publishClaim
}

type admittedNetwork struct {
	Network
	ports []Port
	// free counts the pool's addresses that no interface needs yet.
	free int
}

type networkMAC struct {
	network string
	mac     MAC
}

type publishedPort struct {
	port     string
	protocol Protocol
	number   uint16
}

type publishClaim struct {
	remote netip.Prefix
	by     Place
}

func newAdmission(next Config) *admission {
	return &admission{
		next: next, networks: map[string]*admittedNetwork{}, netns: map[string]Place{},
		addresses: map[netip.Addr]Place{}, macs: map[networkMAC]Place{}, published: map[publishedPort][]publishClaim{},
	}
}

// followsFromAnother is true of an interface whose only fault is that its network has one.
func (a *admission) followsFromAnother(p Problem) bool {
	return p.Kind == KindApp && p.Other.Kind == KindNetwork
}

func (a *admission) admitPort(f *findings, p Port) {
	f.checkPort(p)
	for _, other := range a.running.Ports {
		at := placeOf(KindPort, other.Object)
		if other.Name == p.Name {
			f.conflict("name", at, "another port has the same name")
		} else if other.Interface == p.Interface {
			f.conflict("interface", at.at("interface"), "interface %.80q is also %s", p.Interface, at.object())
		}
		for _, address := range p.Addresses {
			if slices.ContainsFunc(other.Addresses, func(o netip.Prefix) bool { return o.Addr() == address.Addr() }) {
				f.conflict("addresses", at.at("addresses"), "address %s is also on %s", address.Addr(), at.object())
			}
		}
	}
	for _, address := range p.Addresses {
		f.checkOverlap("addresses", address.Masked(), a.unchangedNetworks)
	}
	if len(f.problems) == 0 {
		a.running.Ports = append(a.running.Ports, p)
	}
}

func (f *findings) checkOverlap(field string, subnet netip.Prefix, networks []Network) {
	for i := range networks {
		if other := &networks[i]; other.Subnet.Overlaps(subnet) {
			at := placeOf(KindNetwork, other.Object)
			f.conflict(field, at.at("subnet"), "subnet %s overlaps %s (%s)", subnet, at.object(), other.Subnet)
			return
		}
	}
}

func (a *admission) admitNetwork(f *findings, n Network) {
	f.checkNetwork(n)
	f.checkOverlap("subnet", n.Subnet, a.running.Networks)
	for _, port := range a.running.Ports {
		for _, address := range port.Addresses {
			if at := placeOf(KindPort, port.Object); address.Overlaps(n.Subnet) {
				f.conflict("subnet", at.at("addresses"), "subnet %s overlaps %s (%s)", n.Subnet, at.object(), address)
			}
		}
	}
	// A port that is invalid still exists: the network waits for it.
	ports := append(a.running.SelectPorts(n.Port), slices.DeleteFunc(a.next.SelectPorts(n.Port), func(p Port) bool {
		return slices.ContainsFunc(a.running.Ports, func(r Port) bool { return r.ID == p.ID && r.Matches(n.Port) })
	})...)
	switch {
	case n.Port == "" || f.lenient:
	case len(ports) == 0:
		f.add("port", "no port has the name or label %.130q%s", n.Port, suggest(n.Port, a.portSelectors()))
	case !slices.ContainsFunc(ports, func(p Port) bool { return p.DHCP || p.Unmanaged || len(p.Addresses) > 0 || p.Invalid != "" }):
		f.add("port", "port %q has neither dhcp nor addresses, and NAT needs one of them", n.Port)
	}
	if len(f.problems) > 0 {
		return
	}
	pool := n.Allocatable()
	free := int(binary.BigEndian.Uint32(pool.Last.AsSlice())-binary.BigEndian.Uint32(pool.First.AsSlice())) + 1
	if pool.Contains(n.Gateway) {
		free--
	}
	a.networks[n.ID] = &admittedNetwork{Network: n, ports: ports, free: free}
	a.running.Networks = append(a.running.Networks, n)
}

func (a *admission) portSelectors() []string {
	var selectors []string
	for _, p := range a.next.Ports {
		selectors = append(append(selectors, p.Name), p.Labels...)
	}
	return selectors
}

func (a *admission) admitApp(f *findings, app App) {
	f.checkApp(app)
	netns := path.Clean(app.Netns)
	if other, taken := a.netns[netns]; taken && app.Netns != "" {
		f.conflict("netns", other.at("netns"), "%s has the same netns", other.object())
	}
	if len(f.problems) == 0 {
		a.netns[netns] = f.at
		a.running.Apps = append(a.running.Apps, app)
	}
}

func (a *admission) admitInterface(f *findings, i Interface) {
	f.checkInterface(i)
	n := a.networks[i.Network]
	if n == nil {
		a.explainMissingNetwork(f, i.Network)
		return
	}
	fromPool := !i.IP.IsValid() || n.Allocatable().Contains(i.IP)
	switch other, taken := a.addresses[i.IP]; {
	case i.IP.IsValid() && !n.Usable().Contains(i.IP):
		f.add("ip", "ip %s is not a host address in subnet %s of network %q", i.IP, n.Subnet, n.Name)
	case i.IP == n.Gateway:
		f.add("ip", "ip %s is the gateway of network %q", i.IP, n.Name)
	case taken:
		f.conflict("ip", other.at("ip"), "ip %s is also given to %s", i.IP, other.object())
	case fromPool && n.free == 0:
		f.add("network", "network %q has no address left in %s; widen its pool or subnet", n.Name, n.Allocatable())
	}
	if other, taken := a.macs[networkMAC{n.ID, i.MAC}]; taken {
		f.conflict("mac", other.at("mac"), "mac %s is also given to %s", i.MAC, other.object())
	}
	claimed := a.claimPublished(f, i, n)
	if len(f.problems) > 0 {
		for _, key := range claimed {
			a.published[key] = a.published[key][:len(a.published[key])-1]
		}
		return
	}
	if fromPool {
		n.free--
	}
	if i.IP.IsValid() {
		a.addresses[i.IP] = f.at
	}
	if i.MAC != (MAC{}) {
		a.macs[networkMAC{n.ID, i.MAC}] = f.at
	}
}

func (a *admission) explainMissingNetwork(f *findings, id string) {
	var names []string
	for _, n := range a.next.Networks {
		if n.ID == id {
			f.conflict("network", placeOf(KindNetwork, n.Object), "network %q is invalid", n.Name)
			return
		}
		names = append(names, n.Name)
	}
	if id == "" {
		f.add("network", "it needs a network")
	} else {
		f.add("network", "network %.130q is missing from the config%s", id, suggest(id, names))
	}
}

// claimPublished claims an interface's published ports, and returns the claims that it made.
func (a *admission) claimPublished(f *findings, i Interface, n *admittedNetwork) (claimed []publishedPort) {
	for index, p := range i.Publish {
		field, reachable := fmt.Sprint("publish.", index), false
		for _, port := range n.ports {
			if p.Via != "" && !port.Matches(p.Via) {
				continue
			}
			reachable = true
			key := publishedPort{port.Name, p.Protocol, p.Port}
			if rival := slices.IndexFunc(a.published[key], func(c publishClaim) bool {
				return !c.remote.IsValid() || !p.Remote.IsValid() || c.remote.Overlaps(p.Remote)
			}); rival >= 0 {
				other := a.published[key][rival].by
				f.conflict(field, other, "%s port %d on port %q is also published by %s", p.Protocol, p.Port, port.Name, other.object())
				break
			}
			a.published[key] = append(a.published[key], publishClaim{p.Remote, f.at.at(field)})
			claimed = append(claimed, key)
		}
		switch {
		case f.lenient:
		case n.Port == "":
			f.add(field, "network %q has no port to publish on", n.Name)
		case !reachable:
			f.add(field, "via %.130q is not among the ports of network %q", p.Via, n.Name)
		}
	}
	return claimed
}
