// Package doctor checks that a machine has what its config needs, and packs its state for support.
package doctor

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/holdfast-edge/holdfast/internal/command/node"
	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/internal/sys/disk"
	"github.com/holdfast-edge/holdfast/internal/sys/ovsdb"
	"github.com/holdfast-edge/holdfast/internal/sys/sysfs"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/status"
)

const timeout = 10 * time.Second

// State is how bad a finding is.
type State string

// The states.
const (
	OK      State = "ok"
	Warning State = "warning"
	Error   State = "error"
)

// Finding is the result of one check.
type Finding struct {
	Check  string `json:"check"`
	State  State  `json:"state"`
	Detail string `json:"detail"`
	Fix    string `json:"fix,omitempty"`
}

// Report is the result of all checks on a node.
type Report struct {
	Healthy  bool      `json:"healthy"`
	Findings []Finding `json:"findings"`

	dirs   store.Dirs
	stored node.Stored
	status status.Node
	// check is the name of the check that is running.
	check string
}

func (e *Report) note(state State, detail, fix string) {
	e.Findings = append(e.Findings, Finding{e.check, state, detail, fix})
	e.Healthy = e.Healthy && state != Error
}

// run runs one check. If the check adds no finding, the text that it returns becomes a finding with the state OK.
func (e *Report) run(name string, check func() string) {
	e.check = name
	before := len(e.Findings)
	if detail := check(); len(e.Findings) == before {
		e.note(OK, detail, "")
	}
}

// Check runs all checks. It changes nothing on the node, except that the kernel may load modules that the config needs.
func Check(ctx context.Context, dirs store.Dirs, root sysfs.Root) *Report {
	e := &Report{Healthy: true, dirs: dirs, status: status.NewReader(dirs.Persist, dirs.Runtime).Read()}
	e.run("config", e.config)
	e.run("kernel", e.kernel)
	e.run("ovs", func() string { return e.ovs(ctx) })
	e.run("iommu", func() string { return e.iommu(root) })
	e.run("disk", e.disk)
	e.run("services", e.services)
	e.run("controller", e.controller)
	return e
}

func (e *Report) config() string {
	var err error
	if e.stored, err = node.Read(e.dirs); disk.Transient(err) {
		e.note(Error, err.Error(), "the files are left as they are, and the services keep trying; the kernel's log may say why")
	} else if err != nil {
		e.note(Error, err.Error(), "apply the config again, or restore a backup")
	}
	for _, problem := range e.stored.Verdict().Problems {
		e.note(Error, problem.Reason(), "correct the config; holdfast check finds the line")
	}
	if !e.stored.Exists {
		return "none is stored yet"
	}
	return fmt.Sprint("generation ", e.stored.Revision.Generation, " is valid")
}

func (e *Report) needsOVS() bool {
	return slices.ContainsFunc(e.stored.Asked.Networks, func(n config.Network) bool { return n.Backend == config.OVS && !n.Inactive })
}

func (e *Report) ovs(ctx context.Context) string {
	if !e.needsOVS() {
		return "no network needs it"
	}
	if _, err := exec.LookPath("ovs-ofctl"); err != nil {
		e.note(Error, "ovs-ofctl is not on the PATH", "install openvswitch-switch")
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	version := ovsdb.Select("Open_vSwitch", new([]struct{}), []string{"ovs_version"})
	if err := ovsdb.Client("unix:"+filepath.Join(ovsdb.RunDir(), "db.sock")).Transact(ctx, version); err != nil {
		e.note(Error, err.Error(), "start it, or set OVS_RUNDIR to the directory of its sockets")
	}
	if _, err := output(ctx, "ovs-appctl", "version"); err != nil {
		e.note(Error, "ovs-vswitchd does not answer: "+err.Error(), "start it, with --pidfile")
	}
	return "ovsdb-server and ovs-vswitchd answer"
}

func (e *Report) iommu(root sysfs.Root) string {
	needed := false
	for _, d := range e.stored.Asked.Devices {
		drivers, card := append(d.VFDrivers(), d.Driver), root.Function(d.PCI)
		needed = needed || slices.ContainsFunc(drivers, config.IsVFIO)
		switch {
		case card.Card() == "":
			e.note(Warning, fmt.Sprintf("device %q: there is no card at %s", d.Name, d.PCI), "holdfast status lists the cards that there are")
		case slices.ContainsFunc(drivers, config.IsVFIO) && card.Group() == "":
			e.note(Error, fmt.Sprintf("device %q is in no IOMMU group, which vfio-pci needs", d.Name),
				"turn on VT-d or AMD-Vi in the firmware, and boot with intel_iommu=on iommu=pt")
		case slices.Contains(drivers, config.UIO) && root.LockedDown():
			e.note(Error, fmt.Sprintf("device %q: kernel lockdown forbids igb_uio", d.Name), "use vfio-pci")
		}
	}
	if !needed {
		return "no device needs it"
	}
	return "each card for vfio-pci has a group"
}

func (e *Report) services() string {
	var stopped, stale []string
	for _, service := range e.status.Services {
		if !service.Running {
			stopped = append(stopped, service.Name)
		} else if service.Stale {
			stale = append(stale, service.Name)
		}
	}
	switch {
	case len(stopped) > 0:
		e.note(Error, "not running: "+strings.Join(stopped, ", "), "start their units, or holdfast run; their log says why they have ended")
	case len(stale) > 0:
		e.note(Error, "stale: "+strings.Join(stale, ", "), "holdfast status says why; the watchdog starts a frozen service again")
	case !e.status.Converged:
		e.note(Error, "not converged: "+e.status.Pending[0], "holdfast status shows all that is left")
	}
	for _, warning := range e.status.Warnings {
		e.note(Warning, warning, "")
	}
	return "all run, and the node has converged"
}

var stageFixes = map[status.Stage]string{
	status.StageLink:    "check the cable and the switch port of a management port",
	status.StageAddress: "check the DHCP server, or the port's addresses",
	status.StageGateway: "check the port's gateway and VLAN",
	status.StageDNS:     "check the port's resolvers",
	status.StageTLS:     "check the node's clock, and the roots that it trusts",
	status.StageServer:  "check the server, the proxy, and firewalls on the way",
}

// controller reports on the services' own attempts to connect. It makes no attempt itself, since only
// the services use each port and its proxy.
func (e *Report) controller() string {
	if probe := e.status.Probe; probe != nil && probe.Reason != "" && probe.State != status.ProbePassed {
		e.note(Error, fmt.Sprintf("the ports of generation %d have failed their trial: %s", probe.Generation, probe.Reason), stageFixes[probe.Stage])
	}
	switch c := e.status.Controller; {
	case c == nil:
		return "the node has none"
	case c.Error != "":
		e.note(Error, c.URL+": "+c.Error, "mend what that names; zedagent keeps trying")
	case c.LastContact.IsZero():
		e.note(Warning, c.URL+" has not answered since the boot", "wait for the first attempt")
	default:
		return fmt.Sprintf("%s answered %v ago", c.URL, time.Since(c.LastContact).Round(time.Second))
	}
	return ""
}

// lowDisk is the free space below which doctor warns. It is enough to store the largest config once more.
const lowDisk = 64 << 20

var diskFixes = map[disk.Fault]string{
	disk.ReadOnly: "mount a writable disk there; if it was one, the kernel's log says why it is no more",
	disk.NoBlocks: "make room",
	disk.NoInodes: "remove files; df -i counts them",
}

func (e *Report) disk() string {
	persist, runtime := disk.Of(e.dirs.Persist), disk.Of(e.dirs.Runtime)
	room := fmt.Sprintf("%s has %d MiB free", e.dirs.Persist, persist.Free()>>20)
	switch fault := persist.Fault(); {
	case fault != disk.Writable:
		e.note(Error, e.dirs.Persist+" is "+fault.Phrase(), diskFixes[fault])
	case persist.InMemory():
		e.note(Warning, e.dirs.Persist+" is in memory, so a reboot loses the config", "mount a disk there")
	case persist.Free() < lowDisk:
		e.note(Warning, room, "make room")
	}
	if fault := runtime.Fault(); fault != disk.Writable {
		e.note(Error, e.dirs.Runtime+" is "+fault.Phrase(), diskFixes[fault])
	}
	if !runtime.InMemory() {
		e.note(Warning, e.dirs.Runtime+" is on a disk, and must be empty after a reboot", "mount a tmpfs there")
	}
	for _, dir := range []string{e.dirs.Persist, e.dirs.Runtime} {
		if openToOthers(dir) {
			e.note(Warning, "another user can write to "+dir+", and so replace holdfast's files", "give it to root, with mode 755")
		}
	}
	return room
}

// openToOthers reports whether a user other than root, the caller or the directory's group could plant files in it.
func openToOthers(dir string) bool {
	info, err := os.Stat(dir)
	if err != nil {
		return false
	}
	stat, ok := info.Sys().(*syscall.Stat_t)
	return info.Mode().Perm()&0o002 != 0 || ok && stat.Uid != 0 && int(stat.Uid) != os.Geteuid()
}
