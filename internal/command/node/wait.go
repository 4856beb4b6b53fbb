package node

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/internal/wakeup"
	"github.com/holdfast-edge/holdfast/persist"
	"github.com/holdfast-edge/holdfast/pkg/status"
)

// livenessInterval is how often the status is read without a file event, since the death of a service causes no event. After a slow read,
// as with thousands of pending apps, the pause is pausePerRead times the read's duration, up to longestPause.
const livenessInterval, pausePerRead, longestPause = 200 * time.Millisecond, 100, 3 * time.Second

// Follow calls done with each new status until done returns true or ctx ends. It returns the last status, and whether done returned true.
func Follow(ctx context.Context, dirs store.Dirs, done func(status.Node) bool) (status.Node, bool) {
	return FollowWith(ctx, status.NewReader(dirs.Persist, dirs.Runtime), done)
}

// FollowWith is [Follow] with the caller's own reader.
func FollowWith(ctx context.Context, reader *status.Reader, done func(status.Node) bool) (status.Node, bool) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	changed := wakeup.New()
	reader.Watch(ctx, changed.Notify)
	for {
		began := time.Now()
		now := reader.Read()
		pause := min(max(livenessInterval, pausePerRead*time.Since(began)), longestPause)
		if done(now) {
			return now, true
		}
		select {
		case <-changed:
		case <-time.After(pause):
		case <-ctx.Done():
			return now, false
		}
	}
}

// Converged is the usual condition for [Follow].
func Converged(n status.Node) bool { return n.Converged }

// Settled returns a function for [Follow] that reports whether a newly submitted config has got as far as it can: the node has
// converged, the trial of the ports has failed, or the config has errors and only objects in error are left.
func Settled(hasErrors bool) func(status.Node) bool {
	// The failure of an earlier trial may still be shown, so a failure counts only after a trial was seen running.
	sawTrial := false
	return func(n status.Node) bool {
		state := cmp.Or(n.Probe, &status.Probe{}).State
		sawTrial = sawTrial || state == status.ProbeTrial
		return n.Converged || hasErrors && onlyErrorsLeft(n) || sawTrial && (state == status.ProbeFallback || state == status.ProbeFailed)
	}
}

func onlyErrorsLeft(n status.Node) bool {
	errorsLeft := slices.DeleteFunc(n.Objects(), func(o status.Object) bool { return o.State != status.Error || o.Stale })
	return len(errorsLeft) == len(n.Pending)
}

// AnyRunning returns the first of these services that is running, or "".
func AnyRunning(dirs store.Dirs, services []string) string {
	for _, name := range services {
		if dirs.State(name).PublisherAlive() {
			return name
		}
	}
	return ""
}

// StillRunning is [AnyRunning] that allows services a moment to finish stopping.
func StillRunning(ctx context.Context, dirs store.Dirs, services []string) (name string) {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	for name = AnyRunning(dirs, services); name != "" && ctx.Err() == nil; name = AnyRunning(dirs, services) {
		time.Sleep(10 * time.Millisecond)
	}
	if name == "" {
		return ""
	}
	// Another user's file lock can look like a running service, but does not keep the store's owner from
	// locking the store. So lock each store once, and check again.
	for _, name := range services {
		if lock, err := persist.LockDir(ctx, dirs.State(name).Dir); err == nil {
			_ = lock.Unlock()
		}
	}
	return AnyRunning(dirs, services)
}
