package service

import "github.com/holdfast-edge/holdfast/pkg/reconcile"

// CountRepairs logs and counts what a pass found changed by someone else.
func (s *Service) CountRepairs(report *reconcile.Report) {
	if drifted := report.Drifted; len(drifted) > 0 {
		s.self.Repairs++
		s.Log.WithField("items", len(drifted)).Warnf("repairing a change made by another program: %v", drifted[:min(len(drifted), 3)])
	}
}
