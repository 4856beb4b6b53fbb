package zedrouter

import (
	"slices"

	"github.com/holdfast-edge/holdfast/internal/model/ipam"
	"github.com/holdfast-edge/holdfast/internal/model/site"
	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pubsub"
	"github.com/holdfast-edge/holdfast/zedrouter/internal/admission"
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

// allocateGeneration adds to a batch the allocations for a new verdict, and returns them. They include the earlier
// allocations that a rollback would need. Its config's predecessor had the revision last.
func (s *allocationStore) allocateGeneration(b *pubsub.Batch, v admission.Outcome, revision, last store.Revision) (ipam.Allocations, error) {
	from, err := s.backend.AllocationSources()
	if from.Stored = s.stored; revision.Restored != last.Restored {
		from.Restored = s.restored
	}
	next := ipam.Allocate(v.OfPart, from)
	next.Former = ipam.Remember(v.Running, s.stored, next, ipam.History{Oldest: revision.OldestInHistory, Present: revision.Generation})
	store.PutAllocationChanges(b, s.stored, next)
	return next, err
}

// departed has the IDs of networks and apps that have left the config.
type departed struct{ networks, apps map[string]bool }

// departedFrom returns those that still have an allocation. All objects of the site must have one.
func departedFrom(a ipam.Allocations, s *site.Site) departed {
	d := departed{map[string]bool{}, map[string]bool{}}
	if len(a.Networks) > len(s.Networks) {
		for id := range a.Networks {
			if s.Network(id) == nil {
				d.networks[id] = true
			}
		}
	}
	if len(a.Apps) > len(s.Apps) {
		for id := range a.Apps {
			if s.App(id) == nil {
				d.apps[id] = true
			}
		}
	}
	return d
}

// release frees the allocations of objects of which nothing remains.
func (s *allocationStore) release(gone departed) error {
	if len(gone.networks)+len(gone.apps) == 0 {
		return nil
	}
	next := s.stored.Clone()
	for id := range gone.networks {
		delete(next.Networks, id)
	}
	for id := range gone.apps {
		delete(next.Apps, id)
	}
	var b pubsub.Batch
	store.PutAllocationChanges(&b, s.stored, next)
	return s.commit(&b, next)
}

// avoid allocates again if another program has taken the name of one of the site's links, and reports that.
func (s *allocationStore) avoid(taken map[string]bool, c config.Config) (renamed bool, err error) {
	if len(taken) == 0 ||
		!slices.ContainsFunc(c.Networks, func(n config.Network) bool { return taken[s.stored.Networks[n.ID].Bridge()] }) &&
			!slices.ContainsFunc(c.Apps, func(app config.App) bool {
				return slices.ContainsFunc(s.stored.Apps[app.ID].Interfaces, func(i ipam.Interface) bool { return taken[i.Link()] })
			}) {
		return false, nil
	}
	from, err := s.backend.AllocationSources()
	if from.Stored = s.stored; err == nil {
		var b pubsub.Batch
		next := ipam.Allocate(c, from)
		store.PutAllocationChanges(&b, s.stored, next)
		err = s.commit(&b, next)
	}
	return err == nil, err
}

func (s *allocationStore) commit(b *pubsub.Batch, next ipam.Allocations) error {
	err := s.state.Commit(b)
	if err == nil {
		s.stored = next
	}
	return err
}
