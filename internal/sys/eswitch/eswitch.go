// Package eswitch reads and sets the mode of a NIC's embedded switch.
//
// The kernel offers the mode only through devlink. The simulated sysfs of the tests has the mode in a file of the PF.
package eswitch

import (
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/internal/sys/sysfs"
	"github.com/holdfast-edge/holdfast/pkg/config"
)

const simulatedFile = "eswitch_mode"

// NeedsZeroVFs reports whether a driver refuses any change of mode while it has VFs.
// Other drivers require at most that the VFs are unbound.
func NeedsZeroVFs(driver string) bool { return driver == "ice" }

// Mode returns a card's mode, or "" for a card that devlink does not know.
func Mode(root sysfs.Root, pci string) config.SwitchMode {
	if !root.Real() {
		return config.SwitchMode(root.Function(pci).Attribute(simulatedFile))
	}
	switch switchdev, err := kernel.Switchdev(pci); {
	case err != nil:
		return ""
	case switchdev:
		return config.Switchdev
	}
	return config.Legacy
}

// SetMode sets a card's mode. It fails if the driver refuses.
func SetMode(root sysfs.Root, pci string, mode config.SwitchMode) error {
	if !root.Real() {
		return root.Function(pci).SetAttribute(simulatedFile, string(mode))
	}
	return kernel.SetSwitchdev(pci, mode == config.Switchdev)
}
