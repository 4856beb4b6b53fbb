package devicemgr

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/kernel"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/status"
)

// The steps that change a virtual function.

// netdevPatience is for a driver that makes its interface in the background.
const netdevPatience = 10 * time.Second

// settings is a set of those that a NIC keeps for a VF.
type settings uint8

const (
	macSetting settings = 1 << iota
	vlanSetting
	trustSetting
	spoofCheckSetting
)

func (s settings) String() string {
	var names []string
	for bit, name := range []string{"mac", "vlan", "trust", "spoofchk"} {
		if s&(1<<bit) != 0 {
			names = append(names, name)
		}
	}
	return strings.Join(names, ", ")
}

func settingsWhere(mac, vlan, trust, spoofCheck bool) (set settings) {
	for bit, holds := range []bool{mac, vlan, trust, spoofCheck} {
		if holds {
			set |= 1 << bit
		}
	}
	return set
}

func namedSettings(vf config.VF) settings {
	return settingsWhere(vf.MAC != config.MAC{}, vf.VLAN != nil, vf.Trust != nil, vf.SpoofCheck != nil)
}

func valueOr[T any](named *T, usual T) T {
	if named == nil {
		return usual
	}
	return *named
}

func differingSettings(have status.VF, want config.VF) settings {
	return namedSettings(want) & settingsWhere(
		have.MAC != want.MAC, have.VLAN != valueOr(want.VLAN, 0), have.Trust != valueOr(want.Trust, false), have.SpoofCheck != valueOr(want.SpoofCheck, true))
}

// applySettings also gives those that the config no longer names their usual values.
func (s sight) applySettings(d *driver, vf status.VF) error {
	want := s.target.settingsOf(vf.Index)
	differing := differingSettings(vf, want)
	changing := differing | s.custody.Functions[vf.Index].Set&^namedSettings(want)
	if changing == 0 {
		return nil
	}
	pf := s.links.ByName[s.Interface]
	if pf == nil {
		return fmt.Errorf("the PF has no network interface through which to set %s", changing)
	}
	d.book.editVF(s.PCI, vf.Index, func(f *function) { f.Set |= differing })
	link := &netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: pf.Index}}
	for bit, set := range []func() error{
		func() error { return netlink.LinkSetVfHardwareAddr(link, vf.Index, want.MAC[:]) },
		func() error { return netlink.LinkSetVfVlan(link, vf.Index, int(valueOr(want.VLAN, 0))) },
		func() error { return netlink.LinkSetVfTrust(link, vf.Index, valueOr(want.Trust, false)) },
		func() error { return netlink.LinkSetVfSpoofchk(link, vf.Index, valueOr(want.SpoofCheck, true)) },
	} {
		if setting := settings(1 << bit); changing&setting != 0 {
			if err := set(); err != nil {
				return fmt.Errorf("driver %s does not set %s: %w", s.Driver, setting, err)
			}
		}
	}
	d.book.editVF(s.PCI, vf.Index, func(f *function) { f.Set &= namedSettings(want) })
	return nil
}

// renew takes a VF through being unbound. That ends its interface wherever it is, with all that
// its last holder has done to it, before it gets the next one's settings.
func (s sight) renew(ctx context.Context, d *driver, vf status.VF) error {
	f, driver := d.root.Function(vf.PCI), cmp.Or(s.driverOf(vf), driverName(vf.Driver))
	chosen := s.target.VFDriver != ""
	d.book.editVF(s.PCI, vf.Index, func(f *function) { f.Rebind, f.Bound = cmp.Or(vf.Driver, f.Rebind), f.Bound || chosen })
	if err := rebind(f, driver, !chosen, func() error { return s.applySettings(d, vf) }); err != nil {
		return err
	}
	d.book.editVF(s.PCI, vf.Index, func(f *function) { f.Rebind, f.Holder, f.Bound = "", "", chosen })
	if vf.Driver = f.Driver(); vf.Driver == "" && driver == ownChoice && !s.target.leaving {
		return errors.New("the kernel has no driver for it; load one, or name one in vf_driver")
	}
	for deadline := time.Now().Add(netdevPatience); s.hasNetdev(vf) && len(f.Interfaces()) == 0 && f.Driver() == vf.Driver; time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) || ctx.Err() != nil {
			return fmt.Errorf("driver %s has made no network interface within %v", vf.Driver, netdevPatience)
		}
	}
	return nil
}

// handOver is one request, so a kill leaves the interface either here or there and up.
func (d *driver) handOver(link *kernel.Link, h holder) error {
	namespace, err := kernel.OpenNamespace(h.namespace)
	if err != nil {
		return err
	}
	defer namespace.Close()
	if err = d.host.MoveLink(link.Index, int(namespace.Fd()), h.link); errors.Is(err, unix.EEXIST) {
		return fmt.Errorf("%s already has an interface %s", h.namespace, h.link)
	}
	return err
}
