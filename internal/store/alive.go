package store

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"time"
)

const (
	// AliveInterval is how often a service calls [Dirs.MarkAlive].
	AliveInterval = LongestSilence / 2
	// LongestSilence is the time without a call of [Dirs.MarkAlive] after which a running service counts as frozen.
	LongestSilence = 5 * time.Second
)

// alivePath returns the path of a service's heartbeat file. The file is empty, and its modification time holds the time
// since the boot. Setting that time needs no free disk block. The file is outside every store's directory, so it wakes no
// subscriber.
func (d Dirs) alivePath(service string) string { return filepath.Join(d.Runtime, "alive", service) }

// MarkAlive notes that a service is not frozen.
func (d Dirs) MarkAlive(service string) error {
	path, now := d.alivePath(service), time.Unix(0, int64(SinceBoot()))
	if err := os.Chtimes(path, now, now); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, nil, 0o600)); err != nil {
		return err
	}
	return os.Chtimes(path, now, now)
}

// Silent reports whether a service has not called [Dirs.MarkAlive] for [LongestSilence]. It is false if
// the service has never called it, because earlier releases do not.
func (d Dirs) Silent(service string) bool {
	info, err := os.Stat(d.alivePath(service))
	return err == nil && SinceBoot()-time.Duration(info.ModTime().UnixNano()) > LongestSilence
}
