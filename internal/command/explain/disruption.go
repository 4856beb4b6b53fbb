package explain

import (
	"fmt"
	"net/netip"
	"reflect"
	"slices"

	"github.com/holdfast-edge/holdfast/internal/model/site"
	"github.com/holdfast-edge/holdfast/pkg/config"
)

func disruption(before, after state, app config.App) string {
	next, stays := after.apps[app.ID]
	old, members := before.members(app), after.members(next)
	switch {
	case len(old) == 0:
		return ""
	case !stays:
		return "it is removed"
	case next.Inactive:
		return "it is deactivated"
	case next.Attach != app.Attach || next.Netns != app.Netns:
		return "it is attached in another way"
	}
	for _, was := range old {
		reason := "goes away"
		if i := slices.IndexFunc(members, func(m member) bool { return m.index == was.index }); i >= 0 {
			reason = interfaceDisruption(before, after, was, members[i])
		}
		if reason != "" {
			return fmt.Sprintf("interface eth%d %s", was.index, reason)
		}
	}
	for _, now := range members {
		isNew := !slices.ContainsFunc(old, func(m member) bool { return m.index == now.index })
		if isNew && (len(now.network.Routes) > 0 || now.network.PropagateRoutes || now.network.PropagateServers) {
			return fmt.Sprintf("its new interface eth%d brings routes", now.index)
		}
	}
	for _, version := range []netip.Addr{netip.IPv4Unspecified(), netip.IPv6Unspecified()} {
		if reason := routeDisruption(before, after, old, members, version); reason != "" {
			return reason
		}
	}
	return ""
}

// routeDisruption compares the routes of one IP version that an app gets because of its networks' ports.
func routeDisruption(before, after state, old, members []member, version netip.Addr) string {
	was := slices.IndexFunc(old, func(m member) bool { return before.expectsDefault(m, version) })
	now := slices.IndexFunc(members, func(m member) bool { return after.expectsDefault(m, version) })
	switch {
	case was >= 0 && now < 0:
		return "it loses its default route"
	case was >= 0 && old[was].index != members[now].index:
		return fmt.Sprintf("its default route moves to eth%d", members[now].index)
	}
	for _, m := range members {
		told := slices.ContainsFunc(old, func(o member) bool { return o.index == m.index && before.tellsLAN(o, version) })
		switch tells := after.tellsLAN(m, version); {
		case tells && !told && len(members) > 1:
			return fmt.Sprintf("interface eth%d brings routes to its port's LAN", m.index)
		case told && !tells && (len(members) > 1 || now < 0):
			return fmt.Sprintf("interface eth%d loses its routes to its port's LAN", m.index)
		}
	}
	return ""
}

func interfaceDisruption(before, after state, was, now member) string {
	switch {
	case was.Network != now.Network:
		return fmt.Sprintf("moves to network %q", now.network.Name)
	case was.given.IP != now.given.IP && was.given.IP.IsValid() && now.given.IP.IsValid():
		return fmt.Sprintf("goes from %s to %s", was.given.IP, now.given.IP)
	case was.given.MAC != now.given.MAC:
		return "gets another MAC"
	case was.given.IP != now.given.IP || was.given.IP6.IsValid() && was.given.IP6 != now.given.IP6:
		return "gets other addresses"
	case was.VLAN != now.VLAN:
		return "moves to another VLAN"
	case slices.ContainsFunc(was.Publish, func(p config.Publish) bool { return !slices.Contains(now.Publish, p) }):
		return "loses a published port"
	case !onlyWidens(was.ACL, now.ACL, len(was.Publish) > 0):
		return "gets an ACL that may refuse what the old one allows"
	case slices.ContainsFunc(now.ACL, func(r config.Rule) bool { return r.Neighbours }) && !reflect.DeepEqual(was.network.Hosts, now.network.Hosts):
		return "has a rule for neighbours, and its network's hosts change"
	}
	return networkDisruption(before, after, was.network, now.network)
}

func networkDisruption(before, after state, was, now config.Network) string {
	switch {
	case was.Type != now.Type:
		return "is on a network that changes its type"
	case was.Backend != now.Backend:
		return "is on a network that changes its back end"
	case was.VNI != now.VNI || slices.ContainsFunc(was.Peers, func(peer netip.Addr) bool { return !slices.Contains(now.Peers, peer) }):
		return "is on an overlay that changes its VNI or loses a peer"
	case was.Subnet != now.Subnet || was.Gateway != now.Gateway || was.Subnet6.IsValid() && was.Subnet6 != now.Subnet6:
		return "is on a network that is renumbered"
	case !slices.Equal(was.Routes, now.Routes) || was.PropagateRoutes != now.PropagateRoutes || was.NoLANRoutes != now.NoLANRoutes ||
		was.PropagateServers != now.PropagateServers || was.Probe != now.Probe:
		return "is on a network whose routes change"
	case was.Port != "" && !reflect.DeepEqual(before.uplinks(was), after.uplinks(now)):
		return "is on a network whose port changes"
	}
	return ""
}

// uplink is all of a port that decides whether a network's packets pass it.
type uplink struct {
	port    config.Port
	beneath []uplink
	// bridged has the switch networks that take the port's interface, or the network's own VLAN.
	bridged []config.Network
}

func (s state) uplinks(n config.Network) (uplinks []uplink) {
	for _, port := range s.SelectPorts(n.Port) {
		if n.Type != config.Switch && !port.Addressed() {
			continue
		}
		u := s.stack(port, len(s.Ports))
		if n.Type != config.Switch {
			u.port = config.Port{
				Interface: port.Selector(), Bond: port.Bond, VLAN: port.VLAN, DHCP: port.DHCP, SLAAC: port.SLAAC, Unmanaged: port.Unmanaged,
				Cost: port.Cost, Gateway: port.Gateway, Gateway6: port.Gateway6, Addresses: port.Addresses, Labels: port.Labels,
				DHCP6: port.DHCP6, DHCPOptions: config.DHCPOptions{Ignore: port.DHCPOptions.Ignore}, Metered: port.Metered,
			}
		}
		for _, other := range s.Networks {
			if other.Type == config.Switch && !other.Inactive && other.Port != "" && port.Matches(other.Port) && (other.VLAN == n.VLAN || other.Backend == config.OVS) {
				u.bridged = append(u.bridged, config.Network{
					Object: config.Object{ID: site.PortBridgeID(s.Config, other)}, Port: fmt.Sprint(len(s.SelectPorts(other.Port))),
					VLAN: other.VLAN, AccessPorts: other.AccessPorts, BPDUGuard: other.BPDUGuard,
				})
			}
		}
		uplinks = append(uplinks, u)
	}
	return uplinks
}

func (s state) stack(port config.Port, depth int) uplink {
	u := uplink{port: config.Port{Interface: port.Selector(), Bond: port.Bond, VLAN: port.VLAN, Labels: port.Labels}}
	for _, lower := range s.Beneath(port) {
		if depth > 0 {
			u.beneath = append(u.beneath, s.stack(lower, depth-1))
		}
	}
	return u
}

// onlyWidens reports whether after is before with drops taken out and plain allows put in.
func onlyWidens(before, after []config.Rule, publishes bool) bool {
	for len(before) > 0 {
		switch {
		case len(after) > 0 && before[0] == after[0]:
			before, after = before[1:], after[1:]
		case len(after) > 0 && after[0].Action == config.Allow && after[0].Limit == config.Rate{}:
			after = after[1:]
		case before[0].Action == config.Drop:
			before = before[1:]
		default:
			return false
		}
	}
	// What gets this far was dropped, unless it is for a published port.
	return !publishes || !slices.ContainsFunc(after, func(r config.Rule) bool {
		return r.Covers(config.In) && (r.Action == config.Drop || r.Limit != config.Rate{})
	})
}
