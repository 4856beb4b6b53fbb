package service

import (
	"time"

	"github.com/holdfast-edge/holdfast/internal/lists"
	"github.com/holdfast-edge/holdfast/internal/service/transition"
	"github.com/holdfast-edge/holdfast/internal/store/journal"
	"github.com/holdfast-edge/holdfast/pkg/reconcile"
)

// A short burst of repairs is logged in full. If another program keeps undoing the repairs, one line a minute is logged.
const (
	repairLines    = 5
	repairInterval = time.Minute
)

// repairLog limits the rate at which repairs are logged. Its zero value has logged nothing.
type repairLog struct {
	// paidUntil is the state of a token bucket: the time at which it is full again. Each logged line adds one repairInterval.
	paidUntil time.Time
	skipped   int
}

// admit reports whether to log a repair, and if so how many were left out since the last line.
func (l *repairLog) admit(now time.Time) (admitted bool, skipped int) {
	if l.paidUntil.Before(now) {
		l.paidUntil = now
	}
	if l.paidUntil.Sub(now) > (repairLines-1)*repairInterval {
		l.skipped++
		return false, 0
	}
	skipped, l.skipped, l.paidUntil = l.skipped, 0, l.paidUntil.Add(repairInterval)
	return true, skipped
}

// CountRepairs records, logs and counts what a pass found changed by someone else.
func (s *Service) CountRepairs(report *reconcile.Report) {
	s.noteForAudit(report)
	drifted := report.Drifted
	if len(drifted) == 0 {
		return
	}
	s.self.Repairs++
	s.Record(journal.Entryf(transition.Service(s.Name), journal.Repaired, "repairing what another program has changed: %s",
		transition.Abridged(lists.Map(drifted, reconcile.Key.String))))
	admitted, skipped := s.repairs.admit(time.Now())
	if !admitted {
		return
	}
	log := s.Log.WithField("items", len(drifted))
	if skipped > 0 {
		log = log.WithField("not_logged", skipped)
	}
	log.Warnf("repairing a change made by another program: %v", drifted[:min(len(drifted), 3)])
}
