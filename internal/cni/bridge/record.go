package bridge

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"github.com/holdfast-edge/holdfast/internal/container"
	"github.com/holdfast-edge/holdfast/internal/kernel"
	"github.com/holdfast-edge/holdfast/internal/layout"
	"github.com/holdfast-edge/holdfast/internal/ovsdb"
	"github.com/holdfast-edge/holdfast/pubsub"
)

// recordTopic is keyed by nonce.
const recordTopic pubsub.Topic[record] = container.BridgeRecords

const (
	owner      = "holdfast"
	aliasStart = "holdfast container "
)

// record is all that it takes to undo an attachment. It is stored before any of that exists, and
// again in the port's mark.
type record struct {
	container.Origin
	Database ovsdb.Client `json:"database,omitempty"`
	// Link is the node's end of the veth pair, or the representor.
	Link string   `json:"link"`
	VF   function `json:"vf,omitzero"`
	IPAM delegate `json:"ipam,omitzero"`
	// Detached is true once the container has lost its interface, while the port or the address remains.
	Detached bool `json:"detached,omitempty"`
	// Failed is when, since the boot, IPAM last failed to release the address.
	Failed time.Duration `json:"failed,omitempty"`
}

// mark is a port's external_ids. The keys that begin with "cont" are for tools that know ovs-cni's.
func (r record) mark(pod string) ovsdb.Map {
	// Whoever can write to OVSDB must not choose which program is run.
	r.Database, r.IPAM.Path = "", ""
	whole, _ := json.Marshal(r)
	return ovsdb.Map{
		"owner": owner, "container": r.Container, "network": r.Network, "boot": r.Boot, "nonce": r.Nonce,
		"contIface": r.Interface, "contNetns": r.Netns, "contPodUid": pod, "record": string(whole),
	}
}

func recordOfPort(p portRow, database ovsdb.Client) (r record) {
	_ = json.Unmarshal([]byte(p.IDs["record"]), &r)
	r.Container, r.Interface, r.Network, r.Netns = p.IDs["container"], p.IDs["contIface"], p.IDs["network"], p.IDs["contNetns"]
	r.Boot, r.Nonce, r.Link, r.Database, r.IPAM.Path = p.IDs["boot"], p.nonce(), p.Name, database, ""
	return r
}

func (p portRow) nonce() string { return cmp.Or(p.IDs["nonce"], p.UUID[1]) }

// alias marks a veth or a VF's interface. It is empty in the place of a network whose name is too long.
func (r record) alias() string {
	const longest = 255
	start := fmt.Sprint(aliasStart, r.Nonce, " ", r.Boot, " ", r.Container, " ", r.Interface, " ")
	if len(start+r.Network) > longest {
		return start
	}
	return start + r.Network
}

func recordOfLink(l *kernel.Link) (r record, ok bool) {
	rest, ok := strings.CutPrefix(l.Alias, aliasStart)
	fields := strings.SplitN(rest, " ", 5)
	if !ok || len(fields) != 5 {
		return r, false
	}
	r.Nonce, r.Boot, r.Container, r.Interface, r.Network, r.Link = fields[0], fields[1], fields[2], fields[3], fields[4], l.Name
	return r, true
}

// edit holds the store for one commit.
func edit(ctx context.Context, dirs layout.Dirs, fill func(b *pubsub.Batch, stored map[string]record) error) error {
	editor := layout.Editor{Store: dirs.State(layout.CNI), Failure: "cannot store the record"}
	return editor.Edit(ctx, func(p *pubsub.Publisher, b *pubsub.Batch) error {
		stored, _ := recordTopic.Published(p)
		return fill(b, stored)
	})
}
