package service

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/holdfast-edge/holdfast/internal/store"
)

const (
	// readyTimeout is how long a service with unfinished work waits before it reports ready anyway, so that the boot goes on.
	readyTimeout = 20 * time.Second
	// longestPass is far above any pass of the largest site. A loop that takes longer is shown as stale.
	longestPass = time.Minute
)

// Heartbeat is a callback that a service's loop calls at each sweep, and when ready changes. The calls stop if the loop
// hangs. ready is true once the service has carried out the stored config. The callback must not block.
type Heartbeat func(ready bool)

type (
	heartbeatKey struct{}
	pauseKey     struct{}
)

// WithHeartbeat adds a heartbeat to the context of a service that runs in its own process. pause is the longest time that an idle
// service may leave between sweeps, and so between heartbeats. A pause under a second counts as a second.
func WithHeartbeat(ctx context.Context, h Heartbeat, pause time.Duration) context.Context {
	return context.WithValue(context.WithValue(ctx, heartbeatKey{}, h), pauseKey{}, pause)
}

func longestPause(ctx context.Context) time.Duration {
	if pause, limited := ctx.Value(pauseKey{}).(time.Duration); limited {
		return pause
	}
	return idleInterval
}

// liveness follows a service's reports, to tell when it is ready and how long a config has taken.
type liveness struct {
	began, lastBeat time.Time
	settled, ready  bool
	// passBegan is when the present pass began. working is when the first pass for this generation began.
	passBegan, working time.Time
	generation         uint64
	// turned is when the loop last completed an iteration, as time since the boot. Any goroutine may read it.
	turned atomic.Int64
}

// reported records a progress report. If it is the first to show the generation as finished, it returns how long that took.
func (p *liveness) reported(progress store.ServiceProgress) (took time.Duration) {
	if progress.Generation != p.generation {
		p.generation, p.working = progress.Generation, p.passBegan
	}
	if p.settled = progress.Unfinished == ""; p.settled && !p.working.IsZero() {
		took, p.working = time.Since(p.working), time.Time{}
	}
	return took
}

// showAlive calls mark periodically until stop is called. It uses its own goroutine, so that a long pass does
// not look like a frozen process. It skips the calls while the loop seems to hang.
func (p *liveness) showAlive(mark func()) (stop func()) {
	p.turned.Store(int64(store.SinceBoot()))
	mark()
	ctx, cancel := context.WithCancel(context.Background())
	var beating sync.WaitGroup
	beating.Go(func() {
		for {
			select {
			case <-ctx.Done():
				return
			case <-time.After(untilNext(store.AliveInterval)):
			}
			if store.SinceBoot()-time.Duration(p.turned.Load()) < longestPass {
				mark()
			}
		}
	})
	return func() { cancel(); beating.Wait() }
}

func (p *liveness) beat(ctx context.Context) {
	p.turned.Store(int64(store.SinceBoot()))
	ready := p.ready || p.settled || time.Since(p.began) > readyTimeout
	if heartbeat, ok := ctx.Value(heartbeatKey{}).(Heartbeat); ok && (ready != p.ready || time.Since(p.lastBeat) > sweepInterval/2) {
		heartbeat(ready)
		p.lastBeat = time.Now()
	}
	p.ready = ready
}
