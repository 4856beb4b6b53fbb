// Package ovs carries networks on one bridge of a running Open vSwitch: layer 2, VLANs, tunnels and
// ACLs. The links that it switches, and a local network's gateway, are package intent's.
//
// Ports are owned by the names of their links, and the bridge and its flows by [reserved.OVSBridge].
package ovs

import (
	"context"
	"fmt"
	"sync/atomic"

	"github.com/holdfast-edge/holdfast/internal/model/reserved"
	"github.com/holdfast-edge/holdfast/internal/model/site"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/internal/sys/ovsdb"
	"github.com/holdfast-edge/holdfast/pkg/reconcile"
)

// Switch is the way to an Open vSwitch, which need not exist.
type Switch struct {
	tools
	host                     *kernel.Host
	ofDatabase, ofFlows      *monitor
	changes, addressesLearnt atomic.Uint64
	echo                     echo
	// learning is that of the latest pipeline, for the monitor.
	learning atomic.Pointer[map[uint64]bool]

	bridges *reconcile.Kind[bridge]
	flows   *reconcile.Kind[flows]
	ports   *reconcile.Kind[port]

	// wanted is true while a network asks for OVS, and clean once it is known to have nothing of ours.
	wanted, clean bool
	// blind is why the last look failed. An intent that was made then must not meet an OVS that is back.
	blind error
	// dropFlows is true until that has been done.
	dropFlows bool
	pipeline  *Pipeline
	db        kernel.Cache[database]
	patience  patience
	sightings kernel.Cache[map[int][]sighting]
	drops     kernel.Cache[map[int]Drops]
	muted     kernel.Cache[map[int]bool]
	// mutings rises whenever other ports may be muted than before.
	mutings atomic.Uint64
}

// Open registers the drivers for the instance that has its sockets in dir. With dropFlows, the first
// look at it removes all our flows.
func Open(r *reconcile.Reconciler, host *kernel.Host, dir string, dropFlows bool, wake func()) *Switch {
	s := &Switch{tools: tools{dir}, host: host, dropFlows: dropFlows, pipeline: new(Pipeline)}
	s.ofDatabase = &monitor{daemon: "ovsdb-server", socket: s.database(), listen: s.followDatabase, wake: wake}
	s.ofFlows = &monitor{daemon: "ovs-vswitchd", socket: s.openFlow(), listen: s.followFlows, wake: wake}
	s.echo.doubt = func() { s.ofFlows.version.Add(1); wake() }
	s.bridges = reconcile.Register[bridge](r, bridgeKind, bridgeDriver{s})
	s.flows = reconcile.Register[flows](r, flowsKind, &flowsDriver{Switch: s})
	s.ports = reconcile.Register[port](r, portKind, portDriver{s})
	return s
}

// Close leaves OVS as it is.
func (s *Switch) Close() {
	s.ofDatabase.run(false)
	s.ofFlows.run(false)
}

// State is what a site's links depend on.
type State struct {
	// Known is true if OVS's database has been read, which says whether the datapath is in Userspace.
	Known, Userspace bool
}

// Look comes before each pass. OVS is left alone once no network wants it, and it has nothing of ours.
func (s *Switch) Look(wanted bool) State {
	s.wanted, s.clean = wanted, s.clean && !wanted
	s.ofDatabase.run(!s.clean)
	db, err := s.read()
	s.blind, s.clean = err, s.clean || !wanted && err == nil && db.bridge == nil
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
		err = s.ofFlows.err()
	}
	if err == nil {
		return ""
	}
	return err.Error()
}

// Sure reports whether the last pass could see all that OVS has of ours.
func (s *Switch) Sure() bool { return s.blind == nil }

func (s *Switch) read() (database, error) {
	if s.clean {
		return database{}, nil
	}
	if err := s.ofDatabase.err(); err != nil {
		return database{}, err
	}
	db, err := s.db.Get(s.ofDatabase.version.Load()+s.changes.Load(), func() (db database, err error) {
		err = s.patience.read(0, func(ctx context.Context) (err error) {
			db, err = s.readDatabase(ctx)
			return err
		})
		return db, err
	})
	if err != nil {
		s.ofDatabase.distrust()
	} else {
		s.ofFlows.run(db.hasOurBridge())
	}
	return db, err
}

// observe hides an OVS that is down from a node that has no use for it.
func (s *Switch) observe() (database, error) {
	db, err := database{}, s.blind
	if err == nil {
		db, err = s.read()
	}
	if !s.wanted {
		err = nil
	}
	return db, err
}

// change waits for ovs-vswitchd to act, if that is up.
func (s *Switch) change(ctx context.Context, operations ...ovsdb.Operation) error {
	defer s.changes.Add(1)
	if s.ofFlows.err() != nil {
		return s.client().Transact(ctx, operations...)
	}
	return s.client().Reconfigure(ctx, operations...)
}

// Reaches returns what a frame that is sent through a link to all apps must wait for.
func Reaches(link, why string) []reconcile.Need {
	return []reconcile.Need{kernel.Need(flowsKind, flows{}.Name(), why), kernel.Need(portKind, link, why)}
}

// Intend adds what carries these networks to an intent. linkNeed is the need for one of their links.
func (s *Switch) Intend(intent *reconcile.Intent, networks []*site.Network, userspace bool, linkNeed func(name, why string) reconcile.Need) {
	defer func() { s.learning.Store(new(s.pipeline.learning)) }()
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
		switch near, _ := n.UplinkNames(); {
		case n.Tunnelled():
			s.ports.Want(intent, port{name: reserved.OVSTunnel, owner: reserved.OVSTunnel, number: tunnelPort, tunnel: true, needs: []reconcile.Need{flowsNeed}})
		case n.Routed() || n.Port != "":
			want(near, uplinkPort(n), n)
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
	s.pipeline.holdsUnderlay = unknown
	s.flows.Want(intent, flows{pipeline: s.pipeline})
}
