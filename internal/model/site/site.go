// Package site resolves a config, its allocations and the ports' status into networks, routes and interfaces that refer to
// each other by pointer. zedrouter configures the node from the result, and trace and plan explain the same result.
//
// It makes no system call and reads no store, so the same [Input] always gives the same site.
package site

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"github.com/holdfast-edge/holdfast/internal/lists"
	"github.com/holdfast-edge/holdfast/internal/model/ipam"
	"github.com/holdfast-edge/holdfast/internal/model/reserved"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/status"
)

const defaultMTU = 1500

// Site is all networks and apps, whether they are to exist or not.
type Site struct {
	*Layout
	// Networks and Apps are in the config's order.
	Networks []*Network
	Apps     []*App
}

// App returns the app with an ID, or nil. The config must have been sorted by ID, as an accepted one is.
func (s *Site) App(id string) *App {
	if i, found := slices.BinarySearchFunc(s.Apps, id, func(a *App, id string) int { return cmp.Compare(a.ID, id) }); found {
		return s.Apps[i]
	}
	return nil
}

// Network returns the network with an ID, or nil. The config must have been sorted by ID.
func (s *Site) Network(id string) *Network {
	if i, found := slices.BinarySearchFunc(s.Networks, id, func(n *Network, id string) int { return cmp.Compare(n.ID, id) }); found {
		return s.Networks[i]
	}
	return nil
}

// Layout has the ports, which all networks of a site share. Two sites that point to the same Layout differ only in their apps.
type Layout struct {
	Ports []*Port
	// Reported is the status of all ports that nim reports. During a fallback it has ports that the config lacks.
	Reported []status.Port
}

// Network is a network with its bridge, ports and members.
type Network struct {
	config.Network
	Number int
	Bridge string
	// LinkMTU is the MTU of the network's links. It is zero while it depends on a port that nim has not reported on.
	LinkMTU int
	// Ports is in order of preference.
	Ports []*Port
	// Blocked is why the network must not exist now, although it is valid and active.
	Blocked string
	// Members has the interfaces that are to exist.
	Members []*Interface
	// Routes has a local network's own routes, and the default routes that its port implies.
	Routes []*Route
	// BridgePorts has a switch network's ports, as far as nim has reported on them.
	BridgePorts []BridgePort
	// OthersVLANs lists the VLAN IDs of the other networks on this network's ports.
	OthersVLANs []uint16
	Tunnel      Tunnel
	// TimeServers has the addresses that apps are given, and TimeServerNames the servers that are yet to be looked up.
	TimeServers     []netip.Addr
	TimeServerNames []string
	serverRoutes    []netip.Prefix
	hasRouter       bool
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

// OnOVS reports whether Open vSwitch is to carry the network.
func (n *Network) OnOVS() bool { return n.Backend == config.OVS && n.Exists() }

// GatewayFor returns the gateway of an address's IP version, if the network has one.
func (n *Network) GatewayFor(other netip.Addr) netip.Addr {
	return lists.First(n.Gateways(), func(gateway netip.Prefix) bool { return gateway.Addr().Is4() == other.Is4() }).Addr()
}

// SubnetFor returns the network's subnet of an address's IP version.
func (n *Network) SubnetFor(other netip.Addr) netip.Prefix {
	if other.Is6() {
		return n.Subnet6
	}
	return n.Subnet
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

// Resolvers returns the DNS servers that apps are given.
func (n *Network) Resolvers() []netip.Addr {
	if len(n.DNS) > 0 {
		return n.DNS
	}
	return lists.Map(n.Gateways(), netip.Prefix.Addr)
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
	Container *Container
}

// Container is one interface that a runtime has attached through CNI.
type Container struct {
	// ID and Interface are the container runtime's names for the container and its interface. Network is the name of the CNI
	// config, and NetworkID is the holdfast network that the CNI config uses.
	ID, Interface, Network, NetworkID string
	// Nonce identifies the call that attached the interface, and Revision counts the later changes to the attachment. The names and
	// addresses below change only with one of the two.
	Nonce     string
	Revision  int
	Netns     string
	Namespace NamespaceID
	// Handover is true if the runtime takes the container's end from the node's namespace, and configures that end itself.
	Handover bool
	// Pod and PodNamespace are set for a pod of Kubernetes. Aliases has the container's further names in DNS.
	Pod, PodNamespace string
	Aliases           []string
	// Prefixes has the prefix lengths that the runtime has asked for, with their addresses.
	Prefixes []netip.Prefix
	// DelegatedAddresses and DelegatedRoutes come from an IPAM plugin.
	DelegatedAddresses []netip.Prefix
	DelegatedRoutes    []AppRoute
	// Slot numbers the interfaces in one namespace, so that their routes do not collide.
	Slot int
}

// NamespaceID distinguishes a network namespace from others that have been at the same path. It converts to kernel.NamespaceID.
type NamespaceID struct {
	Boot          string
	Inode, Cookie uint64
}

// HandedOver reports whether the app is a container whose runtime takes and configures the app's end of the link. holdfast then does not
// manage the app's namespace. Namespace is empty until the runtime is about to take that end.
func (a *App) HandedOver() bool { return a.Container != nil && a.Container.Handover }

// OwnNamespace reports whether holdfast makes the app's namespace.
func (a *App) OwnNamespace() bool {
	return a.Attach == config.AttachNetns && a.Netns == "" && a.Container == nil
}

// Existing returns the app's interfaces that are to exist.
func (a *App) Existing() []*Interface {
	return slices.DeleteFunc(slices.Clone(a.Members), func(i *Interface) bool { return !i.Exists() })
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

// Prefixes returns the addresses that holdfast has allocated to the interface, IPv4 first. Each has the prefix length of its subnet,
// unless a container's runtime has asked for another length.
func (i *Interface) Prefixes() (prefixes []netip.Prefix) {
	for _, address := range [...]netip.Addr{i.Allocation.IP, i.Allocation.IP6} {
		if !address.IsValid() {
			continue
		}
		prefix := netip.PrefixFrom(address, i.Net.SubnetFor(address).Bits())
		if c := i.App.Container; c != nil {
			prefix = cmp.Or(lists.First(c.Prefixes, func(asked netip.Prefix) bool { return asked.Addr() == address }), prefix)
		}
		prefixes = append(prefixes, prefix)
	}
	return prefixes
}

// Delegated returns the addresses and routes that an IPAM plugin has given to a container's interface. A local network allocates
// addresses itself, so it ignores them.
func (i *Interface) Delegated() ([]netip.Prefix, []AppRoute) {
	if c := i.App.Container; c != nil && i.Net.Bridged() {
		return c.DelegatedAddresses, c.DelegatedRoutes
	}
	return nil, nil
}

// Input is all that a site is made from.
type Input struct {
	Config      config.Config
	Allocations ipam.Allocations
	// Ports is nim's status, and Containers has the apps that CNI has added to the config. Both are by ID.
	Ports      map[string]status.Port
	Containers map[string]*Container
	Feeds      map[string]FeedEntry
	// NamespaceDir is where the namespaces that holdfast makes are pinned.
	NamespaceDir string
}

// Resolve builds a site, with no route's port chosen yet.
func Resolve(in Input) *Site {
	c, s := in.Config, &Site{Layout: &Layout{Ports: resolvePorts(in.Config, in.Ports)}}
	for _, id := range slices.Sorted(maps.Keys(in.Ports)) {
		s.Reported = append(s.Reported, in.Ports[id])
	}
	networks := map[string]*Network{}
	for _, n := range c.Networks {
		networks[n.ID] = s.resolveNetwork(n, in.Allocations.Networks[n.ID], PortBridgeID(c, n))
		s.Networks = append(s.Networks, networks[n.ID])
	}
	for _, a := range c.Apps {
		s.Apps = append(s.Apps, resolveApp(a, in, networks))
	}
	s.resolveTunnels(s.Networks, in.Feeds)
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
	noteRouters(s.Networks)
	return s
}

// resolveApp resolves an app, and adds its interfaces to the Members of their networks. networks is keyed by ID.
func resolveApp(a config.App, in Input, networks map[string]*Network) *App {
	app, slot := &App{App: a, Namespace: a.Netns, Container: in.Containers[a.ID]}, 0
	switch container := app.Container; {
	case app.HandedOver():
		app.Namespace = container.Netns
	case container != nil:
		app.Netns, app.Namespace, slot = container.Netns, container.Netns, container.Slot
	case app.OwnNamespace():
		app.Namespace = reserved.NamespacePath(in.NamespaceDir, a.ID)
	}
	for index, i := range a.Interfaces {
		member := &Interface{Interface: i, Allocation: in.Allocations.Apps[a.ID].Interfaces[index], App: app, Index: slot + index, Net: networks[i.Network]}
		if app.Members = append(app.Members, member); member.Exists() {
			member.Net.Members = append(member.Net.Members, member)
		}
	}
	return app
}

func (s *Site) resolveNetwork(c config.Network, allocated ipam.Network, portBridge string) *Network {
	n := &Network{Network: c, Number: allocated.Number, Bridge: allocated.Bridge()}
	smallest := 0
	var present []status.Port
	for _, port := range s.Ports {
		if c.Port != "" && port.Matches(c.Port) && (n.BridgesPorts() || port.Addressed()) {
			if n.Ports = append(n.Ports, port); port.Present() {
				smallest = min(cmp.Or(smallest, port.Status.MTU), port.Status.MTU)
				present = append(present, *port.Status)
			}
		}
	}
	for _, port := range s.Reported {
		for _, address := range port.Addresses {
			// If the subnets overlap, block the network and keep the port. Without the port, nobody could send a config that ends the conflict.
			for _, subnet := range []netip.Prefix{c.Subnet, c.Subnet6} {
				if n.Routed() && address.Overlaps(subnet) {
					n.Blocked = fmt.Sprintf("subnet %s overlaps %s, which port %q has now", subnet, address, port.Name)
				}
			}
		}
		if i := slices.IndexFunc(port.Vital, c.Contains); i >= 0 && n.Routed() && n.Blocked == "" {
			n.Blocked = fmt.Sprintf("its subnet would hide %s, which the probe needs to reach through port %q", port.Vital[i], port.Name)
		}
		for _, bridgePort := range port.Switches {
			if bridgePort.NetworkID == portBridge && n.BridgesPorts() && c.Port != "" {
				n.BridgePorts = append(n.BridgePorts, BridgePort{bridgePort, port})
			}
		}
	}
	n.LinkMTU = linkMTU(c, smallest, Known(n.Ports))
	n.TimeServers, n.TimeServerNames = timeServers(c, present)
	n.serverRoutes = serverRoutes(c, present)
	return n
}

// linkMTU returns the MTU of a network's links, or zero while that depends on a port that nim has not reported on. smallest
// is the lowest MTU of the ports, or zero if no port is present. known is true if nim has reported on all of the ports.
func linkMTU(c config.Network, smallest int, known bool) int {
	wanted, ofPorts := int(c.MTU), cmp.Or(smallest, defaultMTU)
	if c.Type == config.Overlay {
		ofPorts -= vxlanOverhead
	}
	// An overlay's MTU must fit its ports, because OVS would silently drop larger packets.
	if c.Type == config.Overlay || c.FitMTU && (smallest != 0 || !known) {
		if known {
			wanted = min(wanted, ofPorts)
		} else if wanted > ofPorts {
			wanted = 0
		}
	}
	if known {
		return cmp.Or(wanted, ofPorts)
	}
	return wanted
}
