package zedagent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/holdfast-edge/holdfast/internal/limit/bounded"
	"github.com/holdfast-edge/holdfast/internal/proto/eveapi"
	"github.com/holdfast-edge/holdfast/internal/proto/identity"
	"github.com/holdfast-edge/holdfast/internal/proto/reach"
	"github.com/holdfast-edge/holdfast/internal/service"
	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/internal/wakeup"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/status"
	"github.com/holdfast-edge/holdfast/pubsub"
	"github.com/holdfast-edge/holdfast/zedagent/internal/controller"
	"github.com/holdfast-edge/holdfast/zedagent/internal/report"
)

// reportPause merges the changes of a node that is at work.
const reportPause = 250 * time.Millisecond

// maxContactError is in bytes. The error is logged and published, and may list each fault of a large config.
const maxContactError = 2048

// session talks to the controller in a goroutine of its own, so that no wait holds up the service's loop.
type session struct {
	service *service.Service
	client  *controller.Client
	outbox  *report.Outbox
	woken   wakeup.Signal

	status   *status.Reader
	nim      *pubsub.Subscriber
	fallback *pubsub.Table[config.Port]
	// health is zedrouter's.
	health *pubsub.Subscriber
	usage  *pubsub.Table[store.Usage]
	// replaced is as [report.Node.Replaced].
	replaced report.Fallback
	boot     time.Time

	poll, info, metrics schedule
	// audience is who has taken the reports so far.
	audience string

	// The rest is shared with the loop.
	mutex sync.Mutex
	exchange
	// abandon ends the request under way.
	abandon context.CancelFunc
}

// exchange is what the loop and the session leave for each other.
type exchange struct {
	// node, hash and uplinks come from the loop. The hash is that of the last config that it has been given.
	node                report.Node
	hash                string
	uplinks             []reach.Uplink
	newUplinks, pollNow bool
	// metricsNow is set by a new config, as a controller learns from the metrics that it has been taken.
	metricsNow bool
	// delivery is written by both.
	delivery report.Delivery
	// unstored is why the loop cannot store the push.
	unstored error
	// push, contact and damage come from the session.
	push    *controller.Push
	contact status.Controller
	damage  []error
	// unanswered is as [reach.FailedContacts].
	unanswered map[string]time.Duration
}

// schedule says when a kind of request is next due.
type schedule struct {
	last     time.Time
	jitter   float64
	failures int
	err      error
}

// wait is sooner after a failure, and grows back to the interval.
func (s *schedule) wait(interval time.Duration) time.Duration {
	if s.failures > 0 {
		interval = min(max(interval, time.Second), time.Second<<min(s.failures-1, 16))
	}
	if s.last.IsZero() {
		return 0
	}
	return time.Duration(float64(interval)*s.jitter) - time.Since(s.last)
}

// done spreads the requests of a fleet that has come back at one moment.
func (s *schedule) done(err error) {
	if s.last, s.jitter, s.err = time.Now(), 0.75+rand.Float64()/2, err; err != nil {
		s.failures++
	} else {
		s.failures = 0
	}
}

func (s *session) shared(work func(*exchange)) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	work(&s.exchange)
}

// use takes the ports as they are now. A request that waits on the old ones is given up.
func (s *session) use(uplinks []reach.Uplink) {
	s.shared(func(e *exchange) {
		e.unanswered = nil
		if e.uplinks, e.newUplinks = uplinks, true; s.abandon != nil {
			s.abandon()
		}
	})
	s.woken.Notify()
}

// noteUnanswered has the loop tell nim of a port through which the controller has not answered.
func (s *session) noteUnanswered(port string) {
	s.shared(func(e *exchange) {
		next := map[string]time.Duration{}
		maps.Copy(next, e.unanswered)
		next[port], e.unanswered = store.SinceBoot(), next
	})
	s.service.Wake()
}

func (s *session) run(ctx context.Context) {
	s.status.Watch(ctx, s.woken.Notify)
	for ctx.Err() == nil {
		wait := s.turn(ctx)
		select {
		case <-ctx.Done():
		case <-s.woken:
		case <-time.After(wait):
		}
	}
}

// turn makes the requests that are due, and returns how long there is until the next.
func (s *session) turn(ctx context.Context) time.Duration {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var now exchange
	s.shared(func(e *exchange) {
		now, e.newUplinks, e.pollNow, e.metricsNow, s.abandon = *e, false, false, false, cancel
	})
	if now.node.Delivery = now.delivery; now.unstored != nil {
		now.node.Delivery.Refusal = cmp.Or(now.delivery.Refusal, bounded.Text(now.unstored.Error(), maxContactError))
	}
	if now.metricsNow {
		s.metrics.last = time.Time{}
	}
	if now.pollNow {
		s.poll.last = time.Time{}
	}
	if now.newUplinks {
		s.client.Use(now.uplinks)
		for _, kind := range []*schedule{&s.poll, &s.info, &s.metrics} {
			if kind.failures > 0 {
				kind.last, kind.failures = time.Time{}, 1
			}
		}
	}
	terms := now.node.Terms
	polls, counts := terms.Timer(eveapi.ConfigInterval), terms.Timer(eveapi.MetricsInterval)
	finish := func(kind *schedule, err error) {
		if ctx.Err() == nil {
			kind.done(err)
			s.show()
		}
	}
	if s.poll.wait(polls) <= 0 {
		finish(&s.poll, s.askForConfig(ctx, now.hash))
		return 0
	}
	if s.client.UUID == "" || errors.Is(s.poll.err, controller.ErrUnreachable) {
		return s.poll.wait(polls)
	}
	if s.metrics.wait(counts) <= 0 {
		finish(&s.metrics, s.sendMetrics(ctx, s.look(now.node)))
		return 0
	}
	pause := reportPause - time.Since(s.info.last)
	if s.info.failures > 0 {
		pause = s.info.wait(polls)
	}
	if pause <= 0 {
		if finish(&s.info, s.sendInfo(ctx, s.look(now.node), polls)); s.info.failures > 0 {
			return 0
		}
		pause = max(s.outbox.Wait(terms.Timer(eveapi.InfoInterval)), reportPause)
	}
	return min(s.poll.wait(polls), s.metrics.wait(counts), pause)
}

func (s *session) askForConfig(ctx context.Context, hash string) error {
	device, damage, err := identity.Device(s.service.Dirs)
	s.shared(func(e *exchange) { e.damage = append(e.damage, damage...) })
	if err != nil {
		return err
	}
	s.client.Be(device)
	push, err := s.client.Config(ctx, hash)
	s.shared(func(e *exchange) {
		if push != nil {
			err = e.receive(push)
		}
		if refusal := (*controller.Refusal)(nil); errors.As(err, &refusal) {
			e.delivery.Refusal = bounded.Text(refusal.Error(), maxContactError)
			e.delivery.Received = cmp.Or(refusal.Received, e.delivery.Received)
		} else if err == nil {
			e.delivery.Refusal = ""
		}
	})
	if push != nil {
		s.service.Wake()
	}
	return err
}

// receive leaves a push for the loop, unless it is older than the last.
func (e *exchange) receive(push *controller.Push) error {
	floor := e.node.Terms
	if e.push != nil && e.push.Timestamp.After(floor.Timestamp) {
		floor = e.push.Terms
	}
	if push.UUID == floor.UUID && !push.Timestamp.IsZero() && push.Timestamp.Before(floor.Timestamp) {
		return &controller.Refusal{Cause: fmt.Errorf("the controller's config is older than the last: it is from %s, not %s",
			push.Timestamp.Format(time.RFC3339), floor.Timestamp.Format(time.RFC3339))}
	}
	e.push, e.hash, e.delivery.Received = push, push.Hash, push.Received
	return nil
}

// look adds what the other services and the kernel say.
func (s *session) look(n report.Node) report.Node {
	s.nim.Update()
	n.Status, n.Fallback = s.status.Read(), store.Sorted(s.fallback.Items())
	if probe := n.Status.Probe; probe != nil && probe.State == status.ProbeFallback && !probe.LastResort {
		s.replaced = report.Fallback{Generation: probe.Fallback, For: probe.Generation, Ports: n.Fallback}
	}
	s.boot = report.BootTime(s.boot)
	n.Boot, n.Replaced, n.Bonds = s.boot, s.replaced, report.ReadBonds(n.Status.Ports)
	return n
}

var errPollDue = errors.New("a poll is due")

func (s *session) sendInfo(ctx context.Context, n report.Node, polls time.Duration) error {
	if audience := fmt.Sprint(s.client.UUID, n.Terms.Epoch, s.client.Registrations); audience != s.audience {
		s.audience = audience
		s.outbox.Forget()
	}
	sent := 0
	err := s.outbox.Flush(n, s.client.UUID, func(message *eveapi.ZInfoMsg) error {
		if sent++; sent > 1 && s.poll.wait(polls) <= 0 {
			return errPollDue
		}
		return s.client.Report(ctx, message)
	})
	if err == nil || errors.Is(err, errPollDue) {
		return nil
	}
	return fmt.Errorf("send info: %w", err)
}

func (s *session) sendMetrics(ctx context.Context, n report.Node) error {
	s.health.Update()
	message, err := report.Metrics(n, s.client.UUID, report.Counts{Drops: s.usage.Items()[store.Only].Drops, Contacts: s.client.Tallies()})
	if err == nil {
		err = s.client.Report(ctx, message)
	}
	if err != nil {
		return fmt.Errorf("send metrics: %w", err)
	}
	return nil
}

func (s *session) show() {
	changed := false
	s.shared(func(e *exchange) {
		before := e.contact
		e.contact.UUID, e.contact.Error = cmp.Or(s.client.UUID, e.contact.UUID), ""
		if !s.client.Contact.IsZero() {
			e.contact.LastContact = s.client.Contact.UTC().Truncate(time.Second)
		}
		if err := cmp.Or(s.poll.err, s.info.err, s.metrics.err); err != nil {
			e.contact.Error = err.Error()
		} else if refusal := s.outbox.Refusal(); refusal != nil {
			e.contact.Error = fmt.Sprint("send info: ", refusal)
		}
		e.contact.Error = bounded.Text(e.contact.Error, maxContactError)
		changed = before != e.contact
	})
	if changed {
		s.service.Wake()
	}
}
