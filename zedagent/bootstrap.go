package zedagent

import (
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/model/reserved"
	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pubsub"
)

const bootstrapSource = "bootstrap"

// bootstrap gives a node that has no config the ports with which to reach its controller.
// It has no probe, so nim keeps it to fall back on.
func (a *agent) bootstrap() error {
	fresh := a.revision.Generation == 0 && a.State.State().Availability != pubsub.Unreadable
	if fresh && a.requested.State().Err() != nil {
		return nil // A stored request may have the node's config.
	}
	lost := !fresh && !a.history.Has(a.revision.Generation)
	if a.controlled == nil || !fresh && !lost && a.revision.Source != bootstrapSource || a.revision.Trial.Running() {
		return nil
	}
	// What is unknown must not be removed, so a lost config waits for a reboot to have done that.
	if lost {
		if ofNim, state := store.ReadRevision(a.Dirs.SharedState(store.Nim)); ofNim.Generation != 0 || state.Err() != nil {
			return state.Err()
		}
	}
	conn, err := kernel.Dial()
	if err != nil {
		return err
	}
	defer conn.Close()
	links, err := conn.Links()
	if err != nil || lost && anyOfOurs(links) {
		return err
	}
	addresses, err := conn.ListAddresses(links)
	if err != nil {
		return err
	}
	routes, err := conn.FindRoutes(links, kernel.RouteFilter{Table: unix.RT_TABLE_MAIN, To: func(to netip.Prefix) bool { return to.Bits() == 0 }})
	if err != nil {
		return err
	}
	next := config.Config{Ports: bootstrapPorts(links, addresses, routes, config.ByID(a.config.Ports)), Devices: a.config.Devices}
	if lost {
		cards := store.NewConfigView(a.Dirs.SharedState(store.Devicemgr))
		if err := cards.Update().Err(); err != nil {
			return err
		}
		next.Devices = cards.Config().Devices
	}
	return a.publishIfNew(&pubsub.Batch{}, change{next, store.Revision{
		Generation: a.revision.Generation, Request: a.revision.Request, Restored: a.revision.Restored, Source: bootstrapSource,
	}}, true)
}

func anyOfOurs(links kernel.Links) bool {
	return slices.ContainsFunc(store.Sorted(links.ByName), func(link *kernel.Link) bool { return link.MadeByZedrouter() || link.MadeByNim() })
}

// bootstrapPorts asks for IPv4 and IPv6 on each Ethernet link that has no address, and follows those that another
// program has given one.
func bootstrapPorts(links kernel.Links, addresses []kernel.Address, defaults []kernel.Route, before map[string]config.Port) (ports []config.Port) {
	for _, link := range store.Sorted(links.ByName) {
		port := config.Port{Object: config.Object{ID: link.Name, Name: link.Name}, Interface: link.Name, Management: true}
		// The kernel takes an IPv6 address from a router by itself, and learns of no resolver.
		addressed := slices.ContainsFunc(addresses, func(a kernel.Address) bool {
			return a.Link == link.Name && a.Prefix.Addr().IsGlobalUnicast() && !a.FromSLAAC
		})
		leadsOut := slices.ContainsFunc(defaults, func(r kernel.Route) bool { return r.Link == link.Name })
		switch ethernet := link.IsEthernet(); {
		case link.MadeByZedrouter() || link.MadeByNim() || link.Group == reserved.ContainerGroup || link.Master != 0:
			continue
		case ethernet && (!addressed || before[link.Name].DHCP):
			port.DHCP, port.DHCP6, port.SLAAC, port.WaitForAny = true, true, true, true
		case addressed && (ethernet || leadsOut):
			port.Unmanaged = true
		default:
			continue
		}
		ports = append(ports, port)
	}
	return ports
}
