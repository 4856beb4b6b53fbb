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

var errInitialUnknown = errors.New("cannot tell whether a later config is stored")

// chooseInitialConfig compares the stored config with those of the other services, so that the node never goes back to an outdated one.
func (a *agent) chooseInitialConfig() error {
	accepted := store.NewConfigView(a.Dirs.SharedState(store.Zedrouter))
	ofNim, nimState := store.ReadRevision(a.Dirs.SharedState(store.Nim))
	ofDevicemgr, devicemgrState := store.ReadRevision(a.Dirs.SharedState(store.Devicemgr))
	requests := a.requested.Update()
	if err := cmp.Or(accepted.Update().Err(), nimState.Err(), devicemgrState.Err(), requests.Err()); err != nil {
		return fmt.Errorf("%w: %w", errInitialUnknown, err)
	}
	latest := accepted.Revision()
	for _, revision := range []store.Revision{ofNim, ofDevicemgr} {
		if revision.Generation > latest.Generation {
			latest = revision
		}
	}
	switch own := a.State.State(); {
	case latest.Generation > a.revision.Generation && latest.Reverted && latest.Request == a.revision.Request && a.revision.Trial.Running():
		// The trial expired in an earlier boot, while this store could not be written. Expire it again, whatever the clock says.
		a.revision.Generation, a.revision.Trial.Length = latest.Generation, 0
	case accepted.Revision().Generation > a.revision.Generation:
		a.Log.Warn("the stored config is lost or outdated; taking the one that zedrouter has accepted")
		a.initial = &change{accepted.Config(), accepted.Revision()}
		a.initial.revision.Generation, a.initial.revision.Source, a.initial.revision.Trial = latest.Generation, "recovered after damage", store.Trial{}
	case latest.Generation > a.revision.Generation:
		// No service has all of the latest config. The next request gets a higher generation.
		a.revision.Generation = latest.Generation
	case a.initialFile != "" && own.Availability == pubsub.NeverPublished && requests.Availability == pubsub.NeverPublished:
		c, err := readFile(a.initialFile)
		if err != nil {
			return err
		}
		a.initial = &change{c, store.Revision{Source: "run --config " + a.initialFile}}
	case requests.Recovered && !own.Recovered && a.revision.Request == 0 && (a.revision.Source == store.FromController || a.revision.Source == bootstrapSource):
		// The node has been set up again by its controller since that request was set aside as damaged, so skip the request.
		revision := a.revision
		revision.Request = a.requests.Items()[store.Only].Serial
		if err := a.commitRevision(&pubsub.Batch{}, revision, a.State.CommitOrOverflow); err != nil {
			return fmt.Errorf("%w: %w", errInitialUnknown, err)
		}
	}
	a.initialChosen = true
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

// publishInitialConfig publishes the initial config, if there is one. While it returns an error, no other config may be published.
func (a *agent) publishInitialConfig() error {
	if !a.initialChosen {
		// A node that has its config carries on with it despite the error, so that a trial can still expire.
		if err := a.chooseInitialConfig(); err != nil && !a.history.Has(a.revision.Generation) {
			return err
		}
	}
	if a.initial == nil {
		return nil
	}
	err := a.publish(&pubsub.Batch{}, *a.initial)
	if err == nil {
		a.initial = nil
	}
	return err
}
