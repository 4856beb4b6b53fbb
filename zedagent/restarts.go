package zedagent

import (
	"context"
	"slices"
	"time"

	"github.com/holdfast-edge/holdfast/internal/service"
	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pubsub"
	"github.com/holdfast-edge/holdfast/zedagent/internal/report"
	"github.com/holdfast-edge/holdfast/zedagent/internal/restart"
)

// restartTopic is stored in the same commit as the config that its records describe.
const restartTopic pubsub.Topic[restart.Record] = "app-restarts"

// restarts is the state of the controller's commands to restart or purge apps.
type restarts struct {
	records restart.Records
	// latest has the last command of each active app, since this process has started.
	latest map[string]report.Restart
	// progress follows the services that take an app down. It is nil until the first restart.
	progress map[string]*service.Upstream[store.ServiceProgress]
}

// publishWithRestarts publishes a controller's config together with its apps' restart records.
func (a *agent) publishWithRestarts(b *pubsub.Batch, next config.Config, records restart.Records) error {
	r := &a.controller.restarts
	store.PutChanges(b, restartTopic, r.records, records, func(x, y restart.Record) bool { return x == y })
	err := a.publishIfNew(b, change{next, a.revisionFrom(store.FromController)}, true)
	if err == nil {
		r.setRecords(records, a.revision.Generation)
	}
	return err
}

// setRecords updates the records and latest in memory. Call it once the records have been stored with that generation.
func (r *restarts) setRecords(next restart.Records, generation uint64) {
	latest := map[string]report.Restart{}
	for id, record := range next {
		if record.Stopping != "" && record.Stopping != r.records[id].Stopping {
			latest[id] = report.Restart{Command: record.Stopping, Generation: generation}
		} else if last, exists := r.latest[id]; exists && !record.Started.IsZero() {
			latest[id] = last
		}
	}
	r.records, r.latest = next, latest
}

// resumeApps publishes the config that reactivates restarting apps, once the services have carried out the config that stopped them.
func (a *agent) resumeApps(ctx context.Context) error {
	c := a.controller
	if c == nil || !c.restarts.records.AnyStopping() || !a.runsControllersConfig() || !a.appsAreDown(ctx) {
		return nil
	}
	next := a.config
	records, apps := c.restarts.records.Resume(next.Apps, time.Now().UTC())
	next.Apps = apps
	before := a.revision.Generation
	err := a.publishWithRestarts(&pubsub.Batch{}, next, records)
	if err == nil && c.pushGeneration == before {
		c.pushGeneration = a.revision.Generation
	}
	return err
}

func (a *agent) runsControllersConfig() bool {
	return a.history.Has(a.revision.Generation) && !a.revision.Trial.Running() && (a.revision.Source == store.FromController || a.revision.Reverted)
}

// appsAreDown reports whether the services have carried out the config that stops the apps. devicemgr counts only if a
// stopping app has VFs, and only for serviceTimeout, so that devicemgr cannot keep the apps' interfaces down.
func (a *agent) appsAreDown(ctx context.Context) bool {
	r := &a.controller.restarts
	if r.progress == nil {
		r.progress = map[string]*service.Upstream[store.ServiceProgress]{}
		for _, name := range []string{store.Zedrouter, store.Devicemgr} {
			r.progress[name] = service.Follow(ctx, a.Service, name, store.Progress)
		}
	}
	done := func(name string) bool {
		r.progress[name].Update()
		return r.progress[name].Items[store.Only].Generation >= a.revision.Generation
	}
	hasVFs := slices.ContainsFunc(a.config.Apps, func(app config.App) bool { return len(app.Devices) > 0 && r.records[app.ID].Stopping != "" })
	return done(store.Zedrouter) && (!hasVFs || done(store.Devicemgr) || time.Since(a.revision.Time).Abs() > serviceTimeout)
}
