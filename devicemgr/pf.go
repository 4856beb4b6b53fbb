package devicemgr

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/holdfast-edge/holdfast/devicemgr/internal/inventory"
	"github.com/holdfast-edge/holdfast/internal/sys/sysfs"
	"github.com/holdfast-edge/holdfast/pkg/config"
)

// This file has the steps that change a physical function (PF).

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
	// The override "none" fits no driver, so the function stays unbound when one is loaded.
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
		// Some drivers leave their VFs behind, and only a driver can remove them.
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
	d.records.edit(s.PCI, func(c *cardRecord) { c.Raised = true })
	return d.host.SetLinkUp(s.Interface, true)
}

// setPFDown takes the PF's interface down again, unless it has become a port, which nim manages.
func (s cardState) setPFDown(_ context.Context, d *driver) error {
	port, err := d.portOn(s, s.Function, false)
	if err == nil && port == "" {
		err = d.host.SetLinkUp(s.Interface, false)
	}
	if err == nil {
		d.records.edit(s.PCI, func(c *cardRecord) { c.Raised = false })
	}
	return err
}
