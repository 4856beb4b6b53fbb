package devicemgr

import (
	"cmp"
	"fmt"

	"github.com/holdfast-edge/holdfast/internal/model/reserved"
	"github.com/holdfast-edge/holdfast/internal/model/site"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/reconcile"
)

// target is the wanted state of one card.
type target struct {
	config.Device
	// assignments is keyed by VF index.
	assignments map[int]assignment
	// restoring is true of a card that has left the config, and is being restored to its original state.
	restoring bool
}

// assignment is an app's claim to one VF.
type assignment struct {
	config.Claim
	app string
	// namespace is the path of the app's network namespace, or empty for a VM. link is the name for the VF's interface there.
	namespace, link string
	// ready is true once that namespace exists. It is part of the target, so that moving the VF in does not count as a repair.
	ready bool
}

// targets returns the target of each device in a config, by PCI address.
func targets(c config.Config, namespaceDir string, namespaceExists func(path string) bool) map[string]target {
	byAddress, devices := map[string]target{}, config.ByID(c.Devices)
	for _, d := range c.Devices {
		byAddress[d.PCI] = target{Device: d, assignments: map[int]assignment{}}
	}
	for _, app := range c.Apps {
		for i, claim := range app.Devices {
			a := assignment{Claim: claim, app: app.ID, link: fmt.Sprint("vf", i)}
			if app.Attach == config.AttachNetns {
				a.namespace = cmp.Or(app.Netns, reserved.NamespacePath(namespaceDir, app.ID))
				a.ready = namespaceExists(a.namespace)
			}
			if d, exists := devices[claim.Device]; exists && !app.Inactive {
				byAddress[d.PCI].assignments[int(claim.VF)] = a
			}
		}
	}
	return byAddress
}

// originalTarget returns the target that undoes every recorded change.
func (c cardRecord) originalTarget(pci string) target {
	t := target{Device: config.Device{Object: config.Object{ID: c.ID, Name: c.Name}, PCI: pci, Driver: c.Driver}, restoring: true}
	if c.VFs != nil {
		t.VFs = new(uint16(*c.VFs))
	}
	if c.WasSwitchdev {
		t.Mode = config.Switchdev
	} else if c.Switchdev {
		t.Mode = config.Legacy
	}
	return t
}

// settingsOf returns what the config names for one VF. The app's MAC and VLAN override the device's.
func (t target) settingsOf(index int) config.VF {
	return site.VFSettings(t.Device, uint16(index), t.assignments[index].Claim)
}

// card is the reconciler's item. A card is one item, as its steps must come one after another.
// A wanted card has only its target. An observed card also has the steps that it still needs.
type card struct {
	target
	steps []step
}

func (c card) Name() string          { return c.PCI }
func (c card) Owner() string         { return c.PCI }
func (card) Needs() []reconcile.Need { return nil }
