package persist

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// ErrLocked means that another holder has the directory.
var ErrLocked = errors.New("held by another process")

const lockRetry = 5 * time.Millisecond

// Lock is the exclusive hold on a directory. It is taken on the directory itself, so it works on
// a read-only disk and there is no lock file to lose.
type Lock struct {
	dir *os.File
}

// LockDir takes the lock of an existing directory, waiting for its holder until ctx ends.
// It tries once even if ctx has already ended.
func LockDir(ctx context.Context, dir string) (*Lock, error) {
	file, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	if err := acquire(ctx, file); err != nil {
		return nil, errors.Join(fmt.Errorf("%s: %w", dir, err), file.Close())
	}
	return &Lock{dir: file}, nil
}

func acquire(ctx context.Context, dir *os.File) error {
	for {
		err := unix.Flock(int(dir.Fd()), unix.LOCK_EX|unix.LOCK_NB)
		if err == nil {
			// flock cannot be queried without being taken; this second lock is what Locked asks for.
			return unix.FcntlFlock(dir.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_RDLCK})
		}
		if !errors.Is(err, unix.EWOULDBLOCK) {
			return err
		}
		select {
		case <-ctx.Done():
			return ErrLocked
		case <-time.After(lockRetry):
		}
	}
}

// Valid reports whether the locked directory is still the one at its path.
func (l *Lock) Valid() bool {
	held, heldErr := l.dir.Stat()
	current, currentErr := os.Stat(l.dir.Name())
	return heldErr == nil && currentErr == nil && os.SameFile(held, current)
}

// Unlock ends the hold.
func (l *Lock) Unlock() error {
	// Closing is not enough while a child that is between fork and exec shares the descriptor.
	return errors.Join(
		unix.FcntlFlock(l.dir.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_UNLCK}),
		unix.Flock(int(l.dir.Fd()), unix.LOCK_UN),
		l.dir.Close())
}

// Locked reports whether anyone holds the directory, without getting in a would-be holder's way.
func Locked(dir string) bool {
	file, err := os.Open(dir)
	if err != nil {
		return false
	}
	defer file.Close()
	probe := unix.Flock_t{Type: unix.F_WRLCK}
	return unix.FcntlFlock(file.Fd(), unix.F_OFD_GETLK, &probe) == nil && probe.Type != unix.F_UNLCK
}
