package ovs

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os/exec"
	"slices"
	"strconv"
	"strings"

	"github.com/holdfast-edge/holdfast/internal/model/reserved"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/internal/sys/ovsdb"
	"github.com/holdfast-edge/holdfast/pkg/reconcile"
)

const (
	portKind = "OVS port"
	// portsAtOnce keeps a command line short.
	portsAtOnce = 250
	vlanKey     = "holdfast-vlan"
	// indexKey has the index of the link that the port was made for. The userspace datapath can
	// go on listening to a link that has been replaced by another of its name.
	indexKey = "holdfast-ifindex"
)

var tunnelOptions = ovsdb.Map{"key": "flow", "local_ip": "flow", "remote_ip": "flow"}

// port is a link in the bridge, or the port of the tunnels.
type port struct {
	name, owner string
	number      int
	// vlan is the local VLAN id of its network, if it has one.
	vlan          int
	tunnel        bool
	broken, muted bool
	// orphaned is true if the link that the port was made for is gone.
	orphaned bool
	needs    []reconcile.Need
}

func (p port) Name() string            { return p.name }
func (p port) Owner() string           { return p.owner }
func (p port) Needs() []reconcile.Need { return p.needs }

type portDriver struct{ *Switch }

func indexOf(links kernel.Links, name string) string {
	index, _ := links.Index(name)
	return strconv.Itoa(index)
}

func (d portDriver) Observe() (map[string]port, error) {
	db, err := d.observe()
	if err != nil || !db.bridge.ours() {
		return nil, err
	}
	links, err := d.host.Links()
	observed, muted := map[string]port{}, d.mutedPorts()
	for _, row := range db.ports {
		p := port{name: row.Name, owner: row.Name, number: row.Number.Only(), tunnel: row.Type == "vxlan" && maps.Equal(row.Options, tunnelOptions)}
		p.vlan, _ = strconv.Atoi(row.IDs[vlanKey])
		p.orphaned = !p.tunnel && row.IDs[indexKey] != indexOf(links, row.Name)
		p.broken = len(row.Error) > 0 || p.orphaned || !p.tunnel && row.Type != ""
		p.muted, p.needs = muted[p.number], []reconcile.Need{bridgeNeed}
		observed[p.name] = p
	}
	return observed, err
}

func (portDriver) Compare(have, want port) reconcile.Difference {
	if have.broken || have.muted || have.number != want.number || have.tunnel != want.tunnel {
		return reconcile.Replace
	}
	return kernel.UpdateUnless(have.vlan == want.vlan)
}

// SideEffect implements [reconcile.Witness]. An overlay's underlay is nim's link, which nim may replace before its status says so.
func (portDriver) SideEffect(change reconcile.Change[port]) bool {
	return change.Have != nil && change.Have.orphaned && isUnderlay(change.Have.number)
}

// Conflicts is true of two ports with one number.
func (portDriver) Conflicts(leaving, want port) bool { return leaving.number == want.number }

func (portDriver) Atomic() bool { return false }

func (d portDriver) Apply(ctx context.Context, change reconcile.Change[port]) error {
	return d.ApplyBatch(ctx, []reconcile.Change[port]{change})[0]
}

func (d portDriver) ApplyBatch(ctx context.Context, changes []reconcile.Change[port]) (errs []error) {
	links, _ := d.host.Links()
	for chunk := range slices.Chunk(changes, portsAtOnce) {
		errs = append(errs, d.commit(ctx, chunk, links)...)
	}
	if slices.ContainsFunc(changes, func(c reconcile.Change[port]) bool { return c.Have != nil && c.Have.muted }) {
		d.mutings.Add(1)
	}
	// OVS accepts a port that it cannot open.
	db, _ := d.readDatabase(ctx)
	refusals := map[string]string{}
	for _, row := range db.ports {
		refusals[row.Name] = row.Error.Only()
	}
	for i, change := range changes {
		if change.Want == nil || errs[i] != nil || refusals[change.Want.name] == "" {
			continue
		}
		if errs[i] = errors.New(refusals[change.Want.name]); change.Want.tunnel && strings.Contains(errs[i].Error(), "in use") {
			errs[i] = fmt.Errorf("%w; %s", errs[i], OneListener)
		}
	}
	return errs
}

// commit makes changes in one transaction. If that fails, it tries each alone, so that only the culprit fails.
func (d portDriver) commit(ctx context.Context, changes []reconcile.Change[port], links kernel.Links) (errs []error) {
	var commands []string
	for _, change := range changes {
		commands = append(commands, portCommands(change, links)...)
	}
	err := d.change(ctx, commands...)
	// Since 3.6, ovs-vsctl exits so when it has committed and ovs-vswitchd cannot open a port. The database says which.
	const committedWithErrors = 65
	if exit, ended := errors.AsType[*exec.ExitError](err); ended && exit.ExitCode() == committedWithErrors {
		err = nil
	}
	if err == nil || len(changes) == 1 || ctx.Err() != nil {
		return slices.Repeat([]error{err}, len(changes))
	}
	for alone := range slices.Chunk(changes, 1) {
		errs = append(errs, d.commit(ctx, alone, links)...)
	}
	return errs
}

// OneListener is the cure for a tunnel that cannot have its UDP port.
const OneListener = "on the kernel's datapath, all overlays of a node must be on one back end"

func portCommands(change reconcile.Change[port], links kernel.Links) (commands []string) {
	p := change.Want
	if p == nil {
		return []string{"--", "--if-exists", "del-port", reserved.OVSBridge, change.Have.name}
	}
	if change.Have == nil {
		commands = []string{"--", "add-port", reserved.OVSBridge, p.name}
	}
	commands = append(commands, "--", "set", "Interface", p.name, fmt.Sprint("ofport_request=", p.number),
		"external_ids:"+ownerKey+"=port", fmt.Sprint("external_ids:", vlanKey, "=", p.vlan))
	if !p.tunnel {
		return append(commands, "external_ids:"+indexKey+"="+indexOf(links, p.name))
	}
	for key, value := range tunnelOptions {
		commands = append(commands, "options:"+key+"="+value)
	}
	return append(commands, "type=vxlan")
}
