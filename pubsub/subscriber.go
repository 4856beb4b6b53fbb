package pubsub

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"slices"
)

// Subscriber reads a store. It holds no file or goroutine, so there is nothing to close.
type Subscriber struct {
	store Store
	// contents has only the topics that have a table.
	contents contents
	state    State
	end      cursor
	tables   []table
	// writers has the IDs of the publishers seen in the log so far. If the log goes back to an earlier commit by one of
	// these publishers, the log is damaged. If the earlier commit is by another publisher, the store has started anew.
	writers map[string]bool
	// seen is how the files looked before they were last read.
	seen signatures
	// following is true when the log was undamaged, so that reading can go on from end.
	following bool
}

// table is a [Table] of any type.
type table interface {
	// prepare decodes changes, and returns the function that applies them.
	prepare(changes []change) (func(), error)
	resetChanged()
	topicName() string
}

// NewSubscriber returns a subscriber that has read nothing yet. The store need not exist.
func NewSubscriber(store Store) *Subscriber {
	return &Subscriber{store: store, contents: contents{}}
}

// State returns the state that the last call of [Subscriber.Update] found.
func (s *Subscriber) State() State { return s.state }

// Topics lists the topics that have keys, once an update has found the store [Readable].
// It reads the store again, as a subscriber keeps only the topics of its tables.
func (s *Subscriber) Topics() []string {
	all := s.contents
	if s.end.sequence > 0 {
		if found := readStore(s.store, false, allTopics); found.best.usable() && !found.outdated && !found.unsynced {
			all = found.best.contents
		}
	}
	return slices.DeleteFunc(slices.Sorted(maps.Keys(all)), func(topic string) bool { return len(all[topic]) == 0 })
}

func (s *Subscriber) hasTable(topic []byte) bool {
	for _, t := range s.tables {
		if t.topicName() == string(topic) {
			return true
		}
	}
	return false
}

// Update brings every table to the latest whole commit. Unless the store is [Readable], the
// tables stay as they were. It costs a stat call for each file when nothing has changed.
func (s *Subscriber) Update() State {
	for _, t := range s.tables {
		t.resetChanged()
	}
	now := s.store.signatures()
	if now == s.seen && now.known() && s.state.Availability == Readable && s.state.Failure == nil {
		return s.state
	}
	s.seen = now
	if !s.following || !s.follow(now) {
		s.reload()
	}
	return s.state
}

// follow reads the commits appended to the log since the last update. It returns false if the whole store must be reloaded.
func (s *Subscriber) follow(seen signatures) bool {
	file, size, err := openLog(s.store.logPath())
	if err != nil {
		return false
	}
	defer file.Close()
	last := make([]byte, len(s.end.lastLine))
	if _, err := file.ReadAt(last, s.end.offset-int64(len(last))); err != nil || !bytes.Equal(last, s.end.lastLine) {
		return false
	}
	var changes []change
	var writers []string
	end, err := scanLog(io.NewSectionReader(file, s.end.offset, size-s.end.offset), s.end, size, s.hasTable, func(writer string, commit []change) {
		writers = append(writers, writer)
		changes = append(changes, commit...)
	})
	if err != nil || seen.mayBeAheadOf(end) {
		return false
	}
	if s.store.Durable && end.sequence > s.end.sequence && syncRead(file) != nil {
		return false
	}
	if s.deliver(changes) != nil {
		return false
	}
	s.contents.apply(changes)
	for _, writer := range writers {
		s.writers[writer] = true
	}
	s.end, s.state.Sequence = end, end.sequence
	return true
}

func (s *Subscriber) reload() {
	found := readStore(s.store, false, s.hasTable)
	state, end := found.state(s.store), found.best.end
	s.following = false
	if errors.Is(state.Failure, fs.ErrPermission) {
		state.Damage = append(state.Damage, state.Failure)
	}
	switch {
	case found.outdated || found.unsynced:
		state.Availability = Unreadable
	case state.Availability == NeverPublished && s.end.sequence > 0:
		state.Availability = Unreadable
		state.Damage = []error{logFile{path: s.store.logPath(), damage: errMissing}.damageError()}
	case state.Availability != Readable:
	case s.writers[end.writer] && end.sequence < s.end.sequence:
		// What was read before is the last good state.
		state.Damage = append(state.Damage, logFile{path: found.best.path, damage: errCutShort}.damageError())
	default:
		if err := s.deliver(s.contents.changesTo(found.best.contents)); err != nil {
			state.Availability = Unreadable
			state.Damage = append(state.Damage, fmt.Errorf("%s: %w", found.best.path, err))
			break
		}
		s.contents, s.end, s.writers = found.best.contents, end, found.best.writers
		s.following = len(state.Damage) == 0 && state.Failure == nil && found.best.path == s.store.logPath()
	}
	state.Sequence = s.end.sequence
	s.state = state
}

func (s *Subscriber) deliver(changes []change) error {
	applyFuncs := make([]func(), len(s.tables))
	for i, t := range s.tables {
		var err error
		if applyFuncs[i], err = t.prepare(changes); err != nil {
			return err
		}
	}
	for _, apply := range applyFuncs {
		apply()
	}
	return nil
}
