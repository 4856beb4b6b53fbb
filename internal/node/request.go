// Package node is what commands do to a node. It works on the stores alone, so a request outlasts
// services that are down.
package node

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/holdfast-edge/holdfast/internal/ipam"
	"github.com/holdfast-edge/holdfast/internal/layout"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pubsub"
)

// lockPatience is for other commands, each of which holds the request store for one commit.
const lockPatience = 30 * time.Second

// Submission is a config for the node.
type Submission struct {
	Config config.Config
	// Source is shown in the history.
	Source        string
	ConfirmWithin time.Duration
	// Restored has the allocations of a backup.
	Restored *ipam.Allocations
}

// request makes one commit to the request store. The last request is handed to fill.
func request(ctx context.Context, dirs layout.Dirs, fill func(b *pubsub.Batch, last layout.Request) error) error {
	ctx, cancel := context.WithTimeout(ctx, lockPatience)
	defer cancel()
	p, err := pubsub.OpenPublisher(ctx, dirs.Requests())
	if err != nil {
		return fmt.Errorf("cannot store the request: %w", err)
	}
	defer p.Close()
	last, _ := layout.Requests.Published(p)
	var b pubsub.Batch
	if err := fill(&b, last[layout.Only]); err != nil {
		return err
	}
	if err := p.Commit(&b); err != nil {
		return fmt.Errorf("cannot store the request: %w", err)
	}
	return nil
}

// Submit durably asks for a config, and returns the serial of the request.
func Submit(ctx context.Context, dirs layout.Dirs, s Submission) (serial uint64, err error) {
	err = request(ctx, dirs, func(b *pubsub.Batch, last layout.Request) error {
		// Damage may have taken the store back; the serial must be new to every service all the same.
		serial = last.Serial
		for _, service := range layout.Services {
			revision, _ := layout.ReadRevision(dirs.State(service))
			serial = max(serial, revision.Request)
		}
		serial++
		next := layout.Request{Serial: serial, Source: s.Source, ConfirmWithin: s.ConfirmWithin, Restored: last.Restored}
		if s.Restored != nil {
			next.Restored = serial
			s.Restored.Put(b)
		}
		layout.Requests.Put(b, layout.Only, next)
		layout.PutConfig(b, s.Config)
		return nil
	})
	return serial, err
}

// ErrNoTrial means that there is nothing to confirm.
var ErrNoTrial = errors.New("no config is on trial")

// Confirm keeps the config that is on trial, and returns the serial of its request.
func Confirm(ctx context.Context, dirs layout.Dirs) (serial uint64, err error) {
	err = request(ctx, dirs, func(b *pubsub.Batch, last layout.Request) error {
		revision, _ := layout.ReadRevision(dirs.State(layout.Zedagent))
		switch waiting := last.Serial > revision.Request; {
		case waiting && last.ConfirmWithin > 0, !waiting && revision.Trial.Running():
			serial = max(last.Serial, revision.Request)
			layout.Confirmations.Put(b, layout.Only, serial)
			return nil
		case !waiting && revision.Reverted:
			return fmt.Errorf("%w: its time ran out, and the node went back", ErrNoTrial)
		}
		return ErrNoTrial
	})
	return serial, err
}
