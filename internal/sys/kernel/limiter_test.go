package kernel_test

import (
	"testing"
	"time"

	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
)

func TestEventLimiterBoundsTheReadingsOfASourceThatNeverRests(t *testing.T) {
	for took, want := range map[time.Duration]int{time.Millisecond: 608, 100 * time.Millisecond: 304, time.Minute: 75} {
		var pace kernel.EventLimiter
		readings, start := 0, time.Now()
		for now := start; now.Sub(start) < 10*time.Minute; now = now.Add(10 * time.Millisecond) {
			if pace.Ready(now) {
				pace.ChargeRead(now, took)
				readings++
			}
		}
		if readings != want {
			t.Errorf("%d readings of %v in ten minutes, want %d", readings, took, want)
		}
	}
}
