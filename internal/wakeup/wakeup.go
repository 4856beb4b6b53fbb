// Package wakeup tells one goroutine that it has work to do.
package wakeup

// Signal is a channel that delivers one value for any number of calls of Notify since the last receive.
type Signal chan struct{}

// New returns a signal with no notification pending.
func New() Signal { return make(Signal, 1) }

// Notify wakes the receiver. It never blocks.
func (s Signal) Notify() {
	select {
	case s <- struct{}{}:
	default:
	}
}
