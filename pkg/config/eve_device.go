package config

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/holdfast-edge/holdfast/internal/lazyregexp"
	"github.com/holdfast-edge/holdfast/internal/proto/eveapi"
)

func (t *eveTranslation) physicalDevice(index int, io *eveapi.PhysicalIO) Device {
	o, s := t.beginObject(KindDevice, index, ioLabel(io), ioLabel(io), io)
	d, attributes := Device{Object: o}, io.GetCbattr()
	if parseField(s, "PciLong", ioAddresses(io)["pcilong"], &d.PCI, parsePCI); ioAddresses(io)["pcilong"] == "" {
		s.fail("it needs PciLong among its phyaddrs")
	}
	numberField(s, "vfCount", io.GetVflist().GetVfCount(), &d.VFs, optional(parseNumber[uint16](0)))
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
		case "ext.resource":
			parseField(s, key, value, &d.Resource, parseResource)
		default:
			s.ignore("attribute %.80q", key)
		}
	}
	for _, data := range io.GetVflist().GetData() {
		var vf VF
		s := s.in(data)
		s.failUnknown()
		numberField(s, "index", data.GetIndex(), &vf.Index, parseNumber[uint16](0))
		parseField(s, "mac", data.GetMac(), &vf.MAC, parseMAC)
		parseField(s, "vlanId", fmt.Sprint(data.GetVlanId()), &vf.VLAN, optional(parseVLAN(0)))
		d.VF = append(d.VF, vf)
	}
	d.Invalid = s.firstReason()
	return d
}

var vfName = lazyregexp.New(`^(.+)vf(\d+)$`)

// claim translates an app's adapter if its name is that of a VF, like eth1vf0.
func (s eveScope) claim(adapter *eveapi.Adapter) (c Claim, isVF bool) {
	parts := vfName().FindStringSubmatch(strings.TrimSpace(adapter.GetName()))
	if parts == nil || adapter.GetType() != eveapi.PhyIoType_PhyIoNetEthVF &&
		!slices.ContainsFunc(s.Config.Devices, func(d Device) bool { return d.ID == parts[1] }) {
		return c, false
	}
	c.Device = parts[1]
	parseField(s, "name", parts[2], &c.VF, parseNumber[uint16](0))
	parseField(s, "mac", adapter.GetEthVf().GetMac(), &c.MAC, parseMAC)
	numberField(s, "vlanId", adapter.GetEthVf().GetVlanId(), &c.VLAN, parseVLAN(1))
	return c, true
}
