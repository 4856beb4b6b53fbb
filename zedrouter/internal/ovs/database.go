package ovs

import (
	"context"
	"errors"
	"slices"

	"github.com/holdfast-edge/holdfast/internal/model/reserved"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/internal/sys/ovsdb"
)

// ownerKey is the key in external_ids that tags our bridge and our interfaces.
const ownerKey = "holdfast"

// database is what OVSDB has about our bridge.
type database struct {
	// userspace is true if OVS or the kernel lacks support for OVS's kernel datapath.
	userspace bool
	// bridge is nil if OVS has no bridge with our bridge's name.
	bridge *ovsdb.Bridge
	// ports has our interfaces on the bridge, and foreignPorts counts the bridge's other ports.
	ports        []ovsdb.Interface
	foreignPorts int
	// portRows has the row of each of the bridge's ports, by name.
	portRows map[string]ovsdb.UUID
}

// columns lists, for each table, the columns that are read and monitored.
var columns = map[string][]string{
	"Open_vSwitch": {"datapath_types"},
	"Bridge":       {"ports", "fail_mode", "datapath_type", "protocols", "external_ids"},
	"Interface":    {"name", "type", "ofport", "error", "options", "external_ids"},
}

var ourBridge = ovsdb.NameIs(reserved.OVSBridge)

func (t tools) readDatabase(ctx context.Context) (db database, err error) {
	var (
		roots []struct {
			Datapaths ovsdb.Set[string] `json:"datapath_types"`
		}
		bridges    []ovsdb.Bridge
		ports      []ovsdb.Port
		interfaces []ovsdb.Interface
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
		return db, errors.New("ovs-vswitchd has not connected to its database")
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
	db.ports = slices.DeleteFunc(interfaces, func(i ovsdb.Interface) bool { return db.portRows[i.Name] == ovsdb.UUID{} || i.IDs[ownerKey] == "" })
	db.foreignPorts = len(db.bridge.Ports) - len(db.ports) - 1 // One is the bridge's own.
	return db, nil
}

// hasKernelDatapath reports whether the kernel has the OVS datapath. Asking also makes the kernel load the openvswitch module.
func hasKernelDatapath() bool {
	_, err := kernel.GenericFamily("ovs_datapath")
	return err == nil
}
