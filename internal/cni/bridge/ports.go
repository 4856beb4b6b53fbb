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
	"github.com/holdfast-edge/holdfast/internal/lists"
	"github.com/holdfast-edge/holdfast/internal/sys/ovsdb"
)

var bridgeColumns, portColumns = []string{"name", "datapath_type"}, []string{"_uuid", "name", "external_ids"}

// transact runs an OVSDB transaction. If the database cannot be reached, the error is CNI's "try again later".
func transact(ctx context.Context, database ovsdb.Client, operations ...ovsdb.Operation) error {
	err := database.Transact(ctx, operations...)
	if _, refused := errors.AsType[ovsdb.Refusal](err); err != nil && !refused {
		return call.TryLaterf("%v", err)
	}
	return err
}

// hasExternalIDs is the condition that a port's external_ids include all of these.
func hasExternalIDs(ids ovsdb.Map) ovsdb.Clause {
	return ovsdb.NewClause("external_ids", "includes", ids)
}

func readPorts(ctx context.Context, database ovsdb.Client, where ovsdb.Clause) (ports []ovsdb.Port, err error) {
	err = transact(ctx, database, ovsdb.Select("Port", &ports, portColumns, where))
	return ports, err
}

// readInterface runs the operations in before, and then reads an Interface row, which is zero if it does not exist.
func readInterface(ctx context.Context, database ovsdb.Client, name string, before ...ovsdb.Operation) (row ovsdb.Interface, err error) {
	var rows []ovsdb.Interface
	err = transact(ctx, database, append(before, ovsdb.Select("Interface", &rows, []string{"_uuid", "name", "ofport", "error"}, ovsdb.NameIs(name)))...)
	return ovsdb.Set[ovsdb.Interface](rows).Only(), err
}

func readVLANs(ctx context.Context, database ovsdb.Client, port ovsdb.UUID) (ovsdb.VLANs, error) {
	var rows []ovsdb.VLANs
	err := transact(ctx, database, ovsdb.Select("Port", &rows, []string{"vlan_mode", "tag", "trunks"}, ovsdb.NewClause("_uuid", "==", port)))
	return ovsdb.Set[ovsdb.VLANs](rows).Only(), err
}

func findBridge(bridges []ovsdb.Bridge, name string) (ovsdb.Bridge, error) {
	if b, exists := lists.Find(bridges, func(b ovsdb.Bridge) bool { return b.Name == name }); exists {
		return b, nil
	}
	names := lists.Map(bridges, func(b ovsdb.Bridge) string { return b.Name })
	slices.Sort(names)
	return ovsdb.Bridge{}, call.Invalidf("bridge: Open vSwitch has none named %.80q; it has %q", name, names)
}

func bridgeOf(ctx context.Context, database ovsdb.Client, port ovsdb.Port) (ovsdb.Bridge, error) {
	var rows []ovsdb.Bridge
	err := transact(ctx, database, ovsdb.Select("Bridge", &rows, bridgeColumns, ovsdb.NewClause("ports", "includes", port.UUID)))
	return ovsdb.Set[ovsdb.Bridge](rows).Only(), err
}

func addPort(ctx context.Context, s settings, bridge string, r record, externalIDs ovsdb.Map) error {
	row := ovsdb.Interface{Name: r.Link, Type: s.InterfaceType, IDs: ovsdb.Map{}}
	if s.PortNumber != 0 {
		row.Requested = ovsdb.Set[uint16]{s.PortNumber}
	}
	if s.ovnPort != "" {
		row.IDs["iface-id"] = s.ovnPort
	}
	operations := ovsdb.InsertPort("port", ovsdb.Port{IDs: externalIDs, VLANs: s.vlans()}, row)
	return transact(ctx, s.database, append(operations, ovsdb.Mutate("Bridge", ovsdb.NameIs(bridge), ovsdb.NewClause("ports", "insert", ovsdb.Named("port"))))...)
}

// removePort selects the port by UUID, so it never removes a newer port of the same name.
func removePort(ctx context.Context, database ovsdb.Client, port ovsdb.Port) error {
	return transact(ctx, database, ovsdb.Mutate("Bridge", ovsdb.NewClause("ports", "includes", port.UUID), ovsdb.NewClause("ports", "delete", port.UUID)))
}

// checkVswitchd returns an error if ovs-vswitchd has died. It detects this only if the daemon's
// sockets are in the same directory as the database's socket.
func checkVswitchd(ctx context.Context, database ovsdb.Client, bridge string) error {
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

// ensureNodeLinkUp brings the node's end of a link up, and reports whether it has a carrier. OVS can miss the carrier while it
// opens the port, and its userspace datapath can then write back flags that it read while the link was down.
func ensureNodeLinkUp(name string) bool {
	link, err := netlink.LinkByName(name)
	if err == nil && link.Attrs().RawFlags&unix.IFF_UP == 0 {
		_ = netlink.LinkSetUp(link)
	}
	return err == nil && link.Attrs().RawFlags&unix.IFF_LOWER_UP != 0
}

// awaitPort waits until ovs-vswitchd has opened a port, and with needCarrier also until the port has a carrier.
func awaitPort(ctx context.Context, s settings, name string, needCarrier bool) error {
	began, timeout := time.Now(), s.portTimeout
	for {
		row, err := readInterface(ctx, s.database, name, ovsdb.WaitWhileEmpty("Interface", "ofport", ovsdb.NameIs(name), timeout-time.Since(began)))
		if refusal, _ := errors.AsType[ovsdb.Refusal](err); refusal.Kind == ovsdb.TimedOut {
			err = nil
		}
		switch opened := row.Number.Only() > 0; {
		case err != nil, opened && (ensureNodeLinkUp(name) || !needCarrier):
			return err
		case time.Since(began) < timeout:
			time.Sleep(max(2*time.Millisecond, time.Since(began)/8))
		case len(row.Error) > 0:
			return fmt.Errorf("port %s does not work in Open vSwitch: %s", name, row.Error.Only())
		case opened:
			return call.TryLaterf("port %s has no carrier after %v; link_state_check_retries and link_state_check_interval set that time", name, timeout)
		default:
			return call.TryLaterf("ovs-vswitchd has not opened port %s within %v; is it running?", name, timeout)
		}
	}
}
