package store

import (
	"maps"
	"reflect"
	"slices"

	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pubsub"
)

// ConfigView follows the config in a store.
type ConfigView struct {
	*pubsub.Subscriber
	probes    *pubsub.Table[config.Probe]
	ports     *pubsub.Table[config.Port]
	networks  *pubsub.Table[config.Network]
	apps      *pubsub.Table[config.App]
	claimants *pubsub.Table[claimant]
	devices   *pubsub.Table[config.Device]
	revisions *pubsub.Table[Revision]
}

type claimant struct {
	config.Object
	Attach   config.Attachment `json:"attach"`
	Netns    string            `json:"netns"`
	Inactive bool              `json:"inactive"`
	Devices  []config.Claim    `json:"devices"`
}

// NewClaimView is [NewConfigView] for a reader that needs no app's interfaces.
func NewClaimView(store pubsub.Store) *ConfigView {
	v := NewAppLessView(store)
	v.claimants = claimants.Table(v.Subscriber)
	return v
}

// NewConfigView returns a view that is filled by its first update.
func NewConfigView(store pubsub.Store) *ConfigView {
	v := NewAppLessView(store)
	v.apps = apps.Table(v.Subscriber)
	return v
}

// NewAppLessView is [NewConfigView] for a reader that has no use for apps.
func NewAppLessView(store pubsub.Store) *ConfigView {
	s := pubsub.NewSubscriber(store)
	return &ConfigView{
		Subscriber: s, probes: probes.Table(s), ports: ports.Table(s), networks: networks.Table(s),
		devices: devices.Table(s), revisions: Revisions.Table(s),
	}
}

// Revision describes the config.
func (v *ConfigView) Revision() Revision { return v.revisions.Items()[Only] }

// Config returns the config, sorted by ID.
func (v *ConfigView) Config() config.Config {
	c := config.Config{Probe: v.probes.Items()[Only], Ports: Sorted(v.ports.Items()), Networks: Sorted(v.networks.Items())}
	if c.Devices = Sorted(v.devices.Items()); v.apps != nil {
		c.Apps = Sorted(v.apps.Items())
	} else if v.claimants != nil {
		for _, a := range Sorted(v.claimants.Items()) {
			if len(a.Devices) > 0 || a.Invalid != "" || a.Netns != "" {
				c.Apps = append(c.Apps, config.App{Object: a.Object, Attach: a.Attach, Netns: a.Netns, Inactive: a.Inactive, Devices: a.Devices})
			}
		}
	}
	return c
}

// ReadRevision reads only the revision of a store.
func ReadRevision(store pubsub.Store) (Revision, pubsub.State) {
	s := pubsub.NewSubscriber(store)
	revisions := Revisions.Table(s)
	state := s.Update()
	return revisions.Items()[Only], state
}

// Sorted returns a topic's values in the order of their keys.
func Sorted[T any](items map[string]T) []T {
	var values []T
	for _, key := range slices.Sorted(maps.Keys(items)) {
		values = append(values, items[key])
	}
	return values
}

// PublishedConfig returns the config that a publisher holds.
func PublishedConfig(p *pubsub.Publisher) (c config.Config, revision Revision, err error) {
	probe, err := probes.Published(p)
	if c.Probe = probe[Only]; err != nil {
		return c, revision, err
	}
	if c.Ports, err = published(p, ports); err != nil {
		return c, revision, err
	}
	if c.Networks, err = published(p, networks); err != nil {
		return c, revision, err
	}
	if c.Apps, err = published(p, apps); err != nil {
		return c, revision, err
	}
	if c.Devices, err = published(p, devices); err != nil {
		return c, revision, err
	}
	revisions, err := Revisions.Published(p)
	return c, revisions[Only], err
}

func published[T any](p *pubsub.Publisher, topic pubsub.Topic[T]) ([]T, error) {
	items, err := topic.Published(p)
	return Sorted(items), err
}

// PutConfig makes a batch replace whatever config its store holds.
func PutConfig(b *pubsub.Batch, c config.Config) {
	probes.Replace(b, Single(c.Probe))
	ports.Replace(b, config.ByID(c.Ports))
	networks.Replace(b, config.ByID(c.Networks))
	apps.Replace(b, config.ByID(c.Apps))
	devices.Replace(b, config.ByID(c.Devices))
}

// Single is the content of a topic that holds one value, or none if that is zero.
func Single[T comparable](value T) map[string]T {
	if value == *new(T) {
		return nil
	}
	return map[string]T{Only: value}
}

// ChangeConfig is [PutConfig] for a store that is known to hold before. It encodes only changes.
func ChangeConfig(b *pubsub.Batch, before, after config.Config) {
	PutChanges(b, probes, Single(before.Probe), Single(after.Probe), deepEqual)
	putDifferences(b, ports, before.Ports, after.Ports, deepEqual)
	putDifferences(b, networks, before.Networks, after.Networks, config.Network.Equal)
	putDifferences(b, apps, before.Apps, after.Apps, config.App.Equal)
	putDifferences(b, devices, before.Devices, after.Devices, deepEqual)
}

// SameConfig reports whether two configs have the same objects.
func SameConfig(a, b config.Config) bool {
	return a.Probe == b.Probe && sameObjects(a.Apps, b.Apps, config.App.Equal) && sameObjects(a.Ports, b.Ports, deepEqual) &&
		sameObjects(a.Networks, b.Networks, config.Network.Equal) && sameObjects(a.Devices, b.Devices, deepEqual)
}

func sameObjects[T identified](a, b []T, equal func(x, y T) bool) bool {
	if sameOrder(a, b) {
		return slices.EqualFunc(a, b, equal)
	}
	return maps.EqualFunc(config.ByID(a), config.ByID(b), equal)
}

func sameOrder[T identified](a, b []T) bool {
	return slices.EqualFunc(a, b, func(x, y T) bool { return x.Identity().ID == y.Identity().ID })
}

// Differing returns, by ID, the objects that two lists do not have alike.
func Differing[T identified](before, after []T, equal func(a, b T) bool) (was, is map[string]T) {
	was, is = map[string]T{}, map[string]T{}
	if sameOrder(before, after) {
		for i := range after {
			if id := after[i].Identity().ID; !equal(before[i], after[i]) {
				was[id], is[id] = before[i], after[i]
			}
		}
		return was, is
	}
	was, is = config.ByID(before), config.ByID(after)
	for id, object := range is {
		if old, existed := was[id]; existed && equal(old, object) {
			delete(was, id)
			delete(is, id)
		}
	}
	return was, is
}

func putDifferences[T identified](b *pubsub.Batch, topic pubsub.Topic[T], before, after []T, equal func(a, b T) bool) {
	was, is := Differing(before, after, equal)
	PutChanges(b, topic, was, is, func(T, T) bool { return false })
}

// PutChanges makes a batch turn a topic that holds before into one that holds after.
func PutChanges[T any](b *pubsub.Batch, topic pubsub.Topic[T], before, after map[string]T, equal func(a, b T) bool) {
	for key, value := range after {
		if old, exists := before[key]; !exists || !equal(old, value) {
			topic.Put(b, key, value)
		}
	}
	for key := range before {
		if _, stays := after[key]; !stays {
			topic.Delete(b, key)
		}
	}
}

func deepEqual[T any](a, b T) bool { return reflect.DeepEqual(a, b) }

type identified interface{ Identity() config.Object }
