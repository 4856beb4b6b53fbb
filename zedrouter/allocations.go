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

// allocationStore keeps the link numbers, MACs and addresses that are allocated. They are stored before they are used.
type allocationStore struct {
	backend *datapath.Backend
	state   *pubsub.Publisher
	stored  ipam.Allocations
	// restored is what came with the last restored backup.
	restored ipam.Allocations
}

// reallocate adds to a batch new allocations for the config that runs, and returns them.
func (s *allocationStore) reallocate(b *pubsub.Batch, c config.Config) (ipam.Allocations, error) {
	from, err := s.backend.AllocationSources()
	from.Stored = s.stored
	next := ipam.Allocate(c, from)
	store.PutAllocationChanges(b, s.stored, next)
	return next, err
}

// allocateGeneration adds to a batch the allocations for a new config, whose predecessor had the revision last. They
// include the earlier allocations that a rollback would need. It also returns them.
func (s *allocationStore) allocateGeneration(b *pubsub.Batch, c config.Config, revision, last store.Revision) (ipam.Allocations, error) {
	from, err := s.backend.AllocationSources()
	if from.Stored = s.stored; revision.Restored != last.Restored {
		from.Restored = s.restored
	}
	next := ipam.Allocate(c, from)
	next.Former = ipam.Remember(c, s.stored, next, ipam.History{Oldest: revision.OldestInHistory, Present: revision.Generation})
	store.PutAllocationChanges(b, s.stored, next)
	return next, err
}

// reconcileWithKernel adds the status of each object that is still being deleted, and frees the allocations of those that
// are gone. If another program has taken the name of a link, it allocates again and reports that.
func (s *allocationStore) reconcileWithKernel(
	c config.Config, result datapath.Result, namespaceDir string, networks map[string]status.Network, apps map[string]status.App,
) (renamed bool, err error) {
	next, changed := s.stored.Clone(), false
	taken := func(name string) bool {
		return result.Links.ByName[name] != nil && !result.Links.ByName[name].MadeByZedrouter()
	}
	runningNetworks, runningApps := config.ByID(c.Networks), config.ByID(c.Apps)
	for id, given := range s.stored.Networks {
		if _, runs := runningNetworks[id]; runs {
			renamed = renamed || taken(given.Bridge())
		} else if object, remains := deleting(result, id, given.Name, given.Bridge()); !remains {
			delete(next.Networks, id)
			changed = true
		} else if _, invalid := networks[id]; !invalid {
			networks[id] = status.Network{Object: object, Bridge: given.Bridge()}
		}
	}
	for id, given := range s.stored.Apps {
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
		next, err = s.reallocate(&b, c)
	case changed:
		store.PutAllocationChanges(&b, s.stored, next)
	default:
		return false, nil
	}
	if err == nil {
		err = s.state.Commit(&b)
	}
	if err != nil {
		return false, err
	}
	s.stored = next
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
