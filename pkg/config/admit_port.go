package config

import (
	"cmp"
	"fmt"
	"slices"
)

// portStack is a port with its lower ports: a bond's members, or a VLAN's parent.
type portStack struct {
	Port
	lower []Port
}

// sameLink reports whether two ports are the same link. It compares their IDs, or their interface names if either has no ID.
// A bond member or VLAN parent has no ID if it is not a port of the config.
func (p Port) sameLink(o Port) bool {
	if p.ID != "" && o.ID != "" {
		return p.ID == o.ID
	}
	return p.Interface == o.Interface
}

func (s portStack) hasLower(p Port) bool { return slices.ContainsFunc(s.lower, p.sameLink) }

func (a *admission) admitPort(f *checker, port Port) {
	f.checkPort(port)
	p := portStack{port, a.next.Beneath(port)}
	if cycle := a.cycle(p, p, 0); cycle != nil {
		var path string
		for _, step := range cycle {
			path += fmt.Sprintf("port %q on ", step.Name)
		}
		f.conflict(p.stackField(), placeOf(KindPort, cycle[len(cycle)-1].Object), "it rests on itself: %sport %q", path, p.Name)
		return
	}
	for i, lower := range p.lower {
		if lower.ID == "" && lower.Interface != "" {
			f.checkLinkName(p.stackField(), lower.Interface, "it is no port's name either"+suggest(lower.Interface, a.portSelectors()))
		}
		if slices.ContainsFunc(p.lower[:i], lower.sameLink) {
			f.add("bond.members", "member %.130q is repeated", lower.displayName())
		}
	}
	for _, other := range a.ports {
		f.comparePorts(p, other)
	}
	for _, address := range p.Addresses {
		f.checkOverlap("addresses", address.Masked(), a.unchangedNetworks)
	}
	if len(f.problems) == 0 && !f.unchanged {
		a.checkUnchangedSwitches(f, p)
	}
	if len(f.problems) == 0 {
		a.running.Ports, a.ports = append(a.running.Ports, port), append(a.ports, p)
	}
}

func (p Port) stackField() string {
	if p.Bond != nil {
		return "bond.members"
	}
	return "vlan.parent"
}

// cycle returns the chain of ports that leads from a port, through lower ports, back to the newcomer, or nil.
// The admitted ports have no cycle among themselves.
func (a *admission) cycle(newcomer, from portStack, depth int) []portStack {
	if from.hasLower(newcomer.Port) {
		return []portStack{from}
	}
	for _, lower := range a.ports {
		if depth < maxDepth && from.hasLower(lower.Port) {
			if rest := a.cycle(newcomer, lower, depth+1); rest != nil {
				return append([]portStack{from}, rest...)
			}
		}
	}
	return nil
}

func (f *checker) comparePorts(p, other portStack) {
	at := placeOf(KindPort, other.Object)
	if other.Name == p.Name {
		f.conflict("name", at, "another port has the same name")
	} else if other.Selector() == p.Selector() {
		f.conflict("interface", at.at("interface"), "interface %.80q is also %s", p.Selector(), at.object())
	}
	for _, address := range p.Addresses {
		if other.hasAddress(address.Addr()) {
			f.conflict("addresses", at.at("addresses"), "address %s is also on %s", address.Addr(), at.object())
		}
	}
	if cause := cmp.Or(stackFault(p, other), stackFault(other, p)); cause != "" {
		f.conflict(p.stackField(), at.at(other.stackField()), "%s", cause)
	}
}

// stackFault says why the bond or VLAN upper conflicts with the port other, or returns "".
// They can conflict if other is a lower port of upper, or if the two have a lower port in common.
func stackFault(upper, other portStack) string {
	shared, isMember := slices.IndexFunc(upper.lower, other.hasLower), upper.Bond != nil && upper.hasLower(other.Port)
	switch {
	case isMember && (other.Bond != nil || other.VLAN != nil):
		return fmt.Sprintf("port %q is a bond or VLAN, and cannot be a member of bond %q", other.Name, upper.Name)
	case isMember && (other.Addressed() || other.MTU != 0):
		return fmt.Sprintf("port %q is a member of bond %q, so its addresses and mtu belong on the bond", other.Name, upper.Name)
	case isMember:
	case upper.Bond != nil && shared >= 0 && other.Bond != nil:
		return fmt.Sprintf("%q is a member of two bonds, port %q and port %q", upper.lower[shared].displayName(), upper.Name, other.Name)
	case upper.Bond != nil && shared >= 0:
		return fmt.Sprintf("%q is a member of bond %q, so VLAN %q cannot be on it; put the VLAN on the bond",
			upper.lower[shared].displayName(), upper.Name, other.Name)
	case upper.VLAN == nil:
	case shared >= 0 && other.VLAN != nil && other.VLAN.ID == upper.VLAN.ID:
		return fmt.Sprintf("port %q and port %q are both VLAN %d on %q", upper.Name, other.Name, upper.VLAN.ID, upper.lower[0].displayName())
	case upper.hasLower(other.Port) && other.MTU != 0 && upper.MTU > other.MTU:
		return fmt.Sprintf("mtu %d of port %q is above %d, that of its parent %q", upper.MTU, upper.Name, other.MTU, other.Name)
	}
	return ""
}

func (p Port) canProbe() bool { return p.Management && p.Addressed() }

// missingManagementPort returns a problem if the config has a probe, and no admitted port can send it.
func (a *admission) missingManagementPort() *Problem {
	if a.next.Probe.URL == "" || slices.ContainsFunc(a.running.Ports, Port.canProbe) {
		return nil
	}
	at := Place{Field: "probe"}
	if len(a.next.Ports) == 0 {
		return &Problem{Place: at, Cause: "probe needs a management port, and the config has no port"}
	}
	nearest := a.next.Ports[max(slices.IndexFunc(a.next.Ports, func(p Port) bool { return p.Management }), 0)]
	other, lack := placeOf(KindPort, nearest.Object), "has no management: true"
	if nearest.canProbe() || nearest.Invalid != "" {
		lack = "is invalid"
	} else if nearest.Management {
		lack = "has no addresses"
	}
	return &Problem{at, fmt.Sprintf("probe needs a management port, and there is none: %s %s", other.object(), lack), other}
}
