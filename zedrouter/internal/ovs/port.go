package ovs

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/holdfast-edge/holdfast/internal/lazyregexp"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/internal/sys/ovsdb"
	"github.com/holdfast-edge/holdfast/pkg/reconcile"
)

const (
	portKind = "OVS port"
	// portsAtOnce bounds how many ports are tried one by one after a transaction is refused.
	portsAtOnce = 250
	vlanKey     = "holdfast-vlan"
	// indexKey has the ifindex of the link that the port was made for. The userspace datapath can stay bound to a link that has
	// been replaced by another of the same name.
	indexKey = "holdfast-ifindex"
)

var tunnelOptions = ovsdb.Map{"key": "flow", "local_ip": "flow", "remote_ip": "flow"}

// port is an OVS port on our bridge: a link, or the VXLAN port that all overlays share.
type port struct {
	name, owner string
	// row is the OVSDB row of an observed port. Deleting by row never hits a newer port of the same name.
	row    ovsdb.UUID
	number int
	// vlan is the local VLAN id of its network, if it has one.
	vlan             int
	tunnel           bool
	broken, disabled bool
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
	if err != nil || !db.hasOurBridge() {
		return nil, err
	}
	links, err := d.host.Links()
	observed, disabled := map[string]port{}, d.disabledPorts()
	for _, row := range db.ports {
		p := port{name: row.Name, owner: row.Name, row: db.portRows[row.Name], number: row.Number.Only()}
		p.tunnel = row.Type == "vxlan" && maps.Equal(row.Options, tunnelOptions)
		p.vlan, _ = strconv.Atoi(row.IDs[vlanKey])
		p.orphaned = !p.tunnel && row.IDs[indexKey] != indexOf(links, row.Name)
		p.broken = len(row.Error) > 0 || p.orphaned || !p.tunnel && row.Type != ""
		p.disabled, p.needs = disabled[p.number], []reconcile.Need{bridgeNeed}
		observed[p.name] = p
	}
	return observed, err
}

func (portDriver) Compare(have, want port) reconcile.Difference {
	if have.broken || have.disabled || have.number != want.number || have.tunnel != want.tunnel {
		return reconcile.Replace
	}
	return kernel.UpdateUnless(have.vlan == want.vlan)
}

// SideEffect implements [reconcile.Witness]. It is true for an underlay port whose link is gone, as nim owns that link and may replace it
// before nim's status says so.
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
	if slices.ContainsFunc(changes, func(c reconcile.Change[port]) bool { return c.Have != nil && c.Have.disabled }) {
		d.portChanges.Add(1)
	}
	// OVS accepts a port that it cannot open.
	db, _ := d.readDatabase(ctx)
	openErrors := map[string]string{}
	for _, row := range db.ports {
		openErrors[row.Name] = row.Error.Only()
	}
	for i, change := range changes {
		if change.Want == nil || errs[i] != nil || openErrors[change.Want.name] == "" {
			continue
		}
		if errs[i] = errors.New(openErrors[change.Want.name]); change.Want.tunnel && strings.Contains(errs[i].Error(), "in use") {
			errs[i] = fmt.Errorf("%w; %s", errs[i], OneListener)
		}
	}
	return errs
}

// commit makes changes in one transaction. If OVSDB refuses that, it tries each change alone, so that only the bad one fails.
func (d portDriver) commit(ctx context.Context, changes []reconcile.Change[port], links kernel.Links) (errs []error) {
	err := d.change(ctx, portOperations(changes, links)...)
	refusal, refused := errors.AsType[ovsdb.Refusal](err)
	if refusal.Kind == ovsdb.ConstraintViolation {
		err = fmt.Errorf("another program has an OVS port of this name: %w", err)
	}
	if !refused || len(changes) == 1 {
		return slices.Repeat([]error{err}, len(changes))
	}
	for alone := range slices.Chunk(changes, 1) {
		errs = append(errs, d.commit(ctx, alone, links)...)
	}
	return errs
}

// OneListener is the advice for a tunnel whose UDP port is in use.
const OneListener = "on the kernel's datapath, all overlays of a node must be on one back end"

func portOperations(changes []reconcile.Change[port], links kernel.Links) (operations []ovsdb.Operation) {
	var added, deleted ovsdb.Set[ovsdb.UUID]
	for i, change := range changes {
		switch p := change.Want; {
		case p == nil:
			deleted = append(deleted, change.Have.row)
		case change.Have != nil:
			operations = append(operations, ovsdb.SetKey("Interface", ovsdb.NameIs(p.name), "external_ids", vlanKey, strconv.Itoa(p.vlan)))
		default:
			row := ovsdb.Interface{Name: p.name, Requested: ovsdb.Set[uint16]{uint16(p.number)}, IDs: ovsdb.Map{ownerKey: "port", vlanKey: strconv.Itoa(p.vlan)}}
			if p.tunnel {
				row.Type, row.Options = "vxlan", tunnelOptions
			} else {
				row.IDs[indexKey] = indexOf(links, p.name)
			}
			id := fmt.Sprint("port", i)
			operations, added = append(operations, ovsdb.InsertPort(id, ovsdb.Port{}, row)...), append(added, ovsdb.Named(id))
		}
	}
	return append(operations, ovsdb.Mutate("Bridge", ourBridge, ovsdb.NewClause("ports", "delete", deleted), ovsdb.NewClause("ports", "insert", added)))
}

// A port is disabled once "ovs-ofctl mod-port" has stopped its traffic. The database does not show that.
var disabledPort = lazyregexp.New(`(?m)^ (\d+)\(.*\n +config:.*NO_(?:RECV|FWD)\b`)

// disabledPorts returns the numbers of disabled ports. There are none while ovs-vswitchd is down, as a restart enables them.
func (s *Switch) disabledPorts() map[int]bool {
	if s.flowMonitor.err() != nil {
		return nil
	}
	numbers, _ := s.disabled.Get(s.portChanges.Load(), func() (map[int]bool, error) {
		output, err := s.list("dump-ports-desc")
		numbers := map[int]bool{}
		for _, parts := range disabledPort().FindAllSubmatch(output, -1) {
			number, _ := strconv.Atoi(string(parts[1]))
			numbers[number] = true
		}
		return numbers, err
	})
	return numbers
}
