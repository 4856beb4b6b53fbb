package service

import (
	"testing"
	"time"
)

func TestAFightIsLoggedOnceAMinuteWithWhatWasLeftOut(t *testing.T) {
	var log repairLog
	lines, accounted, start := 0, 0, time.Now()
	for second := range 601 {
		if admitted, skipped := log.admit(start.Add(time.Duration(second) * time.Second)); admitted {
			lines, accounted = lines+1, accounted+1+skipped
		}
	}
	if lines != repairLines+10 || accounted != 601 {
		t.Errorf("a repair each second for ten minutes gives %d lines, which account for %d", lines, accounted)
	}
	for range repairLines {
		if admitted, _ := log.admit(start.Add(time.Hour)); !admitted {
			t.Error("after a quiet hour, a repair is left out")
		}
	}
}
