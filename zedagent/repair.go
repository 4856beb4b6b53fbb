package zedagent

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"sync/atomic"
	"time"

	"github.com/holdfast-edge/holdfast/persist"
	"github.com/holdfast-edge/holdfast/pubsub"
)

// repairPauseFactor times a repair's duration is the pause after it, so that checks of a large store take little CPU time, and seldom hold its lock.
const repairPauseFactor = 50

// repairer repairs a store that commands write, as a command does not run long enough to do that.
type repairer struct {
	store pubsub.Store
	// needsCheck is true until the store has been checked after its last change.
	needsCheck atomic.Bool
	notBefore  time.Time
	// locked is true once the store's lock has been taken, which also closes its directory to other users.
	locked bool
}

// newRepairer also calls wake after each change of the store.
func newRepairer(ctx context.Context, store pubsub.Store, wake func()) *repairer {
	r := &repairer{store: store}
	r.needsCheck.Store(true)
	pubsub.Watch(ctx, func() { r.needsCheck.Store(true); wake() }, store)
	return r
}

// repair returns the damage that it has found. If the store is locked, it does not wait, and a later call tries again.
func (r *repairer) repair(ctx context.Context) (damage []error) {
	began := time.Now()
	if began.Before(r.notBefore) || !r.needsCheck.Swap(false) {
		return nil
	}
	if _, err := os.Stat(r.store.Dir); err != nil {
		if !errors.Is(err, fs.ErrNotExist) {
			r.needsCheck.Store(true)
		}
		return nil
	}
	defer func() { r.notBefore = time.Now().Add(min(repairPauseFactor*time.Since(began), 30*time.Second)) }()
	if r.locked && r.store.Intact() {
		return nil
	}
	now, cancel := context.WithCancel(ctx)
	cancel()
	// A commit may have been under way. A publisher would read all of the store into memory to find that out.
	if intact, err := r.intactUnderLock(now); intact || errors.Is(err, persist.ErrLocked) {
		if r.locked = r.locked || intact; !intact {
			r.needsCheck.Store(true)
		}
		return nil
	}
	p, err := pubsub.OpenPublisher(now, r.store)
	if err == nil {
		damage, err = p.State().Damage, errors.Join(p.Repair(), p.Close())
	}
	if r.locked = err == nil; err != nil {
		r.needsCheck.Store(true)
	}
	return damage
}

func (r *repairer) intactUnderLock(ctx context.Context) (bool, error) {
	lock, err := persist.LockDir(ctx, r.store.Dir)
	if err != nil {
		return false, err
	}
	intact := r.store.Intact()
	return intact, lock.Unlock()
}
