package service

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/internal/wakeup"
	"github.com/holdfast-edge/holdfast/persist"
	"github.com/holdfast-edge/holdfast/pkg/status"
	"github.com/holdfast-edge/holdfast/pubsub"
)

const (
	// lockTimeout is how long to wait for a store's lock, which an earlier process of the service may hold while it exits.
	lockTimeout = 3 * time.Second
	// readTimeout is how long a service retries an unreadable file of its state, before it starts with the other file alone.
	readTimeout    = 5 * time.Second
	firstReadRetry = 20 * time.Millisecond
)

// Open opens and locks a service's stores. It fails if the service is already running.
//
// While a system error keeps the state from being read, a service that has a [Heartbeat] retries, and shows
// the error in its status. Any other caller gets the error after a few seconds.
func Open(ctx context.Context, name string, dirs store.Dirs, log logrus.FieldLogger) (s *Service, err error) {
	if log == nil {
		log = logrus.StandardLogger()
	}
	if err := dirs.EnsureBootID(); err != nil {
		return nil, err
	}
	if dirs, err = dirs.WithBoot(); err != nil {
		return nil, err
	}
	s = &Service{
		Name: name, Dirs: dirs, Log: log.WithField("service", name),
		self:     store.Health{Instance: rand.Text(), PID: os.Getpid(), Netns: kernel.NamespaceInode(kernel.OwnNamespace)},
		warnings: map[status.Code][]string{}, woken: wakeup.New(),
	}
	if err := s.openStores(ctx); err != nil {
		s.Close()
		if errors.Is(err, persist.ErrLocked) {
			err = fmt.Errorf("%s is already running: %w", name, err)
		}
		return nil, err
	}
	return s, nil
}

func openPublisher(ctx context.Context, store pubsub.Store) (*pubsub.Publisher, error) {
	ctx, cancel := context.WithTimeout(ctx, lockTimeout)
	defer cancel()
	return pubsub.OpenPublisher(ctx, store)
}

func (s *Service) openStores(ctx context.Context) (err error) {
	_, supervised := ctx.Value(heartbeatKey{}).(Heartbeat)
	s.liveness.began = time.Now()
	for pause := firstReadRetry; ; pause = min(2*pause, sweepInterval) {
		needBoth := time.Since(s.liveness.began) < readTimeout
		failure := s.openState(ctx, needBoth)
		if _, ofSystem := errors.AsType[*fs.PathError](failure); failure != nil && (!ofSystem || errors.Is(failure, fs.ErrPermission) || !needBoth && !supervised) {
			return failure
		}
		if s.status == nil {
			if err := s.openReports(ctx); err != nil {
				return err
			}
		}
		if failure == nil {
			s.Warn("state-unreadable")
			return nil
		}
		s.Warn("state-unreadable", fmt.Sprintf("%s cannot read its state, and tries again: %v", s.Name, failure))
		s.publishHealth()
		s.liveness.beat(ctx)
		select {
		case <-ctx.Done():
			return failure
		case <-time.After(pause):
		}
	}
}

// openState opens the state store. If needBoth is true, it fails unless both of the store's files can be read.
func (s *Service) openState(ctx context.Context, needBoth bool) error {
	state, err := openPublisher(ctx, s.Dirs.State(s.Name))
	if err != nil {
		return err
	}
	if failure := state.State().Failure; failure != nil && needBoth {
		return errors.Join(failure, state.Close())
	}
	if s.State = state; state.State().Recovered {
		s.Log.Warn("recovered the state from a sound file that had been set aside as damaged")
	}
	return nil
}

// openReports opens the service's health store and status store.
func (s *Service) openReports(ctx context.Context) (err error) {
	if s.health, err = openPublisher(ctx, s.Dirs.Health(s.Name)); err != nil {
		return err
	}
	// The error is ignored, because the status reports a full runtime directory anyway.
	s.stopBeating = s.liveness.showAlive(func() { _ = s.Dirs.MarkAlive(s.Name) })
	earlier, _ := store.Healths.Published(s.health)
	s.self.Counts, s.self.Reported = earlier[store.Only].Counts, earlier[store.Only].Reported
	s.inheritWarnings(earlier[store.Only])
	s.publishHealth()
	store := s.Dirs.Status(s.Name)
	if s.status, err = openPublisher(ctx, store); err != nil {
		return err
	}
	if found := s.status.State(); found.Sequence < s.self.Reported && found.Damage == nil && found.Failure == nil {
		s.NoteDamage(fmt.Errorf("%s is damaged: it is missing or cut short", filepath.Join(store.Dir, "log.jsonl")))
	}
	return nil
}

// checkStores repairs the stores. It returns an error only if the service must start again.
func (s *Service) checkStores() error {
	err := s.Dirs.CheckBoot()
	if errors.Is(err, store.ErrBootChanged) {
		return err
	}
	if err = errors.Join(err, s.State.Repair(), s.status.Repair(), s.health.Repair()); errors.Is(err, pubsub.ErrOutdated) {
		return fmt.Errorf("%w; the service must start again", err)
	}
	s.WarnOf("store-not-repaired", err)
	return nil
}

// Close releases the stores. It removes nothing.
func (s *Service) Close() {
	if s.stopBeating != nil {
		s.stopBeating()
	}
	for _, p := range []*pubsub.Publisher{s.status, s.health, s.State} {
		if p != nil {
			_ = p.Close()
		}
	}
}
