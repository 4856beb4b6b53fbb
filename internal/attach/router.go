package attach

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/internal/store/container"
	"github.com/holdfast-edge/holdfast/pubsub"
)

const (
	// answerTimeout bounds the wait for zedrouter's answer, and restartTimeout the wait for a zedrouter that has died.
	answerTimeout, restartTimeout = time.Minute, 3 * time.Second
	// usualAnswerTime is how long a call looks only for its own answer, before it checks that zedrouter runs and reads the requests again.
	usualAnswerTime = 100 * time.Millisecond
)

var (
	errDown         = errors.New("zedrouter is not running")
	errUnconfigured = errors.New("zedrouter has no config yet")
	errStarting     = errors.New("zedrouter is starting")
)

// router reads zedrouter's status.
type router struct {
	store           pubsub.Store
	status          *pubsub.Subscriber
	progress        *pubsub.Table[store.ServiceProgress]
	answers         store.Encoded[container.Answer]
	blockedNetworks *pubsub.Table[container.NetworkOutage]
}

func watchRouter(dirs store.Dirs) *router {
	reports := dirs.Status(store.Zedrouter)
	s := pubsub.NewSubscriber(reports)
	r := &router{reports, s, store.Progress.Table(s), store.FollowEncoded(container.Answers, s), container.NetworkOutages.Table(s)}
	s.Update()
	return r
}

func (r *router) running() bool { return r.store.PublisherAlive() }

// unavailable returns why zedrouter cannot answer now, or nil.
func (r *router) unavailable() error {
	switch state := r.status.State(); {
	case !r.running():
		return errDown
	case state.Stale || state.Availability != pubsub.Readable:
		return errStarting
	case r.progress.Items()[store.Only].Generation == 0:
		return errUnconfigured
	}
	return nil
}

func (r *router) wait(ctx context.Context, done func() bool) error {
	began := time.Now()
	for alive := began; !done(); r.status.Update() {
		if time.Since(alive) > usualAnswerTime && r.running() {
			alive = time.Now()
		}
		switch {
		case time.Since(alive) > restartTimeout:
			return errDown
		case time.Since(began) > answerTimeout || ctx.Err() != nil:
			return fmt.Errorf("zedrouter has not finished within %v", answerTimeout)
		}
		// time.Sleep would round up to a millisecond.
		pause := unix.NsecToTimespec(int64(pollPause(time.Since(began))))
		_ = unix.Nanosleep(&pause, nil)
	}
	return nil
}

// pollPause returns the pause between two polls. The pause grows with the time waited, so a late answer costs few polls and is delayed by
// only a small fraction. A file watcher is not used, because closing a watcher takes longer than a whole ADD.
func pollPause(waited time.Duration) time.Duration {
	const shortest, usual = 500 * time.Microsecond, 2 * time.Millisecond
	return max(shortest, min(waited/8, usual), waited/50)
}

func (r *router) answered(request container.Request) bool {
	answer := r.answers.Get(request.AppID())
	return answer.Nonce == request.Nonce && answer.Outcome != container.Waiting &&
		(answer.Revision == request.Revision || answer.Outcome != container.Attached)
}

func (r *router) await(ctx context.Context, request container.Request) (container.Answer, error) {
	err := r.wait(ctx, func() bool { return r.answered(request) })
	answer := r.answers.Get(request.AppID())
	if err != nil && answer.Nonce == request.Nonce {
		err = fmt.Errorf("%w: %s", err, answer.Reason)
	}
	return answer, err
}

// awaitRemovals waits for zedrouter to carry out removals. It returns no error, as they take effect whether or not anyone waits.
func (r *router) awaitRemovals(ctx context.Context, dirs store.Dirs, removals []container.Request) {
	subscriber := pubsub.NewSubscriber(dirs.Containers())
	requests := store.FollowEncoded(container.Requests, subscriber)
	began := time.Now()
	_ = r.wait(ctx, func() bool {
		if removals = slices.DeleteFunc(removals, r.answered); time.Since(began) > usualAnswerTime {
			subscriber.Update()
			removals = slices.DeleteFunc(removals, func(own container.Request) bool {
				// Another call may have replaced this request.
				latest := requests.Get(own.AppID())
				return !latest.Remove || r.answered(latest)
			})
		}
		return len(removals) == 0 || errors.Is(r.unavailable(), errUnconfigured)
	})
}
