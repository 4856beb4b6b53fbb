package persist

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"
)

// ErrLocked means that another holder has the directory.
var ErrLocked = errors.New("held by another process")

const (
	lockRetry = 5 * time.Millisecond
	// holderCheckInterval spaces the reads of /proc/locks, each of which pauses all file locking on the machine.
	holderCheckInterval = time.Second
	// openToOthers are the permissions that let other users open a directory, and so flock it.
	openToOthers fs.FileMode = 0o044
	// spareLockName is a file that only the owner can open. It exists only in a directory that
	// another user has locked at some time, and from then on every holder locks it too.
	spareLockName = "lock"
)

// Lock is the exclusive hold on a directory. It is taken on the directory itself, so it works on
// a read-only disk and there is no lock file to lose.
//
// Anyone who can open a directory can flock it, so taking the lock also removes other users' read permission. A
// user who opened the directory earlier may still flock it. Such a flock is ignored, and the owner's processes then
// exclude each other by locking a file in the directory (spareLockName).
type Lock struct {
	dir *os.File
	// dirHeld is false while another user has the directory's flock.
	dirHeld bool
	spare   *os.File
}

// LockDir takes the lock of an existing directory, waiting for its holder until ctx ends.
// It tries once even if ctx has already ended.
//
// If another user has locked the directory and the disk is full or read-only, there is nothing left
// to lock. The caller then gets a lock that is not [Lock.Valid]: it may read, and must lock again to write.
func LockDir(ctx context.Context, dir string) (*Lock, error) {
	file, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	l := &Lock{dir: file}
	if err := l.acquire(ctx); err != nil {
		return nil, errors.Join(fmt.Errorf("%s: %w", dir, err), l.Unlock())
	}
	if l.dirHeld && l.spare == nil && trueTwice(func() bool { return hasReadLock(file) }) {
		_, _ = l.tryLockSpare(os.O_CREATE) // Only so that Locked does not take another user's read lock for a holder.
	}
	if info, err := file.Stat(); err == nil && info.Mode()&openToOthers != 0 {
		_ = file.Chmod(info.Mode() &^ openToOthers) // On a read-only disk the next holder tries again.
	}
	return l, nil
}

func (l *Lock) acquire(ctx context.Context) error {
	for checked := time.Now(); ; {
		last := ctx.Err() != nil
		thorough := last || time.Since(checked) > holderCheckInterval
		if thorough {
			checked = time.Now()
		}
		if held, err := l.try(thorough); held || err != nil {
			return err
		}
		if err := l.release(); err != nil {
			return err
		}
		if last {
			return ErrLocked
		}
		select {
		case <-ctx.Done():
		case <-time.After(lockRetry):
		}
	}
}

// try makes one attempt at the directory's flock and the spare file's. Whichever it takes first, it checks the
// other afterwards. So of two processes that try at once, at least one sees the other.
func (l *Lock) try(thorough bool) (held bool, err error) {
	if l.dirHeld, err = tryLockFile(l.dir); err != nil {
		return false, err
	}
	if l.dirHeld {
		if held, err = l.tryLockSpare(0); errors.Is(err, fs.ErrNotExist) {
			return true, nil
		}
		return held, err
	}
	if !trueTwice(func() bool { return heldByOtherUser(l.dir, thorough) }) {
		return false, nil
	}
	if l.dirHeld, err = tryLockFile(l.dir); l.dirHeld || err != nil {
		return l.try(thorough)
	}
	held, err = l.tryLockSpare(os.O_CREATE)
	if errors.Is(err, unix.EROFS) || errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) {
		return true, nil
	}
	return held && heldByOtherUser(l.dir, thorough), err
}

// trueTwice checks again after a pause, as the owner's lock looks like another user's while it is being taken or released.
func trueTwice(condition func() bool) bool {
	if !condition() {
		return false
	}
	time.Sleep(lockRetry)
	return condition()
}

func (l *Lock) tryLockSpare(create int) (held bool, err error) {
	if l.spare, err = openSpare(l.dir.Name(), create); err != nil {
		return false, err
	}
	return tryLockFile(l.spare)
}

func openSpare(dir string, create int) (*os.File, error) {
	return os.OpenFile(filepath.Join(dir, spareLockName), os.O_RDONLY|unix.O_NONBLOCK|unix.O_NOFOLLOW|create, 0o600)
}

// tryLockFile takes a file's flock without waiting, and adds an fcntl read lock. [Locked] tests for
// the read lock, as a flock cannot be queried without being taken.
func tryLockFile(file *os.File) (held bool, err error) {
	if err := unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB); errors.Is(err, unix.EWOULDBLOCK) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	return true, unix.FcntlFlock(file.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_RDLCK})
}

// unlockFile releases both locks. Closing the file is not enough while a child between fork and exec shares the descriptor.
func unlockFile(file *os.File) error {
	return errors.Join(
		unix.Flock(int(file.Fd()), unix.LOCK_UN),
		unix.FcntlFlock(file.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_UNLCK}))
}

func (l *Lock) release() (err error) {
	if l.spare != nil {
		err = errors.Join(unlockFile(l.spare), l.spare.Close())
	}
	l.dirHeld, l.spare = false, nil
	return errors.Join(err, unlockFile(l.dir))
}

// Valid reports whether the locked directory, or the locked spare file, is still at its path.
func (l *Lock) Valid() bool {
	return l.dirHeld && atItsPath(l.dir) || l.spare != nil && atItsPath(l.spare)
}

func atItsPath(file *os.File) bool {
	held, heldErr := file.Stat()
	current, currentErr := os.Stat(file.Name())
	return heldErr == nil && currentErr == nil && os.SameFile(held, current)
}

// Unlock ends the hold.
func (l *Lock) Unlock() error { return errors.Join(l.release(), l.dir.Close()) }

// Locked reports whether anyone holds the directory's lock. It takes no lock itself, so it never blocks a
// process that wants one. It also works for a user who may not open the directory.
func Locked(dir string) bool {
	file, err := os.Open(dir)
	if errors.Is(err, fs.ErrPermission) {
		return ownerHasFlock(dir) || ownerHasFlock(filepath.Join(dir, spareLockName))
	} else if err != nil {
		return false
	}
	defer file.Close()
	spare, err := openSpare(dir, 0)
	if err != nil {
		return hasReadLock(file)
	}
	defer spare.Close()
	// The holder may be of an earlier release, which locks only the directory.
	return hasReadLock(spare) || hasReadLock(file) && ownerHasFlock(dir)
}

func hasReadLock(file *os.File) bool {
	probe := unix.Flock_t{Type: unix.F_WRLCK}
	return unix.FcntlFlock(file.Fd(), unix.F_OFD_GETLK, &probe) == nil && probe.Type != unix.F_UNLCK
}
