package devicemgr

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/holdfast-edge/holdfast/devicemgr/internal/fec"
	"github.com/holdfast-edge/holdfast/devicemgr/internal/sysfs"
	"github.com/holdfast-edge/holdfast/internal/kernel"
	"github.com/holdfast-edge/holdfast/internal/layout"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/reconcile"
)

const (
	// stepPatience is after how long a step is reported as stuck. A write to sysfs cannot be ended.
	stepPatience = 15 * time.Second
	// cardDeadline is for all steps of a card, which may have hundreds of VFs.
	cardDeadline = 10 * time.Minute
	// restAfterFailure keeps a card from being unbound and bound again all the time.
	restAfterFailure = 30 * time.Second
)

// lasting is a failure that trying again would only repeat, at the cost of the card's VFs.
type lasting struct{ error }

// waiting is no failure: the card is left as it is until something else has happened.
type waiting struct{ error }

// driver reconciles cards. Each has its own goroutine while it changes, so one that hangs holds up no other.
type driver struct {
	root   sysfs.Root
	dirs   layout.Dirs
	logDir string
	host   *kernel.Host
	book   *book
	// ports is those of the accepted config.
	ports atomic.Pointer[[]config.Port]
	// targets and sights are the loop's own: what it wants now, and what it last saw.
	targets map[string]target
	sights  map[string]sight

	mutex sync.Mutex
	// work, failures and helpers are by PCI address.
	work     map[string]work
	failures map[string]failure
	helpers  map[string]int
}

// work is a step under way.
type work struct {
	difference string
	since      time.Time
}

type failure struct {
	target target
	digest string
	err    error
	at     time.Time
}

func (d *driver) tokenPath() string {
	return filepath.Join(d.dirs.Persist, layout.Devicemgr, "vf-token")
}

func (d *driver) token() (string, error) {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	return fec.Token(d.tokenPath(), filepath.Join(d.dirs.Runtime, layout.Devicemgr, "vf-token"))
}

func (d *driver) findHelper(pci string) bool {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	d.helpers[pci] = fec.Find(pci, d.helpers[pci])
	return d.helpers[pci] != 0
}

func (d *driver) Observe() (map[string]card, error) {
	observed := map[string]card{}
	d.sights = map[string]sight{}
	for pci, t := range d.targets {
		s := d.look(t)
		d.sights[pci], observed[pci] = s, card{target: t, steps: s.steps()}
	}
	return observed, nil
}

func (*driver) Compare(have, want card) reconcile.Difference {
	return kernel.UpdateUnless(len(have.steps) == 0 && layout.DeepEqual(have.target, want.target))
}

func (d *driver) Apply(ctx context.Context, change reconcile.Change[card]) error {
	if change.Want == nil {
		return nil
	}
	t, taken := change.Want.target, map[string]int{}
	for ctx.Err() == nil {
		s := d.look(t)
		steps := s.steps()
		if len(steps) == 0 || s.Card != s.custody.Card {
			return nil
		}
		if err := d.mayTake(ctx, s, steps); err != nil {
			return err
		}
		err := errors.New("it stays so after the change was accepted")
		if taken[steps[0].difference]++; taken[steps[0].difference] <= 2 {
			err = d.take(ctx, s, steps[0])
		}
		if err != nil {
			err = fmt.Errorf("%s: %w", steps[0].difference, err)
			d.mutex.Lock()
			d.failures[t.PCI] = failure{t, s.digest, err, time.Now()}
			d.mutex.Unlock()
			return err
		}
	}
	return ctx.Err()
}

func (d *driver) mayTake(ctx context.Context, s sight, steps []step) error {
	d.mutex.Lock()
	last, failed := d.failures[s.PCI]
	d.mutex.Unlock()
	if failed && last.digest == s.digest && layout.DeepEqual(last.target, s.target) {
		if _, isLasting := errors.AsType[lasting](last.err); isLasting && s.NumVFs > 0 || time.Since(last.at) < restAfterFailure {
			return last.err
		}
	}
	if err := d.preflight(ctx, s, steps); err != nil {
		return err
	}
	// pf_bb_config holds the PF, and is stopped before that is unbound.
	for _, f := range steps[0].unbinds {
		if d.inUse(f) && (f.PCI != s.PCI || !s.served) {
			return waiting{fmt.Errorf("%s: a process holds %s open through vfio", steps[0].difference, f.PCI)}
		}
	}
	return nil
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
	return next.take(ctx, d)
}

func (d *driver) workOn(pci string) (w work, busy bool) {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	w, busy = d.work[pci]
	return w, busy
}
