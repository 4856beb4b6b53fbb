package persist

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// holder says who has the flock on a file.
type holder int

const (
	// unknownHolder is nobody, or a process that /proc does not show, as in another PID namespace.
	unknownHolder holder = iota
	ownerOrRoot
	otherUser
)

// heldByOtherUser reports whether another user holds the flock of a directory that we failed to lock.
// [LockDir] always adds a read lock, so a flock without one is not from LockDir. If both locks are
// held, only /proc shows the holder; it is read only if thorough.
func heldByOtherUser(dir *os.File, thorough bool) bool {
	if hasReadLock(dir) && !thorough {
		return false
	}
	found := flockHolder(dir.Name())
	return found == otherUser || found == unknownHolder && !hasReadLock(dir)
}

func ownerHasFlock(path string) bool { return flockHolder(path) == ownerOrRoot }

func flockHolder(path string) holder {
	var file unix.Stat_t
	if unix.Stat(path, &file) != nil {
		return unknownHolder
	}
	locks, err := os.Open("/proc/locks")
	if err != nil {
		return unknownHolder
	}
	defer locks.Close()
	found := unknownHolder
	for pid := range flockPIDs(locks, fmt.Sprintf("%02x:%02x:%d", unix.Major(file.Dev), unix.Minor(file.Dev), file.Ino)) {
		switch uid, err := realUID(pid); {
		case err == nil && (uid == 0 || uid == file.Uid):
			return ownerOrRoot
		case err == nil, errors.Is(err, fs.ErrNotExist):
			// A lock outlives its process only if the process has passed the descriptor on, which LockDir's callers never do.
			found = otherUser
		}
	}
	return found
}

// flockPIDs yields the PIDs that hold a flock on a file, from lines like "1: FLOCK ADVISORY WRITE 412 08:01:1311 0 EOF". A process
// that only waits has "->" after the number. It reads one line at a time, as any user can make the list arbitrarily long.
func flockPIDs(locks io.Reader, deviceAndInode string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for lines := bufio.NewScanner(locks); lines.Scan(); {
			f := strings.Fields(lines.Text())
			if len(f) > 5 && f[1] == "FLOCK" && f[5] == deviceAndInode && f[4] != "0" && !yield(f[4]) {
				return
			}
		}
	}
}

// realUID returns a process's real user ID. Unlike the owner of /proc/PID, it does not change when the process runs a setuid program.
func realUID(pid string) (uid uint32, err error) {
	status, err := os.ReadFile("/proc/" + pid + "/status")
	if err != nil {
		return 0, err
	}
	_, uids, _ := strings.Cut(string(status), "\nUid:")
	_, err = fmt.Sscan(uids, &uid)
	return uid, err
}
