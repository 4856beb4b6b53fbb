// Package trial decides which config the ports run on: the new one, or the last that worked. It is pure: its
// caller runs the probes, stores the record and passes in the time.
package trial

import (
	"time"

	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/status"
)

const (
	// maxBoots is the number of reboots that ends a trial, since the config may be what brings the node down.
	maxBoots = 3
	// longestRetry, times the probe's retry, bounds the wait between two tries of a config that failed.
	longestRetry = 12
	// longestRecheck bounds the wait between two tries of the earlier config while neither config works, in the same unit.
	longestRecheck = 24 * longestRetry
	// grace gives a trial whose time ran out while the service was down the time for one more attempt.
	grace = 5 * time.Second
)

// BootTime is a time since one boot, which setting the clock does not move.
type BootTime struct {
	Boot  string        `json:"boot"`
	Since time.Duration `json:"since"`
}

// Record is all that must be stored of a trial. Its zero value is that of a config without a probe.
type Record struct {
	status.Probe
	// Ends is when the present state times out.
	Ends BootTime `json:"ends"`
	// Boots counts the reboots during the present state.
	Boots int `json:"boots,omitempty"`
	// Rounds counts the times in a row that the trial has had the same outcome. Last is that outcome.
	Rounds int               `json:"rounds,omitempty"`
	Last   status.ProbeState `json:"last,omitempty"`
	// Proven is true of a config that passed its trial, and later stopped reaching the probe.
	Proven bool `json:"proven,omitempty"`
}

// Begin puts a config on trial. The fallback is a generation, or zero for none.
func Begin(generation, fallback uint64, probe config.Probe, now BootTime) Record {
	return Record{Probe: status.Probe{Generation: generation, Fallback: fallback}}.enter(status.ProbeTrial, probe, now)
}

// Good reports whether the config is one to fall back on.
func (r Record) Good() bool { return r.State == "" || r.State == status.ProbePassed }

// OnFallback reports whether the ports are to run on the earlier config.
func (r Record) OnFallback() bool {
	return r.State == status.ProbeChecking || r.State == status.ProbeFallback
}

// Testing reports whether the record is in a state that the probe must decide before its timeout.
func (r Record) Testing() bool {
	return r.State == status.ProbeTrial || r.State == status.ProbeChecking
}

func (r Record) length(probe config.Probe) time.Duration {
	switch doubling := 1 << min(max(r.Rounds-1, 0), 16); r.State {
	case status.ProbeFallback:
		return probe.Retry * time.Duration(min(doubling, longestRetry))
	case status.ProbeFailed:
		return probe.Retry * time.Duration(min(doubling*longestRetry, longestRecheck))
	default:
		return probe.Timeout
	}
}

func (r Record) enter(state status.ProbeState, probe config.Probe, now BootTime) Record {
	r.State, r.Boots = state, 0
	r.LastResort = r.LastResort && r.OnFallback()
	if !r.Testing() {
		if r.Last != state {
			r.Rounds = 0
		}
		r.Last, r.Rounds = state, r.Rounds+1
	}
	r.Ends = BootTime{now.Boot, now.Since + r.length(probe)}
	return r
}

// Resume adjusts a record that an earlier process has stored. After a reboot no clock says how much time has passed, so the
// state's timeout starts again.
func (r Record) Resume(probe config.Probe, now BootTime) Record {
	switch {
	case r.Good():
	case r.Ends.Boot == now.Boot:
		r.Ends.Since = max(r.Ends.Since, now.Since+min(grace, probe.Timeout))
	case r.State == status.ProbeTrial && r.Boots+1 >= maxBoots && r.Fallback != 0:
		r.Stage, r.Reason = status.StageLink, "the node went down again and again before the probe was reached"
		return r.enter(status.ProbeChecking, probe, now)
	case r.State == status.ProbeFailed:
		// Use the short timeout, or a node that is often switched off would never get to try the earlier config.
		r.Ends = BootTime{now.Boot, now.Since + probe.Timeout}
	default:
		r.Ends, r.Boots = BootTime{now.Boot, now.Since + r.length(probe)}, min(r.Boots+1, maxBoots)
	}
	return r
}

// Reached returns the next record after the config in force has reached the probe.
func (r Record) Reached(probe config.Probe, now BootTime) Record {
	if r.OnFallback() {
		return r.enter(status.ProbeFallback, probe, now)
	}
	return Record{Probe: status.Probe{State: status.ProbePassed, Generation: r.Generation}}
}

// Missed returns the next record after the config in force has failed to reach the probe.
func (r Record) Missed(stage status.Stage, reason string, probe config.Probe, now BootTime) Record {
	if !r.OnFallback() {
		r.Stage, r.Reason = stage, reason
	}
	switch {
	case now.Since < r.Ends.Since:
		return r
	case r.State != status.ProbeChecking && r.Fallback != 0:
		return r.enter(status.ProbeChecking, probe, now)
	case probe.LastResort && !r.LastResort:
		r.LastResort = true
		return r.enter(status.ProbeChecking, probe, now)
	case r.State == status.ProbeFailed:
		return r
	default:
		return r.enter(status.ProbeFailed, probe, now)
	}
}

// OutageLimit is how long no port may reach the probe before a config that has passed is given up.
// Another config can disturb the site's LAN, so a short outage of the provider must not be enough.
func OutageLimit(probe config.Probe) time.Duration {
	return max(min(probe.Retry, 8*probe.Timeout), probe.Timeout)
}

// LostProbe returns the next record after a config that had passed has stopped reaching the probe. The fallback is as for
// [Begin].
func (r Record) LostProbe(fallback uint64, stage status.Stage, reason string, probe config.Probe, now BootTime) Record {
	r.Fallback, r.Proven = fallback, true
	return r.Missed(stage, reason, probe, now)
}

// Wait returns the next record as time passes. Once the fallback has run for its time, the new config is tried again.
func (r Record) Wait(probe config.Probe, now BootTime) Record {
	if r.State == status.ProbeFallback && now.Since >= r.Ends.Since && !probe.NoRetry {
		return r.enter(status.ProbeTrial, probe, now)
	}
	return r
}
