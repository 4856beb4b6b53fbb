package explain

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"github.com/holdfast-edge/holdfast/internal/model/ipam"
	"github.com/holdfast-edge/holdfast/internal/model/site"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/status"
)

// Host is what a plan needs to know of the machine, beyond the status.
type Host struct {
	// MTUs has each link's present MTU, by any [config.Port.Selector] that fits the link.
	MTUs map[string]int
	// Listeners has the addresses on which the node's own programs accept connections or datagrams.
	Listeners map[config.Protocol][]netip.AddrPort
}

// forecast is the site that a config makes, if each port that can learn a gateway does.
type forecast struct {
	config.Config
	site *site.Site
}

func (h Host) forecast(c config.Config, allocations ipam.Allocations) forecast {
	ports := map[string]status.Port{}
	for _, p := range c.Ports {
		ports[p.ID] = status.Port{Selector: p.Selector(), MTU: h.mtuOf(c, p)}
	}
	s := site.Resolve(site.Input{Config: c, Allocations: allocations, Ports: ports})
	site.NewDefaultRoutes(nil).Decide(s)
	return forecast{c, s}
}

// mtuOf returns the MTU that a port will have, or zero if that cannot be known.
func (h Host) mtuOf(c config.Config, p config.Port) int {
	for depth := 0; p.VLAN != nil && p.MTU == 0 && depth < len(c.Ports); depth++ {
		p = c.Beneath(p)[0]
	}
	return cmp.Or(int(p.MTU), h.MTUs[p.Selector()])
}

func loweredMTUs(before, after forecast) (warnings []string) {
	old := config.ByID(before.site.Networks)
	for _, n := range after.site.Networks {
		if was := old[n.ID]; was != nil && was.Exists() && n.Exists() && n.LinkMTU < was.LinkMTU {
			warning := fmt.Sprintf("the MTU of network %q would fall from %d to %d", n.Name, was.LinkMTU, n.LinkMTU)
			if ports := slices.DeleteFunc(slices.Clone(n.Ports), func(p *site.Port) bool { return !p.Present() }); len(ports) > 0 && n.LinkMTU != int(n.MTU) {
				narrowest := slices.MinFunc(ports, func(a, b *site.Port) int { return cmp.Compare(a.Status.MTU, b.Status.MTU) })
				warning += fmt.Sprintf(", as port %q has %d", narrowest.Name, narrowest.Status.MTU)
			}
			warnings = append(warnings, warning)
		}
	}
	return warnings
}

// hiddenListeners warns of each port that would be newly published where a program on the node listens. DNAT comes first.
func (h Host) hiddenListeners(before, after forecast, reported map[string]status.Port) (warnings []string) {
	for _, port := range after.site.Ports {
		old := find(before.site.Ports, func(p *site.Port) bool { return p.Selector() == port.Selector() })
		for i, p := range after.site.PublishedOn(port) {
			hidden := slices.ContainsFunc(h.Listeners[p.Protocol], func(l netip.AddrPort) bool {
				// A socket on the unspecified IPv6 address usually takes IPv4 too.
				a, onPort := l.Addr(), portHas(reported[port.ID], l.Addr()) || portHas(status.Port{Addresses: port.Addresses}, l.Addr())
				sameVersion := i.Allocation.AddressFor(a).IsValid() && (!p.Remote.IsValid() || p.Remote.Addr().Is4() == a.Is4())
				return l.Port() == p.Port && (a == netip.IPv6Unspecified() || sameVersion && (onPort || a.IsUnspecified()))
			})
			if !hidden {
				continue
			}
			for _, earlier := range before.site.PublishedOn(old) {
				hidden = hidden && !covers(earlier, p)
			}
			if hidden {
				warnings = append(warnings, fmt.Sprintf("a program on the node listens on %s port %d, and its clients on port %q would reach app %q instead",
					p.Protocol, p.Port, port.Name, i.App.Name))
			}
		}
	}
	return warnings
}
