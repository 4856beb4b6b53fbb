package devicemgr

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"sync"
	"sync/atomic"
	"time"

	"github.com/holdfast-edge/holdfast/devicemgr/internal/deviceplugin"
	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/internal/store/container"
	"github.com/holdfast-edge/holdfast/internal/sys/fec"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/internal/sys/oplog"
	"github.com/holdfast-edge/holdfast/internal/sys/sysfs"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/reconcile"
)

const (
	// stepHangTimeout is how long a step may run before status reports it as hung. A write to sysfs cannot be cancelled.
	stepHangTimeout = 15 * time.Second
	// cardDeadline limits the total time for all steps of a card, which may have hundreds of VFs.
	cardDeadline = 10 * time.Minute
)

// waitError is not a failure: it means that the card is left as it is until some condition clears.
type waitError struct{ error }

// driver is the reconciler's driver for cards. Each card changes on its own goroutine, so one that hangs delays no other.
type driver struct {
	root sysfs.Root
	dirs store.Dirs
	// daemonDir has the output and the working directories of pf_bb_config.
	daemonDir  string
	host       *kernel.Host
	records    *recordStore
	containers *container.Functions
	pool       *deviceplugin.Pool
	// ports has the ports of the accepted config.
	ports atomic.Pointer[[]config.Port]
	// targets has each card's wanted state, and states its last observed state, by PCI address. Only the service's loop uses them.
	targets map[string]target
	states  map[string]cardState

	mutex sync.Mutex
	// running and daemonPIDs are keyed by PCI address.
	running    map[string]runningStep
	daemonPIDs map[string]int
	failures   map[stepKey]failure
}

// runningStep is a step that has begun and not yet returned.
type runningStep struct {
	difference string
	since      time.Time
}

// findDaemon reports whether a pf_bb_config daemon is running for a card.
func (d *driver) findDaemon(pci string) (running bool, err error) {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	d.daemonPIDs[pci], err = fec.Find(pci, d.daemonPIDs[pci])
	return d.daemonPIDs[pci] != 0, err
}

func (d *driver) Observe() (map[string]card, error) {
	observed := map[string]card{}
	d.states = map[string]cardState{}
	for pci, t := range d.targets {
		s := d.readCard(t)
		d.states[pci], observed[pci] = s, card{target: t, steps: s.steps()}
		d.forgetFailures(s, observed[pci].steps)
	}
	return observed, nil
}

func (*driver) Compare(have, want card) reconcile.Difference {
	return kernel.UpdateUnless(len(have.steps) == 0 && reflect.DeepEqual(have.target, want.target))
}

// Apply runs a card's steps one at a time, and reads the card again after each. It returns when no step is left that can run.
func (d *driver) Apply(ctx context.Context, change reconcile.Change[card]) error {
	if change.Want == nil {
		return nil
	}
	attempts, blocked := map[string]int{}, map[string]error{}
	for ctx.Err() == nil {
		s := d.readCard(change.Want.target)
		steps := s.steps()
		if len(steps) == 0 || s.Card != s.record.Card {
			return nil
		}
		if s.readErr != nil {
			return waitError{s.readErr}
		}
		// A failure on a VF that no longer exists must not block the VF that replaces it.
		d.forgetFailures(s, steps)
		maps.DeleteFunc(blocked, func(id string, _ error) bool { return !hasStep(steps, id) })
		next, runnable := firstRunnable(steps, blocked)
		if !runnable {
			return blocked[steps[0].id]
		}
		if err := d.preflight(ctx, s); err != nil {
			return err
		}
		if blocked[next.id] = cmp.Or(d.earlierFailure(s, next), d.checkStep(s, next)); blocked[next.id] != nil {
			continue
		}
		err := errors.New("it stays so after the change was accepted")
		if attempts[next.id+next.difference]++; attempts[next.id+next.difference] <= 2 {
			err = d.runUnlessInPod(ctx, s, next)
		}
		if err != nil {
			blocked[next.id] = fmt.Errorf("%s: %w", next.difference, err)
		}
		if _, waits := errors.AsType[waitError](err); err != nil && !waits {
			d.recordFailure(s, next, blocked[next.id])
		}
	}
	return ctx.Err()
}

func (d *driver) runStep(ctx context.Context, s cardState, next step) error {
	d.mutex.Lock()
	d.running[s.PCI] = runningStep{next.difference, time.Now()}
	d.mutex.Unlock()
	defer func() {
		d.mutex.Lock()
		defer d.mutex.Unlock()
		delete(d.running, s.PCI)
	}()
	err := next.run(ctx, d)
	oplog.Record(err, func() string { return "change card " + s.PCI + ", because " + next.difference })
	return err
}

func (d *driver) runningOn(pci string) (running runningStep, busy bool) {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	running, busy = d.running[pci]
	return running, busy
}

// retryDelay is the wait before a failed step is tried again, so that a function is not unbound and bound all the time.
const retryDelay = 30 * time.Second

// permanentError is a failure that a retry would only repeat, while unbinding the step's functions once more. It is stored in
// the card's record, so that a restart does not retry either.
type permanentError struct{ error }

// stepKey identifies a step among those of all cards.
type stepKey struct{ pci, id string }

type failure struct {
	target target
	err    error
	at     time.Time
}

func (d *driver) recordFailure(s cardState, failed step, err error) {
	if _, permanent := errors.AsType[permanentError](err); permanent {
		d.records.edit(s.PCI, func(c *cardRecord) { c.Refused[failed.id] = storedFailure{Boot: d.dirs.Boot(), Reason: err.Error()} })
	}
	d.mutex.Lock()
	defer d.mutex.Unlock()
	d.failures[stepKey{s.PCI, failed.id}] = failure{s.target, err, time.Now()}
}

// earlierFailure returns the error of a permanent or recent failure that keeps a step from being retried, or nil.
func (d *driver) earlierFailure(s cardState, next step) error {
	if r, refused := s.record.Refused[next.id]; refused && len(next.unbinds) > 0 {
		return errors.New(r.Reason)
	}
	d.mutex.Lock()
	defer d.mutex.Unlock()
	if last := d.failures[stepKey{s.PCI, next.id}]; time.Since(last.at) < retryDelay && reflect.DeepEqual(last.target, s.target) {
		return last.err
	}
	return nil
}

// forgetFailures drops the failures of an earlier boot, and those of steps that are no longer needed.
func (d *driver) forgetFailures(s cardState, steps []step) {
	if _, busy := d.runningOn(s.PCI); busy {
		return
	}
	for id, r := range s.record.Refused {
		if !hasStep(steps, id) || r.Boot != d.dirs.Boot() {
			d.records.edit(s.PCI, func(c *cardRecord) { delete(c.Refused, id) })
		}
	}
	d.mutex.Lock()
	defer d.mutex.Unlock()
	maps.DeleteFunc(d.failures, func(key stepKey, _ failure) bool { return key.pci == s.PCI && !hasStep(steps, key.id) })
}
