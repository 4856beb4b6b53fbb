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

// The steps that change a physical function.

// bind gives an unbound function a driver. With own, it leaves the choice to the kernel.
func bind(f sysfs.Function, driver string, own bool) error {
	if own {
		if err := errors.Join(f.Override(""), f.Probe()); err != nil || f.Driver() == driver || driver == ownChoice {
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
	// The write tells whether the driver took it. What has become of it since is for the next look.
	switch err := f.Bind(driver); {
	case err == nil || f.Driver() == driver:
		return nil
	case f.Driver() != "" || f.Overridden() != driver:
		return fmt.Errorf("another program has changed %s meanwhile: %w", f.PCI, err)
	default:
		return lasting{fmt.Errorf("driver %s does not take %s; the kernel's log says why: %w", driver, f.PCI, err)}
	}
}

// rebind returns a function to the driver that it had if the new one does not take it.
func rebind(f sysfs.Function, driver string, own bool, between func() error) error {
	before := f.Driver()
	if err := f.Unbind(); err != nil {
		return err
	}
	err := between()
	if err == nil && own && driver == config.NoDriver {
		return f.Override("")
	}
	if err == nil {
		err = bind(f, driver, own)
	}
	if err != nil && before != "" {
		return errors.Join(err, bind(f, before, true))
	}
	if err != nil {
		return errors.Join(err, f.Override(""))
	}
	return nil
}

func (s sight) bindPF(ctx context.Context, d *driver) error {
	pf := d.root.Function(s.PCI)
	s.noteSwitchdev(d)
	d.book.edit(s.PCI, func(c *custody) { c.Driver = cmp.Or(c.Driver, driverName(s.Driver)) })
	if err := s.stopHelper(ctx, d); err != nil {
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
	err := rebind(pf, s.target.Driver, s.target.leaving, func() error {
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

func (s sight) noteCount(d *driver) {
	d.book.edit(s.PCI, func(c *custody) { c.VFs = cmp.Or(c.VFs, &s.NumVFs) })
}

func (s sight) removeVFs(d *driver) error {
	s.noteCount(d)
	if err := d.root.Function(s.PCI).SetVFs(0); err != nil {
		return err
	}
	d.book.edit(s.PCI, func(c *custody) { c.Functions = nil })
	return nil
}

func (s sight) setCount(_ context.Context, d *driver) error {
	if s.NumVFs > 0 {
		return s.removeVFs(d)
	}
	s.noteCount(d)
	d.book.edit(s.PCI, func(c *custody) { c.Functions = nil })
	pf, count := d.root.Function(s.PCI), int(*s.target.VFs)
	// VFs that are to get another driver need not meet the kernel's first.
	if s.target.VFDriver != "" && pf.Autoprobe() {
		d.book.edit(s.PCI, func(c *custody) { c.NoAutoprobe = true })
		if err := pf.SetAutoprobe(false); err != nil {
			return err
		}
	}
	err := pf.SetVFs(count)
	// If there are none, another program has removed them, and the next look sees that.
	if made := len(pf.VFs()); err == nil && made != count && made != 0 {
		err = lasting{fmt.Errorf("the driver made %d VFs of %d; ask for that many, or give the card more resources", made, count)}
	}
	return err
}

func (s sight) restoreAutoprobe(_ context.Context, d *driver) error {
	err := d.root.Function(s.PCI).SetAutoprobe(true)
	d.book.edit(s.PCI, func(c *custody) { c.NoAutoprobe = err != nil })
	return err
}

func (s sight) raise(_ context.Context, d *driver) error {
	d.book.edit(s.PCI, func(c *custody) { c.Raised = true })
	return d.host.SetLinkUp(s.Interface, true)
}

// lower leaves an interface that has become a port to nim.
func (s sight) lower(_ context.Context, d *driver) error {
	port, err := d.portOn(s, s.Function, false)
	if err == nil && port == "" {
		err = d.host.SetLinkUp(s.Interface, false)
	}
	if err == nil {
		d.book.edit(s.PCI, func(c *custody) { c.Raised = false })
	}
	return err
}
