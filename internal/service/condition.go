package service

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/reconcile"
	"github.com/holdfast-edge/holdfast/pkg/status"
)

// Online is the condition of an object that is as configured.
var Online = status.Condition{State: status.Online}

// Pending is the condition of an object that waits.
func Pending(code status.Code, format string, args ...any) status.Condition {
	return status.Condition{State: status.Pending, Code: code, Reason: fmt.Sprintf(format, args...)}
}

// Failed is the condition of an object that is in error.
func Failed(code status.Code, format string, args ...any) status.Condition {
	return status.Condition{State: status.Error, Code: code, Reason: fmt.Sprintf(format, args...)}
}

// Refused returns the status of an object whose config was refused. Its condition comes from [Invalid].
func Refused(problem config.Problem, stillRuns bool) status.Object {
	return status.Object{ID: problem.ID, Name: problem.Name, Condition: Invalid(problem, stillRuns)}
}

// Invalid is the condition of an object whose config was refused.
func Invalid(problem config.Problem, stillRuns bool) status.Condition {
	reason := problem.Reason()
	if stillRuns {
		reason += "; it runs on its last accepted config"
	}
	return Failed("invalid-config", "%s", reason)
}

// ConditionOf is the condition of the first of these owners whose items are not as intended: in
// error if one of them has failed, and pending if they wait for something else.
func ConditionOf(report *reconcile.Report, owners ...string) status.Condition {
	first := slices.IndexFunc(owners, func(owner string) bool { return len(report.Unsettled[owner]) > 0 })
	if first < 0 {
		return Online
	}
	owner := owners[first]
	why := report.Explain(owner)
	c := status.Condition{State: status.Pending, Code: "dependency-not-ready", Reason: why.Steps[len(why.Steps)-1], Chain: why.Steps}
	own := slices.ContainsFunc(report.Unsettled[owner], func(u reconcile.Unsettled) bool { return u.Key == why.Cause.Key })
	// A missing kernel option is an error and not pending, because waiting cannot fix it.
	if _, lacking := errors.AsType[kernel.MissingOption](why.Cause.Err); lacking {
		c.State, c.Code = status.Error, "kernel-option-missing"
	} else if own && why.Cause.Err != nil {
		c.State, c.Code = status.Error, "setup-failed"
	}
	return c
}

// Unfinished describes the first unsettled item, for [store.ServiceProgress].
func Unfinished(report *reconcile.Report) string {
	if report.Settled() {
		return ""
	}
	steps := report.Explain(slices.Min(slices.Collect(maps.Keys(report.Unsettled)))).Steps
	return "has work left: " + steps[len(steps)-1]
}
