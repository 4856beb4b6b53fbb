package node

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/lists"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/pkg/status"
)

const resolverFile = "/etc/resolv.conf"

// Exec replaces the process by a command in an app's network namespace, with the app's resolver.
// It returns only if that fails.
func Exec(app status.App, networks []status.Network, command []string) error {
	path, err := exec.LookPath(command[0])
	if err != nil {
		return err
	}
	namespace, err := kernel.OpenNamespace(app.Netns)
	if err != nil {
		return fmt.Errorf("app %q has no namespace now: %w", app.Name, err)
	}
	runtime.LockOSThread() // It is never unlocked, as the thread is about to enter other namespaces.
	if err := unix.Setns(int(namespace.Fd()), unix.CLONE_NEWNET); err != nil {
		return fmt.Errorf("enter the app's namespace, which needs root: %w", err)
	}
	if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
		return os.NewSyscallError("unshare", err)
	}
	if err := unix.Mount("", "/", "", unix.MS_SLAVE|unix.MS_REC, ""); err != nil {
		return os.NewSyscallError("mount", err)
	}
	// If this mount is allowed, /sys/class/net shows the app's interfaces.
	_ = unix.Mount("sysfs", "/sys", "sysfs", unix.MS_RDONLY|unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, "")
	if err := mountResolverFile(resolverConfig(app, networks)); err != nil {
		return fmt.Errorf("give the command the app's %s: %w", resolverFile, err)
	}
	return unix.Exec(path, command, os.Environ())
}

// resolverConfig returns the app's resolv.conf. The resolvers of networks with a port come first, as they resolve outside names.
func resolverConfig(app status.App, networks []status.Network) string {
	var connected, isolated, domains []string
	for _, i := range app.Interfaces {
		n, found := lists.Find(networks, func(n status.Network) bool { return n.ID == i.NetworkID && n.Bridge != "" && len(n.DNS) > 0 })
		if !found {
			continue
		}
		list := &connected
		if n.Port == "" {
			list = &isolated
		}
		for _, resolver := range n.DNS {
			*list = append(*list, "nameserver "+resolver.String()+"\n")
		}
		if n.Domain != "" {
			domains = append(domains, n.Domain)
		}
	}
	text := strings.Join(append(connected, isolated...), "")
	if len(domains) > 0 {
		text += "search " + strings.Join(domains, " ") + "\n"
	}
	return text
}

// mountResolverFile mounts a file with this content over resolv.conf, even if that is a symbolic link.
func mountResolverFile(content string) error {
	file, err := os.CreateTemp("", "holdfast-resolv")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	_, err = file.WriteString(content)
	if err := errors.Join(err, file.Chmod(0o644), file.Close()); err != nil {
		return err
	}
	tree, err := unix.OpenTree(unix.AT_FDCWD, file.Name(), unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	if err != nil {
		return err
	}
	defer unix.Close(tree)
	return unix.MoveMount(tree, "", unix.AT_FDCWD, resolverFile, unix.MOVE_MOUNT_F_EMPTY_PATH)
}
