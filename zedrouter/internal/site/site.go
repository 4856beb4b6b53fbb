// Package site resolves a config, its allocations and the ports' status into what a back end
// needs, with nothing left to look up or decide.
package site

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"net/netip"
	"net/url"
	"path/filepath"
	"slices"

	"github.com/holdfast-edge/holdfast/internal/ipam"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/status"
)

const defaultMTU = 1500

// Site is all networks and apps, whether they are to exist or not.
type Site struct {
	Ports    []*Port
	Networks []*Network
	Apps     []*App
}

// Port is a port with what nim last said of it.
type Port struct {
	config.Port
	// Status is nil while nim has not spoken of this interface in this boot. What depends on it
	// then stays as it is.
	Status *status.Port
}

// Usable reports whether packets can be routed through the port.
func (p *Port) Usable() bool { return p.Status != nil && p.Status.Up && len(p.Status.Addresses) > 0 }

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
}

// Exists reports whether the network is to exist.
func (n *Network) Exists() bool { return !n.Inactive && n.Blocked == "" }

// Address is the gateway with the subnet's length.
func (n *Network) Address() netip.Prefix { return netip.PrefixFrom(n.Gateway, n.Subnet.Bits()) }

// PortsKnown reports whether nim has spoken of all of the network's ports.
func (n *Network) PortsKnown() bool {
	return !slices.ContainsFunc(n.Ports, func(p *Port) bool { return p.Status == nil })
}

// Uplink returns the port for the default route, or nil.
func (n *Network) Uplink() *Port {
	if len(n.Ports) > 0 && n.Ports[0].Usable() {
		return n.Ports[0]
	}
	return nil
}

// Resolvers is what apps are told to use.
func (n *Network) Resolvers() []netip.Addr {
	if len(n.DNS) > 0 {
		return n.DNS
	}
	return []netip.Addr{n.Gateway}
}

// App is an app with its namespace.
type App struct {
	config.App
	// Namespace is the path of the app's network namespace, unless it uses taps.
	Namespace string
	Members   []*Interface
}

// Interface is an app's interface with its allocation.
type Interface struct {
	config.Interface
	Given ipam.Interface
	App   *App
	Index int
	// On is nil if the interface has no valid config.
	On *Network
}

// Exists reports whether the interface is to exist.
func (i *Interface) Exists() bool { return i.On != nil && i.On.Exists() && !i.App.Inactive }

// Address is the interface's address with the subnet's length.
func (i *Interface) Address() netip.Prefix { return netip.PrefixFrom(i.Given.IP, i.On.Subnet.Bits()) }

// Resolve builds a site. Namespaces of our own are pinned in namespaceDir.
func Resolve(c config.Config, given ipam.Allocations, ports map[string]status.Port, namespaceDir string) *Site {
	s := &Site{}
	for _, p := range c.Ports {
		port := &Port{Port: p}
		if reported, known := ports[p.ID]; known && reported.Interface == p.Interface {
			port.Status = &reported
		}
		s.Ports = append(s.Ports, port)
	}
	slices.SortStableFunc(s.Ports, func(a, b *Port) int { return cmp.Or(cmp.Compare(a.rank(), b.rank()), cmp.Compare(a.Cost, b.Cost)) })

	networks := map[string]*Network{}
	for _, n := range c.Networks {
		networks[n.ID] = s.resolveNetwork(n, given.Networks[n.ID])
		s.Networks = append(s.Networks, networks[n.ID])
	}
	for _, a := range c.Apps {
		app := &App{App: a, Namespace: a.Netns}
		if a.Attach == config.AttachNetns && a.Netns == "" {
			app.Namespace = NamespacePath(namespaceDir, a.ID)
		}
		for index, i := range a.Interfaces {
			member := &Interface{Interface: i, Given: given.Apps[a.ID].Interfaces[index], App: app, Index: index, On: networks[i.Network]}
			if app.Members = append(app.Members, member); member.Exists() {
				member.On.Members = append(member.On.Members, member)
			}
		}
		s.Apps = append(s.Apps, app)
	}
	return s
}

// rank puts the ports that can carry a default route first.
func (p *Port) rank() int {
	switch {
	case !p.Usable():
		return 3
	case !p.Status.Carrier:
		return 2
	case !p.Status.Gateway.IsValid():
		return 1
	}
	return 0
}

func (s *Site) resolveNetwork(c config.Network, given ipam.Network) *Network {
	n := &Network{Network: c, Number: given.Number, Bridge: given.Bridge(), LinkMTU: int(c.MTU)}
	smallest := 0
	for _, port := range s.Ports {
		if c.Port != "" && port.Matches(c.Port) {
			n.Ports = append(n.Ports, port)
			if port.Status != nil && port.Status.MTU > 0 {
				smallest = min(cmp.Or(smallest, port.Status.MTU), port.Status.MTU)
			}
		}
		if port.Status == nil {
			continue
		}
		for _, address := range port.Status.Addresses {
			// The port wins: without it, nobody could send the config that ends the conflict.
			if address.Overlaps(c.Subnet) {
				n.Blocked = fmt.Sprintf("subnet %s overlaps %s, which port %q has now", c.Subnet, address, port.Name)
			}
		}
	}
	if n.PortsKnown() {
		n.LinkMTU = cmp.Or(n.LinkMTU, smallest, defaultMTU)
	}
	return n
}

// NamespacePath returns where the namespace of an app is pinned. Any ID gives a name in dir.
func NamespacePath(dir, id string) string {
	name := url.PathEscape(id)
	if name == "." || name == ".." || len(name) > 200 {
		name = fmt.Sprintf("%%%%%x", sha256.Sum256([]byte(id)))
	}
	return filepath.Join(dir, name)
}
