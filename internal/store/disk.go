package store

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"
)

// leastRoom is too little for a store's snapshot. File systems refuse writes with a few blocks still free.
const leastRoom = 64 << 10

// DiskFault is why a file system takes no writes.
type DiskFault int

// The faults, of which a file system may have several. The first is the one that is named.
const (
	Writable DiskFault = iota
	ReadOnly
	NoBlocks
	NoInodes
)

// Phrase completes the sentence "the directory is …".
func (f DiskFault) Phrase() string {
	return [...]string{Writable: "writable", ReadOnly: "read-only", NoBlocks: "full", NoInodes: "out of inodes"}[f]
}

// Disk describes a file system. It is zero for one that gives no answer.
type Disk unix.Statfs_t

// DiskOf describes the file system on which a directory is, or will be.
func DiskOf(dir string) Disk {
	var found unix.Statfs_t
	for errors.Is(unix.Statfs(dir, &found), fs.ErrNotExist) && dir != filepath.Dir(dir) {
		dir = filepath.Dir(dir)
	}
	return Disk(found)
}

// Free is the room that df shows. It leaves out the reserves of ext4, part of which not even root can use.
func (d Disk) Free() uint64 { return d.Bavail * uint64(d.Bsize) }

// InMemory reports whether a reboot empties the file system.
func (d Disk) InMemory() bool { return d.Type == unix.TMPFS_MAGIC || d.Type == unix.RAMFS_MAGIC }

// Fault takes a count of zero, as ramfs gives for blocks and btrfs for inodes, to mean no limit.
func (d Disk) Fault() DiskFault {
	switch {
	case d.Flags&unix.ST_RDONLY != 0:
		return ReadOnly
	case d.Blocks > 0 && d.Free() < leastRoom:
		return NoBlocks
	case d.Files > 0 && d.Ffree == 0:
		return NoInodes
	}
	return Writable
}

// OpenToOthers reports whether a user other than root, the caller or the directory's group could plant files in it.
func OpenToOthers(dir string) bool {
	info, err := os.Stat(dir)
	if err != nil {
		return false
	}
	stat, ok := info.Sys().(*syscall.Stat_t)
	return info.Mode().Perm()&0o002 != 0 || ok && stat.Uid != 0 && int(stat.Uid) != os.Geteuid()
}

// Transient reports whether an error is the system's and says nothing about the path or the file,
// as EIO and EMFILE do not. The same call may work later.
func Transient(err error) bool {
	errno, ofSystem := errors.AsType[syscall.Errno](err)
	return ofSystem && !slices.Contains([]syscall.Errno{
		unix.ENOENT, unix.EACCES, unix.EPERM, unix.ENOTDIR, unix.EISDIR, unix.ELOOP, unix.ENAMETOOLONG, unix.EINVAL, unix.EROFS,
	}, errno)
}
