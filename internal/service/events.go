package service

import (
	"slices"
	"time"

	"github.com/holdfast-edge/holdfast/internal/service/transition"
	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/internal/store/journal"
	"github.com/holdfast-edge/holdfast/internal/sys/disk"
	"github.com/holdfast-edge/holdfast/pkg/status"
)

// warningGrace is how long a restarted service may take to raise a warning again, before the warning counts as cleared.
const warningGrace = 10 * time.Second

// eventState is a service's part of the journal, which is open while [Service.Loop] runs.
type eventState struct {
	*journal.Writer
	// warnings has the warnings that the journal shows as raised.
	warnings []status.Detail
	// inherited has the warnings of an earlier process that this process has not raised yet.
	inherited []status.Detail
	// diskFault is why the last sweep could not write to persist.
	diskFault disk.Fault
}

// Record adds events to the journal. Call it only in a pass. Readers see the events with the next report, or when the pass ends.
// Equal events are folded, so a message should have no counter or time in it.
func (s *Service) Record(entries ...journal.Entry) {
	for _, e := range transition.Summarize(entries) {
		s.events.Add(e)
	}
}

// RecordIfDone calls do, and records the event unless do fails. The event comes before all that other services do in response.
func (s *Service) RecordIfDone(e journal.Entry, do func() error) error {
	return s.events.AddIfDone(e, do)
}

// LastEvent returns the last event of this service that has one of these codes, and whether the event is from this boot.
func (s *Service) LastEvent(codes ...status.Code) (e journal.Entry, thisBoot bool) {
	return s.events.Last(codes...)
}

func (s *Service) openJournal() {
	s.events.Writer = journal.NewWriter(s.Dirs, s.Name)
	self := transition.Service(s.Name)
	switch last, thisBoot := s.LastEvent(journal.ServiceStarted, journal.ServiceRestarted, journal.ServiceStopped); {
	case !thisBoot && s.self.Starts == 0:
		s.Record(journal.Entryf(self, journal.ServiceStarted, "started"))
	case !thisBoot: // An earlier release has run in this boot.
		s.Record(journal.Entryf(self, journal.ServiceStarted, "started again"))
	case last.Code == journal.ServiceStopped:
		s.Record(journal.Entryf(self, journal.ServiceStarted, "started again after a clean stop"))
	default:
		s.Record(journal.Entryf(self, journal.ServiceRestarted, "started again after a crash or a kill"))
	}
	s.events.Commit()
}

// inheritWarnings takes over the warnings of an earlier process in this boot, so that a restart does not announce them again.
func (s *Service) inheritWarnings(earlier store.Health) {
	s.events.warnings = warningsOf(earlier)
	s.events.inherited = slices.Clone(s.events.warnings)
}

func warningsOf(health store.Health) (warnings []status.Detail) {
	for i, code := range health.WarningCodes[:min(len(health.WarningCodes), len(health.Warnings))] {
		warnings = append(warnings, status.Detail{Code: status.Code(code), Message: health.Warnings[i]})
	}
	return warnings
}

// commitEvents records the changes of the warnings, and commits the events of the pass.
func (s *Service) commitEvents() {
	e, now := &s.events, warningsOf(s.self)
	e.inherited = slices.DeleteFunc(e.inherited, func(w status.Detail) bool {
		return slices.Contains(now, w) || time.Since(s.liveness.began) > warningGrace
	})
	now = append(now, e.inherited...)
	s.Record(transition.Warnings(s.Name, e.warnings, now)...)
	e.warnings = now
	e.Commit()
}

// sweepJournal repairs the journal's stores, and saves the events that have had to wait.
func (s *Service) sweepJournal() {
	if s.Name == store.Zedagent { // The clock is the same for all services.
		s.events.NoteClock()
	}
	err, fault := s.events.Sweep(), disk.Writable
	if err != nil {
		fault = disk.Of(s.Dirs.Persist).Fault()
	}
	if fault != disk.Writable {
		err = nil // The status has a warning about the disk already.
		if s.events.diskFault != fault {
			s.Record(journal.Entryf(transition.Service(s.Name), "persist-not-writable",
				"%s is %s, so new events are kept only until a reboot", s.Dirs.Persist, fault.Phrase()))
		}
	}
	s.events.diskFault = fault
	s.WarnOf("events-not-stored", err)
}
