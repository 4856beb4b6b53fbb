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
	dir     string
	// justBooted is true until the records have been read in this boot.
	justBooted bool
}

// FollowFunctions follows the plugin's records. The store need not exist. With justBooted, records that are damaged from the
// start count as empty: no container survives a reboot, and the plugin's next record would have replaced the damage.
func FollowFunctions(dirs store.Dirs, justBooted bool) *Functions {
	s := pubsub.NewSubscriber(dirs.State(store.CNI))
	return &Functions{store: s, records: pubsub.Topic[vfRecord](BridgeRecords).Table(s), dir: dirs.State(store.CNI).Dir, justBooted: justBooted}
}

// Held returns, by PCI address, the ID of each container that has a VF and still exists. A container that has ended
// keeps a VF that still has the container's VLAN, so that the next holder does not land in that VLAN.
// With an error, it also returns the last result that it could read.
func (f *Functions) Held() (map[string]string, error) {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	var err error
	switch state := f.store.Update(); {
	case state.Availability != pubsub.Unreadable:
		f.justBooted = false
	case state.Err() != nil:
		err = fmt.Errorf("cannot read which VFs containers hold: %w", state.Err())
	case !f.justBooted:
		err = fmt.Errorf("cannot read which VFs containers hold: %w; reboot, or end those containers, remove %s and restart devicemgr", store.Unreadable(state), f.dir)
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
