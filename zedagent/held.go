package zedagent

import (
	"fmt"
	"slices"

	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/internal/store/history"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pubsub"
	"github.com/holdfast-edge/holdfast/zedagent/internal/controller"
	"github.com/holdfast-edge/holdfast/zedagent/internal/restart"
)

// heldTopic has the controller's config that waits for the end of an override. As a stored value has a limit,
// each object is a part of its own, under its [controller.ObjectKey]. The terms are under [store.Only].
const heldTopic pubsub.Topic[heldPart] = "held-push"

// heldPart has one of its pointers set.
type heldPart struct {
	Terms *controller.Terms `json:"terms,omitempty"`
	// Generation comes with the terms. It is the one that was in force when the push arrived.
	Generation uint64 `json:"generation,omitempty"`

	Port     *config.Port    `json:"port,omitempty"`
	Network  *config.Network `json:"network,omitempty"`
	App      *config.App     `json:"app,omitempty"`
	Device   *config.Device  `json:"device,omitempty"`
	Version  *string         `json:"version,omitempty"`
	Counters restart.Request `json:"counters,omitzero"`
}

func splitPush(push *controller.Push, generation uint64) map[string]heldPart {
	parts := map[string]heldPart{store.Only: {Terms: &push.Terms, Generation: generation}}
	add := func(kind config.Kind, id string, part heldPart) {
		key := controller.ObjectKey(kind, id)
		if version, exists := push.Versions[key]; exists {
			part.Version = &version
		}
		parts[key] = part
	}
	for _, port := range push.Config.Ports {
		add(config.KindPort, port.ID, heldPart{Port: &port})
	}
	for _, network := range push.Config.Networks {
		add(config.KindNetwork, network.ID, heldPart{Network: &network})
	}
	for _, app := range push.Config.Apps {
		add(config.KindApp, app.ID, heldPart{App: &app, Counters: push.Counters[app.ID]})
	}
	for _, device := range push.Config.Devices {
		add(config.KindDevice, device.ID, heldPart{Device: &device})
	}
	return parts
}

func joinPush(parts map[string]heldPart) *controller.Push {
	push := &controller.Push{Terms: *parts[store.Only].Terms, Versions: map[string]string{}, Counters: map[string]restart.Request{}}
	push.Received = push.Timestamp
	for key, part := range parts {
		if part.Version != nil {
			push.Versions[key] = *part.Version
		}
	}
	for _, part := range store.Sorted(parts) {
		switch c := &push.Config; {
		case part.Port != nil:
			c.Ports = append(c.Ports, *part.Port)
		case part.Network != nil:
			c.Networks = append(c.Networks, *part.Network)
		case part.App != nil:
			c.Apps, push.Counters[part.App.ID] = append(c.Apps, *part.App), part.Counters
		case part.Device != nil:
			c.Devices = append(c.Devices, *part.Device)
		}
	}
	return push
}

// holdPush stores a push that an override holds off, so that it outlasts a restart.
func (a *agent) holdPush(push *controller.Push) error {
	if a.controlled.stored == push {
		return nil
	}
	var b pubsub.Batch
	heldTopic.Replace(&b, splitPush(push, a.revision.Generation))
	if err := a.State.Commit(&b); err != nil {
		return fmt.Errorf("cannot store the controller's config: %w", err)
	}
	a.controlled.stored = push
	return nil
}

// storedPush returns the push that an earlier process has held, if it is still the latest. An older
// release leaves the topic as it is, whatever it takes from the controller meanwhile.
func (a *agent) storedPush() (*controller.Push, error) {
	parts, err := heldTopic.Published(a.State)
	head := parts[store.Only]
	overtaken := slices.ContainsFunc(a.history.Entries(), func(e history.Entry) bool {
		return e.Generation > head.Generation && e.Source == store.FromController
	})
	if err != nil || head.Terms == nil || overtaken || !a.history.Has(head.Generation) || !a.revision.Trial.Holds() && !a.revision.Reverted {
		return nil, err
	}
	return joinPush(parts), nil
}
