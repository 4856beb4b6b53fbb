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

// repairPauseFactor is the ratio of the pause after a repair to the repair's duration. With the pause, checks of a large
// store take little CPU time, and seldom hold the store's lock.
const repairPauseFactor = 50

// repairer repairs damage in a store that commands write. A command does not run long enough to repair the store itself.
type repairer struct {
	store pubsub.Store
	// needsCheck is true until the store has been checked after its last change.
	needsCheck atomic.Bool
	notBefore  time.Time
	// locked is true once the store's lock has been taken, which also closes its directory to other users.
	locked bool
}

// newRepairer returns a repairer that watches a store, and calls wake after each change of the store.
func newRepairer(ctx context.Context, store pubsub.Store, wake func()) *repairer {
	r := &repairer{store: store}
	r.needsCheck.Store(true)
	pubsub.Watch(ctx, func() { r.needsCheck.Store(true); wake() }, store)
	return r
}

// repair checks and repairs the store if it has changed, and returns the damage found. If the store is locked, a later call tries again.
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
	// The store may only look damaged because a commit was under way. Check again under the lock, which is cheaper than opening
	// a publisher: that would read the whole store into memory.
	if intact, err := r.intactUnderLock(now); intact || errors.Is(err, persist.ErrLocked) {
		if r.locked = r.locked || intact; !intact {
			r.needsCheck.Store(true)
		}
		return nil
	}
	p, err := pubsub.OpenPublisher(now, r.store)
	if err == nil {
		// Repair also mends damage that was done since the publisher was opened, so the damage is read after it.
		repairErr := p.Repair()
		damage, err = p.State().Damage, errors.Join(repairErr, p.Close())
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
