package ovs

import (
	"context"

	"github.com/holdfast-edge/holdfast/internal/model/reserved"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/internal/sys/ovsdb"
	"github.com/holdfast-edge/holdfast/pkg/reconcile"
)

const bridgeKind = "OVS bridge"

var bridgeNeed = kernel.Need(bridgeKind, reserved.OVSBridge, "they are on that")

// bridge is the one OVS bridge that carries all networks.
type bridge struct {
	row       ovsdb.UUID
	userspace bool
	// tampered is true unless the bridge has fail_mode=secure and accepts all versions of OpenFlow.
	tampered bool
}

func (bridge) Name() string            { return reserved.OVSBridge }
func (bridge) Owner() string           { return reserved.OVSBridge }
func (bridge) Needs() []reconcile.Need { return nil }

func (db database) hasOurBridge() bool { return db.bridge != nil && db.bridge.IDs[ownerKey] != "" }

type bridgeDriver struct{ *Switch }

// Observe leaves out an unwanted bridge that has other programs' ports, so that it is not deleted.
func (d bridgeDriver) Observe() (map[string]bridge, error) {
	db, err := d.observe()
	if !db.hasOurBridge() || !d.wanted && db.foreignPorts > 0 {
		return nil, err
	}
	return map[string]bridge{reserved.OVSBridge: {
		row: db.bridge.UUID, userspace: db.bridge.Datapath == "netdev", tampered: db.bridge.FailMode.Only() != "secure" || len(db.bridge.Protocols) > 0,
	}}, nil
}

func (bridgeDriver) Compare(have, want bridge) reconcile.Difference {
	return kernel.UpdateUnless(have.userspace == want.userspace && !have.tampered)
}

func (d bridgeDriver) Apply(ctx context.Context, change reconcile.Change[bridge]) error {
	// Changing the bridge may wipe the flows before the flow monitor reports the loss.
	defer d.flowMonitor.version.Add(1)
	inRoot := func(verb string, row ovsdb.UUID) ovsdb.Operation {
		return ovsdb.Mutate("Open_vSwitch", ovsdb.AllRows, ovsdb.NewClause("bridges", verb, row))
	}
	if change.Want == nil {
		return d.change(ctx, inRoot("delete", change.Have.row))
	}
	var operations []ovsdb.Operation
	if change.Have == nil {
		operations = append(ovsdb.InsertPort("port", ovsdb.Port{}, ovsdb.Interface{Name: reserved.OVSBridge, Type: "internal"}),
			ovsdb.Insert("Bridge", "bridge", ovsdb.Bridge{Name: reserved.OVSBridge, Ports: ovsdb.Set[ovsdb.UUID]{ovsdb.Named("port")}}),
			inRoot("insert", ovsdb.Named("bridge")))
	}
	datapath := map[bool]string{true: "netdev", false: "system"}[change.Want.userspace]
	return d.change(ctx, append(operations,
		ovsdb.Update("Bridge", ourBridge, map[string]ovsdb.Set[string]{"fail_mode": {"secure"}, "protocols": {}, "datapath_type": {datapath}}),
		// By itself the bridge would take the MAC of one of its ports.
		ovsdb.SetKey("Bridge", ourBridge, "other_config", "hwaddr", "06:68:00:00:00:00"),
		ovsdb.SetKey("Bridge", ourBridge, "external_ids", ownerKey, "bridge"))...)
}
