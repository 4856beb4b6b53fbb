package e2e

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/lab"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/internal/testkit/harness"
)

// referencePlugins is where Debian has host-local and tuning.
const referencePlugins = "/usr/lib/cni"

// sealedDirs are those in which runtimes and plugins keep files. The volatile ones are empty after a reboot.
var sealedDirs, volatileDirs = []string{"/var/lib", "/var/log", "/var/tmp", "/etc/cni"}, []string{"/tmp", "/run", "/dev/shm"}

// containerRuntime calls plugins on a lab's node, with directories under root/ in place of this machine's.
type containerRuntime struct {
	*lab.Lab
	dir        string
	card       *switchdev
	containers []lab.Place
}

func newRuntime(l *lab.Lab, dir string) (*containerRuntime, error) {
	r := &containerRuntime{Lab: l, dir: dir}
	err := os.Mkdir(r.path("plugins"), 0o755)
	for _, name := range []string{"holdfast", "ovs"} {
		err = errors.Join(err, os.Symlink(harness.Program(), r.path("plugins", name)))
	}
	for _, dir := range slices.Concat(sealedDirs, volatileDirs) {
		err = errors.Join(err, os.MkdirAll(r.path("root", dir), 0o755))
	}
	return r, err
}

func (r *containerRuntime) path(names ...string) string {
	return filepath.Join(r.dir, filepath.Join(names...))
}

func (r *containerRuntime) command(program string, args ...string) *exec.Cmd {
	command := exec.Command(program, args...)
	command.Dir, command.Env = r.dir, r.Command().Env
	command.Env = append(command.Env, "CNI_PATH="+r.path("plugins")+":"+referencePlugins, "NETCONFPATH="+r.dir,
		"PATH="+filepath.Dir(harness.Program())+":"+os.Getenv("PATH"))
	if r.card != nil {
		command.Env = append(command.Env, "HOLDFAST_SYSFS="+r.card.root)
	}
	return command
}

// call returns a call of the plugin for the container whose namespace is the file of that name.
func (r *containerRuntime) call(verb, config, container string, settings ...string) *exec.Cmd {
	command := r.command(r.path("plugins", "holdfast"))
	command.Stdin = strings.NewReader(config)
	command.Env = slices.Concat(command.Env, []string{
		"CNI_COMMAND=" + verb, "CNI_CONTAINERID=" + container, "CNI_IFNAME=eth0", "CNI_NETNS=" + r.path(container),
	}, settings)
	return command
}

// start starts a command on the node, in a mount namespace of its own.
func (r *containerRuntime) start(command *exec.Cmd) error {
	started := make(chan error)
	go func() {
		runtime.LockOSThread() // For good, so that the thread ends with the goroutine.
		if err := r.seal(); err != nil {
			started <- fmt.Errorf("seal: %w", err)
		} else {
			started <- r.Node.Start(command)
		}
	}()
	return <-started
}

// seal covers the directories, and then puts back those of the test that were beneath them.
func (r *containerRuntime) seal() error {
	if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
		return err
	}
	type graft struct {
		tree int
		at   string
	}
	var grafts []graft
	take := func(from, at string) error {
		tree, err := unix.OpenTree(unix.AT_FDCWD, from, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_RECURSIVE)
		grafts = append(grafts, graft{tree, at})
		return err
	}
	var err error
	for _, dir := range slices.Concat(sealedDirs, volatileDirs) {
		if _, absent := os.Stat(dir); absent == nil {
			err = errors.Join(err, take(r.path("root", dir), dir))
		}
	}
	for _, dir := range []string{r.dir, filepath.Dir(harness.Program())} {
		err = errors.Join(err, take(dir, dir))
	}
	for _, g := range grafts {
		if err == nil {
			err = errors.Join(os.MkdirAll(g.at, 0o755), unix.MoveMount(g.tree, "", unix.AT_FDCWD, g.at, unix.MOVE_MOUNT_F_EMPTY_PATH))
		}
		unix.Close(g.tree)
	}
	return err
}

func (r *containerRuntime) create(name string) error {
	place := lab.Place(r.path(name))
	r.containers = append(r.containers, place)
	return place.Create()
}

// destroy ends a container's namespace, and tells no plugin.
func (r *containerRuntime) destroy(place lab.Place) error {
	if _, err := os.Stat(string(place)); err != nil {
		return nil
	}
	return errors.Join(r.card.handBack(place), kernel.RemoveNamespace(string(place)))
}

func (r *containerRuntime) destroyAll() (err error) {
	for _, place := range r.containers {
		err = errors.Join(err, kernel.RemoveNamespace(string(place)))
	}
	r.containers = nil
	return err
}

// rebooted follows [lab.Lab.Reboot].
func (r *containerRuntime) rebooted() error {
	err := r.destroyAll()
	for _, dir := range volatileDirs {
		err = errors.Join(err, os.RemoveAll(r.path("root", dir)), os.MkdirAll(r.path("root", dir), 0o755))
	}
	return errors.Join(err, r.card.powerOn())
}

func (s *script) runtime() *containerRuntime {
	if s.containers == nil {
		r, err := newRuntime(s.Lab, s.ts.MkAbs("."))
		s.ts.Check(err)
		s.ts.Defer(func() { _ = r.destroyAll() })
		s.containers = r
	}
	return s.containers
}

func (s *script) runSealed(negated bool, command *exec.Cmd) {
	s.ts.Check(s.runtime().card.refresh())
	command.Stdout, command.Stderr = s.ts.Stdout(), s.ts.Stderr()
	s.ts.Check(s.runtime().start(command))
	if err := command.Wait(); (err != nil) != negated {
		s.ts.Fatalf("unexpected result: %v", err)
	}
}

func init() { commandSets = append(commandSets, addContainerCommands) }

func addContainerCommands(add func(string, int, command)) {
	add("container", 1, func(s *script, _ bool, names []string) {
		for _, name := range names {
			s.ts.Check(s.runtime().create(name))
		}
	})
	add("destroy", 1, func(s *script, _ bool, args []string) { s.ts.Check(s.runtime().destroy(s.place("./" + args[0]))) })
	add("cni", 3, func(s *script, negated bool, args []string) {
		s.runSealed(negated, s.runtime().call(args[0], s.ts.ReadFile(args[1]), args[2], args[3:]...))
	})
	add("sealed", 1, func(s *script, negated bool, args []string) {
		s.runSealed(negated, s.runtime().command("env", args...))
	})
	add("switchdev", 0, func(s *script, _ bool, _ []string) {
		var err error
		s.runtime().card, err = newSwitchdev(s.Node, s.ts.MkAbs("switchdev"), 5)
		s.ts.Check(err)
	})
}
