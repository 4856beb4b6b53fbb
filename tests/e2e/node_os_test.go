package e2e

import (
	"bufio"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"syscall"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"
	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/pkg/config"
)

var runtimesDir = flag.String("runtimes", "", "the directory into which tests/runtimes/install.sh has put Kubernetes, podman and Docker")

// TestRuntimes runs the scenarios that need real container runtimes. They find the runtimes under $RUNTIMES, and the back
// end's name in $BACKEND.
func TestRuntimes(t *testing.T) {
	if *runtimesDir == "" {
		t.Skip("make test-runtimes runs this test")
	}
	for backend, word := range map[config.Backend]string{config.Linux: "", config.OVS: backendWord} {
		t.Run(string(backend), func(t *testing.T) {
			params := scenarioParams(backend, scenariosIn("testdata/runtimes", word))
			setUp := params.Setup
			params.Setup = func(env *testscript.Env) error {
				env.Setenv("RUNTIMES", *runtimesDir)
				env.Setenv(backendWord, string(backend))
				return setUp(env)
			}
			testscript.Run(t, params)
		})
	}
}

// nodeOS is a mount namespace and a PID namespace that the node's programs share, as they share an operating system on a real node. So
// holdfast sees the namespaces that a runtime pins, and a reboot ends the runtime's containers too.
type nodeOS struct {
	init *exec.Cmd
	// started has the commands that must be waited for before the PID namespace can end.
	started []*exec.Cmd
}

// initScript gives the OS its own /proc, /sys and /dev, and then reaps orphans. The machine's cgroups stay visible in /run/cgroups.
const initScript = `set -e
mount -t proc proc /proc
mount --bind /proc/sys /proc/sys
mount --bind /proc/sys/net /proc/sys/net
mkdir /run/cgroups /run/dev
mount --rbind /sys/fs/cgroup /run/cgroups
umount --lazy /sys
mount -t sysfs sysfs /sys
mount -t tmpfs none /sys/fs/cgroup
mount -t tmpfs -o mode=755 dev /run/dev
(
	cd /dev
	cp -a null zero full random urandom tty fd stdin stdout stderr net /run/dev
	cd /run/dev
	mkdir pts shm
	mount -t devpts -o newinstance,ptmxmode=666 devpts pts
	mount --bind /dev/shm shm
	ln -s pts/ptmx ptmx
	ln -s null kmsg
)
mount --move /run/dev /dev
mount --make-rshared /
echo ready
while :; do sleep infinity & wait; done`

func bootOS(r *containerRuntime) (*nodeOS, error) {
	init := r.command("sh", "-c", initScript)
	init.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWPID}
	output, err := init.StdoutPipe()
	if init.Stderr = init.Stdout; err != nil {
		return nil, err
	}
	if err := r.start(init); err != nil {
		return nil, err
	}
	system := &nodeOS{init: init}
	if line, _ := bufio.NewReader(output).ReadString('\n'); line != "ready\n" {
		system.powerOff()
		return nil, fmt.Errorf("boot the node's OS: %s", line)
	}
	if err := system.do(func() error { return protectMachine(r.dir) }); err != nil {
		system.powerOff()
		return nil, fmt.Errorf("make the machine read-only for the node's OS: %w", err)
	}
	return system, nil
}

// protectMachine makes every mount of the calling thread read-only, and so the machine's files, cgroups and global sysctls. Only the
// scenario's directory and the mounts that are the OS's own stay writable.
func protectMachine(scenarioDir string) error {
	readOnly, writable := &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY}, &unix.MountAttr{Attr_clr: unix.MOUNT_ATTR_RDONLY}
	err := errors.Join(unix.MountSetattr(unix.AT_FDCWD, "/", unix.AT_RECURSIVE, readOnly), unix.MountSetattr(unix.AT_FDCWD, scenarioDir, unix.AT_RECURSIVE, writable))
	for _, dir := range slices.Concat(sealedDirs, volatileDirs, []string{"/proc", "/proc/sys/net", "/sys/fs/cgroup", "/dev", "/dev/pts"}) {
		if failure := unix.MountSetattr(unix.AT_FDCWD, dir, 0, writable); !errors.Is(failure, unix.ENOENT) {
			err = errors.Join(err, failure)
		}
	}
	return err
}

// do runs work on a thread in the OS's namespaces.
func (o *nodeOS) do(work func() error) error {
	done := make(chan error)
	go func() {
		runtime.LockOSThread() // The thread is never unlocked, so that it ends with the goroutine.
		init, err := unix.PidfdOpen(o.init.Process.Pid, 0)
		if err == nil {
			defer unix.Close(init)
			err = errors.Join(unix.Unshare(unix.CLONE_FS), unix.Setns(init, unix.CLONE_NEWNS|unix.CLONE_NEWPID|unix.CLONE_NEWNET))
		}
		if err == nil {
			err = work()
		}
		done <- err
	}()
	return <-done
}

// Start starts a command in the OS's namespaces.
func (o *nodeOS) Start(command *exec.Cmd) error {
	o.started = append(o.started, command)
	return o.do(command.Start)
}

// powerOff kills every process of the OS at once.
func (o *nodeOS) powerOff() {
	_ = o.init.Process.Kill()
	for _, command := range append(o.started, o.init) {
		_ = command.Wait()
	}
}

// bootOS is the command boot-os. Until the next reboot, the services and all commands on the node run in a [nodeOS].
func (s *script) bootOS(bool, []string) {
	system, err := bootOS(s.runtime())
	s.ts.Check(err)
	s.system, s.Launcher = system, system
	s.ts.Defer(system.powerOff)
	plugins := s.runtime().path("plugins") + string(os.PathListSeparator) + referencePlugins
	s.Settings = append(s.Settings, "HOME="+s.ts.MkAbs("."), "TMPDIR=/tmp", "CNI_PATH="+plugins, "RUNTIMES="+s.ts.Getenv("RUNTIMES"))
}

func (s *script) powerOffOS() {
	if s.system != nil {
		s.system.powerOff()
		s.system, s.Launcher = nil, nil
	}
}

func init() {
	commandSets = append(commandSets, func(add func(string, int, command)) { add("boot-os", 0, (*script).bootOS) })
}
