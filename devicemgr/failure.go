package devicemgr

import (
	"errors"
	"maps"
	"reflect"
	"time"
)

// restAfterFailure keeps a function from being unbound and bound again all the time.
const restAfterFailure = 30 * time.Second

// lasting is a failure that trying again would only repeat, at the cost of the functions that its
// step unbinds. It is noted in the custody, so that a restart does not try again either.
type lasting struct{ error }

type failure struct {
	target target
	err    error
	at     time.Time
}

func (d *driver) noteFailure(s sight, failed step, err error) {
	if _, lasts := errors.AsType[lasting](err); lasts {
		d.book.edit(s.PCI, func(c *custody) { c.Refused[failed.goal] = refusal{Boot: d.dirs.Boot(), Reason: err.Error()} })
	}
	d.mutex.Lock()
	defer d.mutex.Unlock()
	if d.failures[s.PCI] == nil {
		d.failures[s.PCI] = map[string]failure{}
	}
	d.failures[s.PCI][failed.goal] = failure{s.target, err, time.Now()}
}

// earlierFailure returns one that still keeps a step from being tried.
func (d *driver) earlierFailure(s sight, next step) error {
	if r, refused := s.custody.Refused[next.goal]; refused && len(next.unbinds) > 0 {
		return errors.New(r.Reason)
	}
	d.mutex.Lock()
	defer d.mutex.Unlock()
	if last := d.failures[s.PCI][next.goal]; time.Since(last.at) < restAfterFailure && reflect.DeepEqual(last.target, s.target) {
		return last.err
	}
	return nil
}

// forgetFailures drops those of another boot, and of goals that are reached or given up.
func (d *driver) forgetFailures(s sight, steps []step) {
	if _, busy := d.workOn(s.PCI); busy {
		return
	}
	for goal, r := range s.custody.Refused {
		if !hasGoal(steps, goal) || r.Boot != d.dirs.Boot() {
			d.book.edit(s.PCI, func(c *custody) { delete(c.Refused, goal) })
		}
	}
	d.mutex.Lock()
	defer d.mutex.Unlock()
	maps.DeleteFunc(d.failures[s.PCI], func(goal string, _ failure) bool { return !hasGoal(steps, goal) })
}
