package report

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/holdfast-edge/holdfast/internal/proto/eveapi"
	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/pubsub"
	"github.com/holdfast-edge/holdfast/zedagent/internal/controller"
)

// reportedTopic has the version of each object that may have been reported, until its deletion has been reported too.
const reportedTopic pubsub.Topic[string] = "reported"

const (
	deviceKey = "device"
	// nimTimeout is how long the device's info message is delayed while nim's status is outdated or nim is down.
	nimTimeout = time.Minute
	// maxDeletions limits the unreported deletions, which pile up if a controller sends configs but accepts no report.
	maxDeletions = 10_000
	// maxFailedRetries is the number of failures that ends a round of retries, so that a failing
	// controller is not sent all messages each time.
	maxFailedRetries = 3
)

type digest [sha256.Size]byte

// Outbox sends the messages that differ from what the controller has accepted. It queues nothing, so however long
// the node is offline, there is at most one message for each object.
//
// The controller's answer to one message never delays another. A rejected message is dropped, and a postponed one is
// retried. While the controller accepts no message at all, rejected messages are retried too.
type Outbox struct {
	state    *pubsub.Publisher
	reported map[string]string
	// unstored is true while the last change of reported has not been stored.
	unstored bool
	accepted map[string]digest
	failed   map[string]failure
	// failures counts all failures so far.
	failures int
	// retryAt is when failed messages are next sent, after a pause that doubles.
	retryAt time.Time
	pause   time.Duration
	// deviceSentAt is when the device's message was last sent.
	deviceSentAt time.Time
	// announced has, for each app, the generation of the last restart that has been reported.
	announced map[string]uint64
	// followUp is true if the last flush has reported a restart, so that the app's next state is due at once.
	followUp bool
}

// failure is the controller's last answer to a message that it has not accepted.
type failure struct {
	digest digest
	// order rises with each failure, so that retries take turns.
	order   int
	cause   error
	dropped bool
}

// OpenOutbox returns an outbox that stores in state which objects it has reported.
func OpenOutbox(state *pubsub.Publisher) (*Outbox, error) {
	reported, err := reportedTopic.Published(state)
	return &Outbox{
		deviceSentAt: time.Now(), state: state, reported: reported, accepted: map[string]digest{}, failed: map[string]failure{}, announced: map[string]uint64{},
	}, err
}

// Forget makes the next flush send every message again.
func (o *Outbox) Forget() {
	clear(o.accepted)
	clear(o.failed)
}

// Refusal returns the error of a message that the controller has rejected or postponed, or nil if there is no such message.
func (o *Outbox) Refusal() error {
	if len(o.failed) == 0 {
		return nil
	}
	return o.failed[slices.Min(slices.Collect(maps.Keys(o.failed)))].cause
}

// Wait returns the time until the next flush is due if nothing changes, but at most limit.
func (o *Outbox) Wait(limit time.Duration) time.Duration {
	if o.followUp {
		return 0
	}
	if left := time.Until(o.retryAt); left > 0 {
		return min(left, limit)
	}
	return limit
}

// Flush sends the messages that are due. If send fails with an error other than [controller.ErrRejected] or
// [controller.ErrPostponed], Flush stops and returns that error.
func (o *Outbox) Flush(n Node, uuid string, send func(*eveapi.ZInfoMsg) error) error {
	o.followUp = false
	f := &flush{Outbox: o, builder: newBuilder(n), uuid: uuid, send: send, messages: map[string]*eveapi.ZInfoMsg{}}
	f.builder.announced = o.announced
	maps.DeleteFunc(o.announced, func(id string, _ uint64) bool { _, exists := n.Restarts[id]; return !exists })
	if time.Since(o.deviceSentAt) > n.Settings.Timer(eveapi.InfoInterval) {
		delete(o.accepted, deviceKey)
		delete(o.failed, deviceKey)
	}
	var keys []string
	if n.isCurrent(store.Nim) || time.Since(o.deviceSentAt) > nimTimeout {
		f.messages[deviceKey], keys = f.device(), []string{deviceKey}
	}
	if n.isCurrent(store.Zedrouter) {
		keys = append(keys, f.addObjects()...)
	}
	err := f.sendAll(keys)
	f.finish()
	return err
}

// storeReported stores which objects the controller may have been told of.
func (o *Outbox) storeReported(reported map[string]string) {
	if o.unstored || !maps.Equal(reported, o.reported) {
		var batch pubsub.Batch
		reportedTopic.Replace(&batch, reported)
		// A full disk must not stop reports.
		o.reported, o.unstored = reported, o.state.Commit(&batch) != nil
	}
}

// flush is the state of one call of [Outbox.Flush].
type flush struct {
	*Outbox
	builder
	uuid     string
	send     func(*eveapi.ZInfoMsg) error
	messages map[string]*eveapi.ZInfoMsg
	// deletions has the keys of the messages that report a deletion. refused has the keys of all messages that have failed in this round.
	deletions, refused []string
	// anyAccepted is true once the controller has accepted a message of this round.
	anyAccepted bool
}

// addObjects adds the messages on objects, and returns their keys in the order of sending: deletions, networks, apps.
func (f *flush) addObjects() []string {
	objects, reported := f.objects(f.reported), maps.Clone(f.reported)
	for _, key := range slices.Sorted(maps.Keys(f.reported)) {
		switch {
		case objects[key] != nil:
		case len(f.deletions) < maxDeletions:
			f.messages[key], f.deletions = deletion(key, f.reported[key]), append(f.deletions, key)
		default:
			f.forget(reported, key)
		}
	}
	for key, message := range objects {
		f.messages[key] = message
		if version, asked := f.Versions[key]; asked {
			reported[key] = version
		}
	}
	f.storeReported(reported)
	present := slices.Sorted(maps.Keys(objects))
	slices.Reverse(present)
	return slices.Concat(f.deletions, present)
}

func (f *flush) forget(reported map[string]string, key string) {
	delete(reported, key)
	delete(f.accepted, key)
	delete(f.failed, key)
}

// sendAll sends the messages that have not failed before, and then retries the others.
func (f *flush) sendAll(keys []string) error {
	var retries []string
	for _, key := range keys {
		sum := f.digestOf(key)
		switch last, failed := f.failed[key]; {
		case f.accepted[key] == sum, last.dropped && last.digest == sum:
		case failed && !last.dropped:
			retries = append(retries, key)
		default:
			if err := f.sendOne(key); err != nil {
				return err
			}
		}
	}
	slices.SortFunc(retries, func(a, b string) int { return cmp.Compare(f.failed[a].order, f.failed[b].order) })
	before := len(f.refused)
	for _, key := range retries {
		if len(f.refused) == before+maxFailedRetries || !f.anyAccepted && time.Now().Before(f.retryAt) {
			break
		}
		if err := f.sendOne(key); err != nil {
			return err
		}
	}
	// Send the device's message to find out whether the controller rejects every message.
	if !f.anyAccepted && f.messages[deviceKey] != nil && !slices.Contains(f.refused, deviceKey) && slices.ContainsFunc(f.refused, f.isRejected) {
		return f.sendOne(deviceKey)
	}
	return nil
}

func (f *flush) isRejected(key string) bool {
	return errors.Is(f.failed[key].cause, controller.ErrRejected)
}

// digestOf returns the hash of a message, with its timestamps set to zero.
func (f *flush) digestOf(key string) digest {
	m := f.messages[key]
	m.DevId, m.AtTimeStamp, f.now.Seconds, f.now.Nanos = f.uuid, f.now, 0, 0
	data, _ := proto.MarshalOptions{Deterministic: true}.Marshal(m)
	return sha256.Sum256(data)
}

func (f *flush) sendOne(key string) error {
	sum, now := f.digestOf(key), time.Now()
	if f.now.Seconds, f.now.Nanos = now.Unix(), int32(now.Nanosecond()); key == deviceKey {
		f.deviceSentAt = now
	}
	// A message whose request fails may still have arrived, so forget which version the controller has.
	delete(f.accepted, key)
	switch err := f.send(f.messages[key]); {
	case err == nil:
		f.accepted[key], f.anyAccepted = sum, true
		delete(f.failed, key)
		f.noteSettled(key)
	case errors.Is(err, controller.ErrRejected), errors.Is(err, controller.ErrPostponed):
		f.failures++
		f.failed[key], f.refused = failure{digest: sum, order: f.failures, cause: err}, append(f.refused, key)
	default:
		return err
	}
	return nil
}

// noteSettled records that the report of an app's restart has been accepted or dropped, so that its next state can follow.
func (f *flush) noteSettled(key string) {
	if app := f.messages[key].GetAinfo(); app.GetState() == eveapi.ZSwState_RESTARTING || app.GetState() == eveapi.ZSwState_PURGING {
		f.Outbox.announced[app.GetAppID()], f.followUp = f.Restarts[app.GetAppID()].Generation, true
	}
}

// finish drops what was rejected, sets the time of the next retry, and forgets the objects whose deletion is settled.
func (f *flush) finish() {
	retry := false
	for _, key := range f.refused {
		if last := f.failed[key]; f.anyAccepted && f.isRejected(key) {
			last.dropped = true
			f.failed[key] = last
			f.noteSettled(key)
		} else {
			retry = true
		}
	}
	if retry {
		f.pause = min(max(2*f.pause, time.Second), f.Settings.Timer(eveapi.ConfigInterval))
		f.retryAt = time.Now().Add(f.pause)
	} else if f.anyAccepted {
		f.pause, f.retryAt = 0, time.Time{}
	}
	reported := maps.Clone(f.reported)
	for _, key := range f.deletions {
		sum := f.digestOf(key)
		if last := f.failed[key]; f.accepted[key] == sum || last.dropped && last.digest == sum {
			f.forget(reported, key)
		}
	}
	f.storeReported(reported)
}
