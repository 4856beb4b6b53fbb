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
	"github.com/holdfast-edge/holdfast/internal/store/counters"
	"github.com/holdfast-edge/holdfast/internal/store/journal"
	"github.com/holdfast-edge/holdfast/internal/wakeup"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/status"
	"github.com/holdfast-edge/holdfast/pubsub"
	"github.com/holdfast-edge/holdfast/zedagent/internal/controller"
	"github.com/holdfast-edge/holdfast/zedagent/internal/report"
)

// minReportInterval merges changes that come in quick succession into one report.
const minReportInterval = 250 * time.Millisecond

// maxContactError limits an error's text, in bytes. The error is logged and published, and may list each fault of a large config.
const maxContactError = 2048

// session talks to the controller in a goroutine of its own, so that no wait holds up the service's loop.
type session struct {
	service *service.Service
	client  *controller.Client
	outbox  *report.Outbox
	logs    logUploads
	woken   wakeup.Signal

	status   *status.Reader
	nim      *pubsub.Subscriber
	fallback *pubsub.Table[config.Port]
	counters *counters.Reader
	// replaced is the value for [report.Node.Replaced].
	replaced report.Fallback
	boot     time.Time

	poll, info, metrics schedule
	// reportsSentTo identifies the UUID, epoch and registration of the reports so far. If it changes, all reports are sent again.
	reportsSentTo string

	// The rest is shared with the loop.
	mutex sync.Mutex
	sharedState
	// cancelRequest ends the request under way.
	cancelRequest context.CancelFunc
}

// sharedState is the data that the loop and the session pass to each other.
type sharedState struct {
	// node, hash and uplinks come from the loop. The hash is that of the last config that the loop has been given.
	node                report.Node
	hash                string
	uplinks             []reach.Uplink
	newUplinks, pollNow bool
	// metricsNow is set by a new config, because a controller learns from the metrics that its config is in force.
	metricsNow bool
	// delivery is written by both the loop and the session.
	delivery report.Delivery
	// storeErr is why the loop cannot store the push.
	storeErr error
	// push, contact and damage come from the session.
	push    *controller.Push
	contact status.Controller
	damage  []error
	// contactEvent describes the last poll.
	contactEvent journal.Entry
	// unanswered is the content for [reach.FailedContacts]: by port name, the time since the boot of the last unanswered request.
	unanswered map[string]time.Duration
}

// schedule says when a kind of request is next due.
type schedule struct {
	last     time.Time
	jitter   float64
	failures int
	err      error
}

// wait returns the time until the next request. After a failure the pause is one second, and it
// doubles with each further failure, up to the interval.
func (s *schedule) wait(interval time.Duration) time.Duration {
	if s.failures > 0 {
		interval = min(max(interval, time.Second), time.Second<<min(s.failures-1, 16))
	}
	if s.last.IsZero() {
		return 0
	}
	return time.Duration(float64(interval)*s.jitter) - time.Since(s.last)
}

// done records a request's result, and draws a new jitter. The jitter spreads the requests of many nodes that reconnect at once.
func (s *schedule) done(err error) {
	if s.last, s.jitter, s.err = time.Now(), 0.75+rand.Float64()/2, err; err != nil {
		s.failures++
	} else {
		s.failures = 0
	}
}

func (s *session) withShared(work func(*sharedState)) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	work(&s.sharedState)
}

// setUplinks replaces the ports, and cancels a request that is waiting on the old ones.
func (s *session) setUplinks(uplinks []reach.Uplink) {
	s.withShared(func(e *sharedState) {
		e.unanswered = nil
		if e.uplinks, e.newUplinks = uplinks, true; s.cancelRequest != nil {
			s.cancelRequest()
		}
	})
	s.woken.Notify()
}

// noteUnanswered makes the loop tell nim of a port through which the controller has not answered.
func (s *session) noteUnanswered(port string) {
	s.withShared(func(e *sharedState) {
		next := map[string]time.Duration{}
		maps.Copy(next, e.unanswered)
		next[port], e.unanswered = store.SinceBoot(), next
	})
	s.service.Wake()
}

func (s *session) run(ctx context.Context) {
	var senders sync.WaitGroup
	defer senders.Wait()
	s.logs.start(ctx, &senders)
	s.status.Watch(ctx, s.woken.Notify)
	for ctx.Err() == nil {
		wait := s.sendDue(ctx)
		select {
		case <-ctx.Done():
		case <-s.woken:
		case <-time.After(wait):
		}
	}
}

// sendDue makes the requests that are due, and returns how long there is until the next.
func (s *session) sendDue(ctx context.Context) time.Duration {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var now sharedState
	s.withShared(func(e *sharedState) {
		now, e.newUplinks, e.pollNow, e.metricsNow, s.cancelRequest = *e, false, false, false, cancel
	})
	if now.node.Delivery = now.delivery; now.storeErr != nil {
		now.node.Delivery.Refusal = cmp.Or(now.delivery.Refusal, bounded.Text(now.storeErr.Error(), maxContactError))
	}
	if now.metricsNow {
		s.metrics.last = time.Time{}
	}
	if now.pollNow {
		s.poll.last = time.Time{}
	}
	if now.newUplinks {
		s.client.SetUplinks(now.uplinks)
		s.shareContact()
		for _, kind := range []*schedule{&s.poll, &s.info, &s.metrics} {
			if kind.failures > 0 {
				kind.last, kind.failures = time.Time{}, 1
			}
		}
	}
	settings := now.node.Settings
	pollInterval, metricsInterval := settings.Timer(eveapi.ConfigInterval), settings.Timer(eveapi.MetricsInterval)
	finish := func(kind *schedule, err error) {
		if ctx.Err() == nil {
			kind.done(err)
			s.updateContact()
			s.shareContact()
		}
	}
	if s.poll.wait(pollInterval) <= 0 {
		finish(&s.poll, s.askForConfig(ctx, now.hash))
		return 0
	}
	if s.client.UUID == "" || errors.Is(s.poll.err, controller.ErrUnreachable) {
		return s.poll.wait(pollInterval)
	}
	if s.metrics.wait(metricsInterval) <= 0 {
		finish(&s.metrics, s.sendMetrics(ctx, s.addObservations(now.node)))
		return 0
	}
	pause := minReportInterval - time.Since(s.info.last)
	if s.info.failures > 0 {
		pause = s.info.wait(pollInterval)
	}
	if pause <= 0 {
		if finish(&s.info, s.sendInfo(ctx, s.addObservations(now.node), pollInterval)); s.info.failures > 0 {
			return 0
		}
		pause = max(s.outbox.Wait(settings.Timer(eveapi.InfoInterval)), minReportInterval)
	}
	return min(s.poll.wait(pollInterval), s.metrics.wait(metricsInterval), pause)
}

func (s *session) askForConfig(ctx context.Context, hash string) error {
	device, damage, err := identity.Device(s.service.Dirs)
	s.withShared(func(e *sharedState) { e.damage = append(e.damage, damage...) })
	if err != nil {
		return err
	}
	s.client.SetDevice(device)
	push, err := s.client.Config(ctx, hash)
	s.withShared(func(e *sharedState) {
		if push != nil {
			err = e.receive(push)
		}
		if refusal, refused := errors.AsType[*controller.Refusal](err); refused {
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

// receive hands a push to the service's loop. It refuses a push whose timestamp is older than that of the last push.
func (e *sharedState) receive(push *controller.Push) error {
	latest := e.node.Settings
	if e.push != nil && e.push.Timestamp.After(latest.Timestamp) {
		latest = e.push.Settings
	}
	if push.UUID == latest.UUID && !push.Timestamp.IsZero() && push.Timestamp.Before(latest.Timestamp) {
		return &controller.Refusal{Cause: fmt.Errorf("the controller's config is older than the last: it is from %s, not %s",
			push.Timestamp.Format(time.RFC3339), latest.Timestamp.Format(time.RFC3339))}
	}
	e.push, e.hash, e.delivery.Received = push, push.Hash, push.Received
	return nil
}

// addObservations adds the other services' status and the kernel's data on bonds and the boot time.
func (s *session) addObservations(n report.Node) report.Node {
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

func (s *session) sendInfo(ctx context.Context, n report.Node, pollInterval time.Duration) error {
	if reportsSentTo := fmt.Sprint(s.client.UUID, n.Settings.Epoch, s.client.Registrations); reportsSentTo != s.reportsSentTo {
		s.reportsSentTo = reportsSentTo
		s.outbox.Forget()
	}
	sent := 0
	err := s.outbox.Flush(n, s.client.UUID, func(message *eveapi.ZInfoMsg) error {
		if sent++; sent > 1 && s.poll.wait(pollInterval) <= 0 {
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
	sample, err := s.counters.Read(n.Status)
	if err == nil {
		message := report.Metrics(n, s.client.UUID, sample, s.client.RequestCounts())
		message.Dm.Flowlog = s.logs.flows.Metric()
		err = s.client.Report(ctx, message)
	}
	if err != nil {
		return fmt.Errorf("send metrics: %w", err)
	}
	return nil
}

func (s *session) updateContact() {
	changed := false
	s.withShared(func(e *sharedState) {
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
		e.contactEvent = contactEvent(e.contact.URL, s.poll.err, !s.client.Contact.IsZero())
		changed = before != e.contact
	})
	if changed {
		s.service.Wake()
	}
}
