package kernel

import "time"

const (
	// limiterBurst is the size of the bucket, so that a few events in a row are not delayed.
	limiterBurst = 8 * time.Second
	// pausePerRead multiplies a read's duration to give its cost, so that one source's reads take under a twentieth of the time.
	pausePerRead = 20
	// minPause is the least cost of a read, as even a quick one also causes a pass over everything else.
	minPause = time.Second
)

// EventLimiter is a token bucket that bounds the work which one source of events can cause. The service's periodic sweep picks
// up the events that it suppresses. Its zero value is a full bucket.
//
// Unlike a rate.Limiter it is charged afterwards, by how long the work took, and its debt is capped.
type EventLimiter struct{ paidUntil time.Time }

// Ready reports whether the source may cause work now.
func (p *EventLimiter) Ready(now time.Time) bool { return p.paidUntil.Sub(now) < limiterBurst }

// ChargeRead charges the source for a read, in proportion to the time that the read took.
func (p *EventLimiter) ChargeRead(now time.Time, took time.Duration) {
	p.spend(now, max(pausePerRead*took, minPause))
}

func (p *EventLimiter) spend(now time.Time, cost time.Duration) {
	if p.paidUntil.Before(now) {
		p.paidUntil = now
	}
	// However slow one reading was, the next is not put off for longer than another burst.
	p.paidUntil = now.Add(min(p.paidUntil.Sub(now)+cost, 2*limiterBurst))
}
