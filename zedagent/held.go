package zedagent

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/internal/store/history"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pubsub"
	"github.com/holdfast-edge/holdfast/zedagent/internal/controller"
	"github.com/holdfast-edge/holdfast/zedagent/internal/restart"
)

// heldTopic has the controller's config that waits for the end of an override. As a stored value's size is limited,
// each object is stored by itself, under its [controller.ObjectKey]. The settings are under [store.Only].
const heldTopic pubsub.Topic[heldPart] = "held-push"

// aclKeyPrefix and an app's ID are the key of the app's [controller.Push.ACLs].
const aclKeyPrefix = "acls/"

// heldPart holds the settings, one object, or the ACLs of one app.
type heldPart struct {
	Settings *controller.Settings `json:"terms,omitempty"`
	// Generation is stored with the settings. It is the generation that was in force when the push arrived.
	Generation uint64 `json:"generation,omitempty"`

	Port     *config.Port              `json:"port,omitempty"`
	Network  *config.Network           `json:"network,omitempty"`
	App      *config.App               `json:"app,omitempty"`
	Device   *config.Device            `json:"device,omitempty"`
	Version  *string                   `json:"version,omitempty"`
	Counters restart.Request           `json:"counters,omitzero"`
	ACLs     []controller.InterfaceACL `json:"acls,omitempty"`
}

func splitPush(push *controller.Push, generation uint64) map[string]heldPart {
	parts := map[string]heldPart{store.Only: {Settings: &push.Settings, Generation: generation}}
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
	for id, acls := range push.ACLs {
		parts[aclKeyPrefix+id] = heldPart{ACLs: acls}
	}
	return parts
}

func joinPush(parts map[string]heldPart) *controller.Push {
	push := &controller.Push{Settings: *parts[store.Only].Settings, Versions: map[string]string{}, Counters: map[string]restart.Request{}}
	push.Received, push.ACLs = push.Timestamp, map[string][]controller.InterfaceACL{}
	for _, key := range slices.Sorted(maps.Keys(parts)) {
		part := parts[key]
		if part.Version != nil {
			push.Versions[key] = *part.Version
		}
		switch c := &push.Config; {
		case part.Port != nil:
			c.Ports = append(c.Ports, *part.Port)
		case part.Network != nil:
			c.Networks = append(c.Networks, *part.Network)
		case part.App != nil:
			c.Apps, push.Counters[part.App.ID] = append(c.Apps, *part.App), part.Counters
		case part.ACLs != nil:
			push.ACLs[strings.TrimPrefix(key, aclKeyPrefix)] = part.ACLs
		case part.Device != nil:
			c.Devices = append(c.Devices, *part.Device)
		}
	}
	return push
}

// holdPush stores a push that must wait for an override to end, so that it survives a restart.
func (a *agent) holdPush(push *controller.Push) error {
	if a.controller.storedPush == push {
		return nil
	}
	var b pubsub.Batch
	heldTopic.Replace(&b, splitPush(push, a.revision.Generation))
	if err := a.State.Commit(&b); err != nil {
		return fmt.Errorf("cannot store the controller's config: %w", err)
	}
	a.controller.storedPush = push
	return nil
}

// loadHeldPush returns the push that an earlier process has stored, unless that push is outdated. It can be outdated because
// an older release publishes the controller's configs without clearing [heldTopic].
func (a *agent) loadHeldPush() (*controller.Push, error) {
	parts, err := heldTopic.Published(a.State)
	head := parts[store.Only]
	superseded := slices.ContainsFunc(a.history.Entries(), func(e history.Entry) bool {
		return e.Generation > head.Generation && e.Source == store.FromController
	})
	if err != nil || head.Settings == nil || superseded || !a.history.Has(head.Generation) || !a.revision.Trial.Holds() && !a.revision.Reverted {
		return nil, err
	}
	return joinPush(parts), nil
}
