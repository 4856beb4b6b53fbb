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
	// resets lists the functions that keep their driver, and lose all that an app has set up on them.
	resets []status.Function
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
			asItIs.keepsVFDrivers = true
			if next, differs := asItIs.stepOf(vf); differs {
				steps = append(steps, asItIs.ofVF(vf, next))
			}
		}
	}
	return steps
}

func (s sight) ofVF(vf status.VF, next step) step {
	next.goal = fmt.Sprintf("VF %d on %q", vf.Index, s.namedDriver(vf))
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
	steps = slices.Concat(steps, s.programmingSteps(), s.modeSteps())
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
