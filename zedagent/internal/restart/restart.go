// Package restart decides when a controller's restart and purge counters take an app down and up again. It is pure.
//
// A restart is two configs: one in which the app is inactive, and one in which it is active again. Each is
// stored in the same commit as its records, so a crash neither loses a restart nor repeats one.
package restart

import (
	"maps"
	"slices"
	"time"

	"github.com/holdfast-edge/holdfast/pkg/config"
)

// Command is what a changed counter asks for. As in EVE, a counter that falls has changed too.
// Both commands have the same effect on an app's interfaces.
type Command string

// The commands.
const (
	Restart Command = "restart"
	Purge   Command = "purge"
)

// Counters has the restart and purge counters of one app in a controller's config.
type Counters struct {
	Restart uint32 `json:"restart,omitempty"`
	Purge   uint32 `json:"purge,omitempty"`
}

// Request is what a controller's config says of an app's counters.
type Request struct {
	Counters
	// Invalid is true if the app's config has a problem. The app then runs as it was last accepted, so a command has to wait.
	Invalid bool `json:"invalid,omitempty"`
}

// Record is what is stored of one app.
type Record struct {
	// Counters has the last values that have been acted on.
	Counters
	// Stopping is set while the app is inactive only because of this command.
	Stopping Command `json:"stopping,omitempty"`
	// Started is when a config last made the app active. It is zero while the controller has the app inactive.
	Started time.Time `json:"started,omitzero"`
}

// Records has the record of each app of the controller's config, by its ID.
type Records map[string]Record

// Plan takes the apps of a new config. It returns their records, and a copy of apps in which each app that is to restart is inactive.
func (r Records) Plan(apps []config.App, requests map[string]Request, now time.Time) (Records, []config.App) {
	next, apps := Records{}, slices.Clone(apps)
	for i, app := range apps {
		request, record := requests[app.ID], r[app.ID]
		switch {
		case app.Inactive:
			record = Record{Counters: request.Counters}
		case record.Started.IsZero():
			record = Record{Counters: request.Counters, Started: now}
		case request.Invalid:
		default:
			if request.Purge != record.Purge {
				record.Stopping = Purge
			} else if request.Restart != record.Restart && record.Stopping == "" {
				record.Stopping = Restart
			}
			record.Counters = request.Counters
		}
		next[app.ID], apps[i].Inactive = record, app.Inactive || record.Stopping != ""
	}
	return next, apps
}

// AnyStopping reports whether an app waits for [Records.Resume].
func (r Records) AnyStopping() bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(r)), func(record Record) bool { return record.Stopping != "" })
}

// Resume reactivates the apps that [Records.Plan] has stopped. It returns the new records and apps.
func (r Records) Resume(apps []config.App, now time.Time) (Records, []config.App) {
	next, apps := maps.Clone(r), slices.Clone(apps)
	for id, record := range r {
		if record.Stopping != "" {
			next[id] = Record{Counters: record.Counters, Started: now}
		}
	}
	for i, app := range apps {
		apps[i].Inactive = app.Inactive && r[app.ID].Stopping == ""
	}
	return next, apps
}
