package explain

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"

	"github.com/holdfast-edge/holdfast/internal/model/site"
	"github.com/holdfast-edge/holdfast/internal/sys/eswitch"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/status"
)

// DestroyedVF is a virtual function that would be destroyed.
type DestroyedVF struct {
	// Device and App are names. App is empty if no app holds the VF.
	Device string `json:"device"`
	VF     int    `json:"vf"`
	PCI    string `json:"pci"`
	App    string `json:"app,omitempty"`
	// Holder is who has the VF now, as in the device's status.
	Holder status.Holder `json:"holder,omitzero"`
	Reason string        `json:"reason"`
}

func destroyedVFs(running, next config.Config, cards []status.Device) []DestroyedVF {
	list := []DestroyedVF{}
	pciOf := func(d config.Device) string { return d.PCI }
	before, after := indexBy(running.Devices, pciOf), indexBy(next.Devices, pciOf)
	for _, card := range cards {
		was, existed := before[card.PCI]
		now, stays := after[card.PCI]
		if !stays {
			now = config.Device{Driver: card.AsFound.Driver, VFs: card.AsFound.NumVFs, Mode: card.AsFound.Mode}
		}
		var reason string
		switch {
		case now.Driver != "" && now.Driver != cmp.Or(card.Driver, config.NoDriver):
			reason = "the PF gets another driver"
		case now.VFs != nil && int(*now.VFs) != card.NumVFs:
			reason = fmt.Sprintf("the count goes from %d to %d, which the kernel does only through 0", card.NumVFs, *now.VFs)
		case now.Mode != "" && now.Mode != cmp.Or(card.Mode, config.Legacy) && eswitch.NeedsZeroVFs(card.Driver):
			reason = fmt.Sprintf("driver %s changes its mode only without VFs", card.Driver)
		default:
			continue
		}
		if existed && !stays {
			reason = "the device is removed"
		}
		for _, vf := range card.VFs {
			d := DestroyedVF{Device: cmp.Or(was.Name, now.Name), VF: vf.Index, PCI: vf.PCI, Holder: vf.Holder, Reason: reason}
			for _, app := range running.Apps {
				if !app.Inactive && slices.ContainsFunc(app.Devices, func(c config.Claim) bool { return c.Device == was.ID && int(c.VF) == vf.Index }) {
					d.App = app.Name
				}
			}
			list = append(list, d)
		}
	}
	return list
}

// settingsOf returns a claim's device, and those settings of its VF that interrupt traffic when they change.
func (s plannedSite) settingsOf(c config.Claim) (config.Device, config.VF) {
	d := config.ByID(s.Devices)[c.Device]
	vf := site.VFSettings(d, c.VF, c)
	return d, config.VF{Driver: d.DriverOfVF(c.VF), MAC: vf.MAC, VLAN: vf.VLAN, MTU: vf.MTU, LinkState: vf.LinkState}
}

func sameQueues(a, b config.Device) bool {
	return a.PFBBConfig == b.PFBBConfig && a.PFBBConfigText == b.PFBBConfigText && a.PFBBFFTTable == b.PFBBFFTTable && a.TokenFile == b.TokenFile
}

func claimDisruption(before, after plannedSite, app, next *site.App, destroyed []DestroyedVF) string {
	for i, claim := range app.Devices {
		was, old := before.settingsOf(claim)
		subject := fmt.Sprintf("VF %d of device %q", claim.VF, was.Name)
		switch {
		case app.Inactive:
		case next == nil || next.Inactive || next.Netns != app.Netns || i >= len(next.Devices) || next.Devices[i].VF != claim.VF:
			return "it loses " + subject
		case slices.ContainsFunc(destroyed, func(d DestroyedVF) bool { return d.Device == was.Name && d.VF == int(claim.VF) }):
			return subject + " is destroyed"
		default:
			if now, settings := after.settingsOf(next.Devices[i]); now.PCI != was.PCI || now.Mode != was.Mode ||
				!sameQueues(was, now) || !reflect.DeepEqual(old, settings) {
				return subject + " is set up anew"
			}
		}
	}
	return ""
}
