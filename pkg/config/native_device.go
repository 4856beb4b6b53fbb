package config

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// driverName cannot leave a directory of sysfs, or be taken for an option.
var driverName = regexp.MustCompile(`^[a-zA-Z0-9][a-zA-Z0-9_-]*$`)

func isDriverName(text string) bool { return len(text) <= 64 && driverName.MatchString(text) }

// parseDriver takes a module's name for its driver's, where those differ.
func parseDriver(text string) (string, error) {
	if !isDriverName(text) {
		return "", fmt.Errorf("%.80q is not the name of a driver, like vfio-pci", text)
	}
	known := map[string]string{"none": NoDriver, "vfio": VFIO, "vfio_pci": VFIO, "igb_uio": UIO, "pci_pf_stub": PFStub}
	return cmp.Or(known[strings.ReplaceAll(strings.ToLower(text), "-", "_")], text), nil
}

// optional turns a parser into one for a value that may be absent, and whose zero means something.
func optional[T any](parse func(string) (T, error)) func(string) (*T, error) {
	return func(text string) (*T, error) {
		value, err := parse(text)
		return &value, err
	}
}

func (r *reading) readDevice(node *yaml.Node) Device {
	var d Device
	m, finish := r.openObject(KindDevice, node, &d.Object)
	readValue(m, "pci", &d.PCI, parsePCI)
	readValue(m, "driver", &d.Driver, parseDriver)
	readValue(m, "vfs", &d.VFs, optional(parseNumber[uint16](0)))
	readValue(m, "vf_driver", &d.VFDriver, parseDriver)
	readValue(m, "pf_bb_config", &d.PFBBConfig, parseText)
	readValue(m, "mode", &d.Mode, parseWord(Legacy, Switchdev))
	d.VF = readMappings(m, "vf", func(m *mapping) (vf VF) {
		m.require("index")
		readValue(m, "index", &vf.Index, parseNumber[uint16](0))
		readValue(m, "mac", &vf.MAC, parseMAC)
		readValue(m, "vlan", &vf.VLAN, optional(parseVLAN(0)))
		readValue(m, "trust", &vf.Trust, optional(parseBool))
		readValue(m, "spoofchk", &vf.SpoofCheck, optional(parseBool))
		return vf
	})
	d.Invalid = finish()
	return d
}

func readClaim(m *mapping, parseDevice func(string) (string, error)) (c Claim) {
	m.require("device", "vf")
	readValue(m, "device", &c.Device, parseDevice)
	readValue(m, "vf", &c.VF, parseNumber[uint16](0))
	readValue(m, "mac", &c.MAC, parseMAC)
	readValue(m, "vlan", &c.VLAN, parseVLAN(1))
	return c
}

func sortVFs(vfs []VF) {
	slices.SortStableFunc(vfs, func(a, b VF) int { return cmp.Compare(a.Index, b.Index) })
}
