package devicemgr

import (
	"errors"
	"maps"
	"reflect"
	"time"
)

// retryDelay is the wait before a failed step is tried again, so that a function is not unbound and bound all the time.
const retryDelay = 30 * time.Second

// permanentError is a failure that a retry would only repeat, while unbinding the step's functions once more. It is stored in
// the card's record, so that a restart does not retry either.
type permanentError struct{ error }

type failure struct {
	target target
	err    error
	at     time.Time
}

func (d *driver) recordFailure(s cardState, failed step, err error) {
	if _, permanent := errors.AsType[permanentError](err); permanent {
		d.records.edit(s.PCI, func(c *cardRecord) { c.Refused[failed.goal] = storedFailure{Boot: d.dirs.Boot(), Reason: err.Error()} })
	}
	d.mutex.Lock()
	defer d.mutex.Unlock()
	if d.failures[s.PCI] == nil {
		d.failures[s.PCI] = map[string]failure{}
	}
	d.failures[s.PCI][failed.goal] = failure{s.target, err, time.Now()}
}

// earlierFailure returns the error of a permanent or recent failure that keeps a step from being retried, or nil.
func (d *driver) earlierFailure(s cardState, next step) error {
	if r, refused := s.record.Refused[next.goal]; refused && len(next.unbinds) > 0 {
		return errors.New(r.Reason)
	}
	d.mutex.Lock()
	defer d.mutex.Unlock()
	if last := d.failures[s.PCI][next.goal]; time.Since(last.at) < retryDelay && reflect.DeepEqual(last.target, s.target) {
		return last.err
	}
	return nil
}

// forgetFailures drops the failures of an earlier boot, and those of goals that are reached or no longer wanted.
func (d *driver) forgetFailures(s cardState, steps []step) {
	if _, busy := d.runningOn(s.PCI); busy {
		return
	}
	for goal, r := range s.record.Refused {
		if !hasGoal(steps, goal) || r.Boot != d.dirs.Boot() {
			d.records.edit(s.PCI, func(c *cardRecord) { delete(c.Refused, goal) })
		}
	}
	d.mutex.Lock()
	defer d.mutex.Unlock()
	maps.DeleteFunc(d.failures[s.PCI], func(goal string, _ failure) bool { return !hasGoal(steps, goal) })
}
