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

// trialRunner puts each new port config on trial: it must reach the probe in time, or the ports return to the fallback config.
type trialRunner struct {
	service *service.Service
	trialState
	prober prober
	// unstored is true while the state in memory is newer than the one on disk.
	unstored bool
	// unreachableSince is when the probe first failed under a config that had passed its trial.
	unreachableSince time.Time
}

// trialState is the stored state of the trial, with the requested config and the fallback.
type trialState struct {
	wanted   portConfig
	fallback fallback
	record   trial.Record
	// vital has the addresses that reaching the probe depends on. See [status.Port].
	vital []netip.Addr
	// temporary is true of an override, which ends by itself. Its ports never become the fallback, nor replace it.
	temporary bool
}

func loadTrialRunner(s *service.Service, accepted config.Config, revision store.Revision) (*trialRunner, error) {
	records, recordErr := trialTopic.Published(s.State)
	vital, vitalErr := vitalTopic.Published(s.State)
	earlier, err := loadFallback(s.State)
	j := &trialRunner{service: s, trialState: trialState{portConfigOf(accepted), earlier, records[store.Only], vital[store.Only], revision.Trial.Holds()}, prober: prober{wake: s.Wake}}
	if j.record.State == "" && j.wanted.probe.URL != "" {
		j.record = j.begin(revision.Generation, j.now())
	}
	j.record, j.unstored = j.record.Resume(j.wanted.probe, j.now()), true
	return j, errors.Join(recordErr, vitalErr, err)
}

func (j *trialRunner) now() trial.BootTime {
	return trial.BootTime{Boot: j.service.Dirs.Boot(), Since: store.SinceBoot()}
}

// fallbackGeneration returns the generation to fall back on, or zero if that would change nothing.
func (v trialState) fallbackGeneration() uint64 {
	if v.fallback.samePorts(v.wanted) {
		return 0
	}
	return v.fallback.generation
}

func (v trialState) begin(generation uint64, now trial.BootTime) trial.Record {
	return trial.Begin(generation, v.fallbackGeneration(), v.wanted.probe, now)
}

func (v trialState) put(b *pubsub.Batch) {
	trialTopic.Replace(b, store.Single(v.record))
	v.fallback.put(b)
	if len(v.vital) > 0 {
		vitalTopic.Put(b, store.Only, v.vital)
	} else {
		vitalTopic.Delete(b, store.Only)
	}
}

// stateFor returns the trial state that is to be stored together with a new config.
func (j *trialRunner) stateFor(next config.Config, revision store.Revision, before uint64) trialState {
	v := trialState{portConfigOf(next), j.fallback, j.record, j.vital, revision.Trial.Holds()}
	switch {
	case v.wanted.probe.URL == "" && !v.temporary:
		return trialState{wanted: v.wanted}
	case v.temporary == j.temporary && v.wanted.probe == j.wanted.probe && v.wanted.samePorts(j.wanted):
		return v
	case !j.temporary && len(j.wanted.ports) > 0 && (j.record.Good() || j.record.Proven && j.record.State != status.ProbeFallback || j.fallback.generation == 0):
		// If no config is known to work, the first one is the best guess, because the node was installed with it.
		v.fallback = fallback{j.wanted, cmp.Or(j.record.Generation, before)}
	}
	if v.record = (trial.Record{}); v.wanted.probe.URL != "" {
		v.record = v.begin(revision.Generation, j.now())
	}
	return v
}

// setState makes a state that has been stored the current one.
func (j *trialRunner) setState(v trialState) {
	if v.record != j.record {
		j.prober.reset()
		j.unreachableSince = time.Time{}
	}
	j.trialState, j.unstored = v, false
}

// retry starts a new trial of a config that has failed.
func (j *trialRunner) retry() {
	if !j.record.Good() && j.record.State != status.ProbeTrial {
		j.setRecord(j.begin(j.record.Generation, j.now()))
	}
}

// inForce returns the stored config that the ports are to run on. The caller replaces it with [lastResort] if the record says
// so.
func (j *trialRunner) inForce() portConfig {
	if j.record.OnFallback() {
		return j.fallback.portConfig
	}
	return j.wanted
}

// advance continues the trial, given the uplinks of the config in force. It reports whether another config is in force now.
func (j *trialRunner) advance(ctx context.Context, uplinks []uplink) (changed bool) {
	before, probe := j.record, j.wanted.probe
	next := before.Wait(probe, j.now())
	if before.State == status.ProbePassed {
		next = j.watchPassed(ctx, uplinks)
	} else if !before.Good() && before.State != status.ProbeFallback {
		// Try the fallback's own probe too. The fallback counts as working if it reaches either probe.
		probes := slices.Compact([]config.Probe{probe, cmp.Or(j.inForce().probe, probe)})
		pause := map[bool]time.Duration{true: time.Second / 2, false: 10 * time.Second}[before.Testing()]
		failure, done := j.prober.poll(ctx, uplinks, probes, pause)
		if done && j.prober.needed != nil {
			// Only a successful attempt has seen every address that is needed, so a failed one keeps the earlier addresses
			// too.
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
	j.setRecord(next)
	return next.OnFallback() != before.OnFallback() || next.LastResort != before.LastResort
}

// watchPassed returns the next record of a config that has passed its trial. While every management port is unhealthy it tries
// the probe. If that keeps failing and there is another config to try, it gives this one up.
func (j *trialRunner) watchPassed(ctx context.Context, uplinks []uplink) trial.Record {
	probe, earlier := j.wanted.probe, j.fallbackGeneration()
	if j.fallback.management().samePorts(j.wanted.management()) {
		earlier = 0 // It could not reach the probe either, and would only disturb the other ports.
	}
	if earlier == 0 && !probe.LastResort || slices.ContainsFunc(uplinks, func(u uplink) bool { return u.Health.State != status.Unhealthy }) {
		j.prober.reset()
		j.unreachableSince = time.Time{}
		return j.record
	}
	failure, done := j.prober.poll(ctx, uplinks, []config.Probe{probe}, min(probe.Timeout, time.Minute)/2)
	if !done {
		return j.record
	}
	switch {
	case failure == nil || isServersFault(failure):
		j.unreachableSince = time.Time{}
	case j.unreachableSince.IsZero():
		j.unreachableSince = time.Now()
	case time.Since(j.unreachableSince) >= trial.StrandedAfter(probe):
		j.unreachableSince = time.Time{}
		return j.record.Stranded(earlier, failure.Stage, failure.Error(), probe, j.now())
	}
	return j.record
}

func isServersFault(failure error) bool {
	cause, _ := errors.AsType[probeError](failure)
	return cause.serverAtFault
}

// setRecord takes the next record, and stores it if its state has changed. The record is used even if it cannot be stored,
// because a full disk must not keep the node from falling back.
func (j *trialRunner) setRecord(next trial.Record) {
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
func (j *trialRunner) unfinished() string {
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

// fallbackReason returns the status reason of each port that is not set up as requested because another config is in force.
func (j *trialRunner) fallbackReason() string {
	cause := map[bool]string{false: "failed its trial", true: "no longer reaches the probe"}[j.record.Proven]
	if j.record.LastResort {
		return "the ports run on DHCP as a last resort, as this config " + cause
	}
	return fmt.Sprintf("the ports run on generation %d, as this config %s", j.record.Fallback, cause)
}
