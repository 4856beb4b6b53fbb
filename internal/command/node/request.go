// Package node carries out commands on a node. It works only on the stores, so a request made while
// the services are down is handled when they start.
package node

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/holdfast-edge/holdfast/internal/model/ipam"
	"github.com/holdfast-edge/holdfast/internal/proto/identity"
	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/status"
	"github.com/holdfast-edge/holdfast/pubsub"
)

// Submission is a config for the node.
type Submission struct {
	Config config.Config
	// Source is shown in the history.
	Source        string
	ConfirmWithin time.Duration
	// Override makes ConfirmWithin the time for which the config replaces the controller's.
	Override bool
	// Restored has the allocations of a backup.
	Restored *ipam.Allocations
	// Identity is the device key of a backup that has one.
	Identity string
}

// request makes one commit to the request store. fill builds the commit, given the last request and whether that request was confirmed.
func request(ctx context.Context, dirs store.Dirs, fill func(b *pubsub.Batch, last store.Request, confirmed bool) error) error {
	editor := store.Editor{Store: dirs.Requests(), Failure: "cannot store the request"}
	return editor.Edit(ctx, func(p *pubsub.Publisher, b *pubsub.Batch) error {
		last, _ := store.Requests.Published(p)
		confirmation, _ := store.Confirmations.Published(p)
		return fill(b, last[store.Only], confirmation[store.Only] == last[store.Only].Serial)
	})
}

// Submit stores a request for a config on disk, and returns the serial number of the request.
func Submit(ctx context.Context, dirs store.Dirs, s Submission) (serial uint64, err error) {
	if ctx.Err() != nil {
		return 0, errors.New("interrupted; nothing has changed")
	}
	err = request(ctx, dirs, func(b *pubsub.Batch, last store.Request, confirmed bool) error {
		// The request store holds only one config. A trial must not overwrite its fallback config before zedagent has taken that config.
		if s.ConfirmWithin > 0 && (last.ConfirmWithin == 0 || confirmed) && !handledSoon(ctx, dirs, last.Serial) {
			return errors.New("a trial needs a config to fall back on, and zedagent has not taken the last one yet")
		}
		// Damage may have rolled the request store back, and the serial must still be new to every service.
		serial = last.Serial
		for _, service := range store.Services {
			revision, state := store.ReadRevision(dirs.SharedState(service))
			if err := state.Err(); err != nil && (service == store.Zedagent || last.Serial == 0) {
				return fmt.Errorf("cannot number the request: %w", err)
			}
			serial = max(serial, revision.Request)
		}
		serial++
		next := store.Request{Serial: serial, Source: s.Source, ConfirmWithin: s.ConfirmWithin, Override: s.Override, Restored: last.Restored}
		if s.Restored != nil {
			next.Restored = serial
			store.PutAllocations(b, *s.Restored)
		}
		store.Requests.Put(b, store.Only, next)
		if store.PutConfig(b, s.Config); s.Identity == "" {
			return nil
		}
		_, err := identity.Write(dirs, []byte(s.Identity))
		return err
	})
	return serial, err
}

// Controller returns the URL of the node's controller, or "".
func Controller(dirs store.Dirs) (string, error) {
	s := pubsub.NewSubscriber(dirs.State(store.Zedagent))
	controllers := store.Controllers.Table(s)
	if err := s.Update().Err(); err != nil {
		return "", fmt.Errorf("cannot read the stored config: %w", err)
	}
	return controllers.Items()[store.Only], nil
}

// handledSoon reports whether zedagent has handled a request. If zedagent is running, handledSoon waits a few seconds for it.
func handledSoon(ctx context.Context, dirs store.Dirs, serial uint64) (handled bool) {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	state := dirs.State(store.Zedagent)
	FollowWith(ctx, status.NewBriefReader(dirs.Persist, dirs.Runtime), func(status.Node) bool {
		revision, _ := store.ReadRevision(pubsub.NewSubscriber(state))
		handled = revision.Request >= serial
		return handled || !state.PublisherAlive()
	})
	return handled
}

var errNoTrial = errors.New("no config is on trial")

// Confirm keeps the config that is on trial, and returns the serial of its request.
func Confirm(ctx context.Context, dirs store.Dirs) (serial uint64, err error) {
	err = request(ctx, dirs, func(b *pubsub.Batch, last store.Request, _ bool) error {
		revision, state := store.ReadRevision(dirs.SharedState(store.Zedagent))
		switch waiting := last.Serial > revision.Request; {
		case state.Err() != nil:
			return fmt.Errorf("cannot read the stored config: %w", state.Err())
		case waiting && last.Override, !waiting && revision.Trial.Override:
			return fmt.Errorf("%w: an override ends with its time", errNoTrial)
		case waiting && last.ConfirmWithin > 0, !waiting && revision.Trial.Running():
			serial = max(last.Serial, revision.Request)
			store.Confirmations.Put(b, store.Only, serial)
			return nil
		case !waiting && revision.Reverted:
			return fmt.Errorf("%w: its time ran out, and the node went back", errNoTrial)
		}
		return errNoTrial
	})
	return serial, err
}
