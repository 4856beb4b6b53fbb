package zedagent

import (
	"errors"
	"fmt"
	"net/url"
	"time"

	"github.com/holdfast-edge/holdfast/internal/service/transition"
	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/internal/store/journal"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/status"
	"github.com/holdfast-edge/holdfast/zedagent/internal/controller"
)

// configEvent describes a new generation, given the objects in which its config differs from the last.
func configEvent(code status.Code, revision store.Revision, was, is config.Config) journal.Entry {
	terms := ""
	if trial := revision.Trial; trial.Holds() {
		terms = fmt.Sprintf(", an override for %v", trial.Length.Round(time.Second))
	} else if trial.Running() {
		terms = fmt.Sprintf(", to be confirmed within %v", trial.Length.Round(time.Second))
	}
	return journal.Entryf(transition.Generation(revision.Generation), code, "generation %d (%s%s) %s",
		revision.Generation, revision.Source, terms, transition.Changes(was, is))
}

// recordStoredConfig records the stored config if the journal lacks it, as after a power cut right after the config was stored.
func (a *agent) recordStoredConfig() {
	r, object := a.revision, transition.Generation(a.revision.Generation)
	if last, _ := a.LastEvent(journal.ConfigApplied, journal.ConfigRolledBack); a.history.Has(r.Generation) && last.Object != object {
		a.Record(journal.Entryf(object, journal.ConfigApplied, "generation %d (%s) was stored at %s", r.Generation, r.Source, r.Time.Format(time.RFC3339)))
	}
}

// resumeEvents continues from the events of earlier processes.
func (a *agent) resumeEvents() {
	a.eventsResumed = true
	a.recordStoredConfig()
	if last, thisBoot := a.LastEvent(journal.ControllerLost, journal.ControllerFound); thisBoot {
		a.lastContactEvent = last.Code
	}
}

// contactEvent says whether a poll has had an answer, even a bad one. It returns the zero entry if the poll has failed before
// it was sent. answered is whether the controller has ever answered this process.
func contactEvent(controllerURL string, pollErr error, answered bool) journal.Entry {
	address, err := url.Parse(controllerURL)
	switch {
	case err != nil:
	case errors.Is(pollErr, controller.ErrUnreachable):
		return journal.Entryf(journal.Object("controller", address.Hostname()), journal.ControllerLost, "%v", pollErr)
	case answered:
		return journal.Entryf(journal.Object("controller", address.Hostname()), journal.ControllerFound, "the controller answers")
	}
	return journal.Entry{}
}

// recordContact records the outcome of the last poll, if the contact was lost or regained.
func (a *agent) recordContact() {
	var e journal.Entry
	a.controller.session.withShared(func(shared *sharedState) { e = shared.contactEvent })
	if e.Code != "" && e.Code != a.lastContactEvent {
		a.lastContactEvent = e.Code
		a.Record(e)
	}
}
