package devicemgr

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/status"
)

// step is one difference between a card and its target, and what removes it. Only the first of a
// card's steps is ever taken; then the card is looked at again.
type step struct {
	difference string
	// unbinds lists the functions that lose their driver, or cease to exist.
	unbinds []status.Function
	take    func(ctx context.Context, d *driver) error
}

func driverName(driver string) string { return cmp.Or(driver, config.NoDriver) }

func (s sight) vfFunctions() (functions []status.Function) {
	for _, vf := range s.VFs {
		functions = append(functions, vf.Function)
	}
	return functions
}

// steps lists all that differs, in the order in which to change it.
func (s sight) steps() (steps []step) {
	t := s.target
	if t.Driver != "" && t.Driver != driverName(s.Driver) {
		steps = append(steps, step{
			fmt.Sprintf("driver is %s, expected %s", driverName(s.Driver), t.Driver), append(s.vfFunctions(), s.Function), s.bindPF,
		})
	}
	switch {
	case t.PFBBConfig == "" && s.custody.Programmed != "":
		steps = append(steps, step{difference: "pf_bb_config is no longer wanted", take: s.stopHelper})
	case t.PFBBConfig == "":
	case s.custody.Programmed != s.digest:
		steps = append(steps, step{difference: "pf_bb_config has not run with this file since the card was reset", take: s.program})
	case t.Driver == config.VFIO && !s.served:
		steps = append(steps, step{difference: "pf_bb_config is not running", take: s.program})
	}
	if t.Mode != "" && t.Mode != cmp.Or(s.Mode, config.Legacy) {
		steps = append(steps, step{fmt.Sprintf("mode is %s, expected %s", cmp.Or(s.Mode, config.Legacy), t.Mode), s.vfFunctions(), s.setMode})
	}
	if t.VFs != nil && int(*t.VFs) != s.NumVFs {
		steps = append(steps, step{fmt.Sprintf("it has %d VFs, expected %d", s.NumVFs, *t.VFs), s.vfFunctions(), s.setCount})
	}
	if link := s.links.ByName[s.Interface]; link != nil && link.Up && t.leaving && s.custody.Raised {
		steps = append(steps, step{difference: "interface " + s.Interface + " is up, and was down", take: s.lower})
	} else if link != nil && !link.Up && len(t.VF)+len(t.holders) > 0 {
		steps = append(steps, step{difference: "interface " + s.Interface + " is down, and its VFs with it", take: s.raise})
	}
	for _, vf := range s.VFs {
		if next, differs := s.stepOf(vf); differs {
			next.difference = fmt.Sprintf("VF %d (%s) %s", vf.Index, vf.PCI, next.difference)
			steps = append(steps, next)
		}
	}
	return steps
}

// ownChoice stands for the driver that the kernel would give a function by itself.
const ownChoice = "its own driver"

// driverOf returns the driver that a VF is to have, or "" if any will do.
func (s sight) driverOf(vf status.VF) string {
	done := s.custody.Functions[vf.Index]
	_, claimed := s.target.holders[vf.Index]
	switch {
	case s.target.VFDriver != "":
		return s.target.VFDriver
	case s.target.leaving && done.Bound:
		return ownChoice
	case vf.Driver == "" && done.Rebind != "":
		return done.Rebind
	case vf.Driver == "" && claimed:
		return ownChoice
	}
	return ""
}

func (s sight) stepOf(vf status.VF) (step, bool) {
	done, h, want := s.custody.Functions[vf.Index], s.target.holders[vf.Index], s.target.settingsOf(vf.Index)
	inApp, hasNamespace := s.inApps[vf.Index]
	renewal := func(format string, args ...any) (step, bool) {
		return step{fmt.Sprintf(format, args...), []status.Function{vf.Function}, func(ctx context.Context, d *driver) error { return s.renew(ctx, d, vf) }}, true
	}
	differing, released := differingSettings(vf, want), done.Set&^namedSettings(want)
	link := cmp.Or(inApp, s.links.ByName[vf.Interface])
	switch wanted := s.driverOf(vf); {
	case wanted != "" && wanted != driverName(vf.Driver):
		return renewal("is on %s, expected %s", driverName(vf.Driver), wanted)
	case s.heldElsewhere(vf):
		return step{}, false
	case done.Holder != "" && done.Holder != h.app:
		return renewal("is still that of app %q", done.Holder)
	case link != nil && (want.MAC != config.MAC{} && link.MAC != want.MAC || released&macSetting != 0):
		// Its interface takes a new MAC only when it is made.
		return renewal("has an interface with MAC %s", link.MAC)
	case differing|released != 0:
		return step{difference: "differs in " + (differing | released).String(), take: func(_ context.Context, d *driver) error { return s.applySettings(d, vf) }}, true
	case h.app != done.Holder:
		return step{difference: fmt.Sprintf("is not yet that of app %q", h.app), take: func(_ context.Context, d *driver) error {
			d.book.editVF(s.PCI, vf.Index, func(f *function) { f.Holder = h.app })
			return nil
		}}, true
	case !hasNamespace:
		return step{}, false
	case link == nil || inApp != nil && inApp.Name != h.link:
		return renewal("is not interface %s of app %q", h.link, h.app)
	case inApp == nil:
		return step{fmt.Sprintf("is not in the namespace of app %q", h.app), []status.Function{vf.Function}, func(_ context.Context, d *driver) error {
			return d.handOver(link, h)
		}}, true
	}
	return step{}, false
}

func differences(steps []step) (list []string) {
	const most = 16
	for _, s := range steps[:min(len(steps), most)] {
		list = append(list, s.difference)
	}
	if len(steps) > most {
		list = append(list, fmt.Sprintf("and %d more", len(steps)-most))
	}
	return list
}

func unbound(steps []step) (functions []status.Function) {
	for _, s := range steps {
		functions = append(functions, s.unbinds...)
	}
	return slices.Compact(functions)
}
