// Package admission validates a change of apps or containers together with only those other apps that it can affect.
//
// The outcome is the same as that of validating all apps, but takes time only for the affected apps. The package has no side effects.
package admission

import (
	"maps"
	"slices"

	"github.com/holdfast-edge/holdfast/internal/model/ipam"
	"github.com/holdfast-edge/holdfast/internal/model/site"
	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/internal/store/container"
	"github.com/holdfast-edge/holdfast/pkg/config"
)

// Input is a change, with what has been decided before it. All lists of apps are sorted by ID.
type Input struct {
	// Config is the requested config. Earlier is the config that was requested when Verdict was made, or nil to validate everything.
	Config  config.Config
	Earlier *config.Config
	Verdict config.Verdict

	Allocations ipam.Allocations
	// Attached has the containers that run under Verdict. Changed has a new version for some of them, or nil for one to remove.
	Attached  map[string]container.Attachment
	Changed   map[string]*container.Attachment
	Newcomers []container.Request
}

// Outcome is the verdict on the whole config. Its Attachments field has only the attachments within Part.
type Outcome struct {
	container.Verdict
	// Part has all apps whose verdict or allocation may have changed.
	Part site.Part
	// OfPart is the running config, without the apps that are outside Part.
	OfPart config.Config
}

// Accept validates a change as [container.Accept] does, but where possible only for the apps that the change can affect.
func Accept(in Input) Outcome {
	if part, partial := affected(in); partial {
		out := acceptPart(in, part)
		// An object that lost a conflict in the last validation may get another verdict in this one. All apps are then validated.
		if sameWithoutApps(out.OfPart, in.Verdict.Running) {
			return out
		}
	}
	return acceptPart(in, site.Everything)
}

func acceptPart(in Input, part site.Part) Outcome {
	held := site.Within(in.Attached, part)
	for id, next := range in.Changed {
		if delete(held, id); next != nil {
			held[id] = *next
		}
	}
	// While no config can be read, in.Config is the last running config. That includes its containers, so take them out.
	asked := container.Without(part.Of(in.Config), in.Attached)
	out := Outcome{Part: part, Verdict: container.Accept(asked, part.Of(in.Verdict.Running), in.Allocations, held, in.Newcomers)}
	out.OfPart = out.Running
	out.Running.Apps = site.Splice(in.Verdict.Running.Apps, out.OfPart.Apps, part, func(app config.App) string { return app.ID })
	return out
}

func sameWithoutApps(a, b config.Config) bool {
	a.Apps, b.Apps = nil, nil
	return store.SameConfig(a, b)
}

// affected returns the part that a change can affect. An app with a problem counts as changed, as the change may solve the problem.
func affected(in Input) (part site.Part, partial bool) {
	if in.Earlier == nil || !sameWithoutApps(*in.Earlier, in.Config) || nearLimit(in) {
		return site.Everything, false
	}
	s := search{Part: site.Part{Apps: map[string]bool{}, Networks: map[string]bool{}}, claims: map[claim]bool{}, macs: map[config.MAC]bool{}}
	was, is := store.Differing(in.Earlier.Apps, in.Config.Apps, config.App.Equal)
	for _, id := range slices.Concat(slices.Collect(maps.Keys(was)), slices.Collect(maps.Keys(is)), slices.Collect(maps.Keys(in.Changed))) {
		s.Apps[id] = true
	}
	for _, problem := range in.Verdict.Problems {
		if problem.Kind == config.KindApp {
			s.Apps[problem.ID] = true
		}
	}
	for _, app := range slices.Concat(s.Of(in.Config).Apps, s.Of(in.Verdict.Running).Apps) {
		s.addChanged(&app)
		for _, former := range in.Allocations.Former.Interfaces[app.ID] {
			s.macs[former.MAC] = true
		}
	}
	for _, a := range site.Within(in.Attached, s.Part) {
		s.addChanged(appOf(a.Request))
	}
	for _, next := range in.Changed {
		if next != nil {
			s.addChanged(appOf(next.Request))
		}
	}
	for _, r := range in.Newcomers {
		network, _ := container.FindNetwork(in.Config.Networks, r.Wanted.Network)
		r.Wanted.Network = network
		s.addChanged(appOf(r))
		// The interfaces in one namespace need different slots.
		for id := range in.Attached {
			if in.Attached[id].SharesNamespace(r.Origin) {
				s.Apps[id] = true
			}
		}
	}
	return s.Part, s.spread(in)
}

func appOf(r container.Request) *config.App {
	return &config.App{Object: config.Object{ID: r.AppID()}, Interfaces: []config.Interface{r.Wanted}}
}

// nearLimit reports whether the new containers may exceed the limit on the node's total number of app interfaces.
func nearLimit(in Input) bool {
	if len(in.Newcomers) == 0 {
		return false
	}
	count := len(in.Attached) + len(in.Newcomers)
	for i := range in.Config.Apps {
		count += len(in.Config.Apps[i].Interfaces)
	}
	return count > config.MaxInterfaces
}
