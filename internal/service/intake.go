package service

import (
	"context"
	"fmt"

	"github.com/holdfast-edge/holdfast/internal/kernel"
	"github.com/holdfast-edge/holdfast/internal/layout"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pubsub"
)

// Intake validates the configs that zedagent publishes, and stores what the service accepts.
// While there is no new one that can be read and stored, the accepted one stays.
type Intake struct {
	config.Verdict
	// Revision is zero until a config has been accepted.
	layout.Revision

	service *Service
	view    *layout.ConfigView
	// judged is false until Problems is known, as only what runs is stored.
	judged bool
}

// NewIntake loads the accepted config, and wakes the service when view has a new one.
func (s *Service) NewIntake(ctx context.Context, view *layout.ConfigView) (*Intake, error) {
	running, revision, err := layout.PublishedConfig(s.State)
	if err != nil {
		return nil, fmt.Errorf("read the accepted config: %w", err)
	}
	pubsub.Watch(ctx, s.Wake, s.Dirs.State(layout.Zedagent))
	return &Intake{Verdict: config.Verdict{Running: running}, Revision: revision, service: s, view: view}, nil
}

// Update accepts a new config if there is one, and reports whether it did. The service adds to
// the same commit what it must store before it acts.
func (in *Intake) Update(prepare func(b *pubsub.Batch, running config.Config, revision layout.Revision) error) bool {
	s, state, generation := in.service, in.view.Update(), in.view.Revision().Generation
	switch {
	case state.Availability == pubsub.NeverPublished && in.Generation == 0:
		return false
	case state.Availability != pubsub.Readable || generation < in.Generation:
		s.Warn("config", fmt.Sprintf("the stored config is unreadable or has gone back; %s keeps to generation %d until the next apply", s.Name, in.Generation))
		return false
	case generation == in.Generation && in.judged:
		s.Warn("config")
		return false
	}
	verdict := config.Accept(in.view.Config(), in.Running)
	var b pubsub.Batch
	layout.ChangeConfig(&b, in.Running, verdict.Running)
	layout.Revisions.Put(&b, layout.Only, in.view.Revision())
	err := prepare(&b, verdict.Running, in.view.Revision())
	if err == nil {
		err = s.State.Commit(&b)
	}
	if err != nil {
		s.Warn("config", fmt.Sprintf("%s cannot store generation %d, and keeps to %d: %v", s.Name, generation, in.Generation, err))
		return false
	}
	s.Warn("config")
	if generation != in.Generation {
		s.Log.WithField("generation", generation).Info("accepted a config")
	}
	in.Verdict, in.Revision, in.judged = verdict, in.view.Revision(), true
	return true
}

// Ledger returns the service's record of what it changed on other owners' links.
func (s *Service) Ledger() (*kernel.Ledger, error) {
	entries, err := layout.Ledger.Published(s.State)
	return kernel.NewLedger(entries, func(entries map[string]string) error {
		var b pubsub.Batch
		layout.Ledger.Replace(&b, entries)
		return s.State.Commit(&b)
	}), err
}
