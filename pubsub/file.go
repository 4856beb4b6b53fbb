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

var (
	errMissing  = errors.New("it is missing")
	errCutShort = errors.New("it is cut short")
	errNotAFile = errors.New("it is not a file")
)

// logFile is what could be read from one file.
type logFile struct {
	path     string
	contents contents
	writers  map[string]bool
	end      cursor
	size     int64
	// damage says what is wrong with the bytes that were read. The commits before the cursor end are still valid.
	damage error
	// failure is the system's error if the file could not be read. The file's content is then unknown.
	failure error
	absent  bool
	// unwritten is true if the file ends in zeros, as when its size reached the disk and its data did not.
	unwritten bool
}

func (f logFile) usable() bool { return f.end.sequence > 0 }

// undamaged reports whether the file has a whole commit and no damage. An unfinished commit at its end is not damage.
func (f logFile) undamaged() bool { return f.usable() && f.damage == nil }

// clean reports whether a commit could be appended to the file.
func (f logFile) clean() bool { return f.undamaged() && f.size == f.end.offset }

func (f logFile) damageError() error { return fmt.Errorf("%s is damaged: %w", f.path, f.damage) }

// isAbsence is true of the errors that say that nothing is at a path.
func isAbsence(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENOTDIR)
}

// openLog opens a log for reading and returns its size. It does not block if something else, such as a FIFO, is at the path.
func openLog(path string) (*os.File, int64, error) {
	file, err := os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if errors.Is(err, unix.ELOOP) || errors.Is(err, unix.ENXIO) {
		return nil, 0, errNotAFile // It is a loop of symbolic links, or a socket.
	} else if err != nil {
		return nil, 0, err
	}
	info, err := file.Stat()
	if err == nil && !info.Mode().IsRegular() {
		err = errNotAFile
	}
	if err != nil {
		return nil, 0, errors.Join(err, file.Close())
	}
	return file, info.Size(), nil
}

// fileEquals reports whether a file has these bytes and no others.
func fileEquals(path string, data []byte) bool {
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

// readLog reads one log file. An empty path stands for a file that the store does not have, and reads as absent.
func readLog(path string, keep topicFilter) logFile {
	log := logFile{path: path, contents: contents{}, writers: map[string]bool{}}
	if path == "" {
		log.absent = true
		return log
	}
	file, size, err := openLog(path)
	switch {
	case isAbsence(err):
		log.absent = true
	case errors.Is(err, errNotAFile):
		log.damage = err
	default:
		log.failure = err
	}
	if err != nil {
		return log
	}
	defer file.Close()
	log.size = size
	log.end, err = scanLog(file, cursor{}, size, keep, func(writer string, changes []change) {
		log.writers[writer] = true
		log.contents.apply(changes)
	})
	if last := []byte{1}; size > log.end.offset && err == nil {
		if _, err = file.ReadAt(last, size-1); errors.Is(err, io.EOF) {
			err = nil // The publisher has taken back a commit that failed.
		}
		log.unwritten = last[0] == 0
	}
	if _, ofSystem := errors.AsType[*fs.PathError](err); ofSystem {
		return logFile{path: path, contents: contents{}, failure: err}
	}
	if log.damage = err; !log.usable() && err == nil {
		log.damage = errCutShort // A log gets its name only once its snapshot is whole.
	}
	return log
}

// syncLog makes a file that has been read safe from a power cut. Its writer may not have synced it
// yet, or have been killed before it could. A file that has replaced it since was synced first.
func syncLog(path string) error {
	file, _, err := openLog(path)
	if err != nil {
		return err
	}
	defer file.Close()
	if err := syncRead(file); err != nil {
		return err
	}
	return ignoreReadOnly(persist.SyncDir(filepath.Dir(path)))
}

// syncRead makes what has been read from the file safe from a power cut.
func syncRead(file *os.File) error {
	if err := ignoreReadOnly(unix.Fdatasync(int(file.Fd()))); err != nil {
		return &fs.PathError{Op: "sync", Path: file.Name(), Err: err}
	}
	return nil
}

func ignoreReadOnly(err error) error {
	if errors.Is(err, unix.EROFS) || errors.Is(err, unix.EINVAL) {
		return nil
	}
	return err
}

// signature is a file's inode, size and ctime, used to detect changes to the file. It is zero for a file that is absent.
type signature struct {
	inode    uint64
	size     int64
	modified syscall.Timespec
	// unknown is true if the system gave an error.
	unknown bool
}

func signatureOf(path string) signature {
	if path == "" {
		return signature{}
	}
	var stat syscall.Stat_t
	if err := syscall.Stat(path, &stat); err != nil {
		return signature{unknown: !isAbsence(err)}
	}
	return signature{inode: stat.Ino, size: stat.Size, modified: stat.Ctim}
}

func (s signature) absent() bool { return s == signature{} }

// signatures has a signature for each of a store's files.
type signatures [fileCount]signature

func (s Store) signatures() (now signatures) {
	// Stat the copy before the log. A live publisher writes the log first, so in this order the copy never seems ahead of the log.
	for i, path := range slices.Backward(s.paths()) {
		now[i] = signatureOf(path)
	}
	return now
}

func (s signatures) known() bool {
	return !slices.ContainsFunc(s[:], func(one signature) bool { return one.unknown })
}
