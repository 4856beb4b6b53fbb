// Package disk tells whether a file system accepts writes, and whether an error from it is temporary.
package disk

import (
	"errors"
	"io/fs"
	"path/filepath"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"
)

// minFreeBytes is the free space below which a disk counts as full: a store's snapshot no longer fits,
// and writes fail even though some space is left.
const minFreeBytes = 64 << 10

// Fault is why a file system takes no writes.
type Fault int

// The faults. If a file system has several, the first in this list is reported.
const (
	Writable Fault = iota
	ReadOnly
	NoBlocks
	NoInodes
)

// Phrase completes the sentence "the directory is …".
func (f Fault) Phrase() string {
	return [...]string{Writable: "writable", ReadOnly: "read-only", NoBlocks: "full", NoInodes: "out of inodes"}[f]
}

// FileSystem describes a file system. It is zero if statfs fails.
type FileSystem unix.Statfs_t

// Of describes the file system on which a directory is, or will be.
func Of(dir string) FileSystem {
	var found unix.Statfs_t
	for errors.Is(unix.Statfs(dir, &found), fs.ErrNotExist) && dir != filepath.Dir(dir) {
		dir = filepath.Dir(dir)
	}
	return FileSystem(found)
}

// Free returns the available bytes, as df shows them. It leaves out the reserves of ext4, part of which not even root can use.
func (d FileSystem) Free() uint64 { return d.Bavail * uint64(d.Bsize) }

// InMemory reports whether a reboot empties the file system.
func (d FileSystem) InMemory() bool { return d.Type == unix.TMPFS_MAGIC || d.Type == unix.RAMFS_MAGIC }

// Fault returns why writes fail. A total of zero, as ramfs gives for blocks and btrfs for inodes, means no limit.
func (d FileSystem) Fault() Fault {
	switch {
	case d.Flags&unix.ST_RDONLY != 0:
		return ReadOnly
	case d.Blocks > 0 && d.Free() < minFreeBytes:
		return NoBlocks
	case d.Files > 0 && d.Ffree == 0:
		return NoInodes
	}
	return Writable
}

// Transient reports whether an error, such as EIO or EMFILE, says nothing about the path or the file,
// so that the same call may work later.
func Transient(err error) bool {
	errno, ofSystem := errors.AsType[syscall.Errno](err)
	return ofSystem && !slices.Contains([]syscall.Errno{
		unix.ENOENT, unix.EACCES, unix.EPERM, unix.ENOTDIR, unix.EISDIR, unix.ELOOP, unix.ENAMETOOLONG, unix.EINVAL, unix.EROFS,
	}, errno)
}

// IfTransient returns err only if it is temporary and says nothing about the file, such as EIO.
func IfTransient(err error) error {
	if Transient(err) {
		return err
	}
	return nil
}
