package devicemgr

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/holdfast-edge/holdfast/internal/sys/eswitch"
	"github.com/holdfast-edge/holdfast/pkg/config"
)

// The step that changes the mode of a NIC's embedded switch.

func (s sight) modeSteps() []step {
	have, want := cmp.Or(s.Mode, config.Legacy), s.target.Mode
	if want == "" || want == have {
		return nil
	}
	goal := "mode " + string(want)
	// Some drivers, like bnxt_en in Linux 6.1, refuse until they have VFs. That must not hold up the next try.
	if s.NumVFs == 0 {
		goal += " without VFs"
	}
	return []step{{goal: goal, difference: fmt.Sprintf("mode is %s, expected %s", have, want), stage: needsPF, unbinds: s.vfFunctions(), take: s.setMode}}
}

// noteSwitchdev comes before a step that ends that mode. It counts only on the driver that the card was found with.
func (s sight) noteSwitchdev(d *driver) {
	if found := s.custody; s.Mode == config.Switchdev && !found.Switchdev && cmp.Or(found.Driver, s.Driver) == s.Driver {
		d.book.edit(s.PCI, func(c *custody) { c.WasSwitchdev = true })
		s.noteCount(d) // Some drivers return to that mode only with their VFs.
	}
}

func (s sight) setMode(_ context.Context, d *driver) error {
	s.noteSwitchdev(d)
	d.book.edit(s.PCI, func(c *custody) { c.Switchdev = c.Switchdev || s.target.Mode == config.Switchdev })
	switch {
	case s.NumVFs == 0:
		return s.askForMode(d)
	case eswitch.NeedsZeroVFs(s.Driver):
		return s.setModeThroughZeroVFs(d)
	}
	return s.setModeWithVFsUnbound(d)
}

// askForMode takes a refusal as lasting if asking again would cost the VFs again.
func (s sight) askForMode(d *driver) error {
	err := eswitch.SetMode(d.root, s.PCI, s.target.Mode)
	if err == nil {
		return nil
	}
	err = fmt.Errorf("driver %s refuses the mode; the kernel's log may say why: %w", s.Driver, err)
	if s.NumVFs > 0 {
		return lasting{err}
	}
	return err
}

// setModeThroughZeroVFs leaves it to the next steps to make the VFs that the config names.
func (s sight) setModeThroughZeroVFs(d *driver) error {
	if err := s.removeVFs(d); err != nil {
		return err
	}
	err := s.askForMode(d)
	if err != nil || s.target.VFs == nil {
		return errors.Join(err, d.root.Function(s.PCI).SetVFs(s.NumVFs))
	}
	return nil
}

// setModeWithVFsUnbound leaves it to the next steps to bind the VFs again.
func (s sight) setModeWithVFsUnbound(d *driver) error {
	for _, vf := range s.VFs {
		d.book.editVF(s.PCI, vf.Index, func(f *function) { f.Rebind = cmp.Or(vf.Driver, f.Rebind) })
		if err := d.root.Function(vf.PCI).Unbind(); err != nil {
			return err
		}
	}
	err := s.askForMode(d)
	if err != nil {
		for _, vf := range s.VFs {
			if vf.Driver != "" {
				err = errors.Join(err, bind(d.root.Function(vf.PCI), vf.Driver, true))
			}
		}
	}
	return err
}
