package kernel

import (
	"errors"
	"io/fs"
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

// NamespaceID tells a network namespace from every other that has been at the same path.
type NamespaceID struct {
	// Boot is the kernel's own ID, as the other two start anew with it.
	Boot string `json:"boot"`
	// Inode passes to another namespace once this one has ended. Cookie never does, and is zero before Linux 5.14.
	Inode  uint64 `json:"inode"`
	Cookie uint64 `json:"cookie,omitempty"`
}

var bootID = sync.OnceValue(func() string { return ReadSysctl("/proc/sys/kernel/random/boot_id") })

// IdentifyNamespace returns the ID of the network namespace at path.
func IdentifyNamespace(path string) (id NamespaceID, err error) {
	err = InNamespace(path, func() error {
		var stat unix.Stat_t
		if err := unix.Stat(ownNamespace, &stat); err != nil {
			return os.NewSyscallError("stat", err)
		}
		socket, err := unix.Socket(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
		if err != nil {
			return os.NewSyscallError("socket", err)
		}
		defer unix.Close(socket)
		cookie, _ := unix.GetsockoptUint64(socket, unix.SOL_SOCKET, unix.SO_NETNS_COOKIE)
		id = NamespaceID{Boot: bootID(), Inode: stat.Ino, Cookie: cookie}
		return nil
	})
	return id, err
}

// Rebooted reports whether the namespace was an earlier kernel's.
func (id NamespaceID) Rebooted() bool { return id.Boot != "" && id.Boot != bootID() }

// Left reports whether the namespace is seen not to be at path. The zero ID stands for any.
func (id NamespaceID) Left(path string) bool {
	there, err := IdentifyNamespace(path)
	if err != nil {
		return errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, errNoNamespace)
	}
	return id != there && id != NamespaceID{}
}
