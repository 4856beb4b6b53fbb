package devicemgr

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/vishvananda/netlink"

	"github.com/holdfast-edge/holdfast/devicemgr/internal/inventory"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/status"
)

// This file has the settings that a NIC keeps for each VF, and that are changed through its PF.

// settings is a bit set of VF settings. It is stored, and earlier releases read it as a byte, so no further bit can be added.
type settings uint8

const (
	macSetting settings = 1 << iota
	vlanSetting
	trustSetting
	spoofCheckSetting
	qosSetting
	minRateSetting
	maxRateSetting
	linkStateSetting

	allSettings = ^settings(0)
)

func (s settings) String() string {
	var names []string
	for bit, name := range []string{"mac", "vlan", "trust", "spoofchk", "qos", "min_tx_rate", "max_tx_rate", "link_state"} {
		if s&(1<<bit) != 0 {
			names = append(names, name)
		}
	}
	return strings.Join(names, ", ")
}

// settingsPlan is what to do to the settings of one VF.
type settingsPlan struct {
	// next has the values that the VF is to have.
	next status.VF
	// named has the settings that the config names. changing has those in which next differs from the VF's present values.
	named, changing settings
}

// planSettings gives a VF the settings that the config names. A setting that devicemgr has changed and the config
// no longer names returns to its default. The other settings are left as they are.
func planSettings(have status.VF, want config.VF, record vfRecord) settingsPlan {
	p := settingsPlan{next: have}
	if want.LinkState == config.LinkAuto {
		p.named, want.LinkState = linkStateSetting, ""
	}
	planSetting(&p, record, macSetting, &p.next.MAC, unlessZero(want.MAC), config.MAC{})
	planSetting(&p, record, vlanSetting, &p.next.VLAN, want.VLAN, 0)
	planSetting(&p, record, trustSetting, &p.next.Trust, want.Trust, false)
	planSetting(&p, record, spoofCheckSetting, &p.next.SpoofCheck, want.SpoofCheck, !record.SpoofCheckWasOff)
	planSetting(&p, record, qosSetting, &p.next.QoS, want.QoS, 0)
	planSetting(&p, record, minRateSetting, &p.next.MinTxRate, unlessZero(want.MinTxRate), 0)
	planSetting(&p, record, maxRateSetting, &p.next.MaxTxRate, unlessZero(want.MaxTxRate), 0)
	planSetting(&p, record, linkStateSetting, &p.next.LinkState, unlessZero(want.LinkState), "")
	return p
}

func planSetting[T comparable](p *settingsPlan, record vfRecord, which settings, value, named *T, initial T) {
	if named != nil {
		p.named |= which
	}
	if next := valueOr(named, initial); (p.named|record.Set)&which != 0 && next != *value {
		p.changing, *value = p.changing|which, next
	}
}

func unlessZero[T comparable](value T) *T {
	if value == *new(T) {
		return nil
	}
	return &value
}

func valueOr[T any](named *T, fallback T) T {
	if named == nil {
		return fallback
	}
	return *named
}

func (s cardState) planSettings(vf status.VF) settingsPlan {
	return planSettings(vf, s.target.settingsOf(vf.Index), s.record.Functions[vf.Index])
}

// applySettings carries out the plan for some of a VF's settings. If the driver refuses one, the others are still set.
func (s cardState) applySettings(d *driver, vf status.VF, only settings) error {
	plan, record := s.planSettings(vf), s.record.Functions[vf.Index]
	changing, pf := plan.changing&only, s.links.ByName[s.Interface]
	if changing != 0 && pf == nil {
		return fmt.Errorf("the PF has no network interface through which to set %s", changing)
	}
	d.records.editVF(s.PCI, vf.Index, func(f *vfRecord) {
		if f.Set |= changing; changing&^record.Set&spoofCheckSetting != 0 {
			f.SpoofCheckWasOff = !vf.SpoofCheck
		}
	})
	var refused settings
	var failure error
	for _, request := range requestsFor(plan.next) {
		if which := changing & request.sets; which != 0 {
			if err := request.send(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: pf.Index}}); err != nil {
				refused, failure = refused|which, cmp.Or(failure, fmt.Errorf("driver %s does not set %s: %w", s.Driver, which, err))
			}
		}
	}
	d.records.editVF(s.PCI, vf.Index, func(f *vfRecord) { f.Set &= plan.named | refused | ^only })
	// igb and ixgbe measure a rate against the speed of the link, which comes up seconds after a boot.
	if refused != 0 && refused&^(minRateSetting|maxRateSetting) == 0 && !pf.Running {
		return waitError{errors.New("the driver takes a rate only once " + pf.Name + " has a carrier")}
	}
	return failure
}

// settingsRequest is one netlink request to a PF.
type settingsRequest struct {
	sets settings
	send func(pf netlink.Link) error
}

func requestsFor(vf status.VF) []settingsRequest {
	return []settingsRequest{
		{macSetting, func(pf netlink.Link) error { return netlink.LinkSetVfHardwareAddr(pf, vf.Index, vf.MAC[:]) }},
		{vlanSetting | qosSetting, func(pf netlink.Link) error { return netlink.LinkSetVfVlanQos(pf, vf.Index, int(vf.VLAN), int(vf.QoS)) }},
		{trustSetting, func(pf netlink.Link) error { return netlink.LinkSetVfTrust(pf, vf.Index, vf.Trust) }},
		{spoofCheckSetting, func(pf netlink.Link) error { return netlink.LinkSetVfSpoofchk(pf, vf.Index, vf.SpoofCheck) }},
		{minRateSetting | maxRateSetting, func(pf netlink.Link) error {
			return netlink.LinkSetVfRate(pf, vf.Index, int(vf.MinTxRate/config.Mbit), int(vf.MaxTxRate/config.Mbit))
		}},
		{linkStateSetting, func(pf netlink.Link) error {
			return netlink.LinkSetVfState(pf, vf.Index, uint32(slices.Index(inventory.LinkStates, vf.LinkState)))
		}},
	}
}
