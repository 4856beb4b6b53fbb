package health

import (
	"errors"
	"time"

	"github.com/holdfast-edge/holdfast/internal/proto/reach"
	"github.com/holdfast-edge/holdfast/pkg/status"
)

const (
	// failuresToFail is how many attempts in a row must fail before a check does.
	failuresToFail = 3
	// confirmPause is the time between attempts while a result is in doubt.
	confirmPause = time.Second
	// The hold-down doubles each time that a check fails within stableAfter of its recovery, up to longestHold.
	stableAfter = 10 * time.Minute
	longestHold = 5 * time.Minute
)

// Timing says how often a check is made, and how soon its verdict changes.
type Timing struct {
	// Interval is the time between attempts while the check passes, and Retry while it fails.
	Interval, Retry time.Duration
	// Timeout ends one attempt.
	Timeout time.Duration
	// Hold is the hold-down: for how long a check that has failed must pass before it counts as passing.
	Hold time.Duration
	// BackOff makes the time between failing attempts a tenth of the outage so far, but at least Retry and at most Interval.
	BackOff bool
}

// Verdict is the damped result of the attempts at one check. Its times are those at which attempts began.
type Verdict struct {
	// Known is false until an attempt has passed, or enough have failed.
	Known bool
	// Failure is set while the check counts as failing. It is the error of the attempt that made the check fail.
	Failure *reach.Failure
	// Recovering is true during the hold-down: from a pass until the check counts as passing, or has failed anew.
	Recovering bool
	// LastPass and LastFailure are the latest attempts with each result.
	LastPass, LastFailure time.Time
	// FailingSince is the first failure after the last pass. It is zero if the last attempt passed.
	FailingSince time.Time
	// PassingSince is the first pass after the last failure. It is zero if no attempt has failed.
	PassingSince time.Time
}

// Failing reports whether the check counts as failing.
func (v Verdict) Failing() bool { return v.Failure != nil }

// result is the end of one attempt.
type result struct {
	began time.Time
	err   error
	// certain is true of a failure that needs no confirmation, such as a lost carrier.
	certain bool
}

// damper turns the results of attempts into a verdict. It is pure.
type damper struct {
	Verdict
	// failures counts the failed attempts since the last pass.
	failures int
	// hold is the present hold-down. It is zero for a check that has never passed, so that a port
	// which comes up late is used at once.
	hold      time.Duration
	recovered time.Time
}

func (d *damper) record(r result, timing Timing) {
	switch {
	case r.began.Before(d.LastPass):
		// Attempts overlap, and a later one has passed already.
	case r.err == nil:
		d.recordPass(r.began)
	default:
		d.recordFailure(r, timing)
	}
}

func (d *damper) recordPass(began time.Time) {
	if d.failures > 0 {
		d.PassingSince = began
	}
	d.Known, d.LastPass, d.FailingSince, d.failures = true, began, time.Time{}, 0
	if d.Failing() && began.Sub(d.PassingSince) >= d.hold {
		d.Failure, d.recovered = nil, began
	}
	d.Recovering = d.Failing()
}

func (d *damper) recordFailure(r result, timing Timing) {
	if d.failures++; d.failures == 1 {
		d.FailingSince = r.began
	}
	if r.began.After(d.LastFailure) {
		d.LastFailure = r.began
	}
	if d.failures < failuresToFail && !r.certain {
		return
	}
	d.Recovering = false
	failure, staged := errors.AsType[*reach.Failure](r.err)
	if !staged {
		failure = &reach.Failure{Stage: status.StageServer, Err: r.err}
	}
	switch {
	case d.Failing() && d.Failure.Stage == failure.Stage:
		return // Keep the first error text, as each change of a status is a write to flash.
	case d.Failing() || d.LastPass.IsZero():
	case d.hold > 0 && r.began.Sub(d.recovered) < stableAfter:
		d.hold = min(2*d.hold, longestHold)
	default:
		d.hold = timing.Hold
	}
	d.Known, d.Failure = true, failure
}

// pause returns the time between the starts of two attempts. An attempt that is still under way puts the result
// in doubt, so the next attempt starts without waiting for it to time out.
func (d *damper) pause(timing Timing, underWay bool) time.Duration {
	switch {
	case d.Failing() && d.failures > 0 && timing.BackOff:
		return max(timing.Retry, min(d.LastFailure.Sub(d.FailingSince)/10, timing.Interval))
	case d.Failing() && d.failures > 0:
		return timing.Retry
	case d.Failing():
		return max(confirmPause, d.hold/4)
	case underWay || d.failures > 0 || !d.Known:
		return confirmPause
	}
	return timing.Interval
}
