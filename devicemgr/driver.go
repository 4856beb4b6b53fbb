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
	// stepPatience is after how long a step is reported as stuck. A write to sysfs cannot be ended.
	stepPatience = 15 * time.Second
	// cardDeadline is for all steps of a card, which may have hundreds of VFs.
	cardDeadline = 10 * time.Minute
)

// waiting is no failure: the card is left as it is until something else has happened.
type waiting struct{ error }

// driver reconciles cards. Each has its own goroutine while it changes, so one that hangs holds up no other.
type driver struct {
	root sysfs.Root
	dirs store.Dirs
	// helperDir has the output and the working directories of pf_bb_config.
	helperDir  string
	host       *kernel.Host
	book       *book
	containers *container.Functions
	// ports is those of the accepted config.
	ports atomic.Pointer[[]config.Port]
	// targets and sights are the loop's own: what it wants now, and what it last saw.
	targets map[string]target
	sights  map[string]sight

	mutex sync.Mutex
	// work, failures and helpers are by PCI address, and a card's failures by their goals.
	work     map[string]work
	failures map[string]map[string]failure
	helpers  map[string]int
}

// work is a step under way.
type work struct {
	difference string
	since      time.Time
}

func (d *driver) findHelper(pci string) (running bool, err error) {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	d.helpers[pci], err = fec.Find(pci, d.helpers[pci])
	return d.helpers[pci] != 0, err
}

func (d *driver) Observe() (map[string]card, error) {
	observed := map[string]card{}
	d.sights = map[string]sight{}
	for pci, t := range d.targets {
		s := d.look(t)
		d.sights[pci], observed[pci] = s, card{target: t, steps: s.steps()}
		d.forgetFailures(s, observed[pci].steps)
	}
	return observed, nil
}

func (*driver) Compare(have, want card) reconcile.Difference {
	return kernel.UpdateUnless(len(have.steps) == 0 && reflect.DeepEqual(have.target, want.target))
}

func (d *driver) Apply(ctx context.Context, change reconcile.Change[card]) error {
	if change.Want == nil {
		return nil
	}
	taken, held := map[string]int{}, map[string]error{}
	for ctx.Err() == nil {
		s := d.look(change.Want.target)
		steps := s.steps()
		if len(steps) == 0 || s.Card != s.custody.Card {
			return nil
		}
		if s.readErr != nil {
			return waiting{s.readErr}
		}
		// What failed on a VF that is gone must not hold up the one that is made in its place.
		d.forgetFailures(s, steps)
		maps.DeleteFunc(held, func(goal string, _ error) bool { return !hasGoal(steps, goal) })
		next, open := firstOpen(steps, held)
		if !open {
			return held[steps[0].goal]
		}
		if err := d.preflight(ctx, s); err != nil {
			return err
		}
		if held[next.goal] = cmp.Or(d.earlierFailure(s, next), d.hindrance(s, next)); held[next.goal] != nil {
			continue
		}
		err := errors.New("it stays so after the change was accepted")
		if taken[next.goal+next.difference]++; taken[next.goal+next.difference] <= 2 {
			err = d.take(ctx, s, next)
		}
		if err != nil {
			held[next.goal] = fmt.Errorf("%s: %w", next.difference, err)
		}
		if _, waits := errors.AsType[waiting](err); err != nil && !waits {
			d.noteFailure(s, next, held[next.goal])
		}
	}
	return ctx.Err()
}

func (d *driver) take(ctx context.Context, s sight, next step) error {
	d.mutex.Lock()
	d.work[s.PCI] = work{next.difference, time.Now()}
	d.mutex.Unlock()
	defer func() {
		d.mutex.Lock()
		defer d.mutex.Unlock()
		delete(d.work, s.PCI)
	}()
	err := next.take(ctx, d)
	oplog.Record(err, func() string { return "change card " + s.PCI + ", because " + next.difference })
	return err
}

func (d *driver) workOn(pci string) (w work, busy bool) {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	w, busy = d.work[pci]
	return w, busy
}
