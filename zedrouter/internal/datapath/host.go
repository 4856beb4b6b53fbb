package datapath

import (
	"slices"
	"strings"

	"github.com/holdfast-edge/holdfast/internal/model/ipam"
	"github.com/holdfast-edge/holdfast/internal/model/reserved"
	"github.com/holdfast-edge/holdfast/internal/model/site"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/internal/sys/ledger"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/zedrouter/internal/intent"
)

// hostState reads what an intent depends on beside the site.
func (b *Backend) hostState(s *site.Site) intent.HostState {
	c := intent.HostState{UnusableNamespaces: b.drivers.Namespaces.FindExternal(s.Apps), LacksVLANs: b.state.LacksVLANs}
	c.FailedChains, c.TakenDNS = b.failedChains, b.drivers.Listeners.TakenDNS(s)
	state := b.ovs.ReadState(slices.ContainsFunc(s.Networks, func(n *site.Network) bool { return n.Backend == config.OVS && n.Exists() }))
	c.OVSKnown, c.OVSUserspace = state.Known, state.Userspace
	c.TreePrioritiesTaken = b.drivers.Host.TreePrioritiesTaken()
	links, _ := b.drivers.Host.Links()
	c.ForwardsIPv4 = kernel.ReadSysctl(kernel.SysctlPath("ipv4", kernel.AllLinks, "forwarding")) == "1"
	_, setByUs := b.ledger.Get(intent.ForwardIPv6.LedgerKey())
	c.ForwardsIPv6 = !setByUs && intent.ForwardIPv6.Read(links) == "1"
	for name, link := range links.ByName {
		if link.Kind == kernel.VXLANKind && link.MadeByZedrouter() {
			c.Tunnels = append(c.Tunnels, name)
		}
		if link.Kind != kernel.BridgeKind {
			continue
		}
		if c.LacksVLANs = !link.Bridge.SupportsVLANFiltering; !link.MadeByZedrouter() {
			c.Bridges = append(c.Bridges, name)
		}
	}
	slices.Sort(c.Bridges)
	slices.Sort(c.Tunnels)
	return c
}

// LinkedApps returns the IDs of the apps that have a link.
func (b *Backend) LinkedApps() (map[string]bool, error) {
	links, err := b.links()
	apps := map[string]bool{}
	for _, link := range links.ByName {
		if mark, isApp := intent.ParseAppAlias(link.Alias); isApp && link.MadeByZedrouter() {
			apps[mark.App] = true
		}
	}
	return apps, err
}

// AllocationSources returns the link names that are in use, and the allocations that our links' aliases record.
func (b *Backend) AllocationSources() (ipam.Sources, error) {
	links, err := b.links()
	from := ipam.Sources{FromLinks: ipam.Allocations{}.Clone(), Foreign: map[string]bool{}, Own: map[string]bool{}}
	for key := range b.ledger.Entries(ledger.InOVS) {
		from.Own[key.Name] = true
	}
	for name, link := range links.ByName {
		if !link.MadeByZedrouter() {
			from.Foreign[name] = true
			continue
		}
		from.Own[name] = true
		number := reserved.LinkNumber(name)
		if id, isBridge := strings.CutPrefix(link.Alias, intent.NetworkAlias); isBridge {
			from.FromLinks.Networks[id] = ipam.Network{Number: number}
		} else if mark, isApp := intent.ParseAppAlias(link.Alias); isApp {
			if mark.Container {
				mark.Index = 0
			}
			interfaces := from.FromLinks.Apps[mark.App].Interfaces
			interfaces = append(interfaces, make([]ipam.Interface, max(mark.Index+1-len(interfaces), 0))...)
			interfaces[mark.Index] = ipam.Interface{Number: number, MAC: mark.Given.MAC, IP: mark.Given.IP}
			from.FromLinks.Apps[mark.App] = ipam.App{Interfaces: interfaces}
		}
	}
	return from, err
}
