package ovs

import (
	"bytes"
	"context"
	"encoding/json"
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
}

type bridgeRow struct {
	Name      string
	Ports     ovsdb.Set[ovsdb.UUID]
	FailMode  ovsdb.Set[string] `json:"fail_mode"`
	Datapath  string            `json:"datapath_type"`
	Protocols ovsdb.Set[string]
	IDs       ovsdb.Map `json:"external_ids"`
}

type interfaceRow struct {
	Name, Type string
	Number     ovsdb.Set[int] `json:"ofport"`
	Error      ovsdb.Set[string]
	Options    ovsdb.Map
	IDs        ovsdb.Map `json:"external_ids"`
}

// readTable reads one table of what ovs-vsctl prints.
func readTable[Row any](decoder *json.Decoder, rows *[]Row) error {
	var table struct {
		Headings []string
		Data     [][]json.RawMessage
	}
	if err := decoder.Decode(&table); err != nil {
		return err
	}
	objects := make([]map[string]json.RawMessage, len(table.Data))
	for i, cells := range table.Data {
		objects[i] = map[string]json.RawMessage{}
		for column, heading := range table.Headings[:min(len(cells), len(table.Headings))] {
			objects[i][heading] = cells[column]
		}
	}
	data, err := json.Marshal(objects)
	return errors.Join(err, json.Unmarshal(data, rows))
}

func (t tools) readDatabase(ctx context.Context) (db database, err error) {
	output, err := t.vsctl(ctx, "--format=json",
		"--", "--columns=datapath_types", "list", "Open_vSwitch",
		"--", "--columns=name,ports,fail_mode,datapath_type,protocols,external_ids", "find", "Bridge", "name="+reserved.OVSBridge,
		"--", "--columns=_uuid,name", "list", "Port",
		"--", "--columns=name,type,ofport,error,options,external_ids", "list", "Interface")
	if err != nil {
		return db, err
	}
	var (
		roots []struct {
			Datapaths ovsdb.Set[string] `json:"datapath_types"`
		}
		bridges []bridgeRow
		ports   []struct {
			UUID ovsdb.UUID `json:"_uuid"`
			Name string
		}
		interfaces []interfaceRow
	)
	decoder := json.NewDecoder(bytes.NewReader(output))
	if err := errors.Join(readTable(decoder, &roots), readTable(decoder, &bridges), readTable(decoder, &ports), readTable(decoder, &interfaces)); err != nil {
		return db, err
	}
	if len(roots) == 0 || len(roots[0].Datapaths) == 0 {
		return db, errNeverRan
	}
	db.userspace = !slices.Contains(roots[0].Datapaths, "system") || !hasKernelDatapath()
	if len(bridges) == 0 {
		return db, nil
	}
	db.bridge = &bridges[0]
	members, onBridge := map[ovsdb.UUID]bool{}, map[string]bool{}
	for _, id := range db.bridge.Ports {
		members[id] = true
	}
	for _, port := range ports {
		onBridge[port.Name] = members[port.UUID]
	}
	db.ports = slices.DeleteFunc(interfaces, func(i interfaceRow) bool { return !onBridge[i.Name] || i.IDs[ownerKey] == "" })
	db.foreignPorts = len(db.bridge.Ports) - len(db.ports) - 1 // One is the bridge's own.
	return db, nil
}

var errNeverRan = errors.New("ovs-vswitchd has not connected to its database")

// hasKernelDatapath also makes the kernel load it.
func hasKernelDatapath() bool {
	_, err := kernel.GenericFamily("ovs_datapath")
	return err == nil
}
