package kernel

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"runtime"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// OwnNamespace is the path of the calling thread's network namespace.
const OwnNamespace = "/proc/thread-self/ns/net"

var errNoNamespace = errors.New("not a network namespace")

// OpenNamespace opens the network namespace at path.
func OpenNamespace(path string) (*os.File, error) {
	// Opening anything else could block, or have effects of its own.
	var fs unix.Statfs_t
	if err := unix.Statfs(path, &fs); err != nil {
		return nil, &os.PathError{Op: "open", Path: path, Err: err}
	}
	if fs.Type == unix.NSFS_MAGIC {
		fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
		if err != nil {
			return nil, &os.PathError{Op: "open", Path: path, Err: err}
		}
		if kind, _ := unix.IoctlRetInt(fd, unix.NS_GET_NSTYPE); kind == unix.CLONE_NEWNET {
			return os.NewFile(uintptr(fd), path), nil
		}
		_ = unix.Close(fd)
	}
	return nil, fmt.Errorf("%s is %w", path, errNoNamespace)
}

// IsOwnNamespace reports whether path is the calling thread's network namespace.
func IsOwnNamespace(path string) bool {
	own, ownErr := os.Stat(OwnNamespace)
	other, otherErr := os.Stat(path)
	return ownErr == nil && otherErr == nil && os.SameFile(own, other)
}

// NamespaceInode returns the inode number of the namespace at path, or zero if it cannot be read. It needs no capability.
func NamespaceInode(path string) uint64 {
	var stat unix.Stat_t
	_ = unix.Stat(path, &stat)
	return stat.Ino
}

// InNamespace runs work on a thread in the network namespace at path. Sockets that work opens and
// processes that it starts stay there; goroutines that it starts do not.
func InNamespace(path string, work func() error) error {
	target, err := OpenNamespace(path)
	if err != nil {
		return err
	}
	defer target.Close()
	return runInNamespace(func() error { return os.NewSyscallError("setns", unix.Setns(int(target.Fd()), unix.CLONE_NEWNET)) }, work)
}

// InScratchNamespace is [InNamespace] for a new network namespace, which ends once nothing refers to it.
func InScratchNamespace(work func() error) error {
	return runInNamespace(func() error { return os.NewSyscallError("unshare", unix.Unshare(unix.CLONE_NEWNET)) }, work)
}

func runInNamespace(enter, work func() error) error {
	runtime.LockOSThread()
	home, err := unix.Open(OwnNamespace, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err == nil {
		defer unix.Close(home)
		err = enter()
	}
	if err != nil {
		runtime.UnlockOSThread()
		return err
	}
	err = work()
	if homeErr := unix.Setns(home, unix.CLONE_NEWNET); homeErr != nil {
		// Going on would configure the wrong namespace.
		panic(fmt.Sprintf("cannot return to the node's network namespace: %v", homeErr))
	}
	runtime.UnlockOSThread()
	return err
}

// NewNamespace creates a network namespace with its loopback up, and bind-mounts it at path.
func NewNamespace(path string) error {
	pin, err := os.OpenFile(path, os.O_RDONLY|os.O_CREATE, 0o444)
	if err != nil {
		return err
	}
	_ = pin.Close()
	return InScratchNamespace(func() error {
		if err := WithConn(func(conn *Conn) error { return conn.SetLinkUp("lo", true) }); err != nil {
			return err
		}
		return os.NewSyscallError("mount", unix.Mount(OwnNamespace, path, "", unix.MS_BIND, ""))
	})
}

// RemoveNamespace unmounts and removes a namespace's path. The namespace ends once no process is left in it.
func RemoveNamespace(path string) error {
	for unix.Unmount(path, unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW) == nil {
		continue // A path can be mounted on more than once.
	}
	return IgnoreAbsent(os.Remove(path))
}

// OnDevice returns the control function that binds a socket to a link (SO_BINDTODEVICE), and lets it share its port with
// sockets on other links.
func OnDevice(link string) func(network, address string, c syscall.RawConn) error {
	return func(_, _ string, c syscall.RawConn) error {
		var err error
		controlErr := c.Control(func(fd uintptr) {
			// IPV6_FREEBIND is needed because a new IPv6 address cannot be bound for a moment after it is added.
			_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_IPV6, unix.IPV6_FREEBIND, 1)
			err = errors.Join(unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_REUSEADDR, 1), unix.BindToDevice(int(fd), link))
		})
		return errors.Join(err, controlErr)
	}
}

// ListenUDP opens a UDP socket that is bound to one link.
func ListenUDP(link, address string) (net.PacketConn, error) {
	network := "udp4"
	if strings.HasPrefix(address, "[") {
		network = "udp6"
	}
	return (&net.ListenConfig{Control: OnDevice(link)}).ListenPacket(context.Background(), network, address)
}
