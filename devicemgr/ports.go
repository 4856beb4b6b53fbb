package devicemgr

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/status"
	"github.com/holdfast-edge/holdfast/pubsub"
)

// This file finds the port that uses a PCI function.

// portReader follows nim's store, because the ports may be running on the fallback config, or be about to.
type portReader struct {
	view     *store.ConfigView
	fallback *pubsub.Table[config.Port]
}

func newPortReader(dirs store.Dirs) portReader {
	view := store.NewAppLessView(dirs.SharedState(store.Nim))
	return portReader{view, store.FallbackPorts.Table(view.Subscriber)}
}

// knownPorts has the ports of each config that is in force, or that nim could fall back on.
type knownPorts [][]config.Port

func (r portReader) read(accepted []config.Port) (knownPorts, error) {
	state := r.view.Update()
	err := state.Err()
	if err == nil && state.Availability == pubsub.Unreadable {
		// nim may still run ports that only its damaged store names.
		err = fmt.Errorf("nim's stored ports are unreadable: %w", errors.Join(state.Damage...))
	}
	return knownPorts{accepted, r.view.Config().Ports, store.Sorted(r.fallback.Items())}, err
}

// using returns the name of the port that uses a function with these interfaces, directly or through a bond or VLAN, or "".
func (known knownPorts) using(s cardState, pci string, interfaces []string, onlyManagement bool) string {
	usesFunction := func(p config.Port) bool {
		return p.PCI == pci || slices.ContainsFunc(interfaces, func(name string) bool {
			return name != "" && p.Interface == name || s.links.ByName[name] != nil && p.MAC != config.MAC{} && s.links.ByName[name].PermanentMAC == p.MAC
		})
	}
	for _, ports := range known {
		for _, port := range ports {
			if (port.Management || !onlyManagement) && dependsOn(config.Config{Ports: ports}, port, usesFunction, len(ports)) {
				return cmp.Or(port.Name, port.ID)
			}
		}
	}
	return ""
}

func dependsOn(c config.Config, port config.Port, matches func(config.Port) bool, depth int) bool {
	return matches(port) || depth > 0 && slices.ContainsFunc(c.Beneath(port), func(lower config.Port) bool { return dependsOn(c, lower, matches, depth-1) })
}

// portOn is [knownPorts.using] for a step, which reads the function's interfaces and nim's store anew.
func (d *driver) portOn(s cardState, f status.Function, onlyManagement bool) (name string, err error) {
	interfaces, err := d.root.Function(f.PCI).ReadInterfaces()
	ports, portsErr := newPortReader(d.dirs).read(*d.ports.Load())
	if err = cmp.Or(err, portsErr); err != nil {
		return "", fmt.Errorf("cannot tell whether %s carries a port: %w", f.PCI, err)
	}
	return ports.using(s, f.PCI, interfaces, onlyManagement), nil
}
