package persist

import (
	"context"
	"errors"
	"os"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

func TestOnlyHoldersOfTheFilesFlockAreListed(t *testing.T) {
	const locks = `1: FLOCK  ADVISORY  WRITE 412 08:01:1311 0 EOF
1: -> FLOCK  ADVISORY  WRITE 413 08:01:1311 0 EOF
2: OFDLCK ADVISORY  READ  -1 08:01:1311 0 EOF
3: FLOCK  ADVISORY  READ  414 08:01:13110 0 EOF
4: FLOCK  ADVISORY  READ  0 08:01:1311 0 EOF
5: FLOCK  ADVISORY  READ  415 08:01:1311 0 EOF
`
	if got := slices.Collect(flockPIDs(strings.NewReader(locks), "08:01:1311")); !slices.Equal(got, []string{"412", "415"}) {
		t.Error(got)
	}
}

func lockNow(t *testing.T, dir string) (*Lock, error) {
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	lock, err := LockDir(ended, dir)
	if err == nil {
		t.Cleanup(func() { _ = lock.Unlock() })
	}
	return lock, err
}

func openDir(t *testing.T) *os.File {
	dir, err := os.Open(t.TempDir())
	if err = errors.Join(err, dir.Chmod(0o755)); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = dir.Close() })
	return dir
}

func TestLockingClosesADirectoryToOtherUsers(t *testing.T) {
	dir := openDir(t)
	_, err := lockNow(t, dir.Name())
	if info, _ := dir.Stat(); err != nil || info.Mode().Perm() != 0o711 {
		t.Errorf("mode %v, %v", info.Mode(), err)
	}
}

// An earlier release takes only the directory's flock and a read lock.
func TestTheOwnersFlockIsRespected(t *testing.T) {
	dir := openDir(t)
	if held, err := tryLockFile(dir); !held || err != nil {
		t.Fatal(held, err)
	}
	if _, err := lockNow(t, dir.Name()); !errors.Is(err, ErrLocked) || !Locked(dir.Name()) {
		t.Errorf("%v; seen as locked: %v", err, Locked(dir.Name()))
	}
}

func TestAStrayReadLockDoesNotPassForAHolder(t *testing.T) {
	dir := openDir(t)
	if err := unix.FcntlFlock(dir.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_RDLCK}); err != nil {
		t.Fatal(err)
	}
	lock, err := lockNow(t, dir.Name())
	if err != nil || !Locked(dir.Name()) {
		t.Fatalf("%v; seen as locked: %v", err, Locked(dir.Name()))
	}
	if err := lock.Unlock(); err != nil || Locked(dir.Name()) {
		t.Errorf("after the unlock: %v; seen as locked: %v", err, Locked(dir.Name()))
	}
}
