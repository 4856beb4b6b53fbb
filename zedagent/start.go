package zedagent

import (
	"cmp"
	"errors"
	"fmt"
	"os"

	"github.com/holdfast-edge/holdfast/internal/limit/bounded"
	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pubsub"
)

var errStartUnknown = errors.New("cannot tell whether a later config is stored")

// findStart makes sure that the node never goes back to a config that it has left behind.
func (a *agent) findStart() error {
	accepted := store.NewConfigView(a.Dirs.SharedState(store.Zedrouter))
	ofNim, nimState := store.ReadRevision(a.Dirs.SharedState(store.Nim))
	ofDevicemgr, devicemgrState := store.ReadRevision(a.Dirs.SharedState(store.Devicemgr))
	requests := a.requested.Update()
	if err := cmp.Or(accepted.Update().Err(), nimState.Err(), devicemgrState.Err(), requests.Err()); err != nil {
		return fmt.Errorf("%w: %w", errStartUnknown, err)
	}
	latest := accepted.Revision()
	for _, revision := range []store.Revision{ofNim, ofDevicemgr} {
		if revision.Generation > latest.Generation {
			latest = revision
		}
	}
	switch own := a.State.State(); {
	case latest.Generation > a.revision.Generation && latest.Reverted && latest.Request == a.revision.Request && a.revision.Trial.Running():
		// The trial has ended in an earlier boot, when this store took no writes. It ends again, whatever the clock says.
		a.revision.Generation, a.revision.Trial.Length = latest.Generation, 0
	case accepted.Revision().Generation > a.revision.Generation:
		a.Log.Warn("the stored config is lost or outdated; taking the one that zedrouter has accepted")
		a.start = &change{accepted.Config(), accepted.Revision()}
		a.start.revision.Generation, a.start.revision.Source, a.start.revision.Trial = latest.Generation, "recovered after damage", store.Trial{}
	case latest.Generation > a.revision.Generation:
		// Nobody has the latest config whole. The next request starts above it.
		a.revision.Generation = latest.Generation
	case a.startFile != "" && own.Availability == pubsub.NeverPublished && requests.Availability == pubsub.NeverPublished:
		c, err := readFile(a.startFile)
		if err != nil {
			return err
		}
		a.start = &change{c, store.Revision{Source: "run --config " + a.startFile}}
	case requests.Recovered && !own.Recovered && a.revision.Request == 0 && (a.revision.Source == store.FromController || a.revision.Source == bootstrapSource):
		// The node has started anew under its controller since that request was set aside.
		revision := a.revision
		revision.Request = a.requests.Items()[store.Only].Serial
		if err := a.amend(&pubsub.Batch{}, revision, a.State.CommitOrOverflow); err != nil {
			return fmt.Errorf("%w: %w", errStartUnknown, err)
		}
	}
	a.startFound = true
	return nil
}

func readFile(path string) (config.Config, error) {
	file, err := os.Open(path)
	if err != nil {
		return config.Config{}, err
	}
	defer file.Close()
	defer bounded.LimitHeap()()
	return config.ReadValid(path, file)
}

// publishStart returns an error while no other config may be published.
func (a *agent) publishStart() error {
	if !a.startFound {
		// A node that has its config goes on with that, so that a trial still ends.
		if err := a.findStart(); err != nil && !a.history.Has(a.revision.Generation) {
			return err
		}
	}
	if a.start == nil {
		return nil
	}
	err := a.publish(&pubsub.Batch{}, *a.start)
	if err == nil {
		a.start = nil
	}
	return err
}
