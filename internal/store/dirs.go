// Package store says where each service keeps its stores, and which topics they hold.
package store

import (
	"path/filepath"
	"slices"

	"github.com/holdfast-edge/holdfast/pubsub"
)

// The services.
const (
	Zedagent  = "zedagent"
	Nim       = "nim"
	Zedrouter = "zedrouter"
	Devicemgr = "devicemgr"
)

// Services lists all services, in the order in which a config reaches them.
var Services = []string{Zedagent, Nim, Zedrouter, Devicemgr}

// Dirs is a node's two directories.
type Dirs struct {
	// Persist survives a reboot.
	Persist string
	// Runtime is empty after one.
	Runtime string

	// boot is set by [Dirs.WithBoot].
	boot string
}

// State is a service's durable store. That of zedagent holds the config. Its overflow takes the
// return from a trial or an override while the disk takes no writes.
func (d Dirs) State(service string) pubsub.Store {
	store := pubsub.Store{Dir: filepath.Join(d.Persist, service, "state"), Durable: true}
	if slices.Contains(Services, service) {
		store.Overflow = filepath.Join(d.Runtime, service, "state")
	}
	return store
}

// Status is the store in which a service reports on its objects.
func (d Dirs) Status(service string) pubsub.Store {
	inRuntime := filepath.Join(d.Runtime, service, "status")
	if service == Devicemgr {
		// After a reboot, a VF's address or IOMMU group may be another device's.
		return pubsub.Store{Dir: inRuntime, Boot: d.Boot()}
	}
	return pubsub.Store{Dir: filepath.Join(d.Persist, service, "status"), Boot: d.Boot(), Overflow: inRuntime}
}

// Health is the store for a service's counters and warnings, which must not wear the flash.
func (d Dirs) Health(service string) pubsub.Store {
	return pubsub.Store{Dir: filepath.Join(d.Runtime, service, "health")}
}

// Requests is the store in which commands ask zedagent for a config.
func (d Dirs) Requests() pubsub.Store {
	return pubsub.Store{Dir: filepath.Join(d.Persist, "requests", "config"), Durable: true}
}

// Feeds names the publisher of forwarding entries.
const Feeds = "fdb"

// Feeds is the store in which commands keep what they are fed about overlays.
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
	configTopics := []string{string(probes), string(ports), string(networks), string(apps), string(devices), string(Revisions)}
	statusTopics := map[string][]string{Nim: {PortStatus, ProbeStatus}, Zedrouter: {NetworkStatus, AppStatus}, Devicemgr: {DeviceStatus, ClaimStatus}}
	stores := []NamedStore{{d.Requests(), "requests", []string{string(Requests)}}, {d.Feeds(), Feeds, nil}, {d.Containers(), CNI, nil}, {d.State(CNI), CNI, nil}}
	for _, name := range Services {
		stores = append(stores, NamedStore{d.State(name), name, configTopics},
			NamedStore{d.Status(name), name, append(statusTopics[name], string(Progress))},
			NamedStore{d.Health(name), name, []string{string(Healths)}})
	}
	return stores
}

// Namespaces is the directory in which apps' namespaces are pinned.
func (d Dirs) Namespaces() string { return filepath.Join(d.Runtime, "netns") }

// Resolvers is the node's resolver file.
func (d Dirs) Resolvers() string { return filepath.Join(d.Runtime, "resolv.conf") }
