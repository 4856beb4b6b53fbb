package site

import (
	"cmp"

	"github.com/holdfast-edge/holdfast/pkg/config"
)

// VFSettings returns what the config sets for one virtual function. The settings of the app that
// uses it, which are zero if none does, override the device's.
func VFSettings(d config.Device, index uint16, app config.Claim) (vf config.VF) {
	for _, listed := range d.VF {
		if listed.Index == index {
			vf = listed
		}
	}
	if vf.MAC = cmp.Or(app.MAC, vf.MAC); app.VLAN != 0 {
		vf.VLAN = &app.VLAN
	}
	return vf
}
