package config

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/holdfast-edge/holdfast/internal/proto/eveapi"
)

// devices takes the physical devices that are to have VFs, and the accelerators.
func (t *eveTranslation) devices() {
	for i, io := range t.device.GetDeviceIoList() {
		if io.GetVflist().GetVfCount() > 0 || io.GetCbattr()["ext.class"] != "" {
			t.Config.Devices = append(t.Config.Devices, t.physicalDevice(i, io))
		}
	}
}

func (t *eveTranslation) physicalDevice(index int, io *eveapi.PhysicalIO) Device {
	before := len(t.Problems)
	o, s := t.open(KindDevice, index, ioLabel(io), ioLabel(io), io)
	d, attributes := Device{Object: o}, io.GetCbattr()
	if parseField(s, "PciLong", ioAddresses(io)["pcilong"], &d.PCI, parsePCI); ioAddresses(io)["pcilong"] == "" {
		s.fail("it needs PciLong among its phyaddrs")
	}
	if count := io.GetVflist().GetVfCount(); count > 0 {
		parseField(s, "vfCount", fmt.Sprint(count), &d.VFs, optional(parseNumber[uint16](0)))
	}
	for _, key := range slices.Sorted(maps.Keys(attributes)) {
		switch value := attributes[key]; key {
		case "ext.class":
			parseField(s, key, value, new(string), parseWord("fec"))
		case "ext.pf-driver":
			parseField(s, key, value, &d.Driver, parseDriver)
		case "ext.vf-driver":
			parseField(s, key, value, &d.VFDriver, parseDriver)
		case "ext.vf-count":
			parseField(s, key, value, &d.VFs, optional(parseNumber[uint16](0)))
		case "ext.pf-bb-config":
			parseField(s, key, value, &d.PFBBConfig, parseText)
		case "ext.pf-bb-config-text":
			parseField(s, key, value, &d.PFBBConfigText, parseQueueConfig)
		case "ext.pf-bb-fft-table":
			parseField(s, key, value, &d.PFBBFFTTable, parseText)
		case "ext.token-file":
			parseField(s, key, value, &d.TokenFile, parseTokenFile)
		default:
			s.ignore("attribute %.80q", key)
		}
	}
	for _, data := range io.GetVflist().GetData() {
		var vf VF
		s := s.in(data)
		s.failUnknown()
		numberField(s, "index", data.GetIndex(), &vf.Index, 0)
		parseField(s, "mac", data.GetMac(), &vf.MAC, parseMAC)
		parseField(s, "vlanId", fmt.Sprint(data.GetVlanId()), &vf.VLAN, optional(parseVLAN(0)))
		d.VF = append(d.VF, vf)
	}
	d.Invalid = t.invalidSince(before)
	return d
}

var vfName = regexp.MustCompile(`^(.+)vf(\d+)$`)

// claim reads an app's adapter if that is named as a VF, like eth1vf0.
func (s eveScope) claim(adapter *eveapi.Adapter) (c Claim, isVF bool) {
	parts := vfName.FindStringSubmatch(strings.TrimSpace(adapter.GetName()))
	if parts == nil || adapter.GetType() != eveapi.PhyIoType_PhyIoNetEthVF &&
		!slices.ContainsFunc(s.Config.Devices, func(d Device) bool { return d.ID == parts[1] }) {
		return c, false
	}
	c.Device = parts[1]
	parseField(s, "name", parts[2], &c.VF, parseNumber[uint16](0))
	parseField(s, "mac", adapter.GetEthVf().GetMac(), &c.MAC, parseMAC)
	if id := adapter.GetEthVf().GetVlanId(); id != 0 {
		parseField(s, "vlanId", fmt.Sprint(id), &c.VLAN, parseVLAN(1))
	}
	return c, true
}
