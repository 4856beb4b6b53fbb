package service

import (
	"context"
	"fmt"

	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/internal/sys/ledger"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pubsub"
)

// AcceptedConfig is the config that a service has accepted. It validates and stores each new one that zedagent publishes.
// If a new config cannot be read or stored, the accepted config stays in force.
type AcceptedConfig struct {
	config.Verdict
	// Revision is zero until a config has been accepted.
	store.Revision

	// Validate, if set, replaces [config.Accept], for a service that has apps of its own to add. It must
	// also add the changes of the running config to the batch.
	Validate func(b *pubsub.Batch, next config.Config) config.Verdict

	service *Service
	view    *store.ConfigView
	// validated is false until this process has validated a config. Until then Problems is unknown, as only Running is stored.
	validated bool
	// asked is the last config from zedagent that was validated and stored. Before the first, it is the stored running config.
	asked config.Config
	// onTrial is true while the accepted config is on trial, or is an override.
	onTrial bool
}

// LoadAcceptedConfig loads the accepted config, and wakes the service when view has a new one.
func (s *Service) LoadAcceptedConfig(ctx context.Context, view *store.ConfigView) (*AcceptedConfig, error) {
	running, revision, err := store.PublishedConfig(s.State)
	if err != nil {
		return nil, fmt.Errorf("read the accepted config: %w", err)
	}
	pubsub.Watch(ctx, s.Wake, s.Dirs.State(store.Zedagent))
	return &AcceptedConfig{Verdict: config.Verdict{Running: running}, Revision: revision, service: s, view: view, asked: running, onTrial: revision.Trial.Running()}, nil
}

// Prepare is a callback that adds, to the batch that stores a new config, whatever else the service must store before it acts.
type Prepare func(b *pubsub.Batch, running config.Config, revision store.Revision) error

// Update accepts a new config if there is one, and reports whether it did.
func (a *AcceptedConfig) Update(prepare Prepare) bool {
	s, state, generation := a.service, a.view.Update(), a.view.Revision().Generation
	switch {
	case state.Availability == pubsub.NeverPublished && a.Generation == 0:
		return false
	case state.Err() != nil:
		s.Warn("config-not-taken", fmt.Sprintf("%s cannot read the stored config, and keeps to generation %d until it can: %v", s.Name, a.Generation, state.Err()))
		return false
	case state.Availability != pubsub.Readable || generation < a.Generation:
		s.Warn("config-not-taken", fmt.Sprintf("the stored config is unreadable or has gone back; %s keeps to generation %d until the next apply", s.Name, a.Generation))
		return false
	case generation == a.Generation && a.validated:
		s.Warn("config-not-taken")
		a.onTrial = a.view.Revision().Trial.Running()
		return false
	}
	next, revision, before := a.view.Config(), a.view.Revision(), a.Generation
	commit := s.State.Commit
	// A full or failing disk must not block the end of a trial, or resuming the same config after a restart.
	if revision.Reverted || a.onTrial && !revision.Trial.Running() || generation == before {
		commit = s.State.CommitOrOverflow
	}
	if err := a.accept(next, revision, prepare, commit); err != nil {
		s.Warn("config-not-taken", fmt.Sprintf("%s cannot store generation %d, and keeps to %d: %v", s.Name, generation, a.Generation, err))
		return false
	}
	s.Warn("config-not-taken")
	if generation != before {
		s.Log.WithField("generation", generation).Info("accepted a config")
	}
	a.asked, a.validated, a.onTrial = next, true, revision.Trial.Running()
	return true
}

// Validated returns the config from which the verdict was made, or nil if this process has made none.
func (a *AcceptedConfig) Validated() *config.Config {
	if !a.validated {
		return nil
	}
	return new(a.asked)
}

// Again validates the last config once more, when the apps that Validate adds have changed.
func (a *AcceptedConfig) Again(prepare Prepare) error {
	return a.accept(a.asked, a.Revision, prepare, a.service.State.Commit)
}

func (a *AcceptedConfig) accept(next config.Config, revision store.Revision, prepare Prepare, commit func(*pubsub.Batch) error) error {
	var b pubsub.Batch
	verdict := a.Verdict
	switch {
	case a.Validate != nil:
		verdict = a.Validate(&b, next)
	// Most edits change only apps, which most services do not see. Validation is skipped if the service's config is unchanged.
	case !a.validated || len(a.Problems) > 0 || !store.SameConfig(a.asked, next):
		verdict = config.Accept(next, a.Running)
		store.ChangeConfig(&b, a.Running, verdict.Running)
	}
	store.Revisions.Put(&b, store.Only, revision)
	err := prepare(&b, verdict.Running, revision)
	if err == nil {
		err = commit(&b)
	}
	if err == nil {
		a.Verdict, a.Revision = verdict, revision
	}
	return err
}

// Ledger returns the service's record of what it changed on other owners' links.
func (s *Service) Ledger() (*ledger.Ledger, error) {
	entries, err := store.Ledger.Published(s.State)
	return ledger.New(entries, func(entries map[string]string) error {
		var b pubsub.Batch
		store.Ledger.Replace(&b, entries)
		// The recorded changes do not survive a reboot either, and a failing disk must not block the rollback of a trial.
		return s.State.CommitOrOverflow(&b)
	}), err
}
