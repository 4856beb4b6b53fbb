// Package upload sends the node's device logs and flow logs to its controller.
//
// Each kind of log has a bounded queue and a [Sender] with its own goroutine, so a slow upload delays nothing else.
// Nothing here writes a log line or an event, because that would cause the next upload.
package upload

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"sync"
	"time"

	"github.com/holdfast-edge/holdfast/internal/wakeup"
	"github.com/holdfast-edge/holdfast/zedagent/internal/controller"
)

const (
	// checkInterval is the longest time between two looks at a queue.
	checkInterval = 5 * time.Second
	// After a failure the pause doubles from firstPause to longestPause. After a 429 it is at least throttledPause.
	firstPause, throttledPause, longestPause = time.Second, 16 * time.Second, 128 * time.Second
	// maxRejections is how often the controller may reject one message before the message is given up.
	maxRejections = 10
)

// Contact is the state of the node's contact with its controller.
type Contact struct {
	// Route is zero while the controller does not answer polls. No upload is tried then.
	controller.Route
	Settings controller.Settings
	// Costly is true if the route's port is metered or has a cost.
	Costly bool
	// Recoveries counts the polls that have succeeded after a failure. Each ends a pause.
	Recoveries int
}

// outcome is the result of one attempt to send a message.
type outcome int

const (
	delivered outcome = iota
	// failed means that the message will be sent again.
	failed
	givenUp
)

// queue is one kind of log. Only the sender's goroutine calls it.
type queue interface {
	// next returns the message to send now, or nil. Until the message is delivered or given up, next returns it again.
	next(Contact) []byte
	done(outcome)
	// hurry makes all that is queued due now.
	hurry()
}

// Post makes one request, as [controller.Uploader.Upload] does.
type Post func(ctx context.Context, route controller.Route, endpoint string, payload []byte) error

// Sender sends the messages of one queue, one at a time.
type Sender struct {
	queue queue
	post  Post
	// endpoint is the last element of the request's path, and subject names the log in an error.
	endpoint, subject string
	woken             wakeup.Signal

	recoveries, rejections int
	pause                  time.Duration
	retryAt                time.Time

	mutex   sync.Mutex
	contact Contact
	cancel  context.CancelFunc
	err     error
}

func newSender(q queue, post Post, endpoint, subject string) *Sender {
	return &Sender{queue: q, post: post, endpoint: endpoint, subject: subject, woken: wakeup.New()}
}

// SetContact gives the sender the present state of the contact. If the port has changed, a request under way is cancelled.
func (s *Sender) SetContact(c Contact) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if s.cancel != nil && !reflect.DeepEqual(c.Uplink, s.contact.Uplink) {
		s.cancel()
	}
	s.contact = c
	s.woken.Notify()
}

func (s *Sender) present() Contact {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	return s.contact
}

// Err returns why the last attempt has failed, or nil.
func (s *Sender) Err() error {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	return s.err
}

func (s *Sender) run(ctx context.Context) {
	for ctx.Err() == nil {
		wait := s.sendDue(ctx)
		select {
		case <-ctx.Done():
		case <-s.woken:
		case <-time.After(wait):
		}
	}
}

// sendDue makes at most one request, and returns the time until it should be called again.
func (s *Sender) sendDue(ctx context.Context) time.Duration {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	s.mutex.Lock()
	contact := s.contact
	s.cancel = cancel
	s.mutex.Unlock()
	if contact.UUID == "" {
		return longestPause
	}
	if contact.Recoveries != s.recoveries {
		s.recoveries, s.pause, s.retryAt = contact.Recoveries, 0, time.Time{}
		s.queue.hurry()
	}
	if wait := time.Until(s.retryAt); wait > 0 {
		return wait
	}
	payload := s.queue.next(contact)
	if payload == nil {
		return checkInterval
	}
	if err := s.post(ctx, contact.Route, s.endpoint, payload); err == nil || ctx.Err() == nil {
		s.finish(err)
	}
	return 0
}

func (s *Sender) finish(err error) {
	if errors.Is(err, controller.ErrRejected) {
		s.rejections++
	}
	switch {
	case err == nil:
		s.rejections, s.pause = 0, 0
		s.queue.done(delivered)
	case s.rejections == maxRejections:
		s.rejections = 0
		s.queue.done(givenUp)
	default:
		s.queue.done(failed)
	}
	if err != nil {
		if s.pause = min(max(2*s.pause, firstPause), longestPause); errors.Is(err, controller.ErrThrottled) {
			s.pause = max(s.pause, throttledPause)
		}
		s.retryAt, err = time.Now().Add(s.pause), fmt.Errorf("send %s: %w", s.subject, err)
	}
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.err = err
}
