package pubsub

import (
	"path/filepath"

	"github.com/holdfast-edge/holdfast/persist"
)

// MaxObjectSize is the most bytes that one key and its value may take as JSON.
const MaxObjectSize = 1 << 20

// Store says where and how one publisher's topics are kept.
// The publisher and its subscribers must agree on it.
type Store struct {
	// Dir is the publisher's directory.
	Dir string
	// Durable makes every commit survive a power cut.
	Durable bool
	// Boot, if set, stamps what is published. What bears another stamp is [State.Stale] to
	// subscribers, and a publisher starts without it.
	Boot string
	// Overflow, for a store that is not durable, is a directory on another file system that takes
	// the commits for as long as Dir is full or read-only.
	Overflow string
}

// Availability tells apart the reasons for which a store may show no objects.
type Availability int

const (
	// NeverPublished means that nothing was ever committed.
	NeverPublished Availability = iota
	// Unreadable means that something was committed and cannot be read now.
	Unreadable
	// Readable means that the topics are as published; one without keys is empty.
	Readable
)

func (a Availability) String() string {
	return [...]string{"never published", "unreadable", "readable"}[a]
}

// State describes what was last read from a store.
type State struct {
	Availability Availability
	// Sequence numbers the last commit.
	Sequence uint64
	// Stale is set when the content is from another boot than [Store.Boot].
	Stale bool
	// Damage names each file that could not be used, and why.
	Damage []error
}

// PublisherAlive reports whether a publisher has the store open.
func (s Store) PublisherAlive() bool {
	return persist.Locked(s.Dir) || s.Overflow != "" && persist.Locked(s.Overflow)
}

func (s Store) logPath() string { return filepath.Join(s.Dir, "log.jsonl") }

// secondPath is the other file that may hold the latest commit, or "" if there is none.
func (s Store) secondPath() string {
	switch {
	case s.Durable:
		return filepath.Join(s.Dir, "copy.jsonl")
	case s.Overflow != "":
		return filepath.Join(s.Overflow, "log.jsonl")
	}
	return ""
}
