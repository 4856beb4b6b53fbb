package kernel

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// NamespaceID distinguishes a network namespace from every other that has been at the same path.
type NamespaceID struct {
	// Boot is the kernel's boot ID. It is needed because inode numbers and cookies start again at each boot.
	Boot string `json:"boot"`
	// Inode may be reused for another namespace once this one has ended. Cookie is never reused, and is zero before Linux 5.14.
	Inode  uint64 `json:"inode"`
	Cookie uint64 `json:"cookie,omitempty"`
}

var knownBootID atomic.Pointer[string]

// BootID returns the kernel's ID of this boot. A failed read is not cached, as an empty ID would look like a reboot.
func BootID() (string, error) {
	if id := knownBootID.Load(); id != nil {
		return *id, nil
	}
	text, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil {
		return "", err
	}
	id := strings.TrimSpace(string(text))
	knownBootID.Store(&id)
	return id, nil
}

// IdentifyNamespace returns the ID of the network namespace at path.
func IdentifyNamespace(path string) (id NamespaceID, err error) {
	boot, err := BootID()
	if err != nil {
		return id, fmt.Errorf("read the boot ID: %s", err.Error()) // Not wrapped, as it says nothing about path.
	}
	err = InNamespace(path, func() error {
		var stat unix.Stat_t
		if err := unix.Stat(OwnNamespace, &stat); err != nil {
			return os.NewSyscallError("stat", err)
		}
		socket, err := unix.Socket(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
		if err != nil {
			return os.NewSyscallError("socket", err)
		}
		defer unix.Close(socket)
		cookie, _ := unix.GetsockoptUint64(socket, unix.SOL_SOCKET, unix.SO_NETNS_COOKIE)
		id = NamespaceID{Boot: boot, Inode: stat.Ino, Cookie: cookie}
		return nil
	})
	return id, err
}

// Rebooted reports whether the namespace is known to be from an earlier boot.
func (id NamespaceID) Rebooted() bool {
	boot, err := BootID()
	return err == nil && id.Boot != "" && id.Boot != boot
}

// GoneFrom reports whether the namespace is known not to be at path any more. The zero ID stands for any namespace.
func (id NamespaceID) GoneFrom(path string) bool {
	there, err := IdentifyNamespace(path)
	if err != nil {
		return errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, errNoNamespace)
	}
	return id != there && id != NamespaceID{}
}
