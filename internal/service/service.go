// Package service is the loop that every service runs, and the stores that every service keeps.
//
// Only one process runs a service at a time. A config is stored before the service acts on it, and one that
// cannot be read or stored leaves the accepted config in force. Warnings are published before the status that they belong to.
package service

import (
	"context"
	"maps"
	"os"
	"slices"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/holdfast-edge/holdfast/internal/service/transition"
	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/internal/store/journal"
	"github.com/holdfast-edge/holdfast/internal/wakeup"
	"github.com/holdfast-edge/holdfast/pkg/status"
	"github.com/holdfast-edge/holdfast/pubsub"
)

const (
	// sweepInterval bounds how long a change that makes no event goes unnoticed.
	sweepInterval = time.Second
	// A service is idle once nothing has woken it for idleAfter, and it has nothing to wait for. Its sweeps are then further apart.
	idleAfter, idleInterval = 8 * time.Second, 5 * time.Second
	// A slow sweep is followed by a longer rest, so that it does not keep the kernel's lock from other work.
	restPerSweep, longestRest = 3, 10 * time.Second
)

// Service is one running service. Only Wake may be called from outside the goroutine that runs Loop.
type Service struct {
	Name string
	Dirs store.Dirs
	Log  logrus.FieldLogger
	// State is the service's durable store.
	State *pubsub.Publisher

	status, health *pubsub.Publisher
	self           store.Health
	warnings       map[status.Code][]string
	generation     uint64
	// damage lists what was found damaged in stores that are not the service's own.
	damage    []error
	sweeping  bool
	nextSweep time.Time
	// tick is the timer of the next sweep. It is kept across passes, so that a service which is woken all the time still sweeps.
	tick <-chan time.Time
	// lastBusy is when the service was last woken, or had something to wait for.
	lastBusy time.Time
	woken    wakeup.Signal
	liveness liveness
	repairs  repairLog
	audit    auditState
	events   eventState
	// stopBeating ends the goroutine that marks the service as alive. Commands use that mark to detect a frozen process.
	stopBeating func()
}

// Wake asks for a pass soon.
func (s *Service) Wake() { s.woken.Notify() }

// Loop calls pass at once, after each Wake, at each periodic poll (a sweep), and once more when an audit is due.
// It returns nil when ctx ends, or the error of a sweep's check of the stores.
func (s *Service) Loop(ctx context.Context, pass func(ctx context.Context)) error {
	s.Log.Info("started")
	s.openJournal()
	defer s.events.Close()
	s.KeepPolling()
	s.self.Starts++
	s.audit.nextDue = time.Now().Add(auditInterval)
	for s.liveness.began = time.Now(); ; {
		s.liveness.passBegan = time.Now()
		pass(ctx)
		if s.sweeping {
			s.sweeping, s.nextSweep = false, time.Now().Add(min(restPerSweep*time.Since(s.liveness.passBegan), longestRest))
		}
		s.auditIfDue(ctx, pass)
		s.publishHealth()
		s.liveness.beat(ctx)
		if err := s.rest(ctx); err != nil {
			return err
		}
		if ctx.Err() != nil {
			s.Record(journal.Entryf(transition.Service(s.Name), journal.ServiceStopped, "stopped"))
			return nil
		}
	}
}

// rest returns when a pass is due, or ctx ends.
func (s *Service) rest(ctx context.Context) error {
	auditRequests, _ := ctx.Value(auditKey{}).(<-chan os.Signal)
	for {
		if s.tick == nil {
			s.tick = time.After(untilNext(s.interval(ctx)))
		}
		select {
		case <-ctx.Done():
			return nil
		case <-s.woken:
			if s.interval(ctx) != sweepInterval {
				s.tick = nil
			}
			s.KeepPolling()
			return nil
		case <-auditRequests:
			s.audit.nextDue = time.Time{}
			return nil
		case <-s.tick:
			s.tick = nil
		}
		if s.sweeping = !time.Now().Before(s.nextSweep); !s.sweeping {
			s.liveness.beat(ctx)
			continue
		}
		if err := s.checkStores(); err != nil {
			return err
		}
		s.sweepJournal()
		return nil
	}
}

// interval returns the time between sweeps.
func (s *Service) interval(ctx context.Context) time.Duration {
	if time.Since(s.lastBusy) > idleAfter {
		return max(sweepInterval, min(idleInterval, longestPause(ctx)))
	}
	return sweepInterval
}

// untilNext returns the time until the next multiple of an interval since the boot. All timers that use it wake the processor together.
func untilNext(interval time.Duration) time.Duration { return interval - store.SinceBoot()%interval }

// KeepPolling says that the service waits for something that causes no event, and so is not idle.
func (s *Service) KeepPolling() { s.lastBusy = time.Now() }

// Sweeping reports whether the present pass is a sweep, which is the periodic pass. Do work that is not urgent in a sweep.
func (s *Service) Sweeping() bool { return s.sweeping }

// NoteDamage adds errors about damaged stores to the service's warnings, until the next config.
func (s *Service) NoteDamage(damage ...error) {
	for _, err := range damage {
		if !slices.ContainsFunc(s.damage, func(known error) bool { return known.Error() == err.Error() }) {
			s.damage = append(s.damage, err)
		}
	}
}

// Warn replaces the warnings that have this code. Each is logged when it first appears.
func (s *Service) Warn(code status.Code, warnings ...string) {
	for _, warning := range warnings {
		if !slices.Contains(s.warnings[code], warning) {
			s.Log.Warn(warning)
		}
	}
	if s.warnings[code] = warnings; len(warnings) > 0 {
		s.KeepPolling()
	}
}

// WarnOf is [Service.Warn] for errors. It skips nil errors.
func (s *Service) WarnOf(code status.Code, errs ...error) {
	var warnings []string
	for _, err := range errs {
		if err != nil {
			warnings = append(warnings, err.Error())
		}
	}
	s.Warn(code, warnings...)
}

// Report commits a batch of statuses together with the service's progress, and reports whether the commit succeeded.
func (s *Service) Report(b *pubsub.Batch, progress store.ServiceProgress) bool {
	if progress.Generation != s.generation {
		if s.generation != 0 {
			// Damage that has been repaired is shown only until the next config.
			s.State.ForgetDamage()
			s.status.ForgetDamage()
			s.events.ForgetDamage()
			s.damage = nil
		}
		s.generation = progress.Generation
		s.events.Hurry()
	}
	if took := s.liveness.reported(progress); took > 0 {
		s.self.Configs, s.self.Reconciling = s.self.Configs+1, s.self.Reconciling+took
	}
	if progress.Unfinished != "" {
		s.KeepPolling()
	}
	s.publishHealth() // Whoever sees the status must find its warnings, counts and events there already.
	progress.Instance = s.self.Instance
	store.Progress.Put(b, store.Only, progress)
	err := s.status.Commit(b)
	if s.WarnOf("status-not-stored", err); err == nil {
		s.self.Reported = s.status.State().Sequence
	}
	return err == nil
}

// Note commits a batch to the health store. Use it for data that is not worth a write to flash.
func (s *Service) Note(b *pubsub.Batch) error { return s.health.Commit(b) }

// publishHealth commits the events of the pass so far, and then the warnings and counts.
func (s *Service) publishHealth() {
	if s.State != nil && s.status != nil {
		s.WarnOf("store-damaged", slices.Concat(s.State.State().Damage, s.status.State().Damage, s.events.Damage(), s.damage)...)
	}
	s.self.Warnings, s.self.WarningCodes = nil, nil
	for _, code := range slices.Sorted(maps.Keys(s.warnings)) {
		for _, warning := range s.warnings[code] {
			s.self.Warnings, s.self.WarningCodes = append(s.self.Warnings, warning), append(s.self.WarningCodes, string(code))
		}
	}
	if s.events.Writer != nil {
		s.commitEvents()
	}
	var b pubsub.Batch
	store.Healths.Put(&b, store.Only, s.self)
	if err := s.health.Commit(&b); err != nil {
		s.Log.WithError(err).Debug("cannot publish health")
	}
}
