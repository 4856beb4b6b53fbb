// Package zedagent is the service that publishes the node's one config and gives it a generation number. The config comes
// from a command's request, or from a controller (a push).
package zedagent

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/holdfast-edge/holdfast/internal/model/ipam"
	"github.com/holdfast-edge/holdfast/internal/proto/identity"
	"github.com/holdfast-edge/holdfast/internal/service"
	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/internal/store/fdb"
	"github.com/holdfast-edge/holdfast/internal/store/history"
	"github.com/holdfast-edge/holdfast/internal/store/journal"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/status"
	"github.com/holdfast-edge/holdfast/pubsub"
)

// Options configure the service.
type Options struct {
	// Persist and Runtime are the node's two directories.
	Persist, Runtime string
	// Config is the path of a config file, which is used only while no config is stored.
	Config string
	// Controller is zero for a node that has none.
	Controller Controller
	// Version is the software version that is reported to a controller.
	Version string
	// Log defaults to logrus's standard logger.
	Log logrus.FieldLogger
}

// Controller says how to reach a controller that speaks the EVE device API v2.
type Controller struct {
	URL string
	// RootCert is the PEM file of the root CA of the controller's signing certificates.
	RootCert string
	// OnboardCert and OnboardKey are PEM files too. With Serial, they let the node register.
	OnboardCert, OnboardKey, Serial string
	// TLSCA may name a file of roots to trust for TLS, beside the system's.
	TLSCA string
}

type agent struct {
	*service.Service
	config   config.Config
	revision store.Revision
	history  history.History

	requested *store.ConfigView
	// requestsRead is when requested could last be read, or else when the service started.
	requestsRead  time.Time
	requests      *pubsub.Table[store.Request]
	confirmations *pubsub.Table[uint64]
	restored      ipam.Allocations
	fdbPruner     *fdb.Pruner
	// controller is nil without a controller.
	controller          *controllerState
	controllerURLStored bool
	// lastContactEvent is the code of this boot's last event about the controller.
	lastContactEvent status.Code
	// eventsResumed is true after the first pass.
	eventsResumed bool

	// initialFile is [Options.Config]. initialChosen is false until chooseInitialConfig has been able to read all stores.
	initialFile   string
	initialChosen bool
	// initial is the config to publish first, if the store has none or an outdated one.
	initial    *change
	repairers  []*repairer
	trialTimer *time.Timer
}

// change is a config that is to be published.
type change struct {
	config config.Config
	// revision has the last generation. Publishing adds one to it.
	revision store.Revision
}

// Run runs the service until ctx ends.
func Run(ctx context.Context, options Options) error {
	s, err := service.Open(ctx, store.Zedagent, store.Dirs{Persist: options.Persist, Runtime: options.Runtime}, options.Log)
	if err != nil {
		return err
	}
	defer s.Close()
	a := &agent{
		Service: s, requested: store.NewConfigView(pubsub.NewSubscriber(s.Dirs.Requests())), requestsRead: time.Now(),
		trialTimer: time.AfterFunc(0, s.Wake), fdbPruner: fdb.NewPruner(s.Dirs), initialFile: options.Config,
	}
	defer a.trialTimer.Stop()
	requests := a.requested.Subscriber
	a.requests, a.confirmations, a.restored = store.Requests.Table(requests), store.Confirmations.Table(requests), store.FollowAllocations(requests)
	if a.config, a.revision, err = store.PublishedConfig(s.State); err == nil {
		a.history, err = history.Published(s.State)
	}
	if err == nil {
		err = a.chooseInitialConfig()
	}
	if err != nil && !errors.Is(err, errInitialUnknown) {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	a.repairers = []*repairer{newRepairer(ctx, s.Dirs.Requests(), s.Wake), newRepairer(ctx, s.Dirs.Feeds(), s.Wake)}
	if err := a.initController(ctx, identity.Files(options.Controller), options.Version); err != nil {
		return err
	}
	if a.controller != nil {
		var session sync.WaitGroup
		defer session.Wait()
		defer cancel()
		a.syncWithSession(nil)
		session.Go(func() { a.controller.session.run(ctx) })
	}
	return s.Loop(ctx, a.pass)
}

func (a *agent) pass(ctx context.Context) {
	if !a.eventsResumed {
		a.resumeEvents()
	}
	err := a.publishInitialConfig()
	if err == nil {
		if failure := a.requested.Update().Err(); failure != nil {
			err = fmt.Errorf("cannot read the requests: %w", failure)
		} else {
			a.requestsRead = time.Now()
		}
		// A confirmation may be for the trial that the request ends, or for the one that it begins.
		err = errors.Join(err, a.takeConfirmation(), a.handleRequest(), a.takeConfirmation(), a.checkTrialDeadline(),
			a.takePush(), a.resumeApps(ctx), a.bootstrap(), a.storeControllerURL(), a.pruneFeeds())
	}
	if a.controller != nil {
		a.syncWithSession(err)
		a.recordContact()
	}
	progress := store.ServiceProgress{Generation: a.revision.Generation}
	if a.WarnOf("config-not-taken", err); err != nil {
		progress.Unfinished = err.Error()
	}
	a.Report(&pubsub.Batch{}, progress)
	// Trials, restarts of apps and the reports to a controller go by the clock.
	if a.revision.Trial.Running() || a.controller != nil {
		a.KeepPolling()
	}
	if a.Sweeping() {
		for _, r := range a.repairers {
			a.NoteDamage(r.repair(ctx)...)
		}
	}
}

func (a *agent) handleRequest() error {
	request := a.requests.Items()[store.Only]
	if request.Serial <= a.revision.Request {
		return nil
	}
	next := change{a.requested.Config(), a.revisionFrom(request.Source)}
	next.revision.Request = request.Serial
	var b pubsub.Batch
	if request.Restored > a.revision.Restored {
		next.revision.Restored = request.Restored
		store.PutAllocations(&b, a.restored)
	}
	if request.ConfirmWithin > 0 {
		// A trial that follows another still falls back on the last confirmed config.
		trial := a.revision.Trial
		if !trial.Running() {
			if err := a.publishRunningConfig(); err != nil {
				return err
			}
			trial.Fallback, next.revision.Generation = a.revision.Generation, a.revision.Generation
		}
		trial.Override = request.Override
		next.revision.Trial = trial.Restart(a.Dirs.Boot(), request.ConfirmWithin)
	}
	return a.publishIfNew(&b, next, false)
}

// revisionFrom starts the revision of a config from that source, with the present counters and no trial.
func (a *agent) revisionFrom(source string) store.Revision {
	return store.Revision{Generation: a.revision.Generation, Request: a.revision.Request, Restored: a.revision.Restored, Source: source}
}

// publishIfNew publishes next if it differs from the present config. An equal config keeps the present generation, and also
// the present source unless replaceSource is set.
func (a *agent) publishIfNew(b *pubsub.Batch, next change, replaceSource bool) error {
	if !a.history.Has(a.revision.Generation) || next.revision.Restored != a.revision.Restored || !store.SameConfig(a.config, next.config) {
		return a.publish(b, next)
	}
	next.revision.Time, next.revision.OldestInHistory = a.revision.Time, a.revision.OldestInHistory
	if !replaceSource {
		next.revision.Source = a.revision.Source
	}
	return a.commitRevision(b, next.revision, a.State.Commit)
}

// publish commits a config as the next generation.
func (a *agent) publish(b *pubsub.Batch, next change) error {
	if err := a.pruneFeeds(); err != nil && (!errors.Is(err, fdb.ErrUnread) || fdb.AddsOverlay(a.config, next.config)) {
		return err
	}
	return a.publishWith(a.State.Commit, b, next, journal.ConfigApplied)
}

// publishOrOverflow publishes a config even if the disk takes no writes. That config then lasts only
// until a reboot, so it must be one that the next boot derives again from what is on the disk.
func (a *agent) publishOrOverflow(next change) error {
	_ = a.pruneFeeds() // Each pass tries again, and reports the error.
	return a.publishWith(a.State.CommitOrOverflow, &pubsub.Batch{}, next, journal.ConfigRolledBack)
}

func (a *agent) publishWith(commit func(*pubsub.Batch) error, b *pubsub.Batch, next change, code status.Code) error {
	revision := next.revision
	revision.Generation++
	revision.Time = time.Now().UTC()
	var keepFrom *uint64
	if revision.Trial.Running() {
		keepFrom = &revision.Trial.Fallback
	}
	was, is := store.WithoutCommon(a.config, next.config)
	store.ChangeConfig(b, was, is)
	entry := history.Entry{Generation: revision.Generation, Time: revision.Time, Source: revision.Source}
	past := a.history.Add(b, entry, was, is, keepFrom)
	revision.OldestInHistory = past.Entries()[0].Generation
	if err := a.RecordIfDone(configEvent(code, revision, was, is), func() error { return a.commitRevision(b, revision, commit) }); err != nil {
		return err
	}
	a.config, a.history = next.config, past
	a.Log.WithFields(logrus.Fields{"generation": revision.Generation, "source": revision.Source}).Info("published a config")
	return nil
}

// pruneFeeds removes the forwarding entries of deleted overlays, unless the config is lost or outdated.
func (a *agent) pruneFeeds() error {
	if a.initial != nil || !a.history.Has(a.revision.Generation) {
		return nil
	}
	return a.fdbPruner.Prune(context.Background(), a.config)
}

// commitRevision commits a batch together with a new revision.
func (a *agent) commitRevision(b *pubsub.Batch, revision store.Revision, commit func(*pubsub.Batch) error) error {
	store.Revisions.Put(b, store.Only, revision)
	if err := commit(b); err != nil {
		return fmt.Errorf("cannot store the config: %w", err)
	}
	a.revision = revision
	return nil
}
