package service

import (
	"context"
	"time"

	"github.com/holdfast-edge/holdfast/internal/layout"
)

// readyPatience is how long work that cannot be finished holds up the boot.
const readyPatience = 20 * time.Second

// Heartbeat hears from a service's loop about once a second, and no more once that hangs. A service
// is ready when it has carried out the stored config.
type Heartbeat func(ready bool)

type heartbeatKey struct{}

// WithHeartbeat is for the context of a service that has a process to itself.
func WithHeartbeat(ctx context.Context, h Heartbeat) context.Context {
	return context.WithValue(ctx, heartbeatKey{}, h)
}

// pulse follows a service's reports, to tell when it is ready and how long a config has taken.
type pulse struct {
	began, lastBeat time.Time
	settled, ready  bool
	// passBegan is when the present pass did, and working that of the first pass for this generation.
	passBegan, working time.Time
	generation         uint64
}

// reported returns how long the generation has taken, if this report is the first to finish it.
func (p *pulse) reported(progress layout.ServiceProgress) (took time.Duration) {
	if progress.Generation != p.generation {
		p.generation, p.working = progress.Generation, p.passBegan
	}
	if p.settled = progress.Unfinished == ""; p.settled && !p.working.IsZero() {
		took, p.working = time.Since(p.working), time.Time{}
	}
	return took
}

func (p *pulse) beat(ctx context.Context) {
	ready := p.ready || p.settled || time.Since(p.began) > readyPatience
	if heartbeat, ok := ctx.Value(heartbeatKey{}).(Heartbeat); ok && (ready != p.ready || time.Since(p.lastBeat) > sweepInterval/2) {
		heartbeat(ready)
		p.lastBeat = time.Now()
	}
	p.ready = ready
}
