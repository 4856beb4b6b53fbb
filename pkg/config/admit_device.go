package config

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"path"
	"slices"
	"strings"
	"unicode"
)

var errTokenFile = errors.New("it takes the absolute path of a file on the node, and never the token itself")

// vfKey identifies a virtual function of a device, by its index or by the MAC that an app gives it.
type vfKey struct {
	device string
	index  uint16
	mac    MAC
}

func (f *checker) checkDevice(d Device) {
	f.checkObject(d.Object)
	if pci, err := parsePCI(d.PCI); err != nil || pci != d.PCI {
		f.add("pci", "it needs pci, an address like 0000:3b:00.0")
	}
	for _, driver := range []string{d.Driver, d.VFDriver} {
		if driver != "" && !isDriverName(driver) {
			f.add("driver", "%.80q is not the name of a driver", driver)
		}
	}
	f.checkDrivers(d)
	f.checkQueueConfig(d)
	f.checkResource(d)
	if !HasNetdev(d.Driver) {
		f.refuseKeys("is set through a NIC's own driver, not through "+d.Driver, map[string]bool{"mode": d.Mode != "", "vf": slices.ContainsFunc(d.VF, VF.HasNICSettings)})
	}
	for i, vf := range d.VF {
		earlier := slices.IndexFunc(d.VF[:i], func(o VF) bool { return o.Index == vf.Index || o.MAC == vf.MAC && vf.MAC != MAC{} })
		switch field := fmt.Sprint("vf.", i); {
		case !d.hasVF(vf.Index):
			f.add(field, "%s", d.missingVFCause(vf.Index))
		case vf.MAC[0]&1 != 0:
			f.add(field, "%s is a multicast address; the first byte must be even", vf.MAC)
		case earlier >= 0:
			f.conflict(field, f.at.item("vf", earlier), "VF %d has the index or the mac of an earlier one", vf.Index)
		case vfFault(vf, d) != "":
			f.add(field, "VF %d: %s", vf.Index, vfFault(vf, d))
		}
	}
}

func (f *checker) checkResource(d Device) {
	if d.Resource == "" {
		return
	}
	if _, err := parseResource(d.Resource); err != nil {
		f.addError("resource", err)
	} else if !d.hasVF(0) {
		f.add("resource", "resource needs vfs: 1 or more")
	}
}

func isAbsolutePath(text string) bool {
	return path.IsAbs(text) && !strings.ContainsFunc(text, unicode.IsControl)
}

func (f *checker) checkQueueConfig(d Device) {
	key := "pf_bb_config"
	if d.PFBBConfigText != "" {
		key = "pf_bb_config_text"
	}
	switch {
	case d.PFBBConfig != "" && d.PFBBConfigText != "":
		f.add(key, "pf_bb_config_text takes the place of pf_bb_config; remove one of them")
	case d.PFBBConfig != "" && !isAbsolutePath(d.PFBBConfig):
		f.add(key, "pf_bb_config %.80q is not the absolute path of a file on the node", d.PFBBConfig)
	case strings.ContainsFunc(d.PFBBConfigText, func(r rune) bool { return unicode.IsControl(r) && r != '\n' && r != '\t' }):
		f.add(key, "pf_bb_config_text has a control character")
	case d.PFBBFFTTable != "" && !isAbsolutePath(d.PFBBFFTTable):
		f.add("pf_bb_fft_table", "pf_bb_fft_table %.80q is not the absolute path of a file on the node", d.PFBBFFTTable)
	case d.TokenFile != "" && !isAbsolutePath(d.TokenFile):
		f.add("token_file", "token_file: %v", errTokenFile)
	case !d.HasQueueConfig():
		f.refuseKeys("needs pf_bb_config or pf_bb_config_text", map[string]bool{"pf_bb_fft_table": d.PFBBFFTTable != "", "token_file": d.TokenFile != ""})
	case d.Driver != VFIO && d.Driver != UIO && d.Driver != PFStub:
		f.add(key, "%s needs driver: %s, %s or %s", key, VFIO, UIO, PFStub)
	case d.TokenFile != "" && d.Driver != VFIO:
		f.add("token_file", "token_file needs driver: %s, as no other has a VF token", VFIO)
	}
}

// vfFault says what is wrong with the driver, the rates or the MTU of one VF, or returns "".
func vfFault(vf VF, d Device) string {
	unfit := func(rate Bitrate) bool { return rate%Mbit != 0 || rate/Mbit > math.MaxInt32 }
	switch driver := d.DriverOfVF(vf.Index); {
	case vf.Driver != "" && !isDriverName(vf.Driver):
		return fmt.Sprintf("%.80q is not the name of a driver", vf.Driver)
	case vf.Driver == PFStub:
		return fmt.Sprintf("%s is for a PF; did you mean %s?", PFStub, VFIO)
	case d.Driver == VFIO && vf.Driver != "" && vf.Driver != VFIO && vf.Driver != NoDriver:
		return fmt.Sprintf("the VFs of a PF on %s cannot be on %s; use driver: %[1]s, or another driver for the PF", VFIO, vf.Driver)
	case unfit(vf.MinTxRate) || unfit(vf.MaxTxRate):
		return fmt.Sprintf("a NIC takes a rate in whole Mbit, up to %s", math.MaxInt32*Mbit)
	case vf.MaxTxRate != 0 && vf.MinTxRate > vf.MaxTxRate:
		return fmt.Sprintf("min_tx_rate %s is above max_tx_rate %s", vf.MinTxRate, vf.MaxTxRate)
	case vf.MTU != 0 && !HasNetdev(driver):
		return fmt.Sprintf("on driver %s it has no network interface, so its app sets the MTU; remove mtu", driver)
	}
	return ""
}

func (d Device) hasVF(index uint16) bool { return d.VFs != nil && index < *d.VFs }

func (d Device) missingVFCause(index uint16) string {
	return fmt.Sprintf("VF %d needs vfs: %d or more on device %q; the first has index 0", index, int(index)+1, d.Name)
}

func (f *checker) checkDrivers(d Device) {
	switch {
	case d.VFDriver != "" && !d.hasVF(0):
		f.add("vf_driver", "vf_driver needs vfs: 1 or more")
	case d.Driver == NoDriver && d.hasVF(0):
		f.add("vfs", "only a driver makes VFs, so vfs does not go with driver: none")
	case d.VFDriver == PFStub:
		f.add("vf_driver", "%s is for a PF; did you mean %s?", PFStub, VFIO)
	case d.Driver == VFIO && d.VFDriver != "" && d.VFDriver != VFIO && d.VFDriver != NoDriver:
		f.add("vf_driver", "the VFs of a PF on %s cannot be on %s; use vf_driver: %[1]s, or another driver for the PF", VFIO, d.VFDriver)
	}
}

func (a *admission) admitDevice(f *checker, d Device) {
	f.checkDevice(d)
	for _, other := range a.running.Devices {
		if at := placeOf(KindDevice, other.Object); other.PCI == d.PCI {
			f.conflict("pci", at.at("pci"), "%s is also %s", d.PCI, at.object())
		}
	}
	for _, port := range a.running.Ports {
		if at := placeOf(KindPort, port.Object); port.PCI == d.PCI && d.PCI != "" && !HasNetdev(d.Driver) {
			f.conflict("driver", at.at("pci"), "with driver %s, %s would lose its interface", d.Driver, at.object())
		}
	}
	if len(f.problems) == 0 {
		a.running.Devices = append(a.running.Devices, d)
	}
}

// checkClaims checks the VFs that an app claims, and reserves them if the app has no problem.
func (a *admission) checkClaims(f *checker, app App) {
	if len(app.Devices) == 0 {
		return
	}
	devices, own := indexByID(a.running.Devices), map[vfKey]Place{}
	for i, claim := range app.Devices {
		field, key, d := fmt.Sprint("devices.", i), vfKey{device: claim.Device, index: claim.VF}, devices[claim.Device]
		take := func(key vfKey) (holder Place, taken bool) {
			if holder, taken = own[key]; !taken {
				holder, taken = a.vfs[key]
			}
			own[key] = f.at.at(field)
			return holder, taken
		}
		if claim.MAC != (MAC{}) {
			if holder, taken := take(vfKey{device: claim.Device, mac: claim.MAC}); taken {
				f.conflict(field, holder, "mac %s is also given to %s", claim.MAC, holder.object())
			}
		}
		switch holder, taken := take(key); {
		case taken:
			f.conflict(field, holder, "VF %d of device %.130q is also claimed by %s", claim.VF, claim.Device, holder.object())
		case f.isRunning:
		case d == nil:
			explainMissing(f, field, KindDevice, claim.Device, a.next.Devices)
		default:
			f.checkClaim(field, claim, *d, app)
		}
	}
	if len(f.problems) == 0 {
		maps.Copy(a.vfs, own)
	}
}

func (f *checker) checkClaim(field string, c Claim, d Device, app App) {
	switch {
	case !d.hasVF(c.VF):
		f.add(field, "%s", d.missingVFCause(c.VF))
	case d.DriverOfVF(c.VF) == NoDriver:
		f.add(field, "VF %d of device %q has no driver", c.VF, d.Name)
	case c.MAC[0]&1 != 0:
		f.add(field, "%s is a multicast address; the first byte must be even", c.MAC)
	case (c.MAC != MAC{} || c.VLAN != 0) && !HasNetdev(d.Driver):
		f.add(field, "mac and vlan are set through a NIC's own driver, and device %q is on %s", d.Name, d.Driver)
	case c.MAC != MAC{} && slices.ContainsFunc(d.VF, func(vf VF) bool { return vf.MAC == c.MAC && vf.Index != c.VF }):
		f.add(field, "another VF of device %q has mac %s", d.Name, c.MAC)
	case app.Attach == AttachTap && HasNetdev(d.DriverOfVF(c.VF)):
		f.add(field, "a VM needs vf_driver: %s on device %q, or that driver for VF %d", VFIO, d.Name, c.VF)
	}
}
