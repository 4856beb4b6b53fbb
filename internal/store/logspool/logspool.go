// Package logspool keeps the latest log lines of each process under the runtime directory, until zedagent has sent them to the controller.
//
// A process writes to a stream of its own, which is two files of bounded size. Writing never waits for the reader or
// for another writer. The lines of a stream are numbered, so the reader can count the lines that it has missed.
package logspool

import (
	"bytes"
	"encoding/json"
	"fmt"
	"iter"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/sirupsen/logrus"
	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/limit/bounded"
	"github.com/holdfast-edge/holdfast/internal/store"
)

const (
	// fileSize is the size at which a stream's file replaces the stream's older file.
	fileSize = 256 * bounded.KiB
	// maxText limits a line's text, in bytes.
	maxText = 6000

	currentSuffix, olderSuffix, lockSuffix = ".jsonl", ".older", ".lock"
	// numberPrefix begins each stored line.
	numberPrefix = `{"number":`
)

// Line is one line of a process's log.
type Line struct {
	// Number counts the lines of a stream from one, across restarts of the process.
	Number  uint64       `json:"number"`
	Time    time.Time    `json:"time"`
	Level   logrus.Level `json:"level"`
	Process string       `json:"process"`
	PID     int          `json:"pid"`
	// Text is the message, followed by the fields as KEY=VALUE.
	Text string `json:"text"`
}

func directory(dirs store.Dirs) string { return filepath.Join(dirs.Runtime, "logs") }

// Formatter is a log formatter that also appends each line to a stream.
type Formatter struct {
	next    logrus.Formatter
	process string

	mutex sync.Mutex
	// Debug lines have a stream of their own, so that they do not push out the other lines.
	normal, debug writer
}

// NewFormatter returns a formatter that leaves the formatting to next. It makes no file before the first line.
func NewFormatter(dirs store.Dirs, process string, next logrus.Formatter) *Formatter {
	path := filepath.Join(directory(dirs), process)
	return &Formatter{next: next, process: process, normal: writer{path: path}, debug: writer{path: path + "-debug"}}
}

// Format implements [logrus.Formatter].
func (f *Formatter) Format(entry *logrus.Entry) ([]byte, error) {
	text := entry.Message
	for _, key := range slices.Sorted(maps.Keys(entry.Data)) {
		value := fmt.Sprint(entry.Data[key])
		if key == "service" && value == f.process {
			continue
		}
		if strings.ContainsAny(value, " \"\n") {
			value = strconv.Quote(value)
		}
		text += " " + key + "=" + value
	}
	stream := &f.normal
	if entry.Level >= logrus.DebugLevel {
		stream = &f.debug
	}
	f.mutex.Lock()
	stream.append(Line{Time: entry.Time, Level: entry.Level, Process: f.process, PID: os.Getpid(), Text: bounded.Text(text, maxText)})
	f.mutex.Unlock()
	return f.next.Format(entry)
}

// writer appends to one stream. It ignores errors, because it has nowhere to log them: the reader sees a gap in the numbers.
type writer struct {
	path string
	// lock is held until the process ends. It keeps out a second process of the same name.
	lock *os.File
	// last is the number of the last line. Until the lock is held, it counts the lines that could not be written.
	last uint64
}

func (w *writer) append(line Line) {
	_ = os.MkdirAll(filepath.Dir(w.path), 0o755)
	if w.last++; w.lock == nil && !w.takeOver() {
		return
	}
	line.Number = w.last
	encoded, err := json.Marshal(line)
	if err != nil {
		return
	}
	current := w.path + currentSuffix
	if info, err := os.Stat(current); err == nil && info.Size()+int64(len(encoded)) >= int64(fileSize) && os.Rename(current, w.path+olderSuffix) != nil {
		return
	}
	if file, err := os.OpenFile(current, os.O_WRONLY|os.O_APPEND|os.O_CREATE|unix.O_NONBLOCK, 0o600); err == nil {
		// The newline comes first, so that a line which a full file system has cut short does not spoil the next line.
		_, _ = file.Write(append([]byte{'\n'}, encoded...))
		_ = file.Close()
	}
}

// takeOver locks the stream, and continues the numbers of the earlier process. It reports whether it has the lock.
func (w *writer) takeOver() bool {
	lock, err := os.OpenFile(w.path+lockSuffix, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return false
	}
	if unix.Flock(int(lock.Fd()), unix.LOCK_EX|unix.LOCK_NB) != nil {
		_ = lock.Close()
		return false
	}
	_, last := parse(readStream(w.path), math.MaxUint64)
	w.lock, w.last = lock, w.last+last
	return true
}

// readStream returns the content of a stream's two files, the older first. It reads the current file first, so if the
// writer replaces the older file in between, lines are repeated and none is missed.
func readStream(path string) []byte {
	current, _ := bounded.ReadFile(path+currentSuffix, fileSize)
	older, _ := bounded.ReadFile(path+olderSuffix, fileSize)
	return append(older, current...)
}

// parse returns the whole lines whose numbers are above after, and the highest number of any line.
func parse(data []byte, after uint64) (lines []Line, last uint64) {
	for text := range bytes.SplitSeq(data, []byte{'\n'}) {
		digits, _, whole := bytes.Cut(bytes.TrimPrefix(text, []byte(numberPrefix)), []byte{','})
		number, err := strconv.ParseUint(string(digits), 10, 63)
		if err != nil || !whole || number <= last {
			continue
		}
		last = number
		if line := (Line{}); number > after && json.Unmarshal(text, &line) == nil && line.Number == number {
			lines = append(lines, line)
		}
	}
	return lines, last
}

// Stream is the unread part of one stream.
type Stream struct {
	Name string
	// After is the number of the last line that has been read before. It is zero if the stream has begun again.
	After uint64
	Lines []Line
}

// Read returns the lines of each stream that come after a position, which has the number of the last line read, by the stream's name.
func Read(dirs store.Dirs, position map[string]uint64) (streams []Stream) {
	for name, path := range streamsOf(dirs) {
		data, after := readStream(path), position[name]
		lines, last := parse(data, after)
		if last < after && last > 0 {
			lines, _ = parse(data, 0)
			after = 0
		}
		streams = append(streams, Stream{Name: name, After: after, Lines: lines})
	}
	return streams
}

// Version returns a text that changes whenever a line is added to any stream. It reads no line.
func Version(dirs store.Dirs) string {
	var version []byte
	for name, path := range streamsOf(dirs) {
		if info, err := os.Stat(path + currentSuffix); err == nil {
			version = fmt.Appendln(version, name, info.Size(), info.ModTime().UnixNano())
		}
	}
	return string(version)
}

// Count returns how many lines have been logged after a position, whether or not the spool still has them. It decodes no line.
func Count(dirs store.Dirs, position map[string]uint64) (count uint64) {
	for name, path := range streamsOf(dirs) {
		_, last := parse(readStream(path), math.MaxUint64)
		if count += last; last >= position[name] {
			count -= position[name]
		}
	}
	return count
}

// streamsOf yields each stream's name, and its path without a suffix.
func streamsOf(dirs store.Dirs) iter.Seq2[string, string] {
	return func(yield func(string, string) bool) {
		files, _ := os.ReadDir(directory(dirs))
		for _, file := range files {
			if name, isStream := strings.CutSuffix(file.Name(), currentSuffix); isStream && !yield(name, filepath.Join(directory(dirs), name)) {
				return
			}
		}
	}
}
