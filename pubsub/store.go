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
	// Boot, if set, is the ID of the current boot. Content that was published with another Boot is [State.Stale] to
	// subscribers, and a publisher discards that content when it opens the store.
	Boot string
	// Overflow is a directory on another file system, to which commits are written while Dir cannot be written.
	// In a durable store, only [Publisher.CommitOrOverflow] writes commits there.
	Overflow string
}

// Availability tells apart the reasons for which a store may show no objects.
type Availability int

const (
	// NeverPublished means that nothing was ever committed.
	NeverPublished Availability = iota
	// Unreadable means that what was committed is damaged, or that the system does not let it be read now.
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
	// Damage names each file whose bytes are wrong, and says how. For a subscriber it also includes
	// the error if permission to read a file is denied.
	Damage []error
	// Failure is the system's error, such as EIO or EMFILE, where a file could not be read or synced.
	// It does not mean that the file is damaged, and the next update tries again. The store is still
	// [Readable] if another file is known to have the latest commit.
	Failure error
	// Recovered is set when the content is from a good file that had been set aside as damaged.
	Recovered bool
}

// Err returns [State.Failure] if the store is [Unreadable], and otherwise nil. After an error, a caller must not
// assume that its tables show the store's content, or that empty tables mean an empty store.
func (s State) Err() error {
	if s.Availability != Unreadable {
		return nil
	}
	return s.Failure
}

// PublisherAlive reports whether a publisher has the store open.
func (s Store) PublisherAlive() bool {
	return persist.Locked(s.Dir) || s.Overflow != "" && persist.Locked(s.Overflow)
}

func (s Store) logPath() string { return filepath.Join(s.Dir, "log.jsonl") }

// The files of a store, as indexes.
const (
	mainFile = iota
	copyFile
	overflowFile
	fileCount
)

// paths returns the paths of the store's files, by index. The path is empty for a file that the store does not have.
func (s Store) paths() []string {
	paths := []string{mainFile: s.logPath(), copyFile: "", overflowFile: ""}
	if s.Durable {
		paths[copyFile] = filepath.Join(s.Dir, "copy.jsonl")
	}
	if s.Overflow != "" {
		paths[overflowFile] = filepath.Join(s.Overflow, "log.jsonl")
	}
	return paths
}
