package nim

import (
	"cmp"
	"errors"
	"slices"

	"github.com/holdfast-edge/holdfast/internal/model/site"
	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pubsub"
)

// These topics and [store.FallbackPorts] hold the config to fall back on.
const (
	fallbackSwitches   pubsub.Topic[config.Network] = "fallback-switches"
	fallbackProbe      pubsub.Topic[config.Probe]   = "fallback-probe"
	fallbackGeneration pubsub.Topic[uint64]         = "fallback-generation"
)

// portConfig is the part of a config that nim acts on.
type portConfig struct {
	ports []config.Port
	// switches has the switch networks that have ports, reduced to the fields that affect the ports.
	switches []config.Network
	probe    config.Probe
}

func portConfigOf(c config.Config) portConfig {
	p, bridges := portConfig{ports: c.Ports, probe: c.Probe}, map[string]config.Network{}
	for _, n := range c.Networks {
		if n.Type != config.Switch || n.Port == "" || n.Inactive {
			continue
		}
		id := site.PortBridgeID(c, n)
		b := bridges[id]
		if b.ID, b.Port = id, cmp.Or(b.Port, n.Port); n.Backend != config.OVS {
			b.VLAN = n.VLAN
		}
		b.AccessPorts, b.BPDUGuard, b.ForwardLLDP = append(b.AccessPorts, n.AccessPorts...), append(b.BPDUGuard, n.BPDUGuard...), b.ForwardLLDP || n.ForwardLLDP
		bridges[id] = b
	}
	p.switches = store.Sorted(bridges)
	return p
}

// samePorts reports whether two configs ask the same of the kernel, whatever their probes.
func (p portConfig) samePorts(o portConfig) bool {
	return store.SameConfig(config.Config{Ports: p.ports, Networks: p.switches}, config.Config{Ports: o.ports, Networks: o.switches})
}

// management returns the part of a config that the probe depends on: the management ports, their
// bond members and VLAN parents, and the switch networks on any of those.
func (p portConfig) management() (part portConfig) {
	all, needed := config.Config{Ports: p.ports}, map[string]bool{}
	var need func(config.Port)
	need = func(port config.Port) {
		needed[port.ID] = true
		for _, lower := range all.Beneath(port) {
			need(lower)
		}
	}
	for _, port := range p.ports {
		if port.Management {
			need(port)
		}
	}
	part.ports = slices.DeleteFunc(slices.Clone(p.ports), func(port config.Port) bool { return !needed[port.ID] })
	part.switches = slices.DeleteFunc(slices.Clone(p.switches), func(n config.Network) bool {
		return len(config.Config{Ports: part.ports}.SelectPorts(n.Port)) == 0
	})
	return part
}

// fallback is the config to return to. Its generation is zero if there is no fallback.
type fallback struct {
	portConfig
	generation uint64
}

func loadFallback(state *pubsub.Publisher) (fallback, error) {
	ports, portsErr := store.FallbackPorts.Published(state)
	switches, switchesErr := fallbackSwitches.Published(state)
	probe, probeErr := fallbackProbe.Published(state)
	generation, generationErr := fallbackGeneration.Published(state)
	return fallback{portConfig{store.Sorted(ports), store.Sorted(switches), probe[store.Only]}, generation[store.Only]},
		errors.Join(portsErr, switchesErr, probeErr, generationErr)
}

func (f fallback) put(b *pubsub.Batch) {
	store.FallbackPorts.Replace(b, config.ByID(f.ports))
	fallbackSwitches.Replace(b, config.ByID(f.switches))
	fallbackProbe.Replace(b, store.Single(f.probe))
	fallbackGeneration.Replace(b, store.Single(f.generation))
}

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
	// A node in a container has only veths. On any other node, veths belong to containers.
	hasCards := slices.ContainsFunc(links, func(l *kernel.Link) bool { return l.IsEthernet() && l.Kind != "veth" })
	for _, link := range links {
		requested, named := configured[link.Name]
		othersAddress := slices.ContainsFunc(now.addresses, func(a kernel.Address) bool {
			return a.Link == link.Name && a.Prefix.Addr().IsGlobalUnicast() && !a.FromSLAAC && !ours(a)
		})
		switch {
		case requested.Unmanaged || !link.IsEthernet() || link.MadeByZedrouter() || link.MadeByNim() || link.MadeForContainer():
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
