// Package config is holdfast's typed model of a node's config, with its readers and validation.
//
// [Read] takes holdfast's own YAML or JSON and EVE's EdgeDevConfig into one [Config], with every
// default filled in. [Accept] decides which of its objects may run. Both are pure: nothing here
// looks at a node.
package config

import "slices"

// Config is everything that a node is asked to do. The order of its objects has no meaning.
type Config struct {
	Probe    Probe     `json:"probe,omitzero"`
	Ports    []Port    `json:"ports,omitempty"`
	Networks []Network `json:"networks,omitempty"`
	Apps     []App     `json:"apps,omitempty"`
	Devices  []Device  `json:"devices,omitempty"`
	// Silence has the codes of the warnings that the status leaves out, sorted.
	Silence []string `json:"silence,omitempty" feature:"silence"`
}

// Empty reports whether the config asks for nothing.
func (c Config) Empty() bool { return len(c.Ports)+len(c.Networks)+len(c.Apps)+len(c.Devices) == 0 }

// Kind is a kind of object.
type Kind string

// The kinds of object.
const (
	KindPort    Kind = "port"
	KindNetwork Kind = "network"
	KindApp     Kind = "app"
	KindDevice  Kind = "device"
)

// Object is what ports, networks, apps and devices have in common.
type Object struct {
	// ID is the object's identity: changing it removes the object and adds another.
	ID   string `json:"id"`
	Name string `json:"name"`
	// Invalid says why the object could not be read completely. Such an object is never used, but it
	// still counts as present, so its running version is not deleted.
	Invalid string `json:"invalid,omitempty"`
	// Needs lists the features that the object uses, and is set by [Read]. [Accept] refuses the object if this release lacks any of them.
	Needs Features `json:"needs,omitempty" key:"-"`
}

// Identity returns the object itself, for code that handles any kind.
func (o Object) Identity() Object { return o }

func (o *Object) object() *Object { return o }

// objectPointer points to a port, network, app or device.
type objectPointer[T any] interface {
	*T
	object() *Object
}

// ByID indexes ports, networks, apps or devices by their IDs.
func ByID[T interface{ Identity() Object }](objects []T) map[string]T {
	index := make(map[string]T, len(objects))
	for _, object := range objects {
		index[object.Identity().ID] = object
	}
	return index
}

// sameList is [slices.Equal] with a fast path for an unchanged object, which shares its slices with the previous config.
func sameList[T comparable](a, b []T) bool {
	return len(a) == len(b) && (len(a) == 0 || &a[0] == &b[0] || slices.Equal(a, b))
}
