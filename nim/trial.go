package nim

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/holdfast-edge/holdfast/internal/lists"
	"github.com/holdfast-edge/holdfast/internal/service"
	"github.com/holdfast-edge/holdfast/internal/service/transition"
	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/nim/internal/trial"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/status"
	"github.com/holdfast-edge/holdfast/pubsub"
)

const (
	trialTopic        pubsub.Topic[trial.Record] = "trial"
	probeAddressTopic pubsub.Topic[[]netip.Addr] = "vital-addresses"
	maxProbeAddresses                            = 32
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
	// probeAddresses has the addresses that reaching the probe depends on. See [status.Port].
	probeAddresses []netip.Addr
	// temporary is true of an override, which ends by itself. Its ports never become the fallback, nor replace it.
	temporary bool
}

func loadTrialRunner(svc *service.Service, accepted config.Config, revision store.Revision) (*trialRunner, error) {
	records, recordErr := trialTopic.Published(svc.State)
	probeAddresses, addressesErr := probeAddressTopic.Published(svc.State)
	earlier, err := loadFallback(svc.State)
	state := trialState{portConfigOf(accepted), earlier, records[store.Only], probeAddresses[store.Only], revision.Trial.Holds()}
	t := &trialRunner{service: svc, trialState: state, prober: prober{wake: svc.Wake}}
	if t.record.State == "" && t.wanted.probe.URL != "" {
		t.record = t.begin(revision.Generation, t.now())
	}
	t.record, t.unstored = t.record.Resume(t.wanted.probe, t.now()), true
	return t, errors.Join(recordErr, addressesErr, err)
}

func (t *trialRunner) now() trial.BootTime {
	return trial.BootTime{Boot: t.service.Dirs.Boot(), Since: store.SinceBoot()}
}

// fallbackGeneration returns the generation to fall back on, or zero if the fallback has the same ports as the requested config.
func (s trialState) fallbackGeneration() uint64 {
	if s.fallback.samePorts(s.wanted) {
		return 0
	}
	return s.fallback.generation
}

func (s trialState) begin(generation uint64, now trial.BootTime) trial.Record {
	return trial.Begin(generation, s.fallbackGeneration(), s.wanted.probe, now)
}

func (s trialState) put(b *pubsub.Batch) {
	trialTopic.Replace(b, store.Single(s.record))
	s.fallback.put(b)
	if len(s.probeAddresses) > 0 {
		probeAddressTopic.Put(b, store.Only, s.probeAddresses)
	} else {
		probeAddressTopic.Delete(b, store.Only)
	}
}

// stateFor returns the trial state that is to be stored together with a new config.
func (t *trialRunner) stateFor(next config.Config, revision store.Revision, before uint64) trialState {
	s := trialState{portConfigOf(next), t.fallback, t.record, t.probeAddresses, revision.Trial.Holds()}
	switch {
	case s.wanted.probe.URL == "" && !s.temporary:
		return trialState{wanted: s.wanted}
	case s.temporary == t.temporary && s.wanted.probe == t.wanted.probe && s.wanted.samePorts(t.wanted):
		return s
	case !t.temporary && len(t.wanted.ports) > 0 && (t.record.Good() || t.record.Proven && t.record.State != status.ProbeFallback || t.fallback.generation == 0):
		// If no config is known to work, the first one is the best guess, because the node was installed with it.
		s.fallback = fallback{t.wanted, cmp.Or(t.record.Generation, before)}
	}
	if s.record = (trial.Record{}); s.wanted.probe.URL != "" {
		s.record = s.begin(revision.Generation, t.now())
	}
	return s
}

// setState makes a state that has been stored the current one.
func (t *trialRunner) setState(s trialState) {
	if s.record != t.record {
		t.prober.reset()
		t.unreachableSince = time.Time{}
	}
	t.service.Record(transition.Trial(t.record.Probe, s.record.Probe)...)
	t.trialState, t.unstored = s, false
}

// retry starts a new trial of a config that has failed.
func (t *trialRunner) retry() {
	if !t.record.Good() && t.record.State != status.ProbeTrial {
		t.setRecord(t.begin(t.record.Generation, t.now()))
	}
}

// inForce returns the stored config that the ports are to run on. The caller replaces it with [lastResort] if the record says
// so.
func (t *trialRunner) inForce() portConfig {
	if t.record.OnFallback() {
		return t.fallback.portConfig
	}
	return t.wanted
}

// advance continues the trial, given the uplinks of the config in force. It reports whether another config is in force now.
func (t *trialRunner) advance(ctx context.Context, uplinks []uplink) (changed bool) {
	before, probe := t.record, t.wanted.probe
	next := before.Wait(probe, t.now())
	if before.State == status.ProbePassed {
		next = t.watchPassed(ctx, uplinks)
	} else if !before.Good() && before.State != status.ProbeFallback {
		// Try the fallback's own probe too. The fallback counts as working if it reaches either probe.
		probes := slices.Compact([]config.Probe{probe, cmp.Or(t.inForce().probe, probe)})
		pause := map[bool]time.Duration{true: time.Second / 2, false: 10 * time.Second}[before.Testing()]
		failure, done := t.prober.poll(ctx, uplinks, probes, pause)
		if done && t.prober.needed != nil {
			// Only a successful attempt has seen every address that is needed, so a failed one also keeps the earlier ones.
			needed := t.prober.needed.sorted()
			if failure != nil {
				needed = lists.AppendNew(needed, t.probeAddresses...)
			}
			t.probeAddresses = slices.SortedFunc(slices.Values(needed[:min(len(needed), maxProbeAddresses)]), netip.Addr.Compare)
		}
		switch {
		case !done:
		case failure == nil:
			next = before.Reached(probe, t.now())
		default:
			next = before.Missed(failure.stage, failure.reasons, probe, t.now())
		}
	}
	t.setRecord(next)
	return next.OnFallback() != before.OnFallback() || next.LastResort != before.LastResort
}

// watchPassed returns the next record of a config that has passed its trial. While every management port is unhealthy it tries
// the probe. If the probe keeps failing and there is another config to try, it gives up the current config.
func (t *trialRunner) watchPassed(ctx context.Context, uplinks []uplink) trial.Record {
	probe, earlier := t.wanted.probe, t.fallbackGeneration()
	if t.fallback.management().samePorts(t.wanted.management()) {
		earlier = 0 // The fallback would miss the probe too, and would only disturb the other ports.
	}
	if earlier == 0 && !probe.LastResort || slices.ContainsFunc(uplinks, func(u uplink) bool { return u.Health.State != status.Unhealthy }) {
		t.prober.reset()
		t.unreachableSince = time.Time{}
		return t.record
	}
	failure, done := t.prober.poll(ctx, uplinks, []config.Probe{probe}, min(probe.Timeout, time.Minute)/2)
	switch {
	case !done:
	case failure == nil || failure.serverAtFault:
		t.unreachableSince = time.Time{}
	case t.unreachableSince.IsZero():
		t.unreachableSince = time.Now()
	case time.Since(t.unreachableSince) >= trial.OutageLimit(probe):
		t.unreachableSince = time.Time{}
		return t.record.LostProbe(earlier, failure.stage, failure.reasons, probe, t.now())
	}
	return t.record
}

// setRecord takes the next record, and stores it if its state has changed. The record is used even if it cannot be stored,
// because a full disk must not keep the node from falling back.
func (t *trialRunner) setRecord(next trial.Record) {
	entered := next.State != t.record.State || next.LastResort != t.record.LastResort
	t.service.Record(transition.Trial(t.record.Probe, next.Probe)...)
	if t.record = next; next.LastResort && t.fallback.generation == 0 {
		// An older release without the last resort runs on the fallback config in these states, so a fallback must be stored.
		t.fallback = fallback{t.wanted, next.Generation}
	}
	if entered {
		t.prober.reset()
		t.unstored = true
		t.service.Log.Info(cmp.Or(t.unfinished(), "the ports have reached the probe"))
	}
	if t.unstored {
		var b pubsub.Batch
		t.put(&b)
		err := t.service.State.Commit(&b)
		t.service.WarnOf("trial-not-stored", err)
		t.unstored = err != nil
	}
}

// unfinished says why the trial keeps the node from converging, as in [store.ServiceProgress].
func (t *trialRunner) unfinished() string {
	r := t.record
	failure := fmt.Sprintf("the ports of generation %d fail at %s: %s", r.Generation, r.Stage, r.Reason)
	switch {
	case r.LastResort && r.State == status.ProbeChecking:
		return "is trying DHCP on every port, as " + failure
	case r.LastResort:
		return "has fallen back to DHCP on every port, as " + failure
	case r.State == status.ProbeTrial && r.Stage == "":
		return fmt.Sprintf("is trying the ports of generation %d", r.Generation)
	case r.State == status.ProbeTrial:
		return "is still trying, but " + failure
	case r.State == status.ProbeChecking:
		return fmt.Sprintf("is trying generation %d again, as %s", r.Fallback, failure)
	case r.State == status.ProbeFallback:
		return fmt.Sprintf("has fallen back to generation %d, as %s", r.Fallback, failure)
	case r.State == status.ProbeFailed:
		return "knows no config that reaches the probe; " + failure
	}
	return ""
}

// fallbackReason returns the status reason of each port that is not set up as requested because another config is in force.
func (t *trialRunner) fallbackReason() string {
	cause := map[bool]string{false: "failed its trial", true: "no longer reaches the probe"}[t.record.Proven]
	if t.record.LastResort {
		return "the ports run on DHCP as a last resort, as this config " + cause
	}
	return fmt.Sprintf("the ports run on generation %d, as this config %s", t.record.Fallback, cause)
}
