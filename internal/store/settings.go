package store

import (
	"slices"

	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pubsub"
)

// Settings is the part of a config that belongs to no object. It is stored in the record that earlier releases read as the probe.
type Settings struct {
	config.Probe
	Silence []string `json:"silence,omitempty"`
}

// SettingsOf returns a config's settings.
func SettingsOf(c config.Config) Settings { return Settings{c.Probe, c.Silence} }

// Config returns a config that has only these settings.
func (s Settings) Config() config.Config { return config.Config{Probe: s.Probe, Silence: s.Silence} }

// Equal reports whether two configs have the same settings.
func (s Settings) Equal(other Settings) bool {
	return s.Probe == other.Probe && slices.Equal(s.Silence, other.Silence)
}

// records returns the content of the topic, which is empty for the default settings.
func (s Settings) records() map[string]Settings {
	if s.Equal(Settings{}) {
		return nil
	}
	return map[string]Settings{Only: s}
}

// FollowSettings follows the settings of the config in a store, under the key [Only].
func FollowSettings(s *pubsub.Subscriber) *pubsub.Table[Settings] { return probes.Table(s) }
