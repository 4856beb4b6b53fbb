package container

import (
	"fmt"
	"sync"

	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/pubsub"
)

// BridgeRecords names the topic, in the plugin's own state, of the containers on other programs' bridges or with a VF.
const BridgeRecords = "bridge-attachments"

// vfRecord is the part of a record in [BridgeRecords] that devicemgr needs.
type vfRecord struct {
	Origin
	VF struct {
		PCI string `json:"pci"`
		// VLAN is set if the plugin has given the VF a VLAN through its PF.
		VLAN *struct{} `json:"vlan"`
	} `json:"vf"`
	Detached bool `json:"detached"`
}

// Functions follows which VFs containers hold. Any goroutine may use it.
//
// The plugin stores its record before it reads the apps' claims, and devicemgr reads the records
// after the claims. So if a container and an app want the same VF, at least one of the two programs sees the conflict.
type Functions struct {
	mutex   sync.Mutex
	store   *pubsub.Subscriber
	records *pubsub.Table[vfRecord]
}

// FollowFunctions follows the plugin's records. The store need not exist.
func FollowFunctions(dirs store.Dirs) *Functions {
	s := pubsub.NewSubscriber(dirs.State(store.CNI))
	return &Functions{store: s, records: pubsub.Topic[vfRecord](BridgeRecords).Table(s)}
}

// Held returns, by PCI address, the ID of each container that has a VF and still exists. A container that has ended
// keeps a VF that still has the container's VLAN, so that the next holder does not land in that VLAN.
// With an error, it also returns the last result that it could read.
func (f *Functions) Held() (map[string]string, error) {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	var err error
	if failure := f.store.Update().Err(); failure != nil {
		err = fmt.Errorf("cannot read which VFs containers hold: %w", failure)
	}
	held := map[string]string{}
	for _, h := range f.records.Items() {
		hasVLAN := h.VF.VLAN != nil && !h.Namespace.Rebooted()
		if h.VF.PCI != "" && !h.Detached && (hasVLAN || !h.Namespace.GoneFrom(h.Netns)) {
			held[h.VF.PCI] = h.Container
		}
	}
	return held, err
}
