package kernel

import "time"

const (
	// paceBurst is how far ahead a source may spend, so that a few events in a row wait for nothing.
	paceBurst = 8 * time.Second
	// restPerRead keeps the reading that one source causes under a twentieth of the time.
	restPerRead = 20
	// leastRest is for readings that are quick, as each also brings a pass over everything else.
	leastRest = time.Second
)

// EventLimiter is a token bucket that bounds the work which one source of events can cause. What it holds
// back is left to the service's sweep. Its zero value is full.
type EventLimiter struct{ paidUntil time.Time }

// Ready reports whether the source may cause work now.
func (p *EventLimiter) Ready(now time.Time) bool { return p.paidUntil.Sub(now) < paceBurst }

// ChargeRead charges the source for a reading that took so long.
func (p *EventLimiter) ChargeRead(now time.Time, took time.Duration) {
	p.spend(now, max(restPerRead*took, leastRest))
}

func (p *EventLimiter) spend(now time.Time, cost time.Duration) {
	if p.paidUntil.Before(now) {
		p.paidUntil = now
	}
	// However slow one reading was, the next is not put off for longer than another burst.
	p.paidUntil = now.Add(min(p.paidUntil.Sub(now)+cost, 2*paceBurst))
}
