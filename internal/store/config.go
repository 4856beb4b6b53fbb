package store

import (
	"cmp"
	"maps"
	"slices"

	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pubsub"
)

// objectTopics has a topic for each kind of object. With the settings and the revision, they hold a config.
var objectTopics = []objectTopic{
	objects[config.Port]{ports, func(c *config.Config) *[]config.Port { return &c.Ports }, deepEqual[config.Port]},
	objects[config.Network]{networks, func(c *config.Config) *[]config.Network { return &c.Networks }, config.Network.Equal},
	objects[config.App]{apps, func(c *config.Config) *[]config.App { return &c.Apps }, config.App.Equal},
	objects[config.Device]{devices, func(c *config.Config) *[]config.Device { return &c.Devices }, deepEqual[config.Device]},
}

// objectTopic moves one kind of object between a config and a store.
type objectTopic interface {
	name() string
	follow(s *pubsub.Subscriber) (fill func(*config.Config))
	read(p *pubsub.Publisher, into *config.Config) error
	replace(b *pubsub.Batch, c *config.Config)
	change(b *pubsub.Batch, before, after *config.Config)
	same(a, b *config.Config) bool
	dropCommon(before, after *config.Config)
}

type objects[T identified] struct {
	topic pubsub.Topic[T]
	in    func(*config.Config) *[]T
	equal func(a, b T) bool
}

func (o objects[T]) name() string { return string(o.topic) }

func (o objects[T]) follow(s *pubsub.Subscriber) func(*config.Config) {
	table := o.topic.Table(s)
	return func(c *config.Config) { *o.in(c) = Sorted(table.Items()) }
}

func (o objects[T]) read(p *pubsub.Publisher, into *config.Config) error {
	items, err := o.topic.Published(p)
	*o.in(into) = Sorted(items)
	return err
}

func (o objects[T]) replace(b *pubsub.Batch, c *config.Config) {
	// Pointers have the same JSON, and save two copies of each object.
	list := *o.in(c)
	byID := make(map[string]*T, len(list))
	for i := range list {
		byID[list[i].Identity().ID] = &list[i]
	}
	pubsub.Topic[*T](o.topic).Replace(b, byID)
}

func (o objects[T]) change(b *pubsub.Batch, before, after *config.Config) {
	was, is := Differing(*o.in(before), *o.in(after), o.equal)
	PutChanges(b, o.topic, was, is, func(T, T) bool { return false })
}

func (o objects[T]) same(a, b *config.Config) bool {
	x, y := *o.in(a), *o.in(b)
	if len(x) != len(y) || sameOrder(x, y) {
		return slices.EqualFunc(x, y, o.equal)
	}
	return maps.EqualFunc(config.ByID(x), config.ByID(y), o.equal)
}

func (o objects[T]) dropCommon(before, after *config.Config) {
	was, is := Differing(*o.in(before), *o.in(after), o.equal)
	*o.in(before), *o.in(after) = Sorted(was), Sorted(is)
}

// PublishedConfig returns the config that a publisher holds.
func PublishedConfig(p *pubsub.Publisher) (config.Config, Revision, error) {
	settings, settingsErr := probes.Published(p)
	revisions, err := Revisions.Published(p)
	c := settings[Only].Config()
	for _, topic := range objectTopics {
		err = cmp.Or(err, topic.read(p, &c))
	}
	return c, revisions[Only], cmp.Or(settingsErr, err)
}

// PutConfig adds the writes to a batch that replace the stored config with c.
func PutConfig(b *pubsub.Batch, c config.Config) {
	probes.Replace(b, SettingsOf(c).records())
	for _, topic := range objectTopics {
		topic.replace(b, &c)
	}
}

// ChangeConfig is [PutConfig] for a store whose present config is known to equal before. It encodes only the changes.
func ChangeConfig(b *pubsub.Batch, before, after config.Config) {
	PutChanges(b, probes, SettingsOf(before).records(), SettingsOf(after).records(), Settings.Equal)
	for _, topic := range objectTopics {
		topic.change(b, &before, &after)
	}
}

// WithoutCommon returns two configs without the objects that they have in common.
func WithoutCommon(before, after config.Config) (was, is config.Config) {
	for _, topic := range objectTopics {
		topic.dropCommon(&before, &after)
	}
	return before, after
}

// SameConfig reports whether two configs have the same settings and objects.
func SameConfig(a, b config.Config) bool {
	return SettingsOf(a).Equal(SettingsOf(b)) && !slices.ContainsFunc(objectTopics, func(topic objectTopic) bool { return !topic.same(&a, &b) })
}

// ConfigView follows the config in a store. It is empty until its first update.
type ConfigView struct {
	*pubsub.Subscriber
	settings  *pubsub.Table[Settings]
	revisions *pubsub.Table[Revision]
	fills     []func(*config.Config)
}

// NewConfigView follows the whole config.
func NewConfigView(s *pubsub.Subscriber) *ConfigView { return newView(s, "") }

// NewAppLessView follows the config without its apps, which saves the cost of decoding them.
func NewAppLessView(s *pubsub.Subscriber) *ConfigView { return newView(s, string(apps)) }

func newView(s *pubsub.Subscriber, without string) *ConfigView {
	v := &ConfigView{Subscriber: s, settings: FollowSettings(s), revisions: Revisions.Table(s)}
	for _, topic := range objectTopics {
		if topic.name() != without {
			v.fills = append(v.fills, topic.follow(s))
		}
	}
	return v
}

// appWithoutInterfaces has the fields of an app that [NewClaimView] needs. It is much cheaper to decode than a whole app.
type appWithoutInterfaces struct {
	config.Object
	Attach   config.Attachment `json:"attach"`
	Netns    string            `json:"netns"`
	Inactive bool              `json:"inactive"`
	Devices  []config.Claim    `json:"devices"`
}

// NewClaimView follows the config for assigning VFs. It leaves out the apps' interfaces, and the apps that cannot affect who gets a VF.
func NewClaimView(s *pubsub.Subscriber) *ConfigView {
	v, table := NewAppLessView(s), appsWithoutInterfaces.Table(s)
	v.fills = append(v.fills, func(c *config.Config) {
		for _, a := range Sorted(table.Items()) {
			if len(a.Devices) > 0 || a.Invalid != "" || a.Netns != "" {
				c.Apps = append(c.Apps, config.App{Object: a.Object, Attach: a.Attach, Netns: a.Netns, Inactive: a.Inactive, Devices: a.Devices})
			}
		}
	})
	return v
}

// Revision describes the config.
func (v *ConfigView) Revision() Revision { return v.revisions.Items()[Only] }

// Config returns the config, sorted by ID.
func (v *ConfigView) Config() config.Config {
	c := v.settings.Items()[Only].Config()
	for _, fill := range v.fills {
		fill(&c)
	}
	return c
}

// ReadRevision reads only the revision of a store, with a new subscriber.
func ReadRevision(s *pubsub.Subscriber) (Revision, pubsub.State) {
	revisions := Revisions.Table(s)
	state := s.Update()
	return revisions.Items()[Only], state
}
