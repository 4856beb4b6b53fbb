package pubsub

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/persist"
)

// sectorSize divides the block size of every file system.
const sectorSize = 512

var (
	errMissing  = errors.New("it is missing")
	errCutShort = errors.New("it is cut short")
)

// logFile is what could be read from one file.
type logFile struct {
	path     string
	contents contents
	writers  map[string]bool
	end      cursor
	size     int64
	// damage is why the file is not to be trusted. The commits up to end are whole all the same.
	damage error
	absent bool
	// unwritten is true if the file ends in zeros, as when its size reached the disk and its data did not.
	unwritten bool
}

func (f logFile) usable() bool { return f.end.sequence > 0 }

// clean reports whether a commit could be appended to the file.
func (f logFile) clean() bool { return f.usable() && f.damage == nil && f.size == f.end.offset }

func (f logFile) damageError() error { return fmt.Errorf("%s is damaged: %w", f.path, f.damage) }

// openLog does not block on whatever may have been put in a log's place.
func openLog(path string) (*os.File, int64, error) {
	file, err := os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, 0, err
	}
	info, err := file.Stat()
	if err == nil && !info.Mode().IsRegular() {
		err = errors.New("it is not a file")
	}
	if err != nil {
		return nil, 0, errors.Join(err, file.Close())
	}
	return file, info.Size(), nil
}

// holds reports whether a file has these bytes and no others.
func holds(path string, data []byte) bool {
	file, size, err := openLog(path)
	if err != nil {
		return false
	}
	defer file.Close()
	found := make([]byte, 64<<10)
	for part := range slices.Chunk(data, len(found)) {
		if _, err := io.ReadFull(file, found[:len(part)]); err != nil || !bytes.Equal(found[:len(part)], part) {
			return false
		}
	}
	return size == int64(len(data))
}

func readLog(path string, durable bool) logFile {
	log := logFile{path: path, contents: contents{}, writers: map[string]bool{}}
	if path == "" {
		log.absent = true
		return log
	}
	file, size, err := openLog(path)
	if err != nil {
		if log.absent = errors.Is(err, fs.ErrNotExist); !log.absent {
			log.damage = err
		}
		return log
	}
	defer file.Close()
	log.size = size
	log.end, log.damage = scanLog(file, cursor{}, func(writer string, changes []change) {
		log.writers[writer] = true
		log.contents.apply(changes)
	})
	if last := []byte{1}; size > log.end.offset {
		_, _ = file.ReadAt(last, size-1)
		log.unwritten = last[0] == 0
	}
	if !log.usable() && log.damage == nil {
		log.damage = errCutShort // A log gets its name only once its snapshot is whole.
	}
	if durable && log.usable() {
		// The writer may not have synced yet, or have been killed before it could.
		if err := errors.Join(syncRead(file), ignoreReadOnly(persist.SyncDir(filepath.Dir(path)))); err != nil {
			return logFile{path: path, contents: contents{}, damage: err}
		}
	}
	return log
}

// syncRead makes what has been read from the file safe from a power cut.
func syncRead(file *os.File) error { return ignoreReadOnly(unix.Fdatasync(int(file.Fd()))) }

func ignoreReadOnly(err error) error {
	if errors.Is(err, unix.EROFS) || errors.Is(err, unix.EINVAL) {
		return nil
	}
	return err
}

// survey is the result of reading a store's files.
type survey struct {
	best  logFile
	files []logFile
	// setAside is true when only files set aside show that something was once published.
	setAside bool
}

// surveyStore reads a store. Unless thorough, it skips a copy that cannot be ahead of the log.
func surveyStore(store Store, thorough bool) survey {
	// The second file is looked at first: a live publisher writes it last, so it never seems ahead.
	secondSize := signatureOf(store.secondPath()).size
	var first logFile
	if !thorough {
		first = readLog(store.logPath(), store.Durable)
		if first.usable() && first.damage == nil && !store.secondMayBeAhead(secondSize, first.end) {
			return survey{best: first, files: []logFile{first}}
		}
	}
	second := readLog(store.secondPath(), false)
	first = readLog(store.logPath(), store.Durable)
	if store.Durable && second.end.sequence > first.end.sequence {
		second = readLog(store.secondPath(), true) // It is worth a sync only if it is to be used.
	}
	if store.Durable {
		compareCopies(&first, &second)
	}
	s := survey{best: first, files: []logFile{first, second}}
	if second.end.sequence > first.end.sequence {
		s.best = second
	}
	if !s.best.usable() {
		s.setAside = exists(store.logPath()+persist.AsideSuffix) ||
			store.Durable && exists(store.secondPath()+persist.AsideSuffix)
	}
	return s
}

func (s Store) secondMayBeAhead(secondSize int64, end cursor) bool {
	if s.Durable {
		return secondSize > end.offset
	}
	return secondSize > 0
}

// compareCopies finds the damage that a file does not show by itself.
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
		// The copy is not synced. A kill or a power cut leaves it behind by whole commits, whole blocks or zeros.
		second.damage = errCutShort
	}
}

func (s survey) state(store Store) State {
	state := State{Sequence: s.best.end.sequence}
	for _, file := range s.files {
		if file.damage != nil {
			state.Damage = append(state.Damage, file.damageError())
		}
	}
	switch {
	case s.best.usable():
		state.Availability = Readable
		state.Stale = s.best.end.header.Boot != store.Boot
	case len(state.Damage) > 0:
		state.Availability = Unreadable
	case s.setAside:
		state.Availability = Unreadable
		state.Damage = []error{fmt.Errorf("%s was damaged and has no good copy", store.logPath())}
	}
	return state
}

// signature changes whenever a file does. It is zero for a file that is absent.
type signature struct {
	inode    uint64
	size     int64
	modified syscall.Timespec
}

func signatureOf(path string) signature {
	var stat syscall.Stat_t
	if path == "" || syscall.Stat(path, &stat) != nil {
		return signature{}
	}
	return signature{inode: stat.Ino, size: stat.Size, modified: stat.Ctim}
}

func (s Store) signatures() [2]signature {
	second := signatureOf(s.secondPath())
	return [2]signature{signatureOf(s.logPath()), second}
}

func exists(path string) bool { return signatureOf(path) != signature{} }
