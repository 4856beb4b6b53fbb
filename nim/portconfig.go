package nim

import (
	"cmp"
	"errors"
	"slices"

	"github.com/holdfast-edge/holdfast/internal/model/site"
	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pubsub"
)

// The topics of the config to fall back on.
const (
	fallbackPorts                                 = store.FallbackPorts
	fallbackSwitches pubsub.Topic[config.Network] = "fallback-switches"
	fallbackProbe    pubsub.Topic[config.Probe]   = "fallback-probe"
	// fallbackGeneration has the generation of that config.
	fallbackGeneration pubsub.Topic[uint64] = "fallback-generation"
)

// portConfig is the part of a config that nim acts on.
type portConfig struct {
	ports []config.Port
	// switches has the switch networks that have ports, with only what concerns those.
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

// management returns the part of a config that the probe depends on: the management ports, the
// ports beneath them, and the switch networks on any of those.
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

// fallback is the config to return to. It has no generation if there is none.
type fallback struct {
	portConfig
	generation uint64
}

func loadFallback(state *pubsub.Publisher) (fallback, error) {
	ports, portsErr := fallbackPorts.Published(state)
	switches, switchesErr := fallbackSwitches.Published(state)
	probe, probeErr := fallbackProbe.Published(state)
	generation, generationErr := fallbackGeneration.Published(state)
	return fallback{portConfig{store.Sorted(ports), store.Sorted(switches), probe[store.Only]}, generation[store.Only]},
		errors.Join(portsErr, switchesErr, probeErr, generationErr)
}

func (f fallback) put(b *pubsub.Batch) {
	fallbackPorts.Replace(b, config.ByID(f.ports))
	fallbackSwitches.Replace(b, config.ByID(f.switches))
	fallbackProbe.Replace(b, store.Single(f.probe))
	fallbackGeneration.Replace(b, store.Single(f.generation))
}
