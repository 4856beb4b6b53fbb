package bridge

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"github.com/holdfast-edge/holdfast/internal/cni/ipamplugin"
	"github.com/holdfast-edge/holdfast/internal/store/container"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/internal/sys/ovsdb"
	"github.com/holdfast-edge/holdfast/pubsub"
)

// recordTopic holds the records, keyed by nonce: the random ID that each ADD gives its attachment.
const recordTopic pubsub.Topic[record] = container.BridgeRecords

const (
	owner       = "holdfast"
	aliasPrefix = "holdfast container "
)

// record has everything needed to undo an attachment. It is stored before any part of the attachment exists, and a copy goes
// in the OVS port's external_ids.
type record struct {
	container.Origin
	Database ovsdb.Client `json:"database,omitempty"`
	// Link is the node's end of the veth pair, or the representor. Database and Link are empty for a VF in legacy mode.
	Link string            `json:"link"`
	VF   vfRecord          `json:"vf,omitzero"`
	IPAM ipamplugin.Plugin `json:"ipam,omitzero"`
	// Detached is true once the container has lost its interface, while the port or the address remains.
	Detached bool `json:"detached,omitempty"`
	// Failed is the time since boot at which IPAM last failed to release the address.
	Failed time.Duration `json:"failed,omitempty"`
}

func (r record) isLegacy() bool { return r.VF.PCI != "" && r.Link == "" }

// externalIDs returns the tags of the attachment's OVS port. contIface, contNetns and contPodUid are for tools made for ovs-cni.
func (r record) externalIDs(pod string) ovsdb.Map {
	// Leave out the plugin's path, so that write access to OVSDB is not enough to choose which program is run.
	r.Database, r.IPAM.Path = "", ""
	whole, _ := json.Marshal(r)
	return ovsdb.Map{
		"owner": owner, "container": r.Container, "network": r.Network, "boot": r.Boot, "nonce": r.Nonce,
		"contIface": r.Interface, "contNetns": r.Netns, "contPodUid": pod, "record": string(whole),
	}
}

func recordOfPort(p ovsdb.Port, database ovsdb.Client) (r record) {
	_ = json.Unmarshal([]byte(p.IDs["record"]), &r)
	r.Container, r.Interface, r.Network, r.Netns = p.IDs["container"], p.IDs["contIface"], p.IDs["network"], p.IDs["contNetns"]
	r.Boot, r.Nonce, r.Link, r.Database, r.IPAM.Path = p.IDs["boot"], nonceOf(p), p.Name, database, ""
	return r
}

func nonceOf(p ovsdb.Port) string { return cmp.Or(p.IDs["nonce"], p.UUID[1]) }

// alias returns the link alias that tags a veth or a VF's interface. It leaves out a network name that is too long to fit.
func (r record) alias() string {
	const longest = 255
	start := fmt.Sprint(aliasPrefix, r.Nonce, " ", r.Boot, " ", r.Container, " ", r.Interface, " ")
	if len(start+r.Network) > longest {
		return start
	}
	return start + r.Network
}

func recordOfLink(l *kernel.Link) (r record, ok bool) {
	rest, ok := strings.CutPrefix(l.Alias, aliasPrefix)
	fields := strings.SplitN(rest, " ", 5)
	if !ok || len(fields) != 5 {
		return r, false
	}
	r.Nonce, r.Boot, r.Container, r.Interface, r.Network, r.Link = fields[0], fields[1], fields[2], fields[3], fields[4], l.Name
	return r, true
}
