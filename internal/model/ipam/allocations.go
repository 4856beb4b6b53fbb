// Package ipam hands out link numbers, MACs and addresses, and keeps them stable.
package ipam

import (
	"errors"
	"maps"
	"net/netip"
	"slices"

	"github.com/holdfast-edge/holdfast/internal/model/reserved"
	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pubsub"
)

const (
	networkTopic pubsub.Topic[Network] = "network-allocations"
	appTopic     pubsub.Topic[App]     = "app-allocations"

	formerNetworkTopic   pubsub.Topic[FormerNetwork]     = "former-network-allocations"
	formerInterfaceTopic pubsub.Topic[[]FormerInterface] = "former-app-allocations"
)

// Allocations is what networks and apps have been given, by ID. An object keeps its entry for as
// long as it is being deleted.
type Allocations struct {
	Networks map[string]Network `json:"networks"`
	Apps     map[string]App     `json:"apps"`
	// Former serves the history, so like that it is no part of a backup.
	Former Former `json:"-"`
}

// Network is what a network has been given.
type Network struct {
	Name   string `json:"name"`
	Number int    `json:"number"`
}

// Bridge is the name of the network's bridge.
func (n Network) Bridge() string { return reserved.Bridge(n.Number) }

// App is what an app has been given.
type App struct {
	Name       string      `json:"name"`
	Interfaces []Interface `json:"interfaces,omitempty"`
}

// Interface is what one of an app's interfaces has been given.
type Interface struct {
	Number int        `json:"number"`
	MAC    config.MAC `json:"mac"`
	IP     netip.Addr `json:"ip,omitzero"`
	IP6    netip.Addr `json:"ip6,omitzero"`
}

// Addresses returns those that the interface has, IPv4 first.
func (i Interface) Addresses() []netip.Addr {
	return slices.DeleteFunc([]netip.Addr{i.IP, i.IP6}, func(a netip.Addr) bool { return !a.IsValid() })
}

// AddressFor returns the address of another one's IP version, if the interface has one.
func (i Interface) AddressFor(other netip.Addr) netip.Addr {
	if other.Is6() {
		return i.IP6
	}
	return i.IP
}

// Link is the name of the node's end of the interface.
func (i Interface) Link() string { return reserved.AppLink(i.Number) }

// Clone returns a copy whose Networks and Apps can be changed.
func (a Allocations) Clone() Allocations {
	clone := Allocations{Networks: map[string]Network{}, Apps: map[string]App{}, Former: a.Former}
	maps.Copy(clone.Networks, a.Networks)
	maps.Copy(clone.Apps, a.Apps)
	return clone
}

// Published returns the allocations that a publisher holds.
func Published(p *pubsub.Publisher) (Allocations, error) {
	var a Allocations
	var errs [4]error
	a.Networks, errs[0] = networkTopic.Published(p)
	a.Apps, errs[1] = appTopic.Published(p)
	a.Former.Networks, errs[2] = formerNetworkTopic.Published(p)
	a.Former.Interfaces, errs[3] = formerInterfaceTopic.Published(p)
	return a, errors.Join(errs[:]...)
}

// Follow returns allocations that change with each update of the subscriber.
func Follow(s *pubsub.Subscriber) Allocations {
	return Allocations{
		Networks: networkTopic.Table(s).Items(), Apps: appTopic.Table(s).Items(),
		Former: Former{Networks: formerNetworkTopic.Table(s).Items(), Interfaces: formerInterfaceTopic.Table(s).Items()},
	}
}

// Put makes a batch replace the allocations of a backup that its store holds.
func (a Allocations) Put(b *pubsub.Batch) {
	networkTopic.Replace(b, a.Networks)
	appTopic.Replace(b, a.Apps)
}

// PutChanges makes a batch turn a store that holds before into one that holds these allocations, and the former ones.
func (a Allocations) PutChanges(b *pubsub.Batch, before Allocations) {
	store.PutChanges(b, networkTopic, before.Networks, a.Networks, func(x, y Network) bool { return x == y })
	store.PutChanges(b, appTopic, before.Apps, a.Apps, func(x, y App) bool {
		return x.Name == y.Name && slices.Equal(x.Interfaces, y.Interfaces)
	})
	store.PutChanges(b, formerNetworkTopic, before.Former.Networks, a.Former.Networks, func(x, y FormerNetwork) bool { return x == y })
	store.PutChanges(b, formerInterfaceTopic, before.Former.Interfaces, a.Former.Interfaces, slices.Equal)
}
