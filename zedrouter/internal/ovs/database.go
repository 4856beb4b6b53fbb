package ovs

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"slices"

	"github.com/vishvananda/netlink"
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
	Ports     set[uuid]
	FailMode  set[string] `json:"fail_mode"`
	Datapath  string      `json:"datapath_type"`
	Protocols set[string]
	IDs       dictionary `json:"external_ids"`
}

type interfaceRow struct {
	Name, Type string
	Number     set[int] `json:"ofport"`
	Error      set[string]
	Options    dictionary
	IDs        dictionary `json:"external_ids"`
}

// uuid is ["uuid", TEXT].
type uuid [2]string

// set is ["set", [VALUE...]], or a lone value.
type set[T any] []T

func (s *set[T]) UnmarshalJSON(data []byte) error {
	if list, isSet := bytes.CutPrefix(data, []byte(`["set",`)); isSet {
		return json.Unmarshal(list[:len(list)-1], (*[]T)(s))
	}
	*s = make([]T, 1)
	return json.Unmarshal(data, &(*s)[0])
}

// only is zero for an empty set.
func (s set[T]) only() (value T) {
	if len(s) > 0 {
		value = s[0]
	}
	return value
}

// dictionary is ["map", [[KEY, VALUE]...]].
type dictionary map[string]string

func (d *dictionary) UnmarshalJSON(data []byte) error {
	var pairs [][2]string
	err := json.Unmarshal(bytes.TrimSuffix(bytes.TrimPrefix(data, []byte(`["map",`)), []byte("]")), &pairs)
	*d = dictionary{}
	for _, pair := range pairs {
		(*d)[pair[0]] = pair[1]
	}
	return err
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
		"--", "--columns=name,ports,fail_mode,datapath_type,protocols,external_ids", "find", "Bridge", "name="+Bridge,
		"--", "--columns=_uuid,name", "list", "Port",
		"--", "--columns=name,type,ofport,error,options,external_ids", "list", "Interface")
	if err != nil {
		return db, err
	}
	var (
		roots []struct {
			Datapaths set[string] `json:"datapath_types"`
		}
		bridges []bridgeRow
		ports   []struct {
			UUID uuid `json:"_uuid"`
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
	members, onBridge := map[uuid]bool{}, map[string]bool{}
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
	_, err := netlink.GenlFamilyGet("ovs_datapath")
	return err == nil
}
