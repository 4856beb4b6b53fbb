package node

import (
	"context"
	"time"

	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/internal/wakeup"
	"github.com/holdfast-edge/holdfast/pkg/status"
)

// livenessInterval is how often to look for what makes no file event: the death of a service.
const livenessInterval = 200 * time.Millisecond

// Follow hands each new status to done until that returns true or ctx ends. It returns the last
// status, and whether done was satisfied.
func Follow(ctx context.Context, dirs store.Dirs, done func(status.Node) bool) (status.Node, bool) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	reader, changed := status.NewReader(dirs.Persist, dirs.Runtime), wakeup.New()
	reader.Watch(ctx, changed.Notify)
	for {
		now := reader.Read()
		if done(now) {
			return now, true
		}
		select {
		case <-changed:
		case <-time.After(livenessInterval):
		case <-ctx.Done():
			return now, false
		}
	}
}

// Converged is the usual thing to wait for.
func Converged(n status.Node) bool { return n.Converged }

// OnlyErrorsLeft reports whether all that keeps a node from converging is objects in error.
func OnlyErrorsLeft(n status.Node) bool {
	failed := 0
	for _, object := range n.Objects() {
		if object.State == status.Error && !object.Stale {
			failed++
		}
	}
	return failed == len(n.Pending)
}

// TrialWatch follows a trial of the ports. Its zero value has seen none.
type TrialWatch struct{ begun bool }

// Lost reports whether a trial that it has seen under way has failed. An earlier one's failure
// may still be shown when a config is applied again.
func (w *TrialWatch) Lost(n status.Node) bool {
	if n.Probe == nil {
		return false
	}
	w.begun = w.begun || n.Probe.State == status.ProbeTrial
	return w.begun && (n.Probe.State == status.ProbeFallback || n.Probe.State == status.ProbeFailed)
}
