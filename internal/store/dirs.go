// Package store says where each service keeps its stores, and declares the topics that services share.
//
// Each store has one writer. A service opens only its own durable store, and reads another's through
// [Dirs.SharedState] and a topic that is declared here or in pkg/status. A test enforces that.
package store

import (
	"path/filepath"
	"slices"

	"github.com/holdfast-edge/holdfast/pubsub"
)

// Dirs is a node's two directories.
type Dirs struct {
	// Persist survives a reboot.
	Persist string
	// Runtime is empty after a reboot.
	Runtime string

	// boot is set by [Dirs.WithBoot].
	boot string
}

// State is a service's durable store. zedagent's holds the config. While the disk cannot be written, the config that ends a
// trial or an override is written to the store's overflow directory, under Runtime.
func (d Dirs) State(service string) pubsub.Store {
	store := pubsub.Store{Dir: filepath.Join(d.Persist, service, "state"), Durable: true}
	if slices.Contains(Services, service) {
		store.Overflow = filepath.Join(d.Runtime, service, "state")
	}
	return store
}

// SharedState follows another service's durable store, for the topics that are declared in this package:
// the config that it has accepted with its revision, and nim's fallback ports.
func (d Dirs) SharedState(service string) *pubsub.Subscriber {
	return pubsub.NewSubscriber(d.State(service))
}

// Status is the store in which a service reports on its objects.
func (d Dirs) Status(name string) pubsub.Store {
	inRuntime := filepath.Join(d.Runtime, name, "status")
	if slices.ContainsFunc(services, func(s service) bool { return s.name == name && s.statusEndsWithBoot }) {
		return pubsub.Store{Dir: inRuntime, Boot: d.Boot()}
	}
	return pubsub.Store{Dir: filepath.Join(d.Persist, name, "status"), Boot: d.Boot(), Overflow: inRuntime}
}

// Health is the store for a service's counters and warnings. It is under Runtime, so that its writes do not wear the flash.
func (d Dirs) Health(service string) pubsub.Store {
	return pubsub.Store{Dir: filepath.Join(d.Runtime, service, "health")}
}

// EventTopic is the topic of both stores of a service's events.
const EventTopic = "events"

// Events is the store of a service's part of the journal.
func (d Dirs) Events(service string) pubsub.Store {
	return pubsub.Store{Dir: filepath.Join(d.Persist, service, "events"), Durable: true}
}

// UnsavedEvents is the store of a service's events that are not yet in [Dirs.Events].
func (d Dirs) UnsavedEvents(service string) pubsub.Store {
	return pubsub.Store{Dir: filepath.Join(d.Runtime, service, "events")}
}

// BootNumber is a symbolic link whose content is the number of this boot in the journal.
func (d Dirs) BootNumber() string { return filepath.Join(d.Runtime, "boot-number") }

// FlowLog is zedrouter's store for the records of apps' connections.
func (d Dirs) FlowLog() pubsub.Store {
	return pubsub.Store{Dir: filepath.Join(d.Runtime, Zedrouter, "flows")}
}

// Counters is zedrouter's store for what apps' links have counted. It grows with the apps, so it is apart from the health store, which each
// command loads.
func (d Dirs) Counters() pubsub.Store {
	return pubsub.Store{Dir: filepath.Join(d.Runtime, Zedrouter, "counters")}
}

// Requests is the store in which commands ask zedagent for a config.
func (d Dirs) Requests() pubsub.Store {
	return pubsub.Store{Dir: filepath.Join(d.Persist, "requests", "config"), Durable: true}
}

// Feeds names the publisher of forwarding entries.
const Feeds = "fdb"

// Feeds is the store in which commands keep the forwarding entries of overlays.
func (d Dirs) Feeds() pubsub.Store {
	return pubsub.Store{Dir: filepath.Join(d.Persist, "requests", Feeds), Durable: true}
}

// CNI names the plugin as a publisher. Its State has the containers on other programs' bridges.
const CNI = "cni"

// Containers is the store in which the CNI plugin asks zedrouter for attachments.
func (d Dirs) Containers() pubsub.Store {
	return pubsub.Store{Dir: filepath.Join(d.Persist, "requests", CNI), Durable: true}
}

// NamedStore is a store, with its publisher and the topics that it has even when they are empty.
type NamedStore struct {
	pubsub.Store
	Publisher string
	Topics    []string
}

// Stores lists all stores of a node.
func (d Dirs) Stores() []NamedStore {
	ofConfig := []string{string(probes), string(Revisions)}
	for _, topic := range objectTopics {
		ofConfig = append(ofConfig, topic.name())
	}
	stores := []NamedStore{{d.Requests(), "requests", []string{string(Requests)}}, {d.Feeds(), Feeds, nil}, {d.Containers(), CNI, nil}, {d.State(CNI), CNI, nil}}
	stores = append(stores, NamedStore{d.LLDP(), Nim, nil}, NamedStore{d.FlowLog(), Zedrouter, nil}, NamedStore{d.Counters(), Zedrouter, nil})
	for _, s := range services {
		stores = append(stores, NamedStore{d.State(s.name), s.name, ofConfig},
			NamedStore{d.Status(s.name), s.name, append(s.statusTopics, string(Progress))},
			NamedStore{d.Health(s.name), s.name, []string{string(Healths)}},
			NamedStore{d.Events(s.name), s.name, nil}, NamedStore{d.UnsavedEvents(s.name), s.name + "-unsaved", nil})
	}
	return stores
}

// Namespaces is the directory in which apps' namespaces are pinned.
func (d Dirs) Namespaces() string { return filepath.Join(d.Runtime, "netns") }

// Resolvers is the node's resolver file.
func (d Dirs) Resolvers() string { return filepath.Join(d.Runtime, "resolv.conf") }
