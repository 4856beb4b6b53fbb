package pubsub

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/holdfast-edge/holdfast/persist"
)

// sectorSize divides the block size of every file system.
const sectorSize = 512

// storeFiles is the result of reading a store's files.
type storeFiles struct {
	best  logFile
	files [fileCount]logFile
	// failure is the first error from the system.
	failure error
	// outdated is true if a file that could not be read may have a later commit than best.
	outdated bool
	// unsynced is true if the file best could not be synced, so that a power cut may lose its last commits.
	unsynced bool
	// setAside is true if the only evidence of an earlier commit is in files that were set aside (renamed as damaged).
	setAside bool
}

// readStore reads a store. Unless thorough, it skips the files that cannot be ahead of the log.
func readStore(store Store, thorough bool, keep topicFilter) storeFiles {
	// The copy seldom has the latest commit, so the first read verifies it without keeping its contents.
	filters := [fileCount]topicFilter{mainFile: keep, copyFile: noTopics, overflowFile: keep}
	s := readFiles(store, thorough, filters)
	if s.best.usable() && s.best.path == store.paths()[copyFile] {
		filters[copyFile] = keep
		s = readFiles(store, thorough, filters)
	}
	if store.Durable && s.best.usable() && s.best.path != store.paths()[overflowFile] {
		err := syncLog(s.best.path)
		s.failure, s.unsynced = cmp.Or(s.failure, err), err != nil
	}
	return s
}

func readFiles(store Store, thorough bool, keep [fileCount]topicFilter) storeFiles {
	var s storeFiles
	before, paths := store.signatures(), store.paths()
	if !thorough && before[overflowFile].absent() {
		s.files[mainFile] = readLog(paths[mainFile], keep[mainFile])
		s.best = s.files[mainFile]
	}
	if !s.best.undamaged() || before.mayBeAheadOf(s.best.end) {
		// The log is read last, as a live publisher writes it before it writes or removes the others.
		for i, path := range slices.Backward(paths) {
			s.files[i] = readLog(path, keep[i])
			s.failure = cmp.Or(s.files[i].failure, s.failure)
		}
		s.chooseLatest(store, before, keep[mainFile])
	}
	return s
}

// mayBeAheadOf reports whether the copy or the overflow file may have a later commit than the log, whose last commit is at end.
func (s signatures) mayBeAheadOf(end cursor) bool {
	return s[copyFile].unknown || s[copyFile].size > end.offset || !s[overflowFile].absent()
}

// chooseLatest finds the file with the latest commit.
func (s *storeFiles) chooseLatest(store Store, seen signatures, keep topicFilter) {
	log, second, overflow := &s.files[mainFile], &s.files[copyFile], &s.files[overflowFile]
	if store.Durable && log.failure == nil && second.failure == nil {
		compareCopies(log, second)
	}
	if s.best = *log; second.end.sequence > log.end.sequence {
		s.best = *second
	}
	switch {
	case overflow.usable() && overflow.end.sequence >= s.best.end.sequence,
		// A store that is not durable numbers its commits anew if its log cannot be read.
		overflow.usable() && !store.Durable && overflow.end.header.Boot == store.Boot:
		s.best = *overflow
	case overflow.failure != nil:
		s.outdated = true
	case log.failure != nil:
		s.outdated = !second.clean() || !seen.copyIsCurrent(second.size)
	case second.failure != nil:
		s.outdated = !log.undamaged() || seen.mayBeAheadOf(log.end)
	case !s.best.usable():
		s.readSetAside(store, keep)
	}
}

// copyIsCurrent reports, without reading the log, whether a copy of the given size is up to date.
// The publisher writes the same bytes to both files, and to the copy last.
func (s signatures) copyIsCurrent(size int64) bool {
	return s.known() && s[mainFile].size == size && s[copyFile].size == size && s[copyFile].modified.Nano() >= s[mainFile].modified.Nano()
}

// readSetAside recovers a durable store whose only files are good ones that were renamed as damaged.
// An earlier release did that to files that it could not read.
func (s *storeFiles) readSetAside(store Store, keep topicFilter) {
	var latest logFile
	for _, path := range store.paths()[:overflowFile] {
		if path == "" {
			continue
		}
		aside := readLog(path+persist.AsideSuffix, keep)
		s.setAside, s.failure = s.setAside || !aside.absent, cmp.Or(s.failure, aside.failure)
		if aside.end.sequence > latest.end.sequence || aside.end.sequence == latest.end.sequence && aside.undamaged() {
			latest = aside
		}
	}
	s.outdated = s.failure != nil
	if store.Durable && s.files[mainFile].absent && s.files[copyFile].absent && latest.undamaged() {
		s.best = latest
	}
}

// compareCopies compares the log with its copy, and marks a file as damaged if the comparison shows it to be missing or cut short.
func compareCopies(log, second *logFile) {
	switch {
	case log.absent && !second.absent:
		log.damage = errMissing
	case second.absent && !log.absent:
		second.damage = errMissing
	case log.damage != nil || second.damage != nil:
	case log.end.sequence < second.end.sequence:
		log.damage = errCutShort
	case second.end.sequence < log.end.sequence && !second.clean() && second.size%sectorSize != 0 && !second.unwritten:
		// The copy is not synced, so after a kill or a power cut it may end at an earlier commit, at a block boundary or in zeros.
		// Any other short copy is damaged.
		second.damage = errCutShort
	}
}

func (s storeFiles) state(store Store) State {
	state := State{Sequence: s.best.end.sequence, Failure: s.failure}
	for _, file := range s.files {
		if file.damage != nil {
			state.Damage = append(state.Damage, file.damageError())
		}
	}
	switch {
	case s.best.usable():
		state.Availability, state.Recovered = Readable, s.setAside
		state.Stale = s.best.end.header.Boot != store.Boot
	case len(state.Damage) > 0 || s.failure != nil:
		state.Availability = Unreadable
	case s.setAside:
		state.Availability = Unreadable
		state.Damage = []error{fmt.Errorf("%s was damaged and has no good copy", store.logPath())}
	}
	return state
}

// intact reports whether a commit could be appended to the files as they are.
func (s storeFiles) intact(store Store) bool {
	log, second := s.files[mainFile], s.files[copyFile]
	return s.failure == nil && s.files[overflowFile].absent && log.clean() &&
		(!store.Durable || second.clean() && second.end.crc == log.end.crc)
}

// newerFormat returns an error if no file is usable and a file has the format of a later release.
func (s storeFiles) newerFormat() error {
	for _, file := range s.files {
		if _, newer := errors.AsType[*persist.NewerFormatError](file.damage); newer && !s.best.usable() {
			return fmt.Errorf("%s: %w", file.path, file.damage)
		}
	}
	return nil
}
