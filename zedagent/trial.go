package zedagent

import (
	"fmt"
	"slices"
	"time"

	"github.com/holdfast-edge/holdfast/internal/service/transition"
	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/internal/store/history"
	"github.com/holdfast-edge/holdfast/internal/store/journal"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pubsub"
)

const (
	// serviceTimeout bounds the wait for a service that may be down, before the controller's next config is published.
	serviceTimeout = 10 * time.Second
	// confirmationTimeout bounds how long an expired trial waits for an unreadable request store, which may hold its confirmation.
	confirmationTimeout = 10 * time.Second
)

// publishRunningConfig makes the present config safe to fall back on, by replacing each invalid object with its
// last accepted version. Otherwise that object would keep the trial's version after the fallback.
func (a *agent) publishRunningConfig() error {
	accepted := store.NewConfigView(a.Dirs.SharedState(store.Zedrouter))
	if err := accepted.Update().Err(); err != nil {
		return fmt.Errorf("cannot read the config to fall back on: %w", err)
	}
	verdict := config.Accept(a.config, accepted.Config())
	if len(verdict.Problems) == 0 || store.SameConfig(verdict.Running, a.config) {
		return nil
	}
	revision := a.revision
	revision.Source = fmt.Sprintf("what ran of %d, kept for a trial", revision.Generation)
	return a.publish(&pubsub.Batch{}, change{verdict.Running, revision})
}

func (a *agent) takeConfirmation() error {
	revision := a.revision
	if !revision.Trial.Running() || revision.Trial.Override || a.confirmations.Items()[store.Only] != revision.Request {
		return nil
	}
	a.Log.WithField("generation", revision.Generation).Info("the config is confirmed")
	revision.Trial = store.Trial{}
	// The confirmation stays in the request store, so a full disk need not undo it.
	confirmed := journal.Entryf(transition.Generation(revision.Generation), journal.ConfigConfirmed, "generation %d is confirmed", revision.Generation)
	return a.RecordIfDone(confirmed, func() error { return a.commitRevision(&pubsub.Batch{}, revision, a.State.CommitOrOverflow) })
}

// endOverride publishes the config that follows an override. If the controller has sent a valid config meanwhile, and that
// config can be stored, it is published directly. Otherwise the node returns to the fallback generation.
func (a *agent) endOverride(revision store.Revision, fallback uint64) error {
	a.Log.WithField("generation", revision.Generation).Info("the override has ended")
	back := a.history.At(fallback, a.config)
	if push := a.pendingPush(); push != nil {
		verdict := config.Accept(push.Config, back)
		if len(verdict.Problems) > 0 {
			// An invalid object keeps its last accepted version, which must not be the override's.
			verdict.Running.Probe = back.Probe
			back = verdict.Running
		} else if a.publishPush() == nil {
			return nil // Otherwise the push stays held, and takePush says why.
		}
	}
	revision.Reverted, revision.Source = true, fmt.Sprintf("back to %d, after an override", fallback)
	if slices.ContainsFunc(a.history.Entries(), func(e history.Entry) bool { return e.Generation == fallback && e.Source == bootstrapSource }) {
		revision.Source = bootstrapSource
	}
	return a.publishOrOverflow(change{back, revision})
}

// revertPending reports whether a service has yet to accept the config that has followed a trial.
func (a *agent) revertPending() bool {
	since := time.Since(a.revision.Time)
	return a.revision.Reverted && since >= 0 && since < serviceTimeout && slices.ContainsFunc(store.Services, func(name string) bool {
		accepted, _ := store.ReadRevision(a.Dirs.SharedState(name))
		return accepted.Generation < a.revision.Generation
	})
}

func (a *agent) checkTrialDeadline() error {
	revision, boot := a.revision, a.Dirs.Boot()
	trial, left := revision.Trial, revision.Trial.Left(boot)
	revision.Trial = store.Trial{}
	switch {
	case !trial.Running():
		return nil
	case left == 0 && trial.Override:
		return a.endOverride(revision, trial.Fallback)
	case left == 0 && a.requested.State().Err() != nil && time.Since(a.requestsRead) < confirmationTimeout:
		return nil
	case left == 0:
		a.Log.WithField("generation", revision.Generation).Warn("the config was not confirmed in time")
		revision.Reverted = true
		revision.Source = fmt.Sprintf("back to %d, as %d was not confirmed", trial.Fallback, revision.Generation)
		return a.publishOrOverflow(change{a.history.At(trial.Fallback, a.config), revision})
	}
	a.trialTimer.Reset(left)
	if trial.Boot == boot {
		return nil
	}
	revision.Trial = trial.Restart(boot, left)
	// Count the trial from this boot, or else a clock that is behind would keep it from ever ending.
	return a.commitRevision(&pubsub.Batch{}, revision, a.State.CommitOrOverflow)
}
