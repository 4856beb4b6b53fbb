package config

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
)

// stacked is a port with what lies beneath it.
type stacked struct {
	Port
	lower []Port
}

func (a *admission) stack(p Port) stacked { return stacked{p, a.next.Beneath(p)} }

// sameAs is for ports, and for the interfaces that are named beneath one without being a port.
func (p Port) sameAs(o Port) bool {
	if p.ID != "" && o.ID != "" {
		return p.ID == o.ID
	}
	return p.Interface == o.Interface
}

func (s stacked) restsOn(p Port) bool { return slices.ContainsFunc(s.lower, p.sameAs) }

func (a *admission) admitPort(f *findings, port Port) {
	f.checkPort(port)
	p := a.stack(port)
	if cycle := a.cycle(p, p, 0); cycle != nil {
		f.conflict(p.stackField(), placeOf(KindPort, cycle[len(cycle)-1].Object), "it rests on itself: %s", describeCycle(p, cycle))
		return
	}
	for i, lower := range p.lower {
		if lower.ID == "" && lower.Interface != "" {
			f.checkLinkName(p.stackField(), lower.Interface, "it is no port's name either"+suggest(lower.Interface, a.portSelectors()))
		}
		if slices.ContainsFunc(p.lower[:i], lower.sameAs) {
			f.add("bond.members", "member %.130q is repeated", lower.title())
		}
	}
	for _, other := range a.ports {
		f.comparePorts(p, other)
	}
	for _, address := range p.Addresses {
		f.checkOverlap("addresses", address.Masked(), a.unchangedNetworks)
	}
	if len(f.problems) == 0 && !a.unchangedPorts[p.ID] {
		a.spareUnchangedSwitches(f, p)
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

// cycle returns the way down from an admitted port to the newcomer, if there is one. Admitted
// ports have no cycle among themselves.
func (a *admission) cycle(newcomer, from stacked, depth int) []stacked {
	if from.restsOn(newcomer.Port) {
		return []stacked{from}
	}
	for _, lower := range a.ports {
		if depth < maxDepth && from.restsOn(lower.Port) {
			if rest := a.cycle(newcomer, lower, depth+1); rest != nil {
				return append([]stacked{from}, rest...)
			}
		}
	}
	return nil
}

func describeCycle(p stacked, cycle []stacked) string {
	var names []string
	for _, step := range append(cycle, p) {
		names = append(names, fmt.Sprintf("port %q", step.Name))
	}
	return strings.Join(names, " on ")
}

func (f *findings) comparePorts(p, other stacked) {
	at := placeOf(KindPort, other.Object)
	if other.Name == p.Name {
		f.conflict("name", at, "another port has the same name")
	} else if other.Selector() == p.Selector() {
		f.conflict("interface", at.at("interface"), "interface %.80q is also %s", p.Selector(), at.object())
	}
	for _, address := range p.Addresses {
		if slices.ContainsFunc(other.Addresses, func(o netip.Prefix) bool { return o.Addr() == address.Addr() }) {
			f.conflict("addresses", at.at("addresses"), "address %s is also on %s", address.Addr(), at.object())
		}
	}
	cause := stackFault(p, other)
	if cause == "" {
		cause = stackFault(other, p)
	}
	if cause != "" {
		f.conflict(p.stackField(), at.at(other.stackField()), "%s", cause)
	}
}

// stackFault says why a bond or VLAN cannot stand beside or on another port.
func stackFault(upper, other stacked) string {
	shared := slices.IndexFunc(upper.lower, other.restsOn)
	switch {
	case upper.Bond != nil && upper.restsOn(other.Port):
		return memberFault(upper.Port, other.Port)
	case upper.Bond != nil && shared >= 0 && other.Bond != nil:
		return fmt.Sprintf("%q is a member of two bonds, port %q and port %q", upper.lower[shared].title(), upper.Name, other.Name)
	case upper.Bond != nil && shared >= 0:
		return fmt.Sprintf("%q is a member of bond %q, so VLAN %q cannot be on it; put the VLAN on the bond", upper.lower[shared].title(), upper.Name, other.Name)
	case upper.VLAN == nil:
	case shared >= 0 && other.VLAN != nil && other.VLAN.ID == upper.VLAN.ID:
		return fmt.Sprintf("port %q and port %q are both VLAN %d on %q", upper.Name, other.Name, upper.VLAN.ID, upper.lower[0].title())
	case upper.restsOn(other.Port) && other.MTU != 0 && upper.MTU > other.MTU:
		return fmt.Sprintf("mtu %d of port %q is above %d, that of its parent %q", upper.MTU, upper.Name, other.MTU, other.Name)
	}
	return ""
}

func memberFault(bond, member Port) string {
	switch {
	case member.Bond != nil || member.VLAN != nil:
		return fmt.Sprintf("port %q is a bond or VLAN, and cannot be a member of bond %q", member.Name, bond.Name)
	case member.Addressed() || member.MTU != 0:
		return fmt.Sprintf("port %q is a member of bond %q, so its addresses and mtu belong on the bond", member.Name, bond.Name)
	}
	return ""
}

// lacksManagement reports whether the probe has no port to go through, and says so.
func (a *admission) lacksManagement() (Problem, bool) {
	serves := func(p Port) bool { return p.Management && p.Addressed() }
	if a.next.Probe.URL == "" || slices.ContainsFunc(a.running.Ports, serves) {
		return Problem{}, false
	}
	problem := Place{Field: "probe"}.problem("probe needs a management port, and the config has no port")
	if len(a.next.Ports) == 0 {
		return problem, true
	}
	nearest := a.next.Ports[max(slices.IndexFunc(a.next.Ports, func(p Port) bool { return p.Management }), 0)]
	problem.Other = placeOf(KindPort, nearest.Object)
	lack := "has no management: true"
	if serves(nearest) || nearest.Invalid != "" {
		lack = "is invalid"
	} else if nearest.Management {
		lack = "has no addresses"
	}
	problem.Cause = fmt.Sprintf("probe needs a management port, and there is none: %s %s", problem.Other.object(), lack)
	return problem, true
}
