package node

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/holdfast-edge/holdfast/internal/model/ipam"
	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/internal/store/container"
	"github.com/holdfast-edge/holdfast/internal/store/history"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pubsub"
)

// Stored is a node's durable state.
type Stored struct {
	// Published is zedagent's config. Revision and History describe it.
	Published config.Config
	Revision  store.Revision
	History   history.History
	// Asked is the latest submitted config, which zedagent may not have seen yet. Exists is false if no config is stored.
	Asked  config.Config
	Exists bool
	// Running is what zedrouter has accepted, with an app for each of Containers.
	Running     config.Config
	Containers  map[string]container.Attachment
	Allocations ipam.Allocations
}

// Read reads a node's durable state. It fails if the config is damaged, or if the system does not let a store be read.
func Read(dirs store.Dirs) (Stored, error) {
	accepted := store.NewConfigView(dirs.SharedState(store.Zedrouter))
	published := store.NewConfigView(dirs.SharedState(store.Zedagent))
	requested := store.NewConfigView(pubsub.NewSubscriber(dirs.Requests()))
	requests, restored := store.Requests.Table(requested.Subscriber), store.FollowAllocations(requested.Subscriber)
	s := Stored{History: history.Follow(published.Subscriber), Allocations: store.FollowAllocations(accepted.Subscriber)}
	s.Containers = container.Attachments.Table(accepted.Subscriber).Items()

	acceptedState, state, requestedState := accepted.Update(), published.Update(), requested.Update()
	s.Published, s.Revision, s.Running = published.Config(), published.Revision(), accepted.Config()
	s.Asked, s.Exists = s.Published, state.Availability == pubsub.Readable
	request := requests.Items()[store.Only]
	if request.Restored > accepted.Revision().Restored {
		s.Allocations = restored
	}
	switch failure := cmp.Or(state.Err(), acceptedState.Err(), requestedState.Err()); {
	case failure != nil:
		return s, fmt.Errorf("cannot read the stored config: %w", failure)
	case request.Serial > s.Revision.Request:
		s.Asked, s.Exists = requested.Config(), true
	case state.Availability == pubsub.Unreadable:
		return s, fmt.Errorf("the stored config is unreadable: %w", errors.Join(state.Damage...))
	}
	return s, nil
}

// Backup has all that a replacement node needs to take this one's place.
type Backup struct {
	Generation  uint64           `json:"generation"`
	Config      config.Config    `json:"config"`
	Allocations ipam.Allocations `json:"allocations"`
	// Identity is the device's key and certificate, if those were asked for.
	Identity string `json:"identity,omitempty"`
}

// Verdict returns which objects of the latest config run, and why the others do not.
func (s Stored) Verdict() config.Verdict {
	return container.Accept(s.Asked, s.Running, s.Allocations, s.Containers, nil).Verdict
}

// Backup returns a backup of the config that runs. An invalid object is saved in its last accepted form, or left out if it has none. Backup
// also returns the problems of the invalid objects. Containers are left out, as their runtime starts them again.
func (s Stored) Backup() (Backup, []config.Problem) {
	verdict := config.Accept(s.Asked, s.Running)
	given := s.Allocations.Recalled(verdict.Running)
	for id := range s.Containers {
		delete(given.Apps, id)
	}
	return Backup{Generation: s.Revision.Generation, Config: verdict.Running, Allocations: given}, verdict.Problems
}

// VerdictAt returns which objects of a generation in the history are valid, and why the others are not. An invalid object is in the form that
// was last accepted, as far as the history tells, or is left out. Containers are left out.
func (s Stored) VerdictAt(generation uint64) config.Verdict {
	if generation == s.Revision.Generation {
		return config.Accept(s.Published, s.Running)
	}
	verdict := config.Accept(s.History.At(generation, s.Published), config.Config{})
	if len(verdict.Problems) == 0 {
		return verdict
	}
	verdict = config.Verdict{}
	for _, entry := range s.History.Entries() {
		if entry.Generation <= generation {
			verdict = config.Accept(s.History.At(entry.Generation, s.Published), verdict.Running)
		}
	}
	return verdict
}
