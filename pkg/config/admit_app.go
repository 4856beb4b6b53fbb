package config

import (
	"fmt"
	"net/netip"
	"path"
	"slices"
	"strings"
)

func (a *admission) admitApp(f *checker, app App) {
	f.checkApp(app)
	netns := path.Clean(app.Netns)
	if other, taken := a.netns[netns]; taken && app.Netns != "" {
		f.conflict("netns", other.at("netns"), "%s has the same netns", other.object())
	}
	if a.checkClaims(f, app); len(f.problems) == 0 {
		a.netns[netns] = f.at
		a.running.Apps = append(a.running.Apps, app)
	}
}

func (a *admission) admitInterface(f *checker, i Interface) {
	f.checkInterface(i)
	n := a.networks[i.Network]
	if n == nil {
		explainMissing(f, "network", KindNetwork, i.Network, a.next.Networks)
		return
	}
	f.checkAddress("ip", i.IP, i, n)
	f.checkAddress("ip6", i.IP6, i, n)
	fromPool := n.Type == Local && n.Subnet.IsValid() && (!i.IP.IsValid() || n.Allocatable().Contains(i.IP))
	if fromPool && n.free == 0 && len(f.problems) == 0 {
		f.add("network", "network %q has no address left in %s; widen its pool or subnet", n.Name, n.Allocatable())
	}
	if other, taken := n.macs[i.MAC]; taken {
		f.conflict("mac", other.at("mac"), "mac %s is also given to %s", i.MAC, other.object())
	}
	f.checkSupportedOn(i, n)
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
	for _, address := range []netip.Addr{i.IP, i.IP6} {
		if address.IsValid() {
			n.addresses[vlanAddress{i.VLAN, address}] = f.at
		}
	}
	if i.MAC != (MAC{}) {
		n.macs[i.MAC] = f.at
	}
}

func (f *checker) checkAddress(field string, address netip.Addr, i Interface, n *admittedNetwork) {
	subnet, key, usable := n.Subnet, "subnet", n.Usable().Contains(address)
	if field == "ip6" {
		subnet, key, usable = n.Subnet6, "subnet6", n.Subnet6.Contains(address) && address != n.Subnet6.Addr()
	}
	switch other, taken := n.addresses[vlanAddress{i.VLAN, address}]; {
	case !address.IsValid():
	case address.Is6() != (field == "ip6"):
		f.add(field, "an IPv4 address goes in ip, and an IPv6 one in ip6")
	case !subnet.IsValid():
		f.add(field, "%s needs a %s on network %q", field, key, n.Name)
	case !usable:
		f.add(field, "%s %s is not a host address in subnet %s of network %q", field, address, subnet, n.Name)
	case n.isGateway(address):
		f.add(field, "%s %s is the gateway of network %q", field, address, n.Name)
	case taken:
		f.conflict(field, other.at(field), "%s %s is also given to %s", field, address, other.object())
	}
}

// maxRulesOnOVS limits one interface's ACL on OVS, so that each rule gets its own OpenFlow priority.
const maxRulesOnOVS = 50_000

var typePhrases = map[NetworkType]string{Local: "local", Switch: "a switch", Overlay: "an overlay"}

// checkSupportedOn finds the settings of an interface that its network's type or back end does not support.
func (f *checker) checkSupportedOn(i Interface, n *admittedNetwork) {
	kind := typePhrases[n.Type]
	if i.VLAN != 0 && n.Type != Switch {
		f.add("vlan", "vlan is for a switch network, and %q is %s", n.Name, kind)
	} else if i.VLAN != 0 && n.VLAN != 0 {
		f.add("vlan", "network %q is VLAN %d as a whole, so its apps take no vlan", n.Name, n.VLAN)
	}
	if len(i.Publish) > 0 && n.Type != Local {
		f.add("publish", "publish is for a local network, and %q is %s", n.Name, kind)
	}
	for index, rule := range i.ACL {
		switch {
		case n.Type != Local && (rule.Host != "" || rule.Published != 0):
			f.add(fmt.Sprint("acl.", index), "host and published work on local networks, and %q is %s", n.Name, kind)
		case n.Backend == OVS && (rule.Host != "" || rule.Limit != Rate{}):
			f.add(fmt.Sprint("acl.", index), "host and limit need backend: linux, and network %q is on OVS", n.Name)
		case n.Backend == OVS && index == maxRulesOnOVS:
			f.add(fmt.Sprint("acl.", index), "it is past the limit of %d rules for one interface on OVS", maxRulesOnOVS)
		}
	}
}

// explainMissing reports a reference to a network or device that has not been admitted: it is invalid, or not in the config.
func explainMissing[T identified](f *checker, field string, kind Kind, id string, objects []T) {
	var names []string
	for _, object := range objects {
		o := object.Identity()
		if o.ID == id {
			f.conflict(field, placeOf(kind, o), "%s %q is invalid", kind, o.Name)
			return
		}
		names = append(names, o.Name)
	}
	if id == "" && kind == KindNetwork {
		f.add(field, "it needs a network")
	} else {
		f.add(field, "%s %.130q is missing from the config%s", kind, id, suggest(id, names))
	}
}

// claimPublished claims an interface's published ports, and returns the claims that it made.
func (a *admission) claimPublished(f *checker, i Interface, n *admittedNetwork) (claimed []publishedPort) {
	for index, p := range i.Publish {
		field, reachable := fmt.Sprint("publish.", index), false
		// take claims the port number on one of the node's ports, or with an empty name on localhost.
		take := func(name string, remote netip.Prefix) bool {
			key, claim := publishedPort{name, p.Protocol, p.Port}, publishClaim{remote, p.To, f.at.at(field)}
			rival := slices.IndexFunc(a.published[key], claim.conflictsWith)
			if rival < 0 {
				a.published[key], claimed = append(a.published[key], claim), append(claimed, key)
				return true
			}
			other, where := a.published[key][rival].by, "localhost"
			if name != "" {
				where = fmt.Sprintf("port %q", name)
			}
			f.conflict(field, other, "%s port %d on %s is also published by %s", p.Protocol, p.Port, where, other.object())
			return false
		}
		if p.Localhost && !take("", netip.Prefix{}) {
			continue
		}
		for _, port := range n.ports {
			if p.LocalhostOnly() || p.Via != "" && !port.Matches(p.Via) {
				continue
			}
			if reachable = true; !take(port.Name, p.Remote) {
				break
			}
		}
		switch {
		case f.isRunning || n.Type != Local:
		case p.Localhost && !n.Subnet.IsValid():
			f.add(field, "localhost is 127.0.0.1, and network %q has no IPv4 subnet", n.Name)
		case p.LocalhostOnly():
		case n.Port == "":
			f.add(field, "network %q has no port to publish on", n.Name)
		case !reachable:
			f.add(field, "via %.130q is not among the ports of network %q", p.Via, n.Name)
		case p.Remote.IsValid() && !n.hasIPVersionOf(p.Remote.Addr()):
			f.add(field, "network %q has no subnet of the IP version of remote %s", n.Name, p.Remote)
		}
	}
	return claimed
}

// conflictsWith reports whether two claims to one published port exclude each other. A container's runtime may give the same port mapping to
// each of the container's interfaces, which is no conflict.
func (c publishClaim) conflictsWith(other publishClaim) bool {
	if c.to == other.to && c.by.ID != other.by.ID && containerOf(c.by.ID) != "" && containerOf(c.by.ID) == containerOf(other.by.ID) {
		return false
	}
	return !c.remote.IsValid() || !other.remote.IsValid() || c.remote.Overlaps(other.remote)
}

// containerOf returns CONTAINER for an app ID of the form cni:CONTAINER:INTERFACE, and "" for any other ID.
func containerOf(appID string) string {
	if key, isContainer := strings.CutPrefix(appID, "cni:"); isContainer {
		return key[:max(strings.LastIndex(key, ":"), 0)]
	}
	return ""
}
