package config

import (
	"cmp"
	"fmt"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/holdfast-edge/holdfast/internal/lazyregexp"
)

// Device is a PCI function that can have virtual functions: an SR-IOV NIC or an accelerator.
// A setting that the config leaves out is not changed on the card.
type Device struct {
	Object
	PCI string `json:"pci"`
	// Driver and VFDriver may be [NoDriver].
	Driver   string  `json:"driver,omitempty"`
	VFs      *uint16 `json:"vfs,omitempty"`
	VFDriver string  `json:"vf_driver,omitempty"`
	// PFBBConfig is the path of the file with which pf_bb_config programs an accelerator.
	PFBBConfig string `json:"pf_bb_config,omitempty"`
	// PFBBConfigText is the content of pf_bb_config's file, given as an alternative to PFBBConfig.
	PFBBConfigText string `json:"pf_bb_config_text,omitempty"`
	// PFBBFFTTable is the path of the FFT window coefficients that the accelerator models VRB1 and VRB2 need.
	PFBBFFTTable string `json:"pf_bb_fft_table,omitempty"`
	// TokenFile is the path of a file with the VFIO VF token, to use in place of the node's own token.
	TokenFile string     `json:"token_file,omitempty"`
	Mode      SwitchMode `json:"mode,omitempty"`
	// Resource is the name under which the device's free VFs are offered to Kubernetes, such as "example.com/fec".
	Resource string `json:"resource,omitempty" feature:"resource"`
	// VF is sorted by index.
	VF []VF `json:"vf,omitempty"`
}

func (d *Device) keys(m *mapping) {
	if m.writing() {
		m.add("pci", scalar(d.PCI)).Style = yaml.DoubleQuotedStyle
	} else {
		valueKey(m, "pci", &d.PCI, parsePCI)
	}
	valueKey(m, "driver", &d.Driver, parseDriver)
	optionalKey(m, "vfs", &d.VFs, parseNumber[uint16](0))
	valueKey(m, "vf_driver", &d.VFDriver, parseDriver)
	valueKey(m, "pf_bb_config", &d.PFBBConfig, parseText)
	valueKey(m, "pf_bb_config_text", &d.PFBBConfigText, parseQueueConfig)
	valueKey(m, "pf_bb_fft_table", &d.PFBBFFTTable, parseText)
	valueKey(m, "token_file", &d.TokenFile, parseTokenFile)
	valueKey(m, "mode", &d.Mode, parseWord(Legacy, Switchdev))
	valueKey(m, "resource", &d.Resource, parseResource)
	itemsKey(m, "vf", oneLine, &d.VF, (*VF).keys)
}

// HasQueueConfig reports whether pf_bb_config is to program the device, from a file or from text.
func (d Device) HasQueueConfig() bool { return d.PFBBConfig != "" || d.PFBBConfigText != "" }

// DriverOfVF returns the driver that the config gives one VF: its own driver, or else the device's vf_driver.
func (d Device) DriverOfVF(index uint16) string {
	for _, vf := range d.VF {
		if vf.Index == index && vf.Driver != "" {
			return vf.Driver
		}
	}
	return d.VFDriver
}

// VFDrivers lists the drivers that the config gives any of the VFs. The list may have duplicates.
func (d Device) VFDrivers() (drivers []string) {
	if d.VFDriver != "" {
		drivers = append(drivers, d.VFDriver)
	}
	for _, vf := range d.VF {
		if vf.Driver != "" {
			drivers = append(drivers, vf.Driver)
		}
	}
	return drivers
}

// The drivers that holdfast treats specially.
const (
	// NoDriver asks for a PCI function to be bound to no driver.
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

// LinkState is what a NIC tells a VF about its link.
type LinkState string

// The link states. With LinkAuto, the VF's link follows the PF's.
const (
	LinkAuto    LinkState = "auto"
	LinkEnable  LinkState = "enable"
	LinkDisable LinkState = "disable"
)

// VF is the settings of one virtual function. All except Driver apply only to a NIC.
type VF struct {
	Index uint16 `json:"index"`
	// Driver overrides the device's VFDriver.
	Driver string `json:"driver,omitempty"`
	MAC    MAC    `json:"mac,omitzero"`
	// VLAN may be zero, for untagged.
	VLAN       *uint16 `json:"vlan,omitempty"`
	Trust      *bool   `json:"trust,omitempty"`
	SpoofCheck *bool   `json:"spoofchk,omitempty"`
	// QoS is the 802.1p priority in the VF's VLAN tag.
	QoS       *uint8    `json:"qos,omitempty"`
	MinTxRate Bitrate   `json:"min_tx_rate,omitempty"`
	MaxTxRate Bitrate   `json:"max_tx_rate,omitempty"`
	LinkState LinkState `json:"link_state,omitempty"`
	// MTU is that of the VF's network interface.
	MTU uint16 `json:"mtu,omitempty"`
}

func (vf *VF) keys(m *mapping) {
	m.require("index")
	alwaysKey(m, "index", &vf.Index, parseNumber[uint16](0))
	valueKey(m, "driver", &vf.Driver, parseDriver)
	valueKey(m, "mac", &vf.MAC, parseMAC)
	optionalKey(m, "vlan", &vf.VLAN, parseVLAN(0))
	optionalKey(m, "trust", &vf.Trust, parseBool)
	optionalKey(m, "spoofchk", &vf.SpoofCheck, parseBool)
	optionalKey(m, "qos", &vf.QoS, parseBetween[uint8](0, 7, "priority"))
	valueKey(m, "min_tx_rate", &vf.MinTxRate, parseBitrate)
	valueKey(m, "max_tx_rate", &vf.MaxTxRate, parseBitrate)
	valueKey(m, "link_state", &vf.LinkState, parseWord(LinkAuto, LinkEnable, LinkDisable))
	valueKey(m, "mtu", &vf.MTU, parseMTU)
}

// HasNICSettings reports whether the VF has any setting other than its driver.
func (vf VF) HasNICSettings() bool { return vf != VF{Index: vf.Index, Driver: vf.Driver} }

// Claim gives an app one virtual function.
type Claim struct {
	// Device is the device's ID.
	Device string `json:"device"`
	VF     uint16 `json:"vf"`
	// MAC and VLAN, where set, override the device's settings for this VF.
	MAC  MAC    `json:"mac,omitzero"`
	VLAN uint16 `json:"vlan,omitempty"`
}

func (c *Claim) keys(m *mapping, devices resolver) {
	m.require("device", "vf")
	referenceKey(m, "device", &c.Device, devices)
	alwaysKey(m, "vf", &c.VF, parseNumber[uint16](0))
	valueKey(m, "mac", &c.MAC, parseMAC)
	valueKey(m, "vlan", &c.VLAN, parseVLAN(1))
}

// HasNetdev reports whether a driver, if it is for a NIC, gives the kernel a network interface.
func HasNetdev(driver string) bool {
	switch driver {
	case NoDriver, UIO, PFStub, "pci-stub", "uio_pci_generic":
		return false
	}
	return !IsVFIO(driver)
}

// IsVFIO reports whether a driver is vfio-pci, or a vendor's variant of it such as mlx5_vfio_pci.
func IsVFIO(driver string) bool { return strings.HasSuffix(strings.ReplaceAll(driver, "_", "-"), VFIO) }

// driverName matches a valid driver name, which cannot lead out of a sysfs directory or be taken for an option of modprobe.
var driverName = lazyregexp.New(`^[a-zA-Z0-9][a-zA-Z0-9_-]*$`)

func isDriverName(text string) bool { return len(text) <= 64 && driverName().MatchString(text) }

// parseDriver returns the name of a driver. It also accepts the name of a known driver's module, such as vfio_pci for vfio-pci.
func parseDriver(text string) (string, error) {
	if !isDriverName(text) {
		return "", fmt.Errorf("%.80q is not the name of a driver, like vfio-pci", text)
	}
	known := map[string]string{"none": NoDriver, "vfio": VFIO, "vfio_pci": VFIO, "igb_uio": UIO, "pci_pf_stub": PFStub}
	return cmp.Or(known[strings.ReplaceAll(strings.ToLower(text), "-", "_")], text), nil
}

// resourceName matches the name of an extended resource of Kubernetes: a DNS name in lower case, a slash, and a name.
var resourceName = lazyregexp.New(`^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/[a-zA-Z0-9]([-\w.]*[a-zA-Z0-9])?$`)

// parseResource accepts the names that the kubelet accepts from a device plugin.
func parseResource(text string) (string, error) {
	// Kubernetes puts quotaPrefix before the name in a quota, and the domain must stay a valid DNS name with it.
	const quotaPrefix, longestDomain, longestName = "requests.", 253, 63
	switch domain, name, _ := strings.Cut(text, "/"); {
	case len(quotaPrefix+domain) > longestDomain || len(name) > longestName || !resourceName().MatchString(text):
		return "", fmt.Errorf("%.80q is not the name of a Kubernetes resource, like example.com/fec", text)
	case strings.HasSuffix(domain, "kubernetes.io") || strings.HasPrefix(domain, quotaPrefix):
		return "", fmt.Errorf("the name %.80q is reserved for Kubernetes; use a domain of your own", text)
	}
	return text, nil
}

// parseQueueConfig drops carriage returns, which pf_bb_config would take for part of a line.
func parseQueueConfig(text string) (string, error) {
	return strings.ReplaceAll(text, "\r\n", "\n"), nil
}

// parseTokenFile neither returns nor quotes a text that is not a path, as that text may be the token itself.
func parseTokenFile(text string) (string, error) {
	if !isAbsolutePath(text) {
		return "", errTokenFile
	}
	return text, nil
}
