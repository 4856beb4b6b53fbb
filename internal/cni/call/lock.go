package call

import (
	"context"
	"errors"
	"hash/fnv"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/store"
)

// Locked runs work under a lock with the given name. Each attachment has its own lock, so calls for other attachments run in parallel.
// An IPAM plugin inherits the lock, so if this process is killed, the DEL waits for that plugin to end.
func Locked(ctx context.Context, dirs store.Dirs, name string, timeout time.Duration, work func() error) error {
	if err := os.MkdirAll(dirs.Runtime, 0o755); err != nil {
		return err
	}
	path := filepath.Join(dirs.Runtime, "cni.lock")
	fd, err := unix.Open(path, unix.O_RDWR|unix.O_CREAT, 0o600)
	if err != nil {
		return &os.PathError{Op: "open", Path: path, Err: err}
	}
	defer unix.Close(fd)
	hash := fnv.New64a()
	_, _ = hash.Write([]byte(name))
	lock := unix.Flock_t{Type: unix.F_WRLCK, Start: int64(hash.Sum64() >> 2), Len: 1}
	for deadline := time.Now().Add(timeout); ; time.Sleep(2 * time.Millisecond) {
		if err = unix.FcntlFlock(uintptr(fd), unix.F_OFD_SETLK, &lock); err == nil {
			break
		} else if !errors.Is(err, unix.EAGAIN) {
			return &os.PathError{Op: "lock", Path: path, Err: err}
		} else if time.Now().After(deadline) || ctx.Err() != nil {
			return TryLaterf("another call is still at work on %s", name)
		}
	}
	defer func() {
		lock.Type = unix.F_UNLCK
		_ = unix.FcntlFlock(uintptr(fd), unix.F_OFD_SETLK, &lock)
	}()
	return work()
}
