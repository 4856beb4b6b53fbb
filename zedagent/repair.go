package zedagent

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"sync/atomic"
	"time"

	"github.com/holdfast-edge/holdfast/pubsub"
)

// restPerMending keeps a large store's lock free for its own publishers nearly all the time.
const restPerMending = 50

// repairer repairs a store that commands write, as a command does not run long enough to do that.
type repairer struct {
	store pubsub.Store
	// touched is true until the store has been checked after its last change.
	touched   atomic.Bool
	notBefore time.Time
}

// newRepairer also calls wake after each change of the store.
func newRepairer(ctx context.Context, store pubsub.Store, wake func()) *repairer {
	m := &repairer{store: store}
	m.touched.Store(true)
	pubsub.Watch(ctx, func() { m.touched.Store(true); wake() }, store)
	return m
}

// repair waits for no lock, and returns the damage that it has found.
func (m *repairer) repair(ctx context.Context) (damage []error) {
	began := time.Now()
	if began.Before(m.notBefore) || !m.touched.Swap(false) {
		return nil
	}
	if _, err := os.Stat(m.store.Dir); err != nil {
		if !errors.Is(err, fs.ErrNotExist) {
			m.touched.Store(true)
		}
		return nil
	}
	now, cancel := context.WithCancel(ctx)
	cancel()
	p, err := pubsub.OpenPublisher(now, m.store)
	if err == nil {
		damage, err = p.State().Damage, errors.Join(p.Repair(), p.Close())
	}
	if err != nil {
		m.touched.Store(true)
	}
	m.notBefore = time.Now().Add(min(restPerMending*time.Since(began), 30*time.Second))
	return damage
}
