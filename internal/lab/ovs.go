package lab

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/pkg/config"
)

// The daemons of Open vSwitch.
const (
	Database = "ovsdb-server"
	Switch   = "ovs-vswitchd"
)

const ovsTimeout = time.Minute

// OVS is a private Open vSwitch for one node. Its database outlasts a reboot.
type OVS struct {
	Dir string
	// Userspace makes OVS use its userspace datapath instead of the kernel's.
	Userspace bool

	node    Place
	daemons map[string]*exec.Cmd
}

// Environment returns the environment variables that point OVS's programs, and holdfast, at this instance.
func (o *OVS) Environment() []string {
	return []string{"OVS_RUNDIR=" + o.Dir, "OVS_DBDIR=" + o.Dir, "OVS_LOGDIR=" + o.Dir}
}

func (o *OVS) command(program string, args ...string) *exec.Cmd {
	// The daemons are in /usr/sbin, which only root has in its PATH.
	if _, err := exec.LookPath(program); err != nil {
		if path, err := exec.LookPath("/usr/sbin/" + program); err == nil {
			program = path
		}
	}
	command := exec.Command(program, args...)
	command.Env = append(os.Environ(), o.Environment()...)
	return command
}

// Used reports whether the instance has ever been started.
func (o *OVS) Used() bool {
	_, err := os.Stat(filepath.Join(o.Dir, "conf.db"))
	return err == nil
}

// Start starts the daemons that do not run, and returns once they work.
func (o *OVS) Start() error {
	if len(o.daemons) == 2 {
		return nil
	}
	if !o.Used() {
		if err := errors.Join(os.MkdirAll(o.Dir, 0o700), o.command("ovsdb-tool", "create").Run()); err != nil {
			return fmt.Errorf("a network with backend: ovs needs Open vSwitch (Debian's openvswitch-switch): %w", err)
		}
	}
	ctx, cancel := context.WithTimeout(context.Background(), ovsTimeout)
	defer cancel()
	err := o.launch(Database, "--remote=punix:"+filepath.Join(o.Dir, "db.sock"))
	if err == nil {
		err = Eventually(ctx, func() error { return o.command("ovs-vsctl", "--no-wait", "init").Run() })
	}
	if err != nil || o.daemons[Switch] != nil {
		return err
	}
	var flags []string
	if o.Userspace {
		flags = []string{"--disable-system"}
	}
	if err := o.launch(Switch, flags...); err != nil {
		return err
	}
	return o.command("ovs-vsctl", fmt.Sprint("--timeout=", ovsTimeout.Seconds()), "set", "Open_vSwitch", ".", "external_ids:started="+fmt.Sprint(time.Now().UnixNano())).Run()
}

func (o *OVS) launch(daemon string, args ...string) error {
	if o.daemons[daemon] != nil {
		return nil
	}
	command := o.command(daemon, append(args, "--log-file", "--pidfile", "--overwrite-pidfile", "-vconsole:off", "-vsyslog:off")...)
	err := o.node.Start(command)
	if err == nil {
		o.daemons[daemon] = command
	}
	return err
}

// Kill ends these daemons, as a crash would.
func (o *OVS) Kill(daemons ...string) {
	for _, daemon := range daemons {
		if command := o.daemons[daemon]; command != nil {
			_, _ = command.Process.Signal(syscall.SIGKILL), command.Wait()
			delete(o.daemons, daemon)
		}
	}
}

// Signal sends a daemon a signal that does not end it, such as SIGSTOP.
func (o *OVS) Signal(daemon string, signal syscall.Signal) error {
	return o.daemons[daemon].Process.Signal(signal)
}

func needsOVS(c config.Config) bool {
	return slices.ContainsFunc(c.Networks, func(n config.Network) bool { return n.Backend == config.OVS })
}

// disableChecksumOffload makes a peer send complete checksums, as on a real wire. The userspace datapath needs them.
func (l *Lab) disableChecksumOffload(c *cable) error {
	if !l.OVS.Used() || c.isBondOrVLAN() {
		return nil
	}
	return l.peerPlace(c).Do(func() error { return kernel.SetChecksumOffload(c.peer(), false) })
}
