package lab

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/holdfast-edge/holdfast/internal/command/node"
	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/status"
)

// Lab is one node and its outside: a network namespace that simulates everything beyond the node's ports.
type Lab struct {
	Dirs store.Dirs
	// Node is the node's network namespace. Outside answers for every address that the node does not have.
	Node, Outside Place
	// Sysfs replaces /sys, so that the node cannot see this machine's devices. It starts empty.
	Sysfs string
	// CDIDir and KubeletPlugins replace this machine's directories for CDI specs and for the kubelet's device plugins.
	CDIDir, KubeletPlugins string
	// OVS is started once a config needs it.
	OVS *OVS
	// Settings are added to the environment of the node's commands.
	Settings []string
	// Launcher starts the services in place of Node, if it is set.
	Launcher Launcher
	// LogPath is the file that the services log to.
	LogPath string
	// FirstCable is the number of the first cable. Two labs on one LAN need different numbers, for their links' names and MACs.
	FirstCable int
	// LeaseTime is the DHCP lease time for the ports that are plugged in from now on.
	LeaseTime time.Duration

	program string
	cables  []*cable
	sockets []io.Closer
	runs    []*exec.Cmd
}

// New makes a lab in dir, with no port and no service running. program is the path of the holdfast binary.
func New(dir, program string) (*Lab, error) {
	if !Isolated() {
		return nil, errors.New("a lab needs private namespaces")
	}
	l := &Lab{
		Dirs: store.Dirs{Persist: filepath.Join(dir, "persist"), Runtime: filepath.Join(dir, "run")},
		Node: Place(filepath.Join(dir, "node.netns")), Outside: Place(filepath.Join(dir, "outside.netns")),
		Sysfs: filepath.Join(dir, "sys"), LogPath: filepath.Join(dir, "node.log"), LeaseTime: time.Hour, program: program,
		CDIDir: filepath.Join(dir, "cdi"), KubeletPlugins: filepath.Join(dir, "kubelet", "device-plugins"),
	}
	l.OVS = &OVS{Dir: filepath.Join(dir, "ovs"), node: l.Node, daemons: map[string]*exec.Cmd{}}
	if err := errors.Join(l.Node.Create(), l.Outside.Create()); err != nil {
		return l, err
	}
	return l, l.startOutside()
}

// Close ends the lab's processes and namespaces. Its files stay.
func (l *Lab) Close() error {
	l.Stop(syscall.SIGKILL)
	for _, c := range l.cables {
		c.close()
	}
	for _, socket := range l.sockets {
		_ = socket.Close()
	}
	return errors.Join(l.powerOff(), kernel.RemoveNamespace(string(l.Outside)))
}

// Environment returns the environment variables that point holdfast's commands at the lab's node.
func (l *Lab) Environment() []string {
	return append(l.OVS.Environment(), "HOLDFAST_PERSIST="+l.Dirs.Persist, "HOLDFAST_RUNTIME="+l.Dirs.Runtime, "HOLDFAST_SYSFS="+l.Sysfs,
		"HOLDFAST_CDI_DIR="+l.CDIDir, "HOLDFAST_KUBELET_PLUGINS="+l.KubeletPlugins)
}

// Command returns a holdfast command for the lab's node. Start it with [Place.Start].
func (l *Lab) Command(args ...string) *exec.Cmd {
	command := exec.Command(l.program, args...)
	// Drop the user's own HOLDFAST_ variables, which are meant for another node.
	command.Env = slices.DeleteFunc(os.Environ(), func(setting string) bool { return strings.HasPrefix(setting, "HOLDFAST_") })
	command.Env = slices.Concat(command.Env, l.Environment(), l.Settings)
	return command
}

// Start starts "holdfast run" with these arguments on the node.
func (l *Lab) Start(args ...string) error {
	log, err := os.OpenFile(l.LogPath, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	run := l.Command(append([]string{"run"}, args...)...)
	run.Stdout, run.Stderr, run.SysProcAttr = log, log, &syscall.SysProcAttr{Setpgid: true}
	if err := cmp.Or[Launcher](l.Launcher, l.Node).Start(run); err != nil {
		return err
	}
	l.runs = append(l.runs, run)
	return nil
}

// Stop sends a signal to all of the node's processes, and returns when they are gone.
func (l *Lab) Stop(signal syscall.Signal) {
	for _, run := range l.runs {
		_ = syscall.Kill(-run.Process.Pid, signal)
	}
	for _, run := range l.runs {
		_ = run.Wait()
		// The services that "holdfast run" has orphaned are now children of this process, which must reap them.
		for err := error(nil); err == nil || errors.Is(err, syscall.EINTR); {
			_, err = syscall.Wait4(-run.Process.Pid, nil, 0, nil)
		}
		// In a Launcher's PID namespace, the init process of that namespace reaps them.
		for l.Launcher != nil && syscall.Kill(-run.Process.Pid, 0) == nil {
			time.Sleep(time.Millisecond)
		}
	}
	l.runs = nil
}

// Reboot simulates a power cut: the node's processes, namespaces and runtime directory go, and its persist directory and
// cables stay. Reboot starts OVS again if OVS was in use. It does not start the services.
func (l *Lab) Reboot() error {
	l.Stop(syscall.SIGKILL)
	cables, err := l.unplug()
	if err := errors.Join(err, l.powerOff(), l.Node.Create()); err != nil {
		return err
	}
	if err = l.replug(cables); err != nil || !l.OVS.Used() {
		return err
	}
	return l.OVS.Start()
}

func (l *Lab) powerOff() error {
	l.OVS.Kill(Switch, Database)
	pins, _ := filepath.Glob(filepath.Join(l.Dirs.Namespaces(), "*"))
	var err error
	for _, pin := range append(pins, string(l.Node)) {
		err = errors.Join(err, kernel.RemoveNamespace(pin))
	}
	return errors.Join(err, os.RemoveAll(l.Dirs.Runtime), os.RemoveAll(l.CDIDir))
}

// Status returns the node's status.
func (l *Lab) Status() status.Node { return status.NewReader(l.Dirs.Persist, l.Dirs.Runtime).Read() }

// Apply plugs in a config's ports, hands it to the node, and waits as [Lab.Converge] does.
func (l *Lab) Apply(ctx context.Context, c config.Config) (status.Node, error) {
	err := l.Plug(c)
	if err == nil {
		_, err = node.Submit(ctx, l.Dirs, node.Submission{Config: c, Source: "lab"})
	}
	if err != nil {
		return status.Node{}, err
	}
	return l.Converge(ctx)
}

// Converge waits until the node has converged, or ctx ends.
func (l *Lab) Converge(ctx context.Context) (status.Node, error) {
	now, converged := node.Follow(ctx, l.Dirs, node.Converged)
	if !converged {
		return now, fmt.Errorf("the node has not converged: %s", strings.Join(now.Pending, "; "))
	}
	return now, nil
}

// Eventually repeats a check until it passes, and returns its last error if ctx ends first.
func Eventually(ctx context.Context, check func() error) error {
	for {
		err := check()
		if err == nil || ctx.Err() != nil {
			return err
		}
		time.Sleep(5 * time.Millisecond)
	}
}
