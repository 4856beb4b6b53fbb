package zedagent

import (
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pubsub"
)

const bootstrapSource = "bootstrap"

// bootstrap publishes a config with the ports through which a node that has no config can reach its controller.
// That config has no probe, so nim keeps it as the fallback.
func (a *agent) bootstrap() error {
	fresh := a.revision.Generation == 0 && a.State.State().Availability != pubsub.Unreadable
	if fresh && a.requested.State().Err() != nil {
		return nil // A stored request may have the node's config.
	}
	lost := !fresh && !a.history.Has(a.revision.Generation)
	if a.controller == nil || !fresh && !lost && a.revision.Source != bootstrapSource || a.revision.Trial.Running() {
		return nil
	}
	// If the config is lost, the links that it has set up must not be removed. So wait until a reboot has cleared those links.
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
	if err != nil || lost && slices.ContainsFunc(store.Sorted(links.ByName), madeByHoldfast) {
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
	return a.publishIfNew(&pubsub.Batch{}, change{next, a.revisionFrom(bootstrapSource)}, true)
}

func madeByHoldfast(link *kernel.Link) bool { return link.MadeByZedrouter() || link.MadeByNim() }

// bootstrapPorts returns ports that run DHCP and SLAAC on each Ethernet link that has no address. A link to which another
// program has given an address becomes an unmanaged port.
func bootstrapPorts(links kernel.Links, addresses []kernel.Address, defaults []kernel.Route, before map[string]config.Port) (ports []config.Port) {
	for _, link := range store.Sorted(links.ByName) {
		port := config.Port{Object: config.Object{ID: link.Name, Name: link.Name}, Interface: link.Name, Management: true}
		// A SLAAC address does not count: the kernel configures that address by itself, but learns no DNS server.
		addressed := slices.ContainsFunc(addresses, func(a kernel.Address) bool {
			return a.Link == link.Name && a.Prefix.Addr().IsGlobalUnicast() && !a.FromSLAAC
		})
		hasDefaultRoute := slices.ContainsFunc(defaults, func(r kernel.Route) bool { return r.Link == link.Name })
		switch ethernet := link.IsEthernet(); {
		case madeByHoldfast(link) || link.MadeForContainer() || link.Master != 0:
			continue
		case ethernet && (!addressed || before[link.Name].DHCP):
			port.DHCP, port.DHCP6, port.SLAAC, port.WaitForAny = true, true, true, true
		case addressed && (ethernet || hasDefaultRoute):
			port.Unmanaged = true
		default:
			continue
		}
		ports = append(ports, port)
	}
	return ports
}
