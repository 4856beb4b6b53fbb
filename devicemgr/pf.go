package devicemgr

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/holdfast-edge/holdfast/devicemgr/internal/inventory"
	"github.com/holdfast-edge/holdfast/internal/sys/eswitch"
	"github.com/holdfast-edge/holdfast/internal/sys/sysfs"
	"github.com/holdfast-edge/holdfast/pkg/config"
)

// This file has the steps that change a physical function (PF): its driver, VF count, link state and switch mode.

// bind binds an unbound function to a driver. With probeFirst it first lets the kernel choose, and sets driver_override only
// if the kernel has chosen another driver.
func bind(f sysfs.Function, driver string, probeFirst bool) error {
	if probeFirst {
		if err := errors.Join(f.Override(""), f.Probe()); err != nil || f.Driver() == driver || driver == kernelDefault {
			return err
		}
		if err := f.Unbind(); err != nil {
			return err
		}
	}
	// The override "none" matches no driver, so the function stays unbound even if a driver is loaded later.
	if err := f.Override(driver); err != nil || driver == config.NoDriver {
		return err
	}
	// The write's result tells whether the driver accepted the function. Any later change is seen when the card is read again.
	switch err := f.Bind(driver); {
	case err == nil || f.Driver() == driver:
		return nil
	case f.Driver() != "" || f.Overridden() != driver:
		return fmt.Errorf("another program has changed %s meanwhile: %w", f.PCI, err)
	default:
		return permanentError{fmt.Errorf("driver %s does not take %s; the kernel's log says why: %w", driver, f.PCI, err)}
	}
}

// rebind unbinds a function, calls whileUnbound, and binds the new driver. If that fails, it binds the previous driver again.
func rebind(f sysfs.Function, driver string, probeFirst bool, whileUnbound func() error) error {
	before := f.Driver()
	if err := f.Unbind(); err != nil {
		return err
	}
	err := whileUnbound()
	if err == nil && probeFirst && driver == config.NoDriver {
		return f.Override("")
	}
	if err == nil {
		err = bind(f, driver, probeFirst)
	}
	if err != nil && before != "" {
		return errors.Join(err, bind(f, before, true))
	}
	if err != nil {
		return errors.Join(err, f.Override(""))
	}
	return nil
}

func (s cardState) bindPF(ctx context.Context, d *driver) error {
	pf := d.root.Function(s.PCI)
	s.recordSwitchdev(d)
	d.records.edit(s.PCI, func(c *cardRecord) { c.Driver = cmp.Or(c.Driver, driverName(s.Driver)) })
	if err := s.stopDaemon(ctx, d); err != nil {
		return err
	}
	if s.NumVFs > 0 {
		// Some drivers leave their VFs behind when they are unbound, and VFs can be removed only while the PF has a driver.
		if s.Driver == "" && d.loadDriver(ctx, config.PFStub) == nil {
			if err := bind(pf, config.PFStub, false); err != nil {
				return err
			}
		}
		if err := s.removeVFs(d); err != nil {
			return err
		}
	}
	err := rebind(pf, s.target.Driver, s.target.restoring, func() error {
		if !inventory.IsFEC(s.Class) {
			return nil
		}
		return pf.Reset()
	})
	if err != nil && s.NumVFs > 0 {
		return errors.Join(err, pf.SetVFs(s.NumVFs))
	}
	return err
}

func (s cardState) recordVFCount(d *driver) {
	d.records.edit(s.PCI, func(c *cardRecord) { c.VFs = cmp.Or(c.VFs, &s.NumVFs) })
}

func (s cardState) removeVFs(d *driver) error {
	s.recordVFCount(d)
	if err := d.root.Function(s.PCI).SetVFs(0); err != nil {
		return err
	}
	d.records.edit(s.PCI, func(c *cardRecord) { c.Functions = nil })
	return nil
}

func (s cardState) setVFCount(_ context.Context, d *driver) error {
	if s.NumVFs > 0 {
		return s.removeVFs(d)
	}
	s.recordVFCount(d)
	d.records.edit(s.PCI, func(c *cardRecord) { c.Functions = nil })
	pf, count := d.root.Function(s.PCI), int(*s.target.VFs)
	// Turn autoprobe off, so that VFs which are to get another driver are not bound to the kernel's default first.
	if s.target.VFDriver != "" && pf.Autoprobe() {
		d.records.edit(s.PCI, func(c *cardRecord) { c.NoAutoprobe = true })
		if err := pf.SetAutoprobe(false); err != nil {
			return err
		}
	}
	err := pf.SetVFs(count)
	// If there are no VFs at all, another program has removed them, which the next reading of the card shows.
	if made := len(pf.VFs()); err == nil && made != count && made != 0 {
		err = permanentError{fmt.Errorf("the driver made %d VFs of %d; ask for that many, or give the card more resources", made, count)}
	}
	return err
}

func (s cardState) restoreAutoprobe(_ context.Context, d *driver) error {
	err := d.root.Function(s.PCI).SetAutoprobe(true)
	d.records.edit(s.PCI, func(c *cardRecord) { c.NoAutoprobe = err != nil })
	return err
}

func (s cardState) setPFUp(_ context.Context, d *driver) error {
	d.records.edit(s.PCI, func(c *cardRecord) { c.BroughtUp = true })
	return d.host.SetLinkUp(s.Interface, true)
}

// setPFDown takes the PF's interface down again, unless it has become a port, which nim manages.
func (s cardState) setPFDown(_ context.Context, d *driver) error {
	port, err := d.portOn(s, s.Function, false)
	if err == nil && port == "" {
		err = d.host.SetLinkUp(s.Interface, false)
	}
	if err == nil {
		d.records.edit(s.PCI, func(c *cardRecord) { c.BroughtUp = false })
	}
	return err
}

// modeSteps returns the step that changes the mode of a NIC's embedded switch, if one is needed.
func (s cardState) modeSteps() []step {
	have, want := cmp.Or(s.Mode, config.Legacy), s.target.Mode
	if want == "" || want == have {
		return nil
	}
	id := "mode " + string(want)
	// Some drivers, like bnxt_en in Linux 6.1, refuse a change of mode until the card has VFs. A separate step ID keeps that
	// failure from blocking the retry with VFs.
	if s.NumVFs == 0 {
		id += " without VFs"
	}
	return []step{{id: id, difference: fmt.Sprintf("mode is %s, expected %s", have, want), stage: needsPF, unbinds: s.vfFunctions(), run: s.setMode}}
}

// recordSwitchdev records that the card was originally in switchdev mode. Call it before any step that ends that mode. It
// records nothing unless the card is still on its original driver.
func (s cardState) recordSwitchdev(d *driver) {
	if s.Mode == config.Switchdev && !s.record.Switchdev && cmp.Or(s.record.Driver, s.Driver) == s.Driver {
		d.records.edit(s.PCI, func(c *cardRecord) { c.WasSwitchdev = true })
		s.recordVFCount(d) // Some drivers return to that mode only with their VFs.
	}
}

func (s cardState) setMode(_ context.Context, d *driver) error {
	s.recordSwitchdev(d)
	d.records.edit(s.PCI, func(c *cardRecord) { c.Switchdev = c.Switchdev || s.target.Mode == config.Switchdev })
	switch {
	case s.NumVFs == 0:
		return s.requestMode(d)
	case eswitch.NeedsZeroVFs(s.Driver):
		return s.setModeThroughZeroVFs(d)
	}
	return s.setModeWithVFsUnbound(d)
}

// requestMode asks the driver for the mode. If the card has VFs, a refusal is permanent, as each retry would disrupt them.
func (s cardState) requestMode(d *driver) error {
	err := eswitch.SetMode(d.root, s.PCI, s.target.Mode)
	if err == nil {
		return nil
	}
	err = fmt.Errorf("driver %s refuses the mode; the kernel's log may say why: %w", s.Driver, err)
	if s.NumVFs > 0 {
		return permanentError{err}
	}
	return err
}

// setModeThroughZeroVFs removes the VFs and sets the mode. Later steps create the VFs that the config names.
func (s cardState) setModeThroughZeroVFs(d *driver) error {
	if err := s.removeVFs(d); err != nil {
		return err
	}
	err := s.requestMode(d)
	if err != nil || s.target.VFs == nil {
		return errors.Join(err, d.root.Function(s.PCI).SetVFs(s.NumVFs))
	}
	return nil
}

// setModeWithVFsUnbound unbinds the VFs and sets the mode. Later steps bind the VFs again.
func (s cardState) setModeWithVFsUnbound(d *driver) error {
	for _, vf := range s.VFs {
		d.records.editVF(s.PCI, vf.Index, func(f *vfRecord) { f.Rebind = cmp.Or(vf.Driver, f.Rebind) })
		if err := d.root.Function(vf.PCI).Unbind(); err != nil {
			return err
		}
	}
	err := s.requestMode(d)
	if err != nil {
		for _, vf := range s.VFs {
			if vf.Driver != "" {
				err = errors.Join(err, bind(d.root.Function(vf.PCI), vf.Driver, true))
			}
		}
	}
	return err
}
