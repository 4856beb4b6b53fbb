package e2e

import (
	"bufio"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"syscall"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"
	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/pkg/config"
)

var runtimesDir = flag.String("runtimes", "", "the directory into which tests/runtimes/install.sh has put Kubernetes, podman and Docker")

// TestRuntimes runs the scenarios that need real container runtimes. They find the runtimes under $RUNTIMES.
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

// initScript makes the machine's files, cgroups and global sysctls read-only, and then reaps orphans. The directories that
// [containerRuntime.seal] has mounted stay writable.
const initScript = `set -e
mount -t proc proc /proc
mount --bind /proc/sys /proc/sys
mount --bind /proc/sys/net /proc/sys/net
mount -o remount,bind,ro /proc/sys
umount --lazy /sys
mount -t sysfs -o ro sysfs /sys
mount -t tmpfs none /sys/fs/cgroup
mount -o remount,bind,ro /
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
	return system, nil
}

// Start starts a command in the OS's namespaces.
func (o *nodeOS) Start(command *exec.Cmd) error {
	started := make(chan error)
	go func() {
		runtime.LockOSThread() // The thread is never unlocked, so that it ends with the goroutine.
		init, err := unix.PidfdOpen(o.init.Process.Pid, 0)
		if err == nil {
			defer unix.Close(init)
			err = errors.Join(unix.Unshare(unix.CLONE_FS), unix.Setns(init, unix.CLONE_NEWNS|unix.CLONE_NEWPID|unix.CLONE_NEWNET))
		}
		if err == nil {
			err = command.Start()
		}
		started <- err
	}()
	o.started = append(o.started, command)
	return <-started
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
	s.Settings = append(s.Settings, "HOME="+s.ts.MkAbs("."), "TMPDIR=/tmp", "CNI_PATH="+plugins, "RUNTIMES="+s.ts.Getenv("RUNTIMES"),
		"MANUAL="+filepath.Join(s.ts.Getenv("EXAMPLES"), "../docs"))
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
