// Package bounded reads untrusted input with limits on memory and time. Each error for
// input that is too large names the limit.
package bounded

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"runtime"
	"runtime/debug"
	"strings"
	"syscall"
	"time"
)

// Size is a limit in bytes, and a whole number of KiB.
type Size int64

// The units of a [Size].
const (
	KiB Size = 1 << 10
	MiB Size = 1 << 20
)

func (s Size) String() string {
	if s%MiB == 0 {
		return fmt.Sprintf("%d MiB", s/MiB)
	}
	return fmt.Sprintf("%d KiB", s/KiB)
}

// SizeError says that there was more to read than the limit.
type SizeError struct{ Limit Size }

func (e SizeError) Error() string { return "it is past the limit of " + e.Limit.String() }

// Reader fails with a [SizeError] if its source has more bytes than a limit. [io.LimitReader] would report a normal EOF.
type Reader struct {
	source      io.Reader
	limit, read Size
}

// NewReader returns a reader that has read nothing yet.
func NewReader(source io.Reader, limit Size) *Reader { return &Reader{source: source, limit: limit} }

// Reset starts the count again, for the next message of a stream.
func (r *Reader) Reset() { r.read = 0 }

func (r *Reader) Read(buffer []byte) (int, error) {
	if r.read > r.limit {
		return 0, SizeError{r.limit}
	}
	n, err := r.source.Read(buffer[:min(Size(len(buffer)), r.limit-r.read+1)])
	if r.read += Size(n); r.read > r.limit {
		return n - 1, SizeError{r.limit}
	}
	return n, err
}

// ReadAll reads a source to its end.
func ReadAll(source io.Reader, limit Size) ([]byte, error) {
	data, err := io.ReadAll(NewReader(source, limit))
	if err != nil {
		return nil, err
	}
	return data, nil
}

// ReadFile reads a regular file. A FIFO or a device is refused, as reading it might never end.
func ReadFile(path string, limit Size) ([]byte, error) {
	// Merely opening a device can have an effect, such as starting a watchdog.
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s: it is not a regular file", path)
	}
	// O_NONBLOCK and O_NOCTTY are in case the file has been replaced by a FIFO or a device since the check above.
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOCTTY, 0)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	// Some files of /proc look regular, but block until there is new data. Those take a deadline; others need none.
	_ = file.SetReadDeadline(time.Now().Add(time.Second))
	data, err := ReadAll(file, limit)
	if _, named := errors.AsType[*fs.PathError](err); err != nil && !named {
		err = fmt.Errorf("%s: %w", path, err)
	}
	return data, err
}

// readingMemory is the heap size above which the garbage collector works harder, so that any file is read within 1 GiB.
const readingMemory = 600 << 20

// LimitHeap sets a soft memory limit while a document is read. By itself the collector lets the heap grow
// to twice what is in use, which is too much for the largest documents.
func LimitHeap() (restore func()) {
	before := debug.SetMemoryLimit(-1)
	debug.SetMemoryLimit(min(before, readingMemory))
	return func() { debug.SetMemoryLimit(before) }
}

// DelayFirstCollection lets the heap reach 32 MiB before garbage is first collected. It is for
// a short-lived program, which seldom gets that far.
func DelayFirstCollection() {
	usual := debug.SetGCPercent(800)
	runtime.AddCleanup(new([64]byte), func(percent int) { debug.SetGCPercent(percent) }, usual)
}

// Text truncates a text that is longer than limit bytes, at a character boundary, and appends an ellipsis.
func Text(text string, limit int) string {
	if len(text) <= limit {
		return text
	}
	return strings.ToValidUTF8(text[:limit], "") + "…"
}
