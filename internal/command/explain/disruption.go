package explain

import (
	"fmt"
	"net/netip"
	"reflect"
	"slices"

	"github.com/holdfast-edge/holdfast/internal/lists"
	"github.com/holdfast-edge/holdfast/internal/model/site"
	"github.com/holdfast-edge/holdfast/pkg/config"
)

// disruption returns the first reason why an app may lose traffic, or "". next is nil if the app is removed.
func disruption(before, after plannedSite, app, next *site.App) string {
	old := app.Existing()
	switch {
	case len(old) == 0:
		return ""
	case next == nil:
		return "it is removed"
	case next.Inactive:
		return "it is deactivated"
	case next.Attach != app.Attach || next.Netns != app.Netns:
		return "it is attached in another way"
	}
	members := next.Existing()
	for _, was := range old {
		reason := "goes away"
		if now := counterpart(members, was); now != nil {
			reason = interfaceDisruption(before, after, was, now)
		}
		if reason != "" {
			return fmt.Sprintf("interface eth%d %s", was.Index, reason)
		}
	}
	for _, now := range members {
		if n := now.Net.Network; counterpart(old, now) == nil && (len(n.Routes) > 0 || n.PropagateRoutes || n.PropagateServers) {
			return fmt.Sprintf("its new interface eth%d brings routes", now.Index)
		}
	}
	for _, version := range []netip.Addr{netip.IPv4Unspecified(), netip.IPv6Unspecified()} {
		if reason := routeDisruption(old, members, version); reason != "" {
			return reason
		}
	}
	return ""
}

// counterpart returns the interface at the same position in the other config, or nil.
func counterpart(among []*site.Interface, of *site.Interface) *site.Interface {
	return lists.First(among, func(i *site.Interface) bool { return i.Index == of.Index })
}

// routeDisruption returns why an app may lose traffic through a change of its default route or its
// routes to a port's LAN, or "". It looks at one IP version.
func routeDisruption(old, members []*site.Interface, version netip.Addr) string {
	anywhere := netip.PrefixFrom(version, 0)
	givesDefault := func(i *site.Interface) bool {
		return slices.ContainsFunc(i.AppRoutes(), func(r site.AppRoute) bool { return r.To == anywhere })
	}
	givesLAN := func(i *site.Interface) bool {
		return i != nil && slices.ContainsFunc(i.Net.Routes, func(r *site.Route) bool {
			leased := version.Is4() && !i.Net.NoLANRoutes && slices.ContainsFunc(i.Net.Ports, func(p *site.Port) bool { return p.DHCP })
			return r.To == anywhere && r.Withheld && (len(r.Instead) > 0 || leased)
		})
	}
	was, now := lists.First(old, givesDefault), lists.First(members, givesDefault)
	switch {
	case was != nil && now == nil:
		return "it loses its default route"
	case was != nil && was.Index != now.Index:
		return fmt.Sprintf("its default route moves to eth%d", now.Index)
	}
	for _, i := range members {
		switch gave, gives := givesLAN(counterpart(old, i)), givesLAN(i); {
		case gives && !gave && len(members) > 1:
			return fmt.Sprintf("interface eth%d brings routes to its port's LAN", i.Index)
		case gave && !gives && (len(members) > 1 || now == nil):
			return fmt.Sprintf("interface eth%d loses its routes to its port's LAN", i.Index)
		}
	}
	return ""
}

func interfaceDisruption(before, after plannedSite, was, now *site.Interface) string {
	had, has := was.Allocation, now.Allocation
	sameACL, sameHosts := slices.Equal(was.ACL, now.ACL), reflect.DeepEqual(was.Net.Hosts, now.Net.Hosts)
	switch {
	case was.Network != now.Network:
		return fmt.Sprintf("moves to network %q", now.Net.Name)
	case had.IP != has.IP && had.IP.IsValid() && has.IP.IsValid():
		return fmt.Sprintf("goes from %s to %s", had.IP, has.IP)
	case had.MAC != has.MAC:
		return "gets another MAC"
	case had.IP != has.IP || had.IP6.IsValid() && had.IP6 != has.IP6:
		return "gets other addresses"
	case was.MultiQueue() != now.MultiQueue():
		return "gets a new tap, which its VM must open again"
	case was.VLAN != now.VLAN:
		return "moves to another VLAN"
	case slices.ContainsFunc(was.Publish, func(p config.Publish) bool { return !stillPublishes(now, p) }):
		return "loses a published port"
	case was.Net.Type != now.Net.Type || sameACL && sameHosts || !was.Filter().Narrows(now.Filter()):
		return networkDisruption(before, after, was.Net, now.Net)
	case sameACL:
		return "has a rule for neighbours, and its network's hosts change"
	}
	return "gets an ACL that may refuse what the old one allows"
}

// stillPublishes reports whether an interface still forwards a published port to the same target, for at least
// the same clients, and through at least the same links of the node.
func stillPublishes(now *site.Interface, old config.Publish) bool {
	if old.Localhost && !slices.ContainsFunc(now.Publish, func(p config.Publish) bool { return p.To == old.To && sameOnLocalhost(p, old) }) {
		return false
	}
	return old.LocalhostOnly() || slices.ContainsFunc(now.Publish, func(p config.Publish) bool {
		return p.To == old.To && covers(p, old) && (p.Via == old.Via || !slices.ContainsFunc(now.Net.Ports, func(port *site.Port) bool {
			return now.PublishesOn(port, old) && !now.PublishesOn(port, p)
		}))
	})
}

// sameOnLocalhost reports whether p is published on localhost, with the protocol and port number of other.
func sameOnLocalhost(p, other config.Publish) bool {
	return p.Localhost && p.Protocol == other.Protocol && p.Port == other.Port
}

// covers reports whether the published port p accepts all the connections from the node's ports that other accepts.
func covers(p, other config.Publish) bool {
	return p.Protocol == other.Protocol && p.Port == other.Port &&
		(!p.Remote.IsValid() || p.Remote.Overlaps(other.Remote) && p.Remote.Bits() <= other.Remote.Bits())
}

func networkDisruption(before, after plannedSite, was, now *site.Network) string {
	switch {
	case was.Type != now.Type:
		return "is on a network that changes its type"
	case was.Backend != now.Backend:
		return "is on a network that changes its back end"
	case was.VNI != now.VNI || slices.ContainsFunc(was.Peers, func(peer netip.Addr) bool { return !slices.Contains(now.Peers, peer) }):
		return "is on an overlay that changes its VNI or loses a peer"
	case was.Subnet != now.Subnet || was.Gateway != now.Gateway || was.Subnet6.IsValid() && was.Subnet6 != now.Subnet6:
		return "is on a network that is renumbered"
	case !slices.Equal(was.Network.Routes, now.Network.Routes) || was.PropagateRoutes != now.PropagateRoutes || was.NoLANRoutes != now.NoLANRoutes ||
		was.PropagateServers != now.PropagateServers || was.Probe != now.Probe:
		return "is on a network whose routes change"
	case was.Port != "" && !reflect.DeepEqual(before.uplinks(was), after.uplinks(now)):
		return "is on a network whose port changes"
	}
	return ""
}

// uplink has those settings of a port that decide whether a network's packets pass through it.
type uplink struct {
	port  config.Port
	lower []uplink
	// bridged has the switch networks that bridge the port's interface, or the network's own VLAN on it.
	bridged []config.Network
}

func (s plannedSite) uplinks(n *site.Network) (uplinks []uplink) {
	for _, port := range s.SelectPorts(n.Port) {
		if !n.BridgesPorts() && !port.Addressed() {
			continue
		}
		u := s.stack(port, len(s.Ports))
		if !n.BridgesPorts() {
			u.port = config.Port{
				Interface: port.Selector(), Bond: port.Bond, VLAN: port.VLAN, DHCP: port.DHCP, SLAAC: port.SLAAC, Unmanaged: port.Unmanaged,
				Cost: port.Cost, Gateway: port.Gateway, Gateway6: port.Gateway6, Addresses: port.Addresses, Labels: port.Labels,
				DHCP6: port.DHCP6, DHCPOptions: config.DHCPOptions{Ignore: port.DHCPOptions.Ignore}, Metered: port.Metered,
			}
		}
		for _, other := range s.site.Networks {
			if other.BridgesPorts() && !other.Inactive && other.Port != "" && port.Matches(other.Port) && (other.VLAN == n.VLAN || other.Backend == config.OVS) {
				u.bridged = append(u.bridged, config.Network{
					Object: config.Object{ID: site.PortBridgeID(s.Config, other.Network)}, Port: fmt.Sprint(len(s.SelectPorts(other.Port))),
					VLAN: other.VLAN, AccessPorts: other.AccessPorts, BPDUGuard: other.BPDUGuard,
				})
			}
		}
		uplinks = append(uplinks, u)
	}
	return uplinks
}

func (s plannedSite) stack(port config.Port, depth int) uplink {
	u := uplink{port: config.Port{Interface: port.Selector(), Bond: port.Bond, VLAN: port.VLAN, Labels: port.Labels}}
	for _, lower := range s.Beneath(port) {
		if depth > 0 {
			u.lower = append(u.lower, s.stack(lower, depth-1))
		}
	}
	return u
}
