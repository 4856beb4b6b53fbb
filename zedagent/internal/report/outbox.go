package report

import (
	"crypto/sha256"
	"maps"
	"slices"
	"time"

	"github.com/holdfast-edge/holdfast/internal/proto/eveapi"
	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/pubsub"
)

// reportedTopic has the version of each object that the controller may have heard of, and not yet of its deletion.
const reportedTopic pubsub.Topic[string] = "reported"

const (
	deviceKey = "device"
	// nimTimeout is for how long the device's message waits for a nim that is behind or down.
	nimTimeout = time.Minute
	// maxDeletions bounds what is owed to a controller that sends configs and takes no report.
	maxDeletions = 10_000
	// maxFailedRetries ends a round of retries, so that a controller in trouble is not sent all messages each time.
	maxFailedRetries = 3
)

type digest [sha256.Size]byte

// Outbox sends what differs from what the controller has taken. It queues nothing, so however long
// the node is offline, there is at most one message for each object.
//
// The controller's answer to one message never holds up another. A message that it rejects is dropped, and one that
// it postpones is retried. While it takes no message at all, a rejection says nothing of the message, so that is retried too.
type Outbox struct {
	state    *pubsub.Publisher
	reported map[string]string
	// unstored is true while the state lacks a change of reported.
	unstored bool
	taken    map[string]digest
	failed   map[string]failure
	// failures counts all that there have been.
	failures int
	// retryAt is when failed messages are next offered, after a pause that doubles.
	retryAt time.Time
	pause   time.Duration
	// deviceAt is when the device's message was last sent.
	deviceAt time.Time
	// announced is as in [builder].
	announced map[string]uint64
	// followUp is true if a message of the last flush has another to follow it.
	followUp bool
}

// failure is the controller's last answer to a message that it has not taken.
type failure struct {
	digest digest
	// order rises with each failure, so that retries take turns.
	order   int
	cause   error
	dropped bool
}

// OpenOutbox keeps its record in state.
func OpenOutbox(state *pubsub.Publisher) (*Outbox, error) {
	reported, err := reportedTopic.Published(state)
	return &Outbox{
		deviceAt: time.Now(), state: state, reported: reported, taken: map[string]digest{}, failed: map[string]failure{}, announced: map[string]uint64{},
	}, err
}

// Forget makes all be sent anew.
func (o *Outbox) Forget() {
	clear(o.taken)
	clear(o.failed)
}

// Refusal says why the controller lacks a message, if it does.
func (o *Outbox) Refusal() error {
	if len(o.failed) == 0 {
		return nil
	}
	return o.failed[slices.Min(slices.Collect(maps.Keys(o.failed)))].cause
}

// Wait returns how long there is until the next flush is due if nothing changes, up to a limit.
func (o *Outbox) Wait(limit time.Duration) time.Duration {
	if o.followUp {
		return 0
	}
	if left := time.Until(o.retryAt); left > 0 {
		return min(left, limit)
	}
	return limit
}

// Flush sends what is due. It stops at an error of send that is not the controller's verdict on that message, and returns it.
func (o *Outbox) Flush(n Node, uuid string, send func(*eveapi.ZInfoMsg) error) error {
	o.followUp = false
	f := &flush{Outbox: o, builder: newBuilder(n), uuid: uuid, send: send, messages: map[string]*eveapi.ZInfoMsg{}}
	f.builder.announced = o.announced
	maps.DeleteFunc(o.announced, func(id string, _ uint64) bool { _, exists := n.Restarts[id]; return !exists })
	if time.Since(o.deviceAt) > n.Terms.Timer(eveapi.InfoInterval) {
		delete(o.taken, deviceKey)
		delete(o.failed, deviceKey)
	}
	var keys []string
	if n.current(store.Nim) || time.Since(o.deviceAt) > nimTimeout {
		f.messages[deviceKey], keys = f.device(), []string{deviceKey}
	}
	if n.current(store.Zedrouter) {
		keys = append(keys, f.addObjects()...)
	}
	err := f.offerAll(keys)
	f.conclude()
	return err
}

// record stores which objects the controller may have heard of.
func (o *Outbox) record(reported map[string]string) {
	if o.unstored || !maps.Equal(reported, o.reported) {
		var batch pubsub.Batch
		reportedTopic.Replace(&batch, reported)
		// A full disk must not stop reports.
		o.reported, o.unstored = reported, o.state.Commit(&batch) != nil
	}
}
