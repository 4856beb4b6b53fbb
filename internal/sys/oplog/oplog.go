// Package oplog writes the debug log of what a process changes in the kernel, and names the step in each error.
//
// While the log is off, a step that succeeds costs one atomic load and allocates nothing. A line has only the names
// of links, addresses, routes, files and reconciler items, and the values written to sysctls and sysfs. None is a secret.
package oplog

import (
	"errors"
	"sync/atomic"

	"github.com/sirupsen/logrus"

	"github.com/holdfast-edge/holdfast/pkg/reconcile"
)

var output atomic.Pointer[logrus.Entry]

// SendTo turns the log on for the whole process if the logger is at the debug level, and off if it is not.
func SendTo(log *logrus.Entry) {
	if !log.Logger.IsLevelEnabled(logrus.DebugLevel) {
		log = nil
	}
	output.Store(log)
}

// Step logs an operation that has ended with err, and returns err with the operation's description in front.
// It calls describe only if the log is on or the operation has failed.
func Step(err error, describe func() string) error {
	if Record(err, describe); err != nil {
		return stepError{describe(), err}
	}
	return nil
}

type stepError struct {
	step string
	err  error
}

func (e stepError) Error() string { return e.step + ": " + e.err.Error() }
func (e stepError) Unwrap() error { return e.err }

// WithoutStep removes what [Step] has put in front of an error. It is for a driver whose item is a single step,
// because the reconciler names the item already.
func WithoutStep(err error) error {
	if named, is := errors.AsType[stepError](err); is {
		return named.err
	}
	return err
}

// Record is [Step] for an operation whose error already says what was tried.
func Record(err error, describe func() string) {
	if log := output.Load(); log != nil && err != nil {
		log.WithError(err).Debug(describe())
	} else if log != nil {
		log.Debug(describe())
	}
}

// Item logs one operation of a reconciler. It is meant for [reconcile.Options.Applied].
func Item(verb string, key reconcile.Key, err error) {
	Record(err, func() string { return "reconcile: " + verb + " " + key.String() })
}
