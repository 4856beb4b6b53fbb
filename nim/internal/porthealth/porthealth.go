// Package porthealth decides, from the results of health checks, how healthy each port is and which ports traffic avoids. It
// is pure: its caller runs the checks and passes in the time.
package porthealth

import (
	"slices"
	"time"

	"github.com/holdfast-edge/holdfast/internal/proto/health"
	"github.com/holdfast-edge/holdfast/internal/proto/reach"
	"github.com/holdfast-edge/holdfast/pkg/status"
)

// Port is all that is known of one port. A verdict is nil if that check does not run.
type Port struct {
	// Down is set while the port has no carrier or no address. Starting is true while that is expected, because the port is
	// new.
	Down     *reach.Failure
	Starting bool
	// Gateway4 and Gateway6 are the verdicts of ARP and neighbour discovery.
	Gateway4, Gateway6 *health.Verdict
	// Test is the verdict of the check beyond the gateway. OwnTest is true if that check comes from the port's own config.
	Test    *health.Verdict
	OwnTest bool
	// Resolvers is the verdict of a query to the port's resolvers.
	Resolvers *health.Verdict
	// Last is the port's health so far.
	Last status.Health
	// Resumed is true if Last is an earlier process's verdict on the same gateways.
	Resumed bool
}

func failing(v *health.Verdict) bool      { return v != nil && v.Failing() }
func stillFailing(v *health.Verdict) bool { return failing(v) && !v.Recovering }
func unknown(v *health.Verdict) bool      { return v != nil && !v.Known }

func (p Port) gatewayFails() bool { return failing(p.Gateway4) || failing(p.Gateway6) }

// PresumedWorking reports whether the port is still starting, or is up with no failing gateway or test. Resolvers do not count.
// An avoided port needs a verdict of its test first. If the result is true, a less preferred metered port needs no test.
func (p Port) PresumedWorking() bool {
	return p.Starting || p.Down == nil && !p.gatewayFails() && !failing(p.Test) && (!p.Last.Avoided || !unknown(p.Test))
}

// Undecided reports whether a check that can make the port unhealthy has no verdict yet.
func (p Port) Undecided() bool {
	return p.Down == nil && (unknown(p.Gateway4) || unknown(p.Gateway6) || unknown(p.Test))
}

// SuspectSince returns the time since which the port's test has failed, if traffic still uses the port. The other ports must
// then be tested too, to tell a dead uplink from a dead server.
func (p Port) SuspectSince() time.Time {
	if p.Test == nil || p.avoidedForTest() {
		return time.Time{}
	}
	return p.Test.FailingSince
}

func (p Port) avoidedForTest() bool {
	return p.Last.State == status.Unhealthy && p.Last.Avoided && !p.lastWasDown() && p.Last.Stage != status.StageGateway
}

func (p Port) lastWasDown() bool {
	return p.Last.Stage == status.StageLink || p.Last.Stage == status.StageAddress
}

// canReplace reports whether there is reason to prefer p to a port whose test fails.
func (p Port) canReplace(failed Port) bool {
	switch {
	case p.Down != nil || stillFailing(p.Gateway4) || stillFailing(p.Gateway6) || p.Gateway4 == nil && p.Gateway6 == nil:
		return false
	case p.Test == nil:
		// p has no test. That is good enough only if the failed test is the port's own, because the controller itself may be
		// down.
		return failed.OwnTest
	}
	// p must have passed its test between two failures of the other port's test, which shows that the server was up.
	return p.Test.FailingSince.IsZero() && p.Test.LastPass.After(failed.Test.FailingSince) && failed.Test.LastFailure.After(p.Test.PassingSince)
}

// Assess returns the health of each port. It leaves Backup to the caller.
func Assess(ports []Port, now time.Time) []status.Health {
	healths := make([]status.Health, len(ports))
	for i, p := range ports {
		h := p.assess(slices.Delete(slices.Clone(ports), i, i+1))
		if h.Since, h.Backup = p.Last.Since, false; h.State != p.Last.State {
			h.Since = now.UTC().Truncate(time.Second)
		}
		healths[i] = h
	}
	return healths
}

func unhealthy(f *reach.Failure, avoided bool) status.Health {
	return status.Health{State: status.Unhealthy, Stage: f.Stage, Reason: f.Error(), Avoided: avoided}
}

func (p Port) assess(others []Port) status.Health {
	var test status.Health
	if failing(p.Test) {
		test = unhealthy(p.Test.Failure, p.avoidedForTest() || slices.ContainsFunc(others, func(other Port) bool { return other.canReplace(p) }))
		test.Recovering = p.Test.Recovering
	}
	switch {
	case p.Starting:
		return status.Health{State: status.HealthUnknown}
	case p.Down != nil:
		return unhealthy(p.Down, true)
	case p.gatewayFails():
		// The worse of the two verdicts counts, and a failure of both IP versions is worse than a failure of one.
		if h := p.assessGateways(); !test.Avoided || h.IPVersion == 0 && !h.Recovering {
			return h
		}
		return test
	case failing(p.Test):
		return test
	case p.Undecided() && (p.lastWasDown() || p.Last.State == "" || p.Last.State != status.Unhealthy && !p.Resumed):
		return status.Health{State: status.HealthUnknown, Avoided: p.Last.Avoided}
	case p.Undecided(), unknown(p.Resolvers) && p.Last.State == status.Degraded:
		// A check without a result yet keeps the last health, so it clears no failure, and a restart of nim changes nothing.
		return p.Last
	case failing(p.Resolvers):
		return status.Health{State: status.Degraded, Stage: status.StageDNS, Reason: p.Resolvers.Failure.Error()}
	}
	return status.Health{State: status.Healthy}
}

// assessGateways returns the health of a port that has a carrier and a gateway whose check fails.
func (p Port) assessGateways() status.Health {
	failed, version := p.Gateway4, 4
	if !failing(failed) || !stillFailing(failed) && stillFailing(p.Gateway6) {
		failed, version = p.Gateway6, 6
	}
	h := unhealthy(failed.Failure, true)
	if other := map[int]*health.Verdict{4: p.Gateway6, 6: p.Gateway4}[version]; other != nil && !other.Failing() && h.Stage == status.StageGateway {
		h.IPVersion = version
	}
	if h.Recovering = failed.Recovering; h.Recovering || h.Stage != status.StageGateway {
		h.Reason = "it is back, and its gateway must answer for a while before it is used"
	}
	return h
}
