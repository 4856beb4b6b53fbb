package service

import (
	"context"
	"os"
	"time"

	"github.com/holdfast-edge/holdfast/pkg/reconcile"
)

// auditInterval bounds how long a change goes unnoticed that has no event and is not polled.
const auditInterval = 5 * time.Minute

type auditKey struct{}

// WithAuditRequests makes a service start an audit for each signal on requests, in addition to the periodic audits.
func WithAuditRequests(ctx context.Context, requests <-chan os.Signal) context.Context {
	return context.WithValue(ctx, auditKey{}, requests)
}

// auditState schedules audits, and separates drift that only an audit has found from work that was pending already.
type auditState struct {
	nextDue time.Time
	// running is true during an audit. settled is true if the pass before the audit left nothing to do.
	running, settled bool
	// findingLogged is true once the present audit has logged a finding. It logs only the first.
	findingLogged bool
}

// Auditing reports whether the present pass is an audit. An audit must read everything from the system, and recompute
// everything. An ordinary pass comes right before each audit, so an audit should find nothing.
func (s *Service) Auditing() bool { return s.audit.running }

// NoteNewInput records that the present pass has new input, so that changes made in an audit do not count as a finding.
func (s *Service) NoteNewInput() { s.audit.settled = false }

// NoteAuditFinding logs and counts what an audit has found, unless other work was under way.
func (s *Service) NoteAuditFinding(what string) {
	if s.audit.running && s.audit.settled && !s.audit.findingLogged {
		s.audit.findingLogged = true
		s.self.AuditFindings++
		s.Log.Warn("an audit has found a change that no event had shown: ", what)
	}
}

func (s *Service) noteForAudit(report *reconcile.Report) {
	switch {
	case !s.audit.running:
		s.audit.settled = report.Settled()
	case len(report.Drifted) > 0:
		s.NoteAuditFinding(report.Drifted[0].String())
	case report.Changes > 0 || !report.Settled():
		s.NoteAuditFinding("an item was not as intended")
	}
}

func (s *Service) auditIfDue(ctx context.Context, pass func(ctx context.Context)) {
	if time.Now().Before(s.audit.nextDue) {
		return
	}
	s.audit.running, s.audit.findingLogged = true, false
	pass(ctx)
	s.audit.running, s.audit.nextDue = false, time.Now().Add(auditInterval)
	s.self.Audits++
}
