// Package admission validates a change of apps or containers together with only those other apps that it can affect.
//
// The outcome is the same as that of validating all apps, and takes time only for the affected ones. It is pure.
package admission

import (
	"cmp"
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
	// Config is what is asked for now. Earlier is what was asked for when Verdict was made, or nil to validate everything.
	Config  config.Config
	Earlier *config.Config
	Verdict config.Verdict

	Allocations ipam.Allocations
	// Attached has the containers that Verdict runs. Changed has a new version for some of them, or nil for one that leaves.
	Attached  map[string]container.Attachment
	Changed   map[string]*container.Attachment
	Newcomers []container.Request
}

// Outcome is the verdict on the whole config. Its Attachments has only those within Part.
type Outcome struct {
	container.Verdict
	// Part has all apps whose verdict or allocation may have changed.
	Part site.Part
	// OfPart is what runs, without the apps that are outside Part.
	OfPart config.Config
}

// Accept is [container.Accept] for a change.
func Accept(in Input) Outcome {
	if part, partial := affected(in); partial {
		out := acceptPart(in, part)
		// A second validation can end otherwise for an object that has lost a conflict in the first.
		if sameWithoutApps(out.OfPart, in.Verdict.Running) {
			return out
		}
	}
	return acceptPart(in, site.Everything)
}

func acceptPart(in Input, part site.Part) Outcome {
	held := map[string]container.Attachment{}
	for id := range in.Attached {
		switch next, changed := in.Changed[id]; {
		case !part.HasApp(id):
		case !changed:
			held[id] = in.Attached[id]
		case next != nil:
			held[id] = *next
		}
	}
	// While no config can be read, the one that is asked for is the last that ran, with its containers.
	asked := container.Without(part.Of(in.Config), in.Attached)
	out := Outcome{Part: part, Verdict: container.Accept(asked, part.Of(in.Verdict.Running), in.Allocations, held, in.Newcomers)}
	out.OfPart = out.Running
	out.Running.Apps = merge(in.Verdict.Running.Apps, out.OfPart.Apps, part)
	return out
}

// merge replaces the apps of a part. Both lists and the result are sorted by ID.
func merge(all, ofPart []config.App, part site.Part) []config.App {
	merged := make([]config.App, 0, len(all)+len(ofPart))
	for i := range all {
		for len(ofPart) > 0 && ofPart[0].ID < all[i].ID {
			merged, ofPart = append(merged, ofPart[0]), ofPart[1:]
		}
		if !part.HasApp(all[i].ID) {
			merged = append(merged, all[i])
		}
	}
	return append(merged, ofPart...)
}

func sameWithoutApps(a, b config.Config) bool {
	a.Apps, b.Apps = nil, nil
	return store.SameConfig(a, b)
}

// affected returns the changed apps and those with a problem, with all that share something with them, directly or through others.
func affected(in Input) (part site.Part, partial bool) {
	if in.Earlier == nil || !sameWithoutApps(*in.Earlier, in.Config) || nearLimit(in) {
		return site.Everything, false
	}
	was, is := store.Differing(in.Earlier.Apps, in.Config.Apps, config.App.Equal)
	s := search{Input: in, Part: site.Part{Apps: map[string]bool{}, Networks: map[string]bool{}}, shared: map[resource]bool{}}
	for _, id := range slices.Concat(slices.Collect(maps.Keys(was)), slices.Collect(maps.Keys(is)), slices.Collect(maps.Keys(in.Changed))) {
		s.Apps[id] = true
	}
	for _, problem := range in.Verdict.Problems {
		if problem.Kind == config.KindApp {
			s.Apps[problem.ID] = true
		}
	}
	for _, r := range in.Newcomers {
		network, _ := container.FindNetwork(in.Config.Networks, r.Wanted.Network)
		s.Apps[r.AppID()], r.Wanted.Network = true, cmp.Or(network, r.Wanted.Network)
		s.visit(r.AppID(), ofContainer(r))
	}
	return s.Part, s.spread()
}

// nearLimit reports whether the newcomers may meet the limit on all of the node's interfaces.
func nearLimit(in Input) bool {
	count := len(in.Attached) + len(in.Newcomers)
	for i := range in.Config.Apps {
		count += len(in.Config.Apps[i].Interfaces)
	}
	return len(in.Newcomers) > 0 && count > config.MaxInterfaces
}
