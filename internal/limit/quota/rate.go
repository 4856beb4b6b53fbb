package quota

import (
	"maps"
	"time"
)

// Rate is a token bucket for each owner. It is not safe for concurrent use.
type Rate[Owner comparable] struct {
	// An owner may act Burst times at once, and PerSecond times a second in the long run.
	PerSecond, Burst int
	// full has the time at which each owner's bucket is full again.
	full  map[Owner]time.Time
	swept time.Time
}

// Allow takes a token from an owner's bucket, and reports whether there was one.
func (r *Rate[Owner]) Allow(owner Owner, now time.Time) bool {
	if r.full == nil {
		r.full = map[Owner]time.Time{}
	}
	if now.Sub(r.swept) > time.Minute {
		r.swept = now
		maps.DeleteFunc(r.full, func(_ Owner, full time.Time) bool { return full.Before(now) })
	}
	token := time.Second / time.Duration(r.PerSecond)
	owed := max(r.full[owner].Sub(now), 0) + token
	if owed > token*time.Duration(r.Burst) {
		return false
	}
	r.full[owner] = now.Add(owed)
	return true
}
