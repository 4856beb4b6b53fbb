package devicemgr

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/status"
)

// step is one difference between a card and its target, and what removes it. After each that is
// taken, the card is looked at again. One that cannot be taken holds up only those that need it.
type step struct {
	// goal is what the step works towards. Unlike its difference, that stays the same on the way.
	goal, difference string
	stage            stage
	// unbinds lists the functions that lose their driver for a moment, for good, or cease to exist.
	unbinds []status.Function
	// spares is true if they get the same driver again.
	spares bool
	// claims is the function that an app is to get, if any.
	claims status.Function
	take   func(ctx context.Context, d *driver) error
}

type stage int

const (
	anyTime stage = iota
	bindsPF
	// needsPF is for what must wait until the PF has its driver.
	needsPF
)

// firstOpen returns the first step that is not held up.
func firstOpen(steps []step, held map[string]error) (step, bool) {
	for _, s := range steps {
		if held[s.goal] == nil && (s.stage != needsPF || steps[0].stage != bindsPF) {
			return s, true
		}
	}
	return step{}, false
}

func hasGoal(steps []step, goal string) bool {
	return slices.ContainsFunc(steps, func(s step) bool { return s.goal == goal })
}

func driverName(driver string) string { return cmp.Or(driver, config.NoDriver) }

func (s sight) vfFunctions() (functions []status.Function) {
	for _, vf := range s.VFs {
		functions = append(functions, vf.Function)
	}
	return functions
}

// steps lists all that differs, in the order in which to change it.
func (s sight) steps() []step {
	steps := slices.Concat(s.shapingSteps(), s.tidyingSteps())
	for _, vf := range s.VFs {
		next, differs := s.stepOf(vf)
		if !differs {
			continue
		}
		steps = append(steps, s.ofVF(vf, next))
		// A VF that a driver has refused goes on serving its holder on the one that it has.
		if _, refused := s.custody.Refused[steps[len(steps)-1].goal]; refused && vf.Driver != "" {
			asItIs := s
			asItIs.target.VFDriver = ""
			if next, differs := asItIs.stepOf(vf); differs {
				steps = append(steps, asItIs.ofVF(vf, next))
			}
		}
	}
	return steps
}

func (s sight) ofVF(vf status.VF, next step) step {
	next.goal = fmt.Sprintf("VF %d on %q", vf.Index, s.target.VFDriver)
	next.difference = fmt.Sprintf("VF %d (%s) %s", vf.Index, vf.PCI, next.difference)
	if app := s.target.holders[vf.Index].app; app != "" && app != s.custody.Functions[vf.Index].Holder {
		next.claims = vf.Function
	}
	return next
}

// shapingSteps are those that decide what VFs the card has.
func (s sight) shapingSteps() (steps []step) {
	t := s.target
	add := func(goal, difference string, stage stage, unbinds []status.Function, take func(context.Context, *driver) error) {
		steps = append(steps, step{goal: goal, difference: difference, stage: stage, unbinds: unbinds, take: take})
	}
	if t.Driver != "" && t.Driver != driverName(s.Driver) {
		unbinds := s.vfFunctions()
		if s.Driver != "" {
			unbinds = append(unbinds, s.Function)
		}
		add("driver "+t.Driver, fmt.Sprintf("driver is %s, expected %s", driverName(s.Driver), t.Driver), bindsPF, unbinds, s.bindPF)
	}
	switch goal := "pf_bb_config " + s.digest; {
	case t.PFBBConfig == "" && s.custody.Programmed != "":
		add(goal, "pf_bb_config is no longer wanted", anyTime, nil, s.stopHelper)
	case t.PFBBConfig == "":
	case s.jobErr != nil || s.custody.Programmed != s.digest:
		add(goal, "pf_bb_config has not run with this file since the card was reset", needsPF, nil, s.program)
	case t.Driver == config.VFIO && !s.served:
		add(goal, "pf_bb_config is not running", needsPF, nil, s.program)
	}
	if mode := cmp.Or(s.Mode, config.Legacy); t.Mode != "" && t.Mode != mode {
		add("mode "+string(t.Mode), fmt.Sprintf("mode is %s, expected %s", mode, t.Mode), needsPF, s.vfFunctions(), s.setMode)
	}
	if t.VFs != nil && int(*t.VFs) != s.NumVFs {
		add(fmt.Sprint("vfs ", *t.VFs), fmt.Sprintf("it has %d VFs, expected %d", s.NumVFs, *t.VFs), needsPF, s.vfFunctions(), s.setCount)
	}
	return steps
}

// tidyingSteps are those for what the config does not name, but that is changed on its way.
func (s sight) tidyingSteps() (steps []step) {
	t := s.target
	add := func(difference string, take func(context.Context, *driver) error) {
		steps = append(steps, step{goal: difference, difference: difference, take: take})
	}
	if s.custody.NoAutoprobe {
		add("sriov_drivers_autoprobe is still off", s.restoreAutoprobe)
	}
	if t.leaving && t.Driver == driverName(s.Driver) && s.override != "" && s.override != s.Driver {
		add("driver_override is still set", func(_ context.Context, d *driver) error { return d.root.Function(s.PCI).Override("") })
	}
	if link := s.links.ByName[s.Interface]; link != nil && link.Up && t.leaving && s.custody.Raised {
		add("interface "+s.Interface+" is up, and was down", s.lower)
	} else if link != nil && !link.Up && len(t.VF)+len(t.holders) > 0 {
		add("interface "+s.Interface+" is down, and its VFs with it", s.raise)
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
		next := step{difference: fmt.Sprintf(format, args...), take: func(ctx context.Context, d *driver) error { return s.renew(ctx, d, vf) }}
		if vf.Driver != "" {
			next.unbinds, next.spares = []status.Function{vf.Function}, cmp.Or(s.driverOf(vf), vf.Driver) == vf.Driver
		}
		return next, true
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
		return step{difference: fmt.Sprintf("is not in the namespace of app %q", h.app), claims: vf.Function, take: func(_ context.Context, d *driver) error {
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
