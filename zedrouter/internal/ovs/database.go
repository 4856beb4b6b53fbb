package ovs

import (
	"context"
	"errors"
	"slices"

	"github.com/holdfast-edge/holdfast/internal/model/reserved"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/internal/sys/ovsdb"
)

// ownerKey is the mark in external_ids.
const ownerKey = "holdfast"

// database is what OVSDB says of our bridge.
type database struct {
	// userspace is true if OVS, or the kernel, has no kernel datapath.
	userspace bool
	// bridge is nil if there is none of our name.
	bridge *bridgeRow
	// ports has ours, and foreignPorts counts the bridge's others.
	ports        []interfaceRow
	foreignPorts int
	// portRows has the row of each of the bridge's ports, by name.
	portRows map[string]ovsdb.UUID
}

type bridgeRow struct {
	UUID      ovsdb.UUID `json:"_uuid"`
	Ports     ovsdb.Set[ovsdb.UUID]
	FailMode  ovsdb.Set[string] `json:"fail_mode"`
	Datapath  string            `json:"datapath_type"`
	Protocols ovsdb.Set[string]
	IDs       ovsdb.Map `json:"external_ids"`
}

type portRow struct {
	UUID       ovsdb.UUID `json:"_uuid,omitzero"`
	Name       string     `json:"name"`
	Interfaces ovsdb.UUID `json:"interfaces"`
}

type interfaceRow struct {
	Name      string            `json:"name"`
	Type      string            `json:"type"`
	Requested int               `json:"ofport_request,omitempty"`
	Number    ovsdb.Set[int]    `json:"ofport,omitempty"`
	Error     ovsdb.Set[string] `json:"error,omitempty"`
	Options   ovsdb.Map         `json:"options"`
	IDs       ovsdb.Map         `json:"external_ids"`
}

// columns has those that we read of each table, and watch for changes.
var columns = map[string][]string{
	"Open_vSwitch": {"datapath_types"},
	"Bridge":       {"ports", "fail_mode", "datapath_type", "protocols", "external_ids"},
	"Interface":    {"name", "type", "ofport", "error", "options", "external_ids"},
}

func named(name string) ovsdb.Clause { return ovsdb.NewClause("name", "==", name) }

var ourBridge = named(reserved.OVSBridge)

// insertPort adds the rows of a port with one interface. A bridge must take it in the same transaction.
func insertPort(row interfaceRow, id string) []ovsdb.Operation {
	return []ovsdb.Operation{
		ovsdb.Insert("Interface", "of_"+id, row),
		ovsdb.Insert("Port", id, portRow{Name: row.Name, Interfaces: ovsdb.Named("of_" + id)}),
	}
}

func (t tools) readDatabase(ctx context.Context) (db database, err error) {
	var (
		roots []struct {
			Datapaths ovsdb.Set[string] `json:"datapath_types"`
		}
		bridges    []bridgeRow
		ports      []portRow
		interfaces []interfaceRow
	)
	err = t.client().Transact(ctx,
		ovsdb.Select("Open_vSwitch", &roots, columns["Open_vSwitch"]),
		ovsdb.Select("Bridge", &bridges, append([]string{"_uuid"}, columns["Bridge"]...), ourBridge),
		ovsdb.Select("Port", &ports, []string{"_uuid", "name"}),
		ovsdb.Select("Interface", &interfaces, columns["Interface"]))
	if err != nil {
		return db, err
	}
	if len(roots) == 0 || len(roots[0].Datapaths) == 0 {
		return db, errNeverRan
	}
	db.userspace = !slices.Contains(roots[0].Datapaths, "system") || !hasKernelDatapath()
	if len(bridges) == 0 {
		return db, nil
	}
	db.bridge, db.portRows = &bridges[0], map[string]ovsdb.UUID{}
	members := map[ovsdb.UUID]bool{}
	for _, id := range db.bridge.Ports {
		members[id] = true
	}
	for _, port := range ports {
		if members[port.UUID] {
			db.portRows[port.Name] = port.UUID
		}
	}
	db.ports = slices.DeleteFunc(interfaces, func(i interfaceRow) bool { return db.portRows[i.Name] == ovsdb.UUID{} || i.IDs[ownerKey] == "" })
	db.foreignPorts = len(db.bridge.Ports) - len(db.ports) - 1 // One is the bridge's own.
	return db, nil
}

var errNeverRan = errors.New("ovs-vswitchd has not connected to its database")

// hasKernelDatapath also makes the kernel load it.
func hasKernelDatapath() bool {
	_, err := kernel.GenericFamily("ovs_datapath")
	return err == nil
}
