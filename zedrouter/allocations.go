package zedrouter

import (
	"maps"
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
	stored  *ipam.Table
	// restored has the allocations from the last restored backup.
	restored ipam.Allocations
}

// allocateGeneration adds to a batch the allocations for a new verdict, including the earlier ones that a rollback would need. The argument
// last is the revision of the previous config. Call committed once the batch is stored. It reports whether a network's allocation has
// changed, which can happen even if only apps have changed, when another program takes a bridge's name.
func (s *allocationStore) allocateGeneration(b *pubsub.Batch, v admission.Outcome, revision, last store.Revision) (committed func() bool, err error) {
	from, err := s.backend.AllocationSources()
	if from = s.stored.Narrow(from, v.Part.Apps); revision.Restored != last.Restored {
		from.Restored = s.restored
	}
	next := ipam.Allocate(v.OfPart, from)
	next.Former = ipam.Remember(v.OfPart, from.Stored, next, ipam.History{Oldest: revision.OldestInHistory, Present: revision.Generation})
	store.PutAllocationChanges(b, from.Stored, next)
	return func() bool {
		s.stored.Replace(from.Stored, next, v.OfPart)
		return !maps.Equal(from.Stored.Networks, next.Networks)
	}, err
}

// departed has the IDs of networks and apps that have left the config.
type departed struct{ networks, apps map[string]bool }

// departed returns the networks and apps that have left the config but still have an allocation.
func (s *allocationStore) departed(running *site.Site) departed {
	d := departed{map[string]bool{}, s.stored.Departed()}
	if len(s.stored.Networks) > len(running.Networks) {
		for id := range s.stored.Networks {
			if running.Network(id) == nil {
				d.networks[id] = true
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
	before := s.stored.Narrow(ipam.Sources{}, gone.apps).Stored
	next := before.Clone()
	maps.DeleteFunc(next.Networks, func(id string, _ ipam.Network) bool { return gone.networks[id] })
	maps.DeleteFunc(next.Apps, func(id string, _ ipam.App) bool { return gone.apps[id] })
	return s.commit(before, next, config.Config{})
}

// avoid allocates again if another program has taken the name of one of the site's links, and reports whether it did so.
func (s *allocationStore) avoid(taken map[string]bool, c config.Config) (renamed bool, err error) {
	if len(taken) == 0 ||
		!slices.ContainsFunc(c.Networks, func(n config.Network) bool { return taken[s.stored.Networks[n.ID].Bridge()] }) &&
			!slices.ContainsFunc(c.Apps, func(app config.App) bool {
				return slices.ContainsFunc(s.stored.Apps[app.ID].Interfaces, func(i ipam.Interface) bool { return taken[i.Link()] })
			}) {
		return false, nil
	}
	from, err := s.backend.AllocationSources()
	if from = s.stored.Narrow(from, nil); err == nil {
		err = s.commit(from.Stored, ipam.Allocate(c, from), c)
	}
	return err == nil, err
}

func (s *allocationStore) commit(before, next ipam.Allocations, c config.Config) error {
	var b pubsub.Batch
	store.PutAllocationChanges(&b, before, next)
	err := s.state.Commit(&b)
	if err == nil {
		s.stored.Replace(before, next, c)
	}
	return err
}
