package nim

import (
	"slices"

	"github.com/holdfast-edge/holdfast/internal/model/reserved"
	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/pkg/config"
)

// lastResort returns a config that asks for IPv4 and IPv6 on every Ethernet interface that is ours to use. Ports of
// the wanted config keep their names, costs and proxies, and those of another program stay as they are.
func lastResort(wanted portConfig, now view, ours func(kernel.Address) bool) portConfig {
	c := portConfig{probe: wanted.probe}
	configured, ids := map[string]config.Port{}, config.ByID(wanted.ports)
	for _, p := range wire(wanted, now).ports {
		if configured[p.name] = p.Port; p.Unmanaged {
			c.ports = append(c.ports, p.Port)
		}
	}
	links := store.Sorted(now.links.ByName)
	// A node in a container has only veths. On any other they belong to containers.
	hasCards := slices.ContainsFunc(links, func(l *kernel.Link) bool { return l.IsEthernet() && l.Kind != "veth" })
	for _, link := range links {
		asked, named := configured[link.Name]
		othersAddress := slices.ContainsFunc(now.addresses, func(a kernel.Address) bool {
			return a.Link == link.Name && a.Prefix.Addr().IsGlobalUnicast() && !a.FromSLAAC && !ours(a)
		})
		switch {
		case asked.Unmanaged || !link.IsEthernet() || link.MadeByZedrouter() || link.MadeByNim() || link.Group == reserved.ContainerGroup:
			continue
		case link.Master != 0 && !now.links.ByIndex[link.Master].MadeByNim():
			continue
		case !named && (othersAddress || hasCards && link.Kind == "veth"):
			continue
		}
		if asked.ID == "" {
			if asked.Object = (config.Object{ID: link.Name, Name: link.Name}); ids[link.Name].ID != "" {
				asked.ID = "interface " + link.Name
			}
		}
		c.ports = append(c.ports, config.Port{
			Object: asked.Object, Interface: link.Name, Management: true, Cost: asked.Cost, Metered: asked.Metered, Proxy: asked.Proxy,
			DHCP: true, DHCP6: true, SLAAC: true, WaitForAny: true,
		})
	}
	return c
}
