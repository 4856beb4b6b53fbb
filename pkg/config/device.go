package config

// Device is a PCI function that can have virtual functions: an SR-IOV NIC or an accelerator.
// What it does not name is left as it is.
type Device struct {
	Object
	PCI string `json:"pci"`
	// Driver and VFDriver may be [NoDriver].
	Driver   string  `json:"driver,omitempty"`
	VFs      *uint16 `json:"vfs,omitempty"`
	VFDriver string  `json:"vf_driver,omitempty"`
	// PFBBConfig is the path of the file with which pf_bb_config programs an accelerator.
	PFBBConfig string     `json:"pf_bb_config,omitempty"`
	Mode       SwitchMode `json:"mode,omitempty"`
	// VF is sorted by index.
	VF []VF `json:"vf,omitempty"`
}

// The drivers that holdfast knows more of than the name.
const (
	// NoDriver asks for a function that is bound to none.
	NoDriver = "none"
	VFIO     = "vfio-pci"
	UIO      = "igb_uio"
	PFStub   = "pci-pf-stub"
)

// SwitchMode is the mode of a NIC's embedded switch.
type SwitchMode string

// The modes.
const (
	Legacy    SwitchMode = "legacy"
	Switchdev SwitchMode = "switchdev"
)

// VF is the settings of one of a NIC's virtual functions.
type VF struct {
	Index uint16 `json:"index"`
	MAC   MAC    `json:"mac,omitzero"`
	// VLAN may be zero, for untagged.
	VLAN       *uint16 `json:"vlan,omitempty"`
	Trust      *bool   `json:"trust,omitempty"`
	SpoofCheck *bool   `json:"spoofchk,omitempty"`
}

// Claim gives an app one virtual function.
type Claim struct {
	// Device is the device's ID.
	Device string `json:"device"`
	VF     uint16 `json:"vf"`
	// MAC and VLAN, where set, go before the device's own for this function.
	MAC  MAC    `json:"mac,omitzero"`
	VLAN uint16 `json:"vlan,omitempty"`
}

// HasNetdev reports whether a driver, if it is for a NIC, gives the kernel a network interface.
func HasNetdev(driver string) bool {
	switch driver {
	case NoDriver, VFIO, UIO, PFStub, "pci-stub", "uio_pci_generic":
		return false
	}
	return true
}
