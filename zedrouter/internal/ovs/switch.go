// Package ovs carries networks on one bridge of a running Open vSwitch: layer 2, VLANs, tunnels and ACLs.
// The links that it switches, and a local network's gateway, come from package intent.
//
// Each change of flows is one bundle, which leaves correct flows untouched. Other programs' bridges,
// ports and flows are never changed. While OVS is down, only the networks on it wait.
//
// In the reconciler's report, a port's owner is its link's name, and that of the bridge and its flows is [reserved.OVSBridge].
package ovs

import (
	"context"
	"fmt"
	"net/netip"
	"os"
	"sync/atomic"

	"github.com/holdfast-edge/holdfast/internal/model/reserved"
	"github.com/holdfast-edge/holdfast/internal/model/site"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/internal/sys/ovsdb"
	"github.com/holdfast-edge/holdfast/pkg/reconcile"
)

// Switch reconciles our part of one Open vSwitch, which need not be running or installed.
type Switch struct {
	tools
	host                     *kernel.Host
	dbMonitor, flowMonitor   *monitor
	changes, addressesLearnt atomic.Uint64
	ownEvents                ownEvents
	// learntCookies is the latest [Pipeline]'s learntCookies, for the monitor's goroutine to read.
	learntCookies atomic.Pointer[map[uint64]bool]

	bridges *reconcile.Kind[bridge]
	flows   *reconcile.Kind[flows]
	ports   *reconcile.Kind[port]

	// wanted is true while a network asks for OVS. unused is true once none does, and OVS is known to have nothing of ours.
	wanted, unused bool
	// lastReadErr is why the read of OVSDB before this pass failed. OVS is then left alone for the whole pass, as the intent was made
	// without knowing OVS's state.
	lastReadErr error
	// dropFlows is true from an [Open] that asks to remove our flows until they have been removed.
	dropFlows     bool
	pipeline      *Pipeline
	db            timedCache[database]
	seenAddresses kernel.Cache[map[int][]netip.Addr]
	dropCounters  kernel.Cache[map[int]Drops]
	disabled      kernel.Cache[map[int]bool]
	// portChanges rises whenever a port may have been disabled or enabled.
	portChanges atomic.Uint64
}

// Open registers the drivers for the OVS that has its sockets in dir. With dropFlows, the first observation removes all our
// flows.
func Open(r *reconcile.Reconciler, host *kernel.Host, dir string, dropFlows bool, wake func()) *Switch {
	s := &Switch{tools: tools{dir}, host: host, dropFlows: dropFlows, pipeline: new(Pipeline)}
	s.dbMonitor = &monitor{daemon: "ovsdb-server", socket: s.database(), listen: s.followDatabase, wake: wake}
	s.flowMonitor = &monitor{daemon: "ovs-vswitchd", socket: s.openFlow(), listen: s.followFlows, wake: wake}
	s.ownEvents.recheck = func() { s.flowMonitor.version.Add(1); wake() }
	s.bridges = reconcile.Register[bridge](r, bridgeKind, bridgeDriver{s})
	s.flows = reconcile.Register[flows](r, flowsKind, &flowsDriver{Switch: s})
	s.ports = reconcile.Register[port](r, portKind, portDriver{s})
	return s
}

// Close stops the monitors, and changes nothing in OVS.
func (s *Switch) Close() {
	s.dbMonitor.run(false)
	s.flowMonitor.run(false)
}

// State is what the intent must know about OVS.
type State struct {
	// Known is true if OVSDB has been read. Userspace is then true if the bridge must use the userspace datapath.
	Known, Userspace bool
}

// ReadState reads OVSDB, and must be called before each pass. It stops contacting OVS once no network wants OVS and
// nothing of ours is left there.
func (s *Switch) ReadState(wanted bool) State {
	s.wanted, s.unused = wanted, s.unused && !wanted
	// On a node without OVS, each pass checks for the socket, so that the monitor need not keep retrying.
	_, statErr := os.Stat(s.dbMonitor.socket)
	s.dbMonitor.run(wanted || !s.unused && statErr == nil)
	db, err := s.read()
	s.lastReadErr, s.unused = err, s.unused || !wanted && err == nil && db.bridge == nil
	return State{Known: err == nil, Userspace: db.userspace}
}

// Down says why OVS could not be used in the last pass, or is empty.
func (s *Switch) Down() string {
	db, err := s.observe()
	switch {
	case err != nil || db.bridge == nil:
	case !db.hasOurBridge():
		err = fmt.Errorf("another program has a bridge %s", reserved.OVSBridge)
	default:
		err = s.flowMonitor.err()
	}
	if err == nil {
		return ""
	}
	return err.Error()
}

// Observed reports whether the last pass could read OVSDB, and so could see all our objects in OVS.
func (s *Switch) Observed() bool { return s.lastReadErr == nil }

func (s *Switch) read() (database, error) {
	if s.unused {
		return database{}, nil
	}
	if err := s.dbMonitor.err(); err != nil {
		return database{}, err
	}
	db, err := s.db.get(s.dbMonitor.version.Load()+s.changes.Load(), 0, s.readDatabase)
	if err != nil {
		s.dbMonitor.reconnect()
	} else {
		s.flowMonitor.run(db.hasOurBridge())
	}
	return db, err
}

// observe returns the database. An OVS that is down is no error while no network wants it.
func (s *Switch) observe() (database, error) {
	db, err := database{}, s.lastReadErr
	if err == nil {
		db, err = s.read()
	}
	if !s.wanted {
		err = nil
	}
	return db, err
}

// list runs ovs-ofctl to read something. If that fails, ovs-vswitchd counts as down.
func (s *Switch) list(action string, args ...string) ([]byte, error) {
	ctx, cancel := context.WithTimeout(context.Background(), readTimeout)
	defer cancel()
	output, err := s.ofctl(ctx, nil, action, args...)
	if err != nil {
		s.flowMonitor.reconnect()
	}
	return output, err
}

// change commits a transaction, and waits for ovs-vswitchd to apply it if that daemon is up.
func (s *Switch) change(ctx context.Context, operations ...ovsdb.Operation) error {
	defer s.changes.Add(1)
	if s.flowMonitor.err() != nil {
		return s.client().Transact(ctx, operations...)
	}
	return s.client().Reconfigure(ctx, operations...)
}

// ForwardingNeeds returns what must exist before OVS forwards a link's frames.
func ForwardingNeeds(link, why string) []reconcile.Need {
	return []reconcile.Need{kernel.Need(flowsKind, flows{}.Name(), why), kernel.Need(portKind, link, why)}
}

// Intend adds the bridge, ports and flows of these networks to an intent. linkNeed returns the dependency on a link.
func (s *Switch) Intend(intent *reconcile.Intent, networks []*site.Network, userspace bool, linkNeed func(name, why string) reconcile.Need) {
	defer func() { s.learntCookies.Store(new(s.pipeline.learntCookies)) }()
	if len(networks) == 0 {
		s.pipeline = new(Pipeline)
		return
	}
	s.pipeline = s.pipeline.next()
	s.pipeline.base()
	s.bridges.Want(intent, bridge{userspace: userspace})
	want := func(name string, number int, n *site.Network) {
		s.ports.Want(intent, port{
			name: name, owner: name, number: number, vlan: n.Number, needs: []reconcile.Need{flowsNeed, linkNeed(name, "it switches that")},
		})
	}
	underlays, unknown := map[int]string{}, false
	for _, n := range networks {
		s.pipeline.network(n)
		for _, member := range n.Members {
			want(member.Allocation.Link(), appPort(member), n)
		}
		switch switchEnd, _ := n.UplinkNames(); {
		case n.Tunnelled():
			needs := []reconcile.Need{flowsNeed}
			s.ports.Want(intent, port{name: reserved.OVSTunnel, owner: reserved.OVSTunnel, number: tunnelPort, tunnel: true, needs: needs})
		case n.Routed() || n.Port != "":
			want(switchEnd, uplinkPort(n), n)
		}
		if via := n.Tunnel.Port; userspace && via != nil {
			number := underlayPort(via.Status.Link(), underlays)
			s.pipeline.underlay(number, n.Tunnel.Local, via.Status.MAC)
			needs := []reconcile.Need{flowsNeed, kernel.Need(portKind, reserved.OVSTunnel, "what ends in no tunnel would go back to the wire")}
			s.ports.Want(intent, port{name: via.Status.Link(), owner: reserved.OVSTunnel, number: number, needs: needs})
		}
		unknown = unknown || n.Tunnelled() && !site.Known(n.Ports)
	}
	if unknown {
		s.ports.Hold(intent, func(p port) bool { return isUnderlay(p.number) })
	}
	s.pipeline.keepsUnderlay = unknown
	s.flows.Want(intent, flows{pipeline: s.pipeline})
}
