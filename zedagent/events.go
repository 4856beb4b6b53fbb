package zedagent

import (
	"fmt"
	"net/url"
	"time"

	"github.com/holdfast-edge/holdfast/internal/service/transition"
	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/internal/store/journal"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/status"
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

// contactEvents records when the exchanges with the controller begin to fail, and when they succeed again.
type contactEvents struct {
	// last is the code of the last event in this boot.
	last status.Code
	// inherited is the time of the last contact that an earlier process has had.
	inherited time.Time
}

// resumeEvents continues from the events of earlier processes.
func (a *agent) resumeEvents() {
	a.eventsResumed = true
	a.recordStoredConfig()
	if last, thisBoot := a.LastEvent(journal.ControllerLost, journal.ControllerFound); thisBoot {
		a.contactEvents.last = last.Code
	}
}

// next returns the event, if any, for the present state of the contact.
func (c *contactEvents) next(contact status.Controller) []journal.Entry {
	e := journal.Entry{Code: journal.ControllerFound, Message: "the controller answers"}
	if contact.Error != "" {
		e.Code, e.Message = journal.ControllerLost, contact.Error
	} else if contact.LastContact.Equal(c.inherited) {
		return nil
	}
	address, err := url.Parse(contact.URL)
	if e.Code == c.last || err != nil {
		return nil
	}
	c.last, e.Object = e.Code, journal.Object("controller", address.Hostname())
	return []journal.Entry{e}
}
