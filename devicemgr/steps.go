package devicemgr

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/holdfast-edge/holdfast/internal/lists"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/status"
)

// step is one difference between a card and its target, with the action that removes it. The card is read again after each
// step. A step that cannot run blocks only the steps that depend on it.
type step struct {
	// id identifies the step across readings of the card. difference describes it for status, and may change.
	id, difference string
	stage          stage
	// unbinds lists the functions that the step unbinds, even for a moment, or removes.
	unbinds []status.Function
	// keepsDriver is true if those functions are bound to the same driver again.
	keepsDriver bool
	// resets lists the functions that keep their driver, and lose all that an app has set up on them.
	resets []status.Function
	// restores is true if those functions end up as pods were given them, so that the step need not wait for pods.
	restores bool
	// assigns is the function that the step gives to an app, if any.
	assigns status.Function
	run     func(ctx context.Context, d *driver) error
}

// takes lists the addresses of the functions that the step would take away from their holders, or change under them.
func (s step) takes() []string {
	addresses := addressesOf(s.unbinds)
	if !s.restores {
		addresses = append(addresses, addressesOf(s.resets)...)
	}
	if s.assigns.PCI != "" {
		addresses = append(addresses, s.assigns.PCI)
	}
	return addresses
}

func addressesOf(functions []status.Function) []string {
	return lists.Map(functions, func(f status.Function) string { return f.PCI })
}

type stage int

const (
	independent stage = iota
	bindsPF
	// needsPF marks a step that must wait until the PF has its driver.
	needsPF
)

// firstRunnable returns the first step that is neither blocked nor waiting for the PF's driver.
func firstRunnable(steps []step, blocked map[string]error) (step, bool) {
	return lists.Find(steps, func(s step) bool { return blocked[s.id] == nil && (s.stage != needsPF || steps[0].stage != bindsPF) })
}

func hasStep(steps []step, id string) bool {
	return slices.ContainsFunc(steps, func(s step) bool { return s.id == id })
}

func driverName(driver string) string { return cmp.Or(driver, config.NoDriver) }

func (s cardState) vfFunctions() []status.Function {
	return lists.Map(s.VFs, func(vf status.VF) status.Function { return vf.Function })
}

// steps is the planner: it lists every difference from the target, in the order in which to remove them.
func (s cardState) steps() []step {
	steps := slices.Concat(s.pfSteps(), s.housekeepingSteps())
	for _, vf := range s.VFs {
		next, differs := s.nextVFStep(vf)
		if !differs {
			continue
		}
		steps = append(steps, s.forVF(vf, next))
		// If the wanted driver has refused the VF, the VF still serves its app on the driver that it has.
		if _, refused := s.record.Refused[steps[len(steps)-1].id]; refused && vf.Driver != "" {
			onPresentDriver := s
			onPresentDriver.ignoreVFDriverConfig = true
			if next, differs := onPresentDriver.nextVFStep(vf); differs {
				steps = append(steps, onPresentDriver.forVF(vf, next))
			}
		}
	}
	return steps
}

// forVF completes a VF's step with its ID and the VF's name.
func (s cardState) forVF(vf status.VF, next step) step {
	next.id = fmt.Sprintf("VF %d on %q", vf.Index, s.namedDriver(vf))
	next.difference = fmt.Sprintf("VF %d (%s) %s", vf.Index, vf.PCI, next.difference)
	if app := s.target.assignments[vf.Index].app; app != "" && app != s.record.Functions[vf.Index].App {
		next.assigns = vf.Function
	}
	return next
}

// pfSteps returns the steps that decide which VFs the card has: the PF's driver, the queues, the mode and the VF count.
func (s cardState) pfSteps() (steps []step) {
	t := s.target
	add := func(id, difference string, stage stage, unbinds []status.Function, run func(context.Context, *driver) error) {
		steps = append(steps, step{id: id, difference: difference, stage: stage, unbinds: unbinds, run: run})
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
		add(fmt.Sprint("vfs ", *t.VFs), fmt.Sprintf("it has %d VFs, expected %d", s.NumVFs, *t.VFs), needsPF, s.vfFunctions(), s.setVFCount)
	}
	return steps
}

// housekeepingSteps returns the steps for what the config does not name: autoprobe, driver_override and the PF's link state.
func (s cardState) housekeepingSteps() (steps []step) {
	t := s.target
	add := func(difference string, run func(context.Context, *driver) error) {
		steps = append(steps, step{id: difference, difference: difference, run: run})
	}
	if s.record.NoAutoprobe {
		add("sriov_drivers_autoprobe is still off", s.restoreAutoprobe)
	}
	if t.restoring && t.Driver == driverName(s.Driver) && s.override != "" && s.override != s.Driver {
		add("driver_override is still set", func(_ context.Context, d *driver) error { return d.root.Function(s.PCI).Override("") })
	}
	if link := s.links.ByName[s.Interface]; link != nil && link.Up && t.restoring && s.record.BroughtUp {
		add("interface "+s.Interface+" is up, and was down", s.setPFDown)
	} else if link != nil && !link.Up && (len(t.VF)+len(t.assignments) > 0 || t.Resource != "") {
		add("interface "+s.Interface+" is down, and its VFs with it", s.setPFUp)
	}
	return steps
}

func differences(steps []step) []string {
	const limit = 16
	list := lists.Map(steps[:min(len(steps), limit)], func(s step) string { return s.difference })
	if len(steps) > limit {
		list = append(list, fmt.Sprintf("and %d more", len(steps)-limit))
	}
	return list
}
