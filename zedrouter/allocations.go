package zedrouter

import (
	"slices"

	"github.com/holdfast-edge/holdfast/internal/model/ipam"
	"github.com/holdfast-edge/holdfast/internal/model/reserved"
	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/status"
	"github.com/holdfast-edge/holdfast/pubsub"
	"github.com/holdfast-edge/holdfast/zedrouter/internal/datapath"
)

// allocationBook keeps the allocations, which are stored before they are used.
type allocationBook struct {
	backend *datapath.Backend
	state   *pubsub.Publisher
	stored  ipam.Allocations
	// restored is what came with the last restored backup.
	restored ipam.Allocations
}

// reallocate adds to a batch new allocations for the config that runs, and returns them.
func (book *allocationBook) reallocate(b *pubsub.Batch, c config.Config) (ipam.Allocations, error) {
	from, err := book.backend.AllocationSources()
	from.Stored = book.stored
	next := ipam.Allocate(c, from)
	next.PutChanges(b, book.stored)
	return next, err
}

// allocateGeneration adds to a batch the allocations for a config that follows the one of last, and
// what is to be remembered for a rollback. It returns both.
func (book *allocationBook) allocateGeneration(b *pubsub.Batch, c config.Config, revision, last store.Revision) (ipam.Allocations, error) {
	from, err := book.backend.AllocationSources()
	if from.Stored = book.stored; revision.Restored != last.Restored {
		from.Restored = book.restored
	}
	next := ipam.Allocate(c, from)
	next.Former = ipam.Remember(c, book.stored, next, ipam.History{Oldest: revision.OldestInHistory, Present: revision.Generation})
	next.PutChanges(b, book.stored)
	return next, err
}

// review adds the status of each object that is still being deleted, and forgets those that are
// gone. If another program has taken the name of a link, it allocates anew and says so.
func (book *allocationBook) review(
	c config.Config, result datapath.Result, namespaceDir string, networks map[string]status.Network, apps map[string]status.App,
) (renamed bool, err error) {
	next, changed := book.stored.Clone(), false
	taken := func(name string) bool {
		return result.Links.ByName[name] != nil && !result.Links.ByName[name].MadeByZedrouter()
	}
	runningNetworks, runningApps := config.ByID(c.Networks), config.ByID(c.Apps)
	for id, given := range book.stored.Networks {
		if _, runs := runningNetworks[id]; runs {
			renamed = renamed || taken(given.Bridge())
		} else if object, remains := deleting(result, id, given.Name, given.Bridge()); !remains {
			delete(next.Networks, id)
			changed = true
		} else if _, invalid := networks[id]; !invalid {
			networks[id] = status.Network{Object: object, Bridge: given.Bridge()}
		}
	}
	for id, given := range book.stored.Apps {
		var links []string
		for _, i := range given.Interfaces {
			links = append(links, i.Link())
		}
		if _, runs := runningApps[id]; runs {
			renamed = renamed || slices.ContainsFunc(links, taken)
		} else if object, remains := deleting(result, id, given.Name, append(links, reserved.NamespacePath(namespaceDir, id))...); !remains {
			delete(next.Apps, id)
			changed = true
		} else if _, invalid := apps[id]; !invalid {
			apps[id] = status.App{Object: object, Interfaces: []status.Interface{}}
		}
	}
	var b pubsub.Batch
	switch {
	case renamed:
		next, err = book.reallocate(&b, c)
	case changed:
		next.PutChanges(&b, book.stored)
	default:
		return false, nil
	}
	if err == nil {
		err = book.state.Commit(&b)
	}
	if err != nil {
		return false, err
	}
	book.stored = next
	return renamed, nil
}

// deleting returns the status of an object that has left the config, if any of its items remain.
func deleting(result datapath.Result, id, name string, owners ...string) (status.Object, bool) {
	for _, owner := range owners {
		if steps := result.Explain(owner).Steps; len(steps) > 0 {
			reason := steps[len(steps)-1]
			return status.Object{ID: id, Name: name, Condition: status.Condition{State: status.Deleting, Code: "deleting", Reason: reason, Chain: steps}}, true
		}
	}
	return status.Object{}, false
}
