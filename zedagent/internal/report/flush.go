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
	"github.com/holdfast-edge/holdfast/zedagent/internal/controller"
)

// flush is one round of sending.
type flush struct {
	*Outbox
	builder
	uuid     string
	send     func(*eveapi.ZInfoMsg) error
	messages map[string]*eveapi.ZInfoMsg
	// deletions has the keys of the messages that are such, and refused those that have failed in this round.
	deletions, refused []string
	// heard is true once the controller has taken a message of this round.
	heard bool
}

// addObjects returns their keys in the order of sending: deletions, networks, apps.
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
	f.record(reported)
	present := slices.Sorted(maps.Keys(objects))
	slices.Reverse(present)
	return slices.Concat(f.deletions, present)
}

func (f *flush) forget(reported map[string]string, key string) {
	delete(reported, key)
	delete(f.taken, key)
	delete(f.failed, key)
}

// offerAll sends the messages that have not failed before, and then retries the others.
func (f *flush) offerAll(keys []string) error {
	var retries []string
	for _, key := range keys {
		sum := f.digestOf(key)
		switch last, failed := f.failed[key]; {
		case f.taken[key] == sum, last.dropped && last.digest == sum:
		case failed && !last.dropped:
			retries = append(retries, key)
		default:
			if err := f.offer(key); err != nil {
				return err
			}
		}
	}
	slices.SortFunc(retries, func(a, b string) int { return cmp.Compare(f.failed[a].order, f.failed[b].order) })
	before := len(f.refused)
	for _, key := range retries {
		if len(f.refused) == before+maxFailedRetries || !f.heard && time.Now().Before(f.retryAt) {
			break
		}
		if err := f.offer(key); err != nil {
			return err
		}
	}
	// The device's message tells whether the controller rejects all.
	if !f.heard && f.messages[deviceKey] != nil && !slices.Contains(f.refused, deviceKey) && slices.ContainsFunc(f.refused, f.isRejected) {
		return f.offer(deviceKey)
	}
	return nil
}

func (f *flush) isRejected(key string) bool {
	return errors.Is(f.failed[key].cause, controller.ErrRejected)
}

// digestOf leaves out the time.
func (f *flush) digestOf(key string) digest {
	m := f.messages[key]
	m.DevId, m.AtTimeStamp, f.now.Seconds, f.now.Nanos = f.uuid, f.now, 0, 0
	data, _ := proto.MarshalOptions{Deterministic: true}.Marshal(m)
	return sha256.Sum256(data)
}

func (f *flush) offer(key string) error {
	sum, now := f.digestOf(key), time.Now()
	if f.now.Seconds, f.now.Nanos = now.Unix(), int32(now.Nanosecond()); key == deviceKey {
		f.deviceAt = now
	}
	// One that fails may have arrived all the same.
	delete(f.taken, key)
	switch err := f.send(f.messages[key]); {
	case err == nil:
		f.taken[key], f.heard = sum, true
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

// noteSettled lets the report on an app move on from a restart, once that has been taken or dropped.
func (f *flush) noteSettled(key string) {
	if app := f.messages[key].GetAinfo(); app.GetState() == eveapi.ZSwState_RESTARTING || app.GetState() == eveapi.ZSwState_PURGING {
		f.Outbox.announced[app.GetAppID()], f.followUp = f.Restarts[app.GetAppID()].Generation, true
	}
}

// conclude drops what was rejected, sets the time of the next retry, and forgets the objects whose deletion is settled.
func (f *flush) conclude() {
	retry := false
	for _, key := range f.refused {
		if last := f.failed[key]; f.heard && f.isRejected(key) {
			last.dropped = true
			f.failed[key] = last
			f.noteSettled(key)
		} else {
			retry = true
		}
	}
	if retry {
		f.pause = min(max(2*f.pause, time.Second), f.Terms.Timer(eveapi.ConfigInterval))
		f.retryAt = time.Now().Add(f.pause)
	} else if f.heard {
		f.pause, f.retryAt = 0, time.Time{}
	}
	reported := maps.Clone(f.reported)
	for _, key := range f.deletions {
		sum := f.digestOf(key)
		if last := f.failed[key]; f.taken[key] == sum || last.dropped && last.digest == sum {
			f.forget(reported, key)
		}
	}
	f.record(reported)
}
