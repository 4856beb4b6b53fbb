// Package ipam hands out link numbers, MACs and addresses, and keeps them stable.
package ipam

import (
	"maps"
	"net/netip"
	"slices"

	"github.com/holdfast-edge/holdfast/internal/model/reserved"
	"github.com/holdfast-edge/holdfast/pkg/config"
)

// Allocations is what networks and apps have been given, by ID. An object keeps its entry for as
// long as it is being deleted.
type Allocations struct {
	Networks map[string]Network `json:"networks"`
	Apps     map[string]App     `json:"apps"`
	// Former is for rollbacks through the config history. Like the history, it is not part of a backup.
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

// Addresses returns the interface's addresses, IPv4 first.
func (i Interface) Addresses() []netip.Addr {
	return slices.DeleteFunc([]netip.Addr{i.IP, i.IP6}, func(a netip.Addr) bool { return !a.IsValid() })
}

// AddressFor returns the interface's address of the same IP version as other, or the zero address.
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
