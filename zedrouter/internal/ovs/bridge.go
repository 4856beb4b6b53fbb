package ovs

import (
	"context"
	"fmt"

	"github.com/holdfast-edge/holdfast/internal/model/reserved"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/pkg/reconcile"
)

const bridgeKind = "OVS bridge"

var bridgeNeed = kernel.Need(bridgeKind, reserved.OVSBridge, "they are on that")

// bridge is the one for all networks.
type bridge struct {
	userspace bool
	// tampered is true unless it fails closed, and speaks all versions of OpenFlow.
	tampered bool
}

func (bridge) Name() string            { return reserved.OVSBridge }
func (bridge) Owner() string           { return reserved.OVSBridge }
func (bridge) Needs() []reconcile.Need { return nil }

func (b *bridgeRow) ours() bool { return b != nil && b.IDs[ownerKey] != "" }

type bridgeDriver struct{ *Switch }

// Observe leaves out a bridge that only other programs' ports are keeping.
func (d bridgeDriver) Observe() (map[string]bridge, error) {
	db, err := d.observe()
	if !db.bridge.ours() || !d.wanted && db.foreignPorts > 0 {
		return nil, err
	}
	return map[string]bridge{reserved.OVSBridge: {
		userspace: db.bridge.Datapath == "netdev", tampered: db.bridge.FailMode.Only() != "secure" || len(db.bridge.Protocols) > 0,
	}}, nil
}

func (bridgeDriver) Compare(have, want bridge) reconcile.Difference {
	return kernel.UpdateUnless(have == want)
}

func (d bridgeDriver) Apply(ctx context.Context, change reconcile.Change[bridge]) error {
	// The flows may go, before the monitor can tell.
	defer d.ofFlows.version.Add(1)
	if change.Want == nil {
		return d.change(ctx, "--if-exists", "del-br", reserved.OVSBridge)
	}
	var commands []string
	if change.Have == nil {
		commands = []string{"add-br", reserved.OVSBridge}
	}
	datapath := map[bool]string{true: "netdev", false: "system"}[change.Want.userspace]
	// By itself the bridge would take the MAC of one of its ports.
	return d.change(ctx, append(commands, "--", "set", "Bridge", reserved.OVSBridge, "fail_mode=secure", "protocols=[]", "datapath_type="+datapath,
		`other_config:hwaddr="06:68:00:00:00:00"`, fmt.Sprintf("external_ids:%s=bridge", ownerKey))...)
}
