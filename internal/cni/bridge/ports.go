package bridge

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/containernetworking/cni/pkg/types"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/cni/call"
	"github.com/holdfast-edge/holdfast/internal/ovsdb"
)

type bridgeRow struct {
	Name     string
	Ports    ovsdb.Set[ovsdb.UUID]
	Datapath string `json:"datapath_type"`
}

type portVLANs struct {
	Mode   ovsdb.Set[string] `json:"vlan_mode"`
	Tag    ovsdb.Set[uint16] `json:"tag"`
	Trunks ovsdb.Set[uint16] `json:"trunks"`
}

func (v portVLANs) equal(o portVLANs) bool {
	return slices.Equal(v.Mode, o.Mode) && slices.Equal(v.Tag, o.Tag) && slices.Equal(v.Trunks, o.Trunks)
}

type portRow struct {
	UUID       ovsdb.UUID            `json:"_uuid,omitzero"`
	Name       string                `json:"name"`
	Interfaces ovsdb.Set[ovsdb.UUID] `json:"interfaces"`
	IDs        ovsdb.Map             `json:"external_ids"`
	portVLANs
}

type interfaceRow struct {
	UUID      ovsdb.UUID        `json:"_uuid,omitzero"`
	Name      string            `json:"name"`
	Type      string            `json:"type"`
	Requested ovsdb.Set[uint16] `json:"ofport_request,omitempty"`
	IDs       ovsdb.Map         `json:"external_ids"`
	Number    ovsdb.Set[int]    `json:"ofport,omitempty"`
	Error     ovsdb.Set[string] `json:"error,omitempty"`
}

// tables is one database at one moment.
type tables struct {
	bridges []bridgeRow
	ports   []portRow
}

// transact tells a database that is away from one that refuses.
func transact(ctx context.Context, database ovsdb.Client, operations ...ovsdb.Operation) error {
	err := database.Transact(ctx, operations...)
	if _, refused := errors.AsType[ovsdb.Refusal](err); err != nil && !refused {
		return call.Laterf("%v", err)
	}
	return err
}

func readTables(ctx context.Context, database ovsdb.Client) (t tables, err error) {
	err = transact(ctx, database,
		ovsdb.Select("Bridge", &t.bridges, []string{"name", "ports", "datapath_type"}),
		ovsdb.Select("Port", &t.ports, []string{"_uuid", "name", "interfaces", "external_ids"}))
	return t, err
}

func readInterface(ctx context.Context, database ovsdb.Client, name string) (row interfaceRow, err error) {
	var rows []interfaceRow
	err = transact(ctx, database, ovsdb.Select("Interface", &rows, []string{"_uuid", "name", "ofport", "error"}, ovsdb.NewClause("name", "==", name)))
	return ovsdb.Set[interfaceRow](rows).Only(), err
}

func readVLANs(ctx context.Context, database ovsdb.Client, port ovsdb.UUID) (portVLANs, error) {
	var rows []portVLANs
	err := transact(ctx, database, ovsdb.Select("Port", &rows, []string{"vlan_mode", "tag", "trunks"}, ovsdb.NewClause("_uuid", "==", port)))
	return ovsdb.Set[portVLANs](rows).Only(), err
}

func first[T any](list []T, matches func(T) bool) (found T, ok bool) {
	if i := slices.IndexFunc(list, matches); i >= 0 {
		return list[i], true
	}
	return found, false
}

func (t tables) bridge(name string) (bridgeRow, error) {
	if b, exists := first(t.bridges, func(b bridgeRow) bool { return b.Name == name }); exists {
		return b, nil
	}
	var names []string
	for _, b := range t.bridges {
		names = append(names, b.Name)
	}
	slices.Sort(names)
	return bridgeRow{}, call.Invalidf("bridge: Open vSwitch has none named %.80q; it has %q", name, names)
}

func (t tables) bridgeOf(port portRow) bridgeRow {
	b, _ := first(t.bridges, func(b bridgeRow) bool { return slices.Contains(b.Ports, port.UUID) })
	return b
}

func addPort(ctx context.Context, s settings, bridge string, r record, mark ovsdb.Map) error {
	row := interfaceRow{Name: r.Link, Type: s.InterfaceType, IDs: ovsdb.Map{}}
	if s.PortNumber != 0 {
		row.Requested = ovsdb.Set[uint16]{s.PortNumber}
	}
	if s.ovnPort != "" {
		row.IDs["iface-id"] = s.ovnPort
	}
	return transact(ctx, s.database,
		ovsdb.Insert("Interface", "link", row),
		ovsdb.Insert("Port", "port", portRow{Name: r.Link, Interfaces: ovsdb.Set[ovsdb.UUID]{ovsdb.Named("link")}, IDs: mark, portVLANs: s.vlans()}),
		ovsdb.Mutate("Bridge", ovsdb.NewClause("name", "==", bridge), ovsdb.NewClause("ports", "insert", ovsdb.Named("port"))))
}

// removePort goes by UUID, so it never hits a newer port of the same name.
func removePort(ctx context.Context, database ovsdb.Client, port portRow) error {
	return transact(ctx, database, ovsdb.Mutate("Bridge", ovsdb.NewClause("ports", "includes", port.UUID), ovsdb.NewClause("ports", "delete", port.UUID)))
}

// switchDown can tell only of an ovs-vswitchd that has died, and has its sockets beside the database's.
func switchDown(ctx context.Context, database ovsdb.Client, bridge string) error {
	path, local := strings.CutPrefix(string(database), "unix:")
	if !local {
		return nil
	}
	conn, err := ovsdb.Connect(ctx, "unix:"+filepath.Join(filepath.Dir(path), bridge+".mgmt"))
	if err == nil {
		return conn.Close()
	} else if errors.Is(err, unix.ECONNREFUSED) {
		return call.Errorf(types.ErrLimitedConnectivity, "ovs-vswitchd does not answer: %v", err)
	}
	return nil
}

// raiseOuter reports whether the node's link has a carrier, which OVS can miss while it opens the
// port. The userspace datapath then also writes back flags that it has read before the link was up.
func raiseOuter(name string) bool {
	link, err := netlink.LinkByName(name)
	if err == nil && link.Attrs().RawFlags&unix.IFF_UP == 0 {
		_ = netlink.LinkSetUp(link)
	}
	return err == nil && link.Attrs().RawFlags&unix.IFF_LOWER_UP != 0
}

// awaitPort waits until ovs-vswitchd has opened a port, and if asked, until that has a carrier.
func awaitPort(ctx context.Context, s settings, name string, carrier bool) error {
	began, patience := time.Now(), time.Duration(s.Retries)*time.Duration(s.Interval)*time.Millisecond
	for {
		row, err := readInterface(ctx, s.database, name)
		switch opened := row.Number.Only() > 0; {
		case err != nil, opened && (raiseOuter(name) || !carrier):
			return err
		case time.Since(began) < patience:
			time.Sleep(max(2*time.Millisecond, time.Since(began)/8))
		case len(row.Error) > 0:
			return fmt.Errorf("port %s does not work in Open vSwitch: %s", name, row.Error.Only())
		case opened:
			return call.Laterf("port %s has no carrier after %v; link_state_check_retries and link_state_check_interval set that time", name, patience)
		default:
			return call.Laterf("ovs-vswitchd has not opened port %s within %v; is it running?", name, patience)
		}
	}
}
