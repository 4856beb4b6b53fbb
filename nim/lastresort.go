package nim

import (
	"slices"

	"github.com/holdfast-edge/holdfast/internal/model/reserved"
	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/pkg/config"
)

// lastResort returns a config with DHCP, DHCPv6 and SLAAC on every Ethernet interface that no other program uses. Ports of the
// requested config keep their names, costs and proxies, and unmanaged ports stay as they are.
func lastResort(wanted portConfig, now hostState, ours func(kernel.Address) bool) portConfig {
	c := portConfig{probe: wanted.probe}
	configured, ids := map[string]config.Port{}, config.ByID(wanted.ports)
	for _, p := range resolveTopology(wanted, now).ports {
		if configured[p.name] = p.Port; p.Unmanaged {
			c.ports = append(c.ports, p.Port)
		}
	}
	links := store.Sorted(now.links.ByName)
	// A node in a container has only veths. On any other they belong to containers.
	hasCards := slices.ContainsFunc(links, func(l *kernel.Link) bool { return l.IsEthernet() && l.Kind != "veth" })
	for _, link := range links {
		requested, named := configured[link.Name]
		othersAddress := slices.ContainsFunc(now.addresses, func(a kernel.Address) bool {
			return a.Link == link.Name && a.Prefix.Addr().IsGlobalUnicast() && !a.FromSLAAC && !ours(a)
		})
		switch {
		case requested.Unmanaged || !link.IsEthernet() || link.MadeByZedrouter() || link.MadeByNim() || link.Group == reserved.ContainerGroup:
			continue
		case link.Master != 0 && !now.links.ByIndex[link.Master].MadeByNim():
			continue
		case !named && (othersAddress || hasCards && link.Kind == "veth"):
			continue
		}
		if requested.ID == "" {
			if requested.Object = (config.Object{ID: link.Name, Name: link.Name}); ids[link.Name].ID != "" {
				requested.ID = "interface " + link.Name
			}
		}
		c.ports = append(c.ports, config.Port{
			Object: requested.Object, Interface: link.Name, Management: true, Cost: requested.Cost, Metered: requested.Metered, Proxy: requested.Proxy,
			DHCP: true, DHCP6: true, SLAAC: true, WaitForAny: true,
		})
	}
	return c
}
