package zedrouter

import (
	"context"
	"slices"
	"time"

	"github.com/holdfast-edge/holdfast/internal/store/counters"
	"github.com/holdfast-edge/holdfast/zedrouter/internal/datapath"
	"github.com/holdfast-edge/holdfast/zedrouter/internal/tally"
)

// tallyLockTimeout is short because no network may wait for counters. The next pass tries again.
const tallyLockTimeout = 100 * time.Millisecond

// updateTally records the links that a pass has made, moved or deleted, for the networks' counters.
func (r *router) updateTally(ctx context.Context, result datapath.Result) {
	defer r.backend.ForgetCounters(result)
	apps, opened := slices.Clone(result.Rebuilt.Apps), r.tally == nil
	if opened {
		ctx, cancel := context.WithTimeout(ctx, tallyLockTimeout)
		defer cancel()
		if r.tally, r.tallyErr = tally.Open(ctx, r.Dirs, r.backend.LinkCounters); r.tallyErr != nil {
			return
		}
		apps = r.tally.Apps()
		for _, app := range r.site.Apps {
			apps = append(apps, app.ID)
		}
	}
	for name := range result.ChangedLinks {
		if id, found := r.tally.AppOf(name); found {
			apps = append(apps, id)
		}
	}
	for _, id := range apps {
		r.tally.SetLinks(id, r.linksOf(id, result))
	}
	if opened || len(result.Rebuilt.Networks) > 0 {
		r.tally.KeepNetworks(func(id string) bool { return r.site.Network(id) != nil })
	}
	r.tallyErr = r.tally.Commit()
}

func (r *router) linksOf(id string, result datapath.Result) (links []counters.Link) {
	app := r.site.App(id)
	if app == nil {
		return nil
	}
	for _, i := range app.Existing() {
		link := counters.Link{Name: i.Allocation.Link(), NetworkID: i.Net.ID}
		if present := result.Links.ByName[link.Name]; present.MadeByZedrouter() {
			link.Index = present.Index
		}
		links = append(links, link)
	}
	return links
}
