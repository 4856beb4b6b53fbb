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

// parseQueueConfig drops carriage returns, which pf_bb_config would take for part of a line.
func parseQueueConfig(text string) (string, error) {
	return strings.ReplaceAll(text, "\r\n", "\n"), nil
}

// parseTokenFile neither keeps nor quotes what is no path, as that may be the token itself.
func parseTokenFile(text string) (string, error) {
	if !isNodePath(text) {
		return "", errTokenFile
	}
	return text, nil
}

func parseQoS(text string) (uint8, error) {
	priority, err := parseNumber[uint8](0)(text)
	if err != nil || priority > maxQoS {
		return 0, fmt.Errorf("%.80q is not a priority from 0 to %d", text, maxQoS)
	}
	return priority, nil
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
	readValue(m, "pf_bb_config_text", &d.PFBBConfigText, parseQueueConfig)
	readValue(m, "pf_bb_fft_table", &d.PFBBFFTTable, parseText)
	readValue(m, "token_file", &d.TokenFile, parseTokenFile)
	readValue(m, "mode", &d.Mode, parseWord(Legacy, Switchdev))
	d.VF = readMappings(m, "vf", func(m *mapping) (vf VF) {
		m.require("index")
		readValue(m, "index", &vf.Index, parseNumber[uint16](0))
		readValue(m, "driver", &vf.Driver, parseDriver)
		readValue(m, "mac", &vf.MAC, parseMAC)
		readValue(m, "vlan", &vf.VLAN, optional(parseVLAN(0)))
		readValue(m, "trust", &vf.Trust, optional(parseBool))
		readValue(m, "spoofchk", &vf.SpoofCheck, optional(parseBool))
		readValue(m, "qos", &vf.QoS, optional(parseQoS))
		readValue(m, "min_tx_rate", &vf.MinTxRate, parseBitrate)
		readValue(m, "max_tx_rate", &vf.MaxTxRate, parseBitrate)
		readValue(m, "link_state", &vf.LinkState, parseWord(LinkAuto, LinkEnable, LinkDisable))
		readValue(m, "mtu", &vf.MTU, parseNumber[uint16](minMTU))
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
