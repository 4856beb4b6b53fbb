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
// While there is no new one that can be read and stored, the accepted one stays.
type AcceptedConfig struct {
	config.Verdict
	// Revision is zero until a config has been accepted.
	store.Revision

	// Validate takes the place of [config.Accept] for a service that has apps of its own to add. It also adds
	// to a batch the changes of what runs.
	Validate func(b *pubsub.Batch, next config.Config) config.Verdict

	service *Service
	view    *store.ConfigView
	// validated is false until Problems is known, as only what runs is stored.
	validated bool
	// asked is the last config that could be read, or else what ran at the start.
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

// Prepare adds to the commit of a config what the service must store before it acts.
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
	// Neither leaving a trial behind nor going on with the same config after a restart may wait for the disk.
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
	// Most edits are of apps, which most services do not see.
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
		// What it records ends with the boot too, and going back from a trial must not wait for the disk.
		return s.State.CommitOrOverflow(&b)
	}), err
}
