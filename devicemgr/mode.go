package devicemgr

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/holdfast-edge/holdfast/internal/sys/eswitch"
	"github.com/holdfast-edge/holdfast/pkg/config"
)

// This file has the step that changes the mode of a NIC's embedded switch.

func (s cardState) modeSteps() []step {
	have, want := cmp.Or(s.Mode, config.Legacy), s.target.Mode
	if want == "" || want == have {
		return nil
	}
	goal := "mode " + string(want)
	// Some drivers, like bnxt_en in Linux 6.1, refuse until they have VFs. A separate goal keeps that failure from blocking
	// the retry with VFs.
	if s.NumVFs == 0 {
		goal += " without VFs"
	}
	return []step{{goal: goal, difference: fmt.Sprintf("mode is %s, expected %s", have, want), stage: needsPF, unbinds: s.vfFunctions(), run: s.setMode}}
}

// recordSwitchdev records that the card was originally in switchdev mode. Call it before any step that ends that mode. It
// records nothing unless the card is still on its original driver.
func (s cardState) recordSwitchdev(d *driver) {
	if found := s.record; s.Mode == config.Switchdev && !found.Switchdev && cmp.Or(found.Driver, s.Driver) == s.Driver {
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

// requestMode asks the driver for the mode. If the card has VFs, a refusal is permanent, because each retry would disrupt them
// again.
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
