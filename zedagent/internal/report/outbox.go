package report

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/holdfast-edge/holdfast/internal/eveapi"
	"github.com/holdfast-edge/holdfast/internal/layout"
	"github.com/holdfast-edge/holdfast/pubsub"
	"github.com/holdfast-edge/holdfast/zedagent/internal/controller"
)

// toldTopic has the version of each object that the controller may have heard of, and not yet of its deletion.
const toldTopic pubsub.Topic[string] = "reported"

const (
	deviceKey = "device"
	// nimPatience is for how long the device's message waits for a nim that is behind or down.
	nimPatience = time.Minute
)

// Outbox sends what differs from what the controller has taken. It queues nothing, so however long
// the node is offline, there is at most one message for each object.
type Outbox struct {
	state *pubsub.Publisher
	told  map[string]string
	// unstored is true while the state lacks a change of told.
	unstored bool
	taken    map[string][sha256.Size]byte
	// refused has the messages that the controller has rejected while it took others.
	refused map[string]refusal
	// deviceAt is when the device's message was last taken.
	deviceAt time.Time
}

type refusal struct {
	digest [sha256.Size]byte
	at     time.Time
	cause  error
}

// OpenOutbox keeps its record in state.
func OpenOutbox(state *pubsub.Publisher) (*Outbox, error) {
	told, err := toldTopic.Published(state)
	return &Outbox{deviceAt: time.Now(), state: state, told: told, taken: map[string][sha256.Size]byte{}, refused: map[string]refusal{}}, err
}

// Forget makes all be sent anew.
func (o *Outbox) Forget() {
	clear(o.taken)
	clear(o.refused)
}

// Refusal says why a message is held back, if one is. It is offered again after a poll interval.
func (o *Outbox) Refusal() error {
	if len(o.refused) == 0 {
		return nil
	}
	return o.refused[slices.Min(slices.Collect(maps.Keys(o.refused)))].cause
}

// Flush stops at the first message that send fails with, unless the controller rejects just that one.
func (o *Outbox) Flush(n Node, uuid string, send func(*eveapi.ZInfoMsg) error) (err error) {
	b := newBuilder(n)
	var ofDevice refusal
	// heard is true once the controller has taken a message of this flush.
	heard := false
	offer := func(key string, m *eveapi.ZInfoMsg) error {
		m.DevId, m.AtTimeStamp, b.now.Seconds, b.now.Nanos = uuid, b.now, 0, 0
		data, _ := proto.MarshalOptions{Deterministic: true}.Marshal(m)
		digest, now := sha256.Sum256(data), time.Now()
		known := o.refused[key].digest == digest
		if o.taken[key] == digest || known && now.Sub(o.refused[key].at) < n.Terms.Timer(eveapi.ConfigInterval) {
			return nil
		}
		if b.now.Seconds, b.now.Nanos = now.Unix(), int32(now.Nanosecond()); key == deviceKey {
			m.Dinfo.BootTime, o.deviceAt = bootTime(), now
		}
		// One that fails may have arrived all the same.
		delete(o.taken, key)
		switch err := send(m); {
		case err == nil:
			o.taken[key], heard = digest, true
			delete(o.refused, key)
		case !errors.Is(err, controller.ErrRejected):
			return err
		case heard || known:
			o.refused[key] = refusal{digest, now, err}
		case key == deviceKey:
			ofDevice = refusal{digest, now, err}
		default:
			// The controller may be rejecting all. The device's message will tell, next time.
			delete(o.taken, deviceKey)
			delete(o.refused, deviceKey)
			return err
		}
		return nil
	}
	if time.Since(o.deviceAt) > n.Terms.Timer(eveapi.InfoInterval) {
		delete(o.taken, deviceKey)
	}
	if n.current(layout.Nim) || time.Since(o.deviceAt) > nimPatience {
		err = offer(deviceKey, b.device())
	}
	if err == nil && n.current(layout.Zedrouter) {
		err = o.flushObjects(b, offer)
	}
	if ofDevice.cause == nil || !heard {
		return cmp.Or(err, ofDevice.cause)
	}
	o.refused[deviceKey] = ofDevice
	return err
}

// flushObjects sends deletions first, so that a controller which takes nothing cannot make the record grow.
func (o *Outbox) flushObjects(b builder, offer func(string, *eveapi.ZInfoMsg) error) (err error) {
	messages, next := b.objects(o.told), maps.Clone(o.told)
	for _, key := range slices.Sorted(maps.Keys(o.told)) {
		if messages[key] == nil && err == nil {
			if err = offer(key, deletion(key, o.told[key])); err == nil {
				delete(next, key)
				delete(o.taken, key)
				delete(o.refused, key)
			}
		}
	}
	for key := range messages {
		if version, asked := b.Versions[key]; asked && err == nil {
			next[key] = version
		}
	}
	if o.unstored || !maps.Equal(next, o.told) {
		var batch pubsub.Batch
		toldTopic.Replace(&batch, next)
		// A full disk must not stop reports.
		o.told, o.unstored = next, o.state.Commit(&batch) != nil
	}
	// Backwards, so that a network comes before its apps.
	for _, key := range slices.Backward(slices.Sorted(maps.Keys(messages))) {
		if err == nil {
			err = offer(key, messages[key])
		}
	}
	return err
}
