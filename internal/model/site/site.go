// Package site resolves a config, its allocations and the ports' status into what a back end
// needs, with nothing left to look up or decide.
package site

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"github.com/holdfast-edge/holdfast/internal/model/ipam"
	"github.com/holdfast-edge/holdfast/internal/model/reserved"
	"github.com/holdfast-edge/holdfast/internal/model/wayout"
	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/internal/store/container"
	"github.com/holdfast-edge/holdfast/internal/store/fdb"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/status"
)

const defaultMTU = 1500

// Site is all networks and apps, whether they are to exist or not.
type Site struct {
	Ports []*Port
	// Reported is all that nim says. During a fallback it has ports that the config lacks.
	Reported []status.Port
	Networks []*Network
	Apps     []*App
}

// Network is a network with its bridge, ports and members.
type Network struct {
	config.Network
	Number int
	Bridge string
	// LinkMTU is zero while it depends on an unknown port.
	LinkMTU int
	// Ports is in order of preference.
	Ports []*Port
	// Blocked is why the network must not exist now, although it is valid and active.
	Blocked string
	// Members has the interfaces that are to exist.
	Members []*Interface
	// Routes has a local network's own routes, and the default routes that its port implies.
	Routes []*Route
	// BridgePorts has a switch network's ports, as far as nim has spoken of them.
	BridgePorts []BridgePort
	// OthersVLANs lists those of the other networks on its ports.
	OthersVLANs []uint16
	Tunnel      Tunnel
	// TimeServers has the addresses that apps are told, and TimeServerNames the servers that are yet to be looked up.
	TimeServers     []netip.Addr
	TimeServerNames []string
	serverRoutes    []netip.Prefix
}

// Routed reports whether the node is the network's gateway, with DHCP, DNS and NAT. That is a local network.
func (n *Network) Routed() bool { return n.Type == config.Local }

// Bridged reports whether the node only forwards the network's frames at layer 2, to its ports or its peers.
func (n *Network) Bridged() bool { return !n.Routed() }

// BridgesPorts reports whether the network's ports are members of a bridge. That is a switch network.
func (n *Network) BridgesPorts() bool { return n.Type == config.Switch }

// Tunnelled reports whether the network's frames reach other nodes over VXLAN. That is an overlay.
func (n *Network) Tunnelled() bool { return n.Type == config.Overlay }

// Exists reports whether the network is to exist.
func (n *Network) Exists() bool { return !n.Inactive && n.Blocked == "" }

// GatewayFor returns the gateway of an address's IP version, if the network has one.
func (n *Network) GatewayFor(other netip.Addr) netip.Addr {
	for _, gateway := range n.Gateways() {
		if gateway.Addr().Is4() == other.Is4() {
			return gateway.Addr()
		}
	}
	return netip.Addr{}
}

// Uplink returns the port of the default route, or nil.
func (n *Network) Uplink() *Port {
	for _, r := range n.Routes {
		if r.To.Bits() == 0 && r.Hop != nil {
			return r.Hop.Port
		}
	}
	if len(n.Ports) > 0 && n.Ports[0].Usable() {
		return n.Ports[0]
	}
	return nil
}

// Resolvers is what apps are told to use.
func (n *Network) Resolvers() (resolvers []netip.Addr) {
	if len(n.DNS) > 0 {
		return n.DNS
	}
	for _, gateway := range n.Gateways() {
		resolvers = append(resolvers, gateway.Addr())
	}
	return resolvers
}

// App is an app with its namespace.
type App struct {
	config.App
	// Namespace is the path of the app's network namespace, unless it uses taps.
	Namespace string
	Members   []*Interface
	// Router is true if a route goes through the app, which may then use any address.
	Router bool
	// Container is nil for an app of the config.
	Container *container.Attachment
}

// Interface is an app's interface with its allocation.
type Interface struct {
	config.Interface
	Allocation ipam.Interface
	App        *App
	// Index is the position in the app, or a container's slot.
	Index int
	// Net is nil if the interface has no valid config.
	Net *Network
}

// NameInApp is the interface's name in its namespace.
func (i *Interface) NameInApp() string {
	if c := i.App.Container; c != nil {
		return c.Interface
	}
	return fmt.Sprint("eth", i.Index)
}

// Exists reports whether the interface is to exist.
func (i *Interface) Exists() bool { return i.Net != nil && i.Net.Exists() && !i.App.Inactive }

// Prefixes returns the interface's addresses with their subnets' lengths, IPv4 first.
func (i *Interface) Prefixes() (prefixes []netip.Prefix) {
	if i.Allocation.IP.IsValid() {
		prefixes = append(prefixes, netip.PrefixFrom(i.Allocation.IP, i.Net.Subnet.Bits()))
	}
	if i.Allocation.IP6.IsValid() {
		prefixes = append(prefixes, netip.PrefixFrom(i.Allocation.IP6, i.Net.Subnet6.Bits()))
	}
	return prefixes
}

// Resolve builds a site, with no route's port chosen yet. Namespaces of our own are pinned in namespaceDir.
func Resolve(
	c config.Config, given ipam.Allocations, ports map[string]status.Port, fed map[string]fdb.Entry,
	containers map[string]container.Attachment, namespaceDir string,
) *Site {
	s := &Site{Ports: resolvePorts(c, ports), Reported: store.Sorted(ports)}
	networks := map[string]*Network{}
	for _, n := range c.Networks {
		networks[n.ID] = s.resolveNetwork(n, given.Networks[n.ID], PortBridgeID(c, n))
		s.Networks = append(s.Networks, networks[n.ID])
	}
	for _, a := range c.Apps {
		app := &App{App: a, Namespace: a.Netns}
		attachment, isContainer := containers[a.ID]
		if isContainer {
			app.Container, app.Netns, app.Namespace = &attachment, attachment.Netns, attachment.Netns
		} else if a.Attach == config.AttachNetns && a.Netns == "" {
			app.Namespace = reserved.NamespacePath(namespaceDir, a.ID)
		}
		for index, i := range a.Interfaces {
			member := &Interface{Interface: i, Allocation: given.Apps[a.ID].Interfaces[index], App: app, Index: attachment.Slot + index, Net: networks[i.Network]}
			if app.Members = append(app.Members, member); member.Exists() {
				member.Net.Members = append(member.Net.Members, member)
			}
		}
		s.Apps = append(s.Apps, app)
	}
	s.resolveTunnels(fed)
	vlans := map[string][]uint16{}
	for _, n := range c.Networks {
		if id := PortBridgeID(c, n); n.VLAN != 0 && !n.Inactive {
			vlans[id] = append(vlans[id], n.VLAN)
		}
	}
	for _, n := range s.Networks {
		if n.resolveRoutes(); n.BridgesPorts() && n.VLAN == 0 {
			n.OthersVLANs = vlans[PortBridgeID(c, n.Network)]
		}
	}
	return s
}

func (s *Site) resolveNetwork(c config.Network, given ipam.Network, portBridge string) *Network {
	n := &Network{Network: c, Number: given.Number, Bridge: given.Bridge()}
	smallest := 0
	var present []status.Port
	for _, port := range s.Ports {
		if c.Port != "" && port.Matches(c.Port) && (c.Type == config.Switch || port.Addressed()) {
			if n.Ports = append(n.Ports, port); port.Present() {
				smallest = min(cmp.Or(smallest, port.Status.MTU), port.Status.MTU)
				present = append(present, *port.Status)
			}
		}
	}
	for _, port := range s.Reported {
		for _, address := range port.Addresses {
			// The port wins: without it, nobody could send the config that ends the conflict.
			for _, subnet := range []netip.Prefix{c.Subnet, c.Subnet6} {
				if c.Type == config.Local && address.Overlaps(subnet) {
					n.Blocked = fmt.Sprintf("subnet %s overlaps %s, which port %q has now", subnet, address, port.Name)
				}
			}
		}
		if i := slices.IndexFunc(port.Vital, c.Contains); i >= 0 && c.Type == config.Local && n.Blocked == "" {
			n.Blocked = fmt.Sprintf("its subnet would hide %s, which the probe needs to reach through port %q", port.Vital[i], port.Name)
		}
		for _, bridgePort := range port.Switches {
			if bridgePort.NetworkID == portBridge && c.Type == config.Switch && c.Port != "" {
				n.BridgePorts = append(n.BridgePorts, BridgePort{bridgePort, port})
			}
		}
	}
	n.LinkMTU = linkMTU(c, smallest, Known(n.Ports))
	n.TimeServers, n.TimeServerNames = wayout.TimeServers(c, present)
	n.serverRoutes = wayout.ServerRoutes(c, present)
	return n
}

// linkMTU is zero while it depends on a port that is not known. The smallest of the ports' is zero if none is present.
func linkMTU(c config.Network, smallest int, known bool) int {
	asked, ofPorts := int(c.MTU), cmp.Or(smallest, defaultMTU)
	if c.Type == config.Overlay {
		ofPorts -= vxlanOverhead
	}
	// An overlay must fit, as OVS would lose what does not, and tell nobody.
	if c.Type == config.Overlay || c.FitMTU && (smallest != 0 || !known) {
		if known {
			asked = min(asked, ofPorts)
		} else if asked > ofPorts {
			asked = 0
		}
	}
	if known {
		return cmp.Or(asked, ofPorts)
	}
	return asked
}
