package nim

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/holdfast-edge/holdfast/internal/service"
	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/nim/internal/trial"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/status"
	"github.com/holdfast-edge/holdfast/pubsub"
)

const (
	trialTopic pubsub.Topic[trial.Record] = "trial"
	vitalTopic pubsub.Topic[[]netip.Addr] = "vital-addresses"
	maxVital                              = 32
)

// judge puts each new config of the ports on trial, and keeps the one to fall back on.
type judge struct {
	service *service.Service
	verdict
	prober prober
	// unstored is true while the verdict in memory is ahead of the one on disk.
	unstored bool
	// cutOff is when the node was first found unable to reach the probe with a config that has passed.
	cutOff time.Time
}

type verdict struct {
	wanted   portConfig
	fallback fallback
	record   trial.Record
	// vital is as in a port's status.
	vital []netip.Addr
	// borrowed is true of an override, which ends by itself: its ports never become the fallback, nor displace it.
	borrowed bool
}

func loadJudge(s *service.Service, accepted config.Config, revision store.Revision) (*judge, error) {
	records, recordErr := trialTopic.Published(s.State)
	vital, vitalErr := vitalTopic.Published(s.State)
	earlier, err := loadFallback(s.State)
	j := &judge{service: s, verdict: verdict{portConfigOf(accepted), earlier, records[store.Only], vital[store.Only], revision.Trial.Holds()}, prober: prober{wake: s.Wake}}
	if j.record.State == "" && j.wanted.probe.URL != "" {
		j.record = j.begin(revision.Generation, j.now())
	}
	j.record, j.unstored = j.record.Resume(j.wanted.probe, j.now()), true
	return j, errors.Join(recordErr, vitalErr, err)
}

func (j *judge) now() trial.Moment {
	return trial.Moment{Boot: j.service.Dirs.Boot(), Since: store.SinceBoot()}
}

// earlier returns the generation to fall back on, or zero if that would change nothing.
func (v verdict) earlier() uint64 {
	if v.fallback.wiredLike(v.wanted) {
		return 0
	}
	return v.fallback.generation
}

func (v verdict) begin(generation uint64, now trial.Moment) trial.Record {
	return trial.Begin(generation, v.earlier(), v.wanted.probe, now)
}

func (v verdict) put(b *pubsub.Batch) {
	trialTopic.Replace(b, store.Single(v.record))
	v.fallback.put(b)
	if len(v.vital) > 0 {
		vitalTopic.Put(b, store.Only, v.vital)
	} else {
		vitalTopic.Delete(b, store.Only)
	}
}

// consider returns the verdict that is to be stored along with a new config.
func (j *judge) consider(next config.Config, revision store.Revision, before uint64) verdict {
	v := verdict{portConfigOf(next), j.fallback, j.record, j.vital, revision.Trial.Holds()}
	switch {
	case v.wanted.probe.URL == "" && !v.borrowed:
		return verdict{wanted: v.wanted}
	case v.borrowed == j.borrowed && v.wanted.probe == j.wanted.probe && v.wanted.wiredLike(j.wanted):
		return v
	case !j.borrowed && len(j.wanted.ports) > 0 && (j.record.Good() || j.record.Proven && j.record.State != status.ProbeFallback || j.fallback.generation == 0):
		// With none that is known to work, the first is the best guess: the node was installed with it.
		v.fallback = fallback{j.wanted, cmp.Or(j.record.Generation, before)}
	}
	if v.record = (trial.Record{}); v.wanted.probe.URL != "" {
		v.record = v.begin(revision.Generation, j.now())
	}
	return v
}

// take makes a stored verdict the present one.
func (j *judge) take(v verdict) {
	if v.record != j.record {
		j.prober.reset()
		j.cutOff = time.Time{}
	}
	j.verdict, j.unstored = v, false
}

// retry begins the trial of a config that has failed anew.
func (j *judge) retry() {
	if !j.record.Good() && j.record.State != status.ProbeTrial {
		j.move(j.begin(j.record.Generation, j.now()))
	}
}

// inForce returns the stored config that the ports are to run on. The last resort takes its place if the record says so.
func (j *judge) inForce() portConfig {
	if j.record.OnFallback() {
		return j.fallback.portConfig
	}
	return j.wanted
}

// follow goes on with the trial, given the ports of the config in force. It reports whether
// another config is in force now.
func (j *judge) follow(ctx context.Context, uplinks []uplink) (changed bool) {
	before, probe := j.record, j.wanted.probe
	next := before.Wait(probe, j.now())
	if before.State == status.ProbePassed {
		next = j.watchPassed(ctx, uplinks)
	} else if !before.Good() && before.State != status.ProbeFallback {
		// The earlier config may be the only one that reaches an earlier probe, or the new one.
		probes := slices.Compact([]config.Probe{probe, cmp.Or(j.inForce().probe, probe)})
		pause := map[bool]time.Duration{true: time.Second / 2, false: 10 * time.Second}[before.Hurried()]
		failure, done := j.prober.poll(ctx, uplinks, probes, pause)
		if done && j.prober.needed != nil {
			// Only an attempt that has got through knows all that is needed.
			needed := j.prober.needed.sorted()
			if failure != nil {
				needed = append(needed, slices.DeleteFunc(slices.Clone(j.vital), func(a netip.Addr) bool { return slices.Contains(needed, a) })...)
			}
			j.vital = slices.SortedFunc(slices.Values(needed[:min(len(needed), maxVital)]), netip.Addr.Compare)
		}
		switch {
		case !done:
		case failure == nil:
			next = before.Reached(probe, j.now())
		default:
			next = before.Missed(failure.Stage, failure.Error(), probe, j.now())
		}
	}
	j.move(next)
	return next.OnFallback() != before.OnFallback() || next.LastResort != before.LastResort
}

// watchPassed returns the next record of a config that has passed. While every management port is
// unhealthy it tries the probe, and gives the config up if that goes on failing and there is another to try.
func (j *judge) watchPassed(ctx context.Context, uplinks []uplink) trial.Record {
	probe, earlier := j.wanted.probe, j.earlier()
	if j.fallback.management().wiredLike(j.wanted.management()) {
		earlier = 0 // It could not reach the probe either, and would only disturb the other ports.
	}
	if earlier == 0 && !probe.LastResort || slices.ContainsFunc(uplinks, func(u uplink) bool { return u.Health.State != status.Unhealthy }) {
		j.prober.reset()
		j.cutOff = time.Time{}
		return j.record
	}
	failure, done := j.prober.poll(ctx, uplinks, []config.Probe{probe}, min(probe.Timeout, time.Minute)/2)
	if !done {
		return j.record
	}
	switch {
	case failure == nil || isServersFault(failure):
		j.cutOff = time.Time{}
	case j.cutOff.IsZero():
		j.cutOff = time.Now()
	case time.Since(j.cutOff) >= trial.StrandedAfter(probe):
		j.cutOff = time.Time{}
		return j.record.Stranded(earlier, failure.Stage, failure.Error(), probe, j.now())
	}
	return j.record
}

func isServersFault(failure error) bool {
	cause, _ := errors.AsType[probeError](failure)
	return cause.serverAtFault
}

// move stores a record that has a new state. It is used even if it cannot be stored: a full disk
// must not keep the node from falling back.
func (j *judge) move(next trial.Record) {
	entered := next.State != j.record.State || next.LastResort != j.record.LastResort
	if j.record = next; next.LastResort && j.fallback.generation == 0 {
		// A release that knows no last resort runs on the fallback in these states, so there must be one.
		j.fallback = fallback{j.wanted, next.Generation}
	}
	if entered {
		j.prober.reset()
		j.unstored = true
		j.service.Log.Info(cmp.Or(j.unfinished(), "the ports have reached the probe"))
	}
	if j.unstored {
		var b pubsub.Batch
		j.put(&b)
		err := j.service.State.Commit(&b)
		j.service.WarnOf("trial-not-stored", err)
		j.unstored = err != nil
	}
}

// unfinished says why the trial keeps the node from converging, as in [store.ServiceProgress].
func (j *judge) unfinished() string {
	r := j.record
	failure := fmt.Sprintf("the ports of generation %d fail at %s: %s", r.Generation, r.Stage, r.Reason)
	switch {
	case r.LastResort && r.State == status.ProbeChecking:
		return "is trying DHCP on every port, as " + failure
	case r.LastResort:
		return "has fallen back to DHCP on every port, as " + failure
	}
	switch r.State {
	case status.ProbeTrial:
		if r.Stage == "" {
			return fmt.Sprintf("is trying the ports of generation %d", r.Generation)
		}
		return "is still trying, but " + failure
	case status.ProbeChecking:
		return fmt.Sprintf("is trying generation %d again, as %s", r.Fallback, failure)
	case status.ProbeFallback:
		return fmt.Sprintf("has fallen back to generation %d, as %s", r.Fallback, failure)
	case status.ProbeFailed:
		return "knows no config that reaches the probe; " + failure
	default:
		return ""
	}
}

// fallbackReason is that of each port which is not set up as asked, as another config is in force.
func (j *judge) fallbackReason() string {
	cause := map[bool]string{false: "failed its trial", true: "no longer reaches the probe"}[j.record.Proven]
	if j.record.LastResort {
		return "the ports run on DHCP as a last resort, as this config " + cause
	}
	return fmt.Sprintf("the ports run on generation %d, as this config %s", j.record.Fallback, cause)
}
