package container

import (
	"fmt"
	"time"

	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/pubsub"
)

// Allocations is in devicemgr's state, and is keyed by the VF's PCI address.
//
// devicemgr stores an allocation before it reads the CNI plugin's records, and the plugin stores its record before it reads
// the allocations. So if a pod and another container want the same VF, at least one of the two programs sees the conflict.
const Allocations pubsub.Topic[Allocation] = "pod-allocations"

// Allocation records that the kubelet has given a VF to a pod.
type Allocation struct {
	Resource string `json:"resource"`
	// Pod is NAMESPACE/NAME. It is empty until the kubelet has listed the pod, since the kubelet's request does not name the pod.
	Pod string `json:"pod,omitempty"`
	// Boot and Since are the boot ID, and the time since that boot, at which the allocation was made. After a reboot Since is
	// zero until the kubelet lists the pod.
	Boot  string        `json:"boot"`
	Since time.Duration `json:"since"`
	// Access is a digest of the device nodes and the token that the pod was given. It is empty if they are not known.
	Access string `json:"access,omitempty"`
}

// Holder names the pod, for a message.
func (a Allocation) Holder() string {
	if a.Pod == "" {
		return "a pod that the kubelet has not named"
	}
	return "pod " + a.Pod
}

// AllocationOf returns a VF's allocation, if a pod has the VF in this boot.
func AllocationOf(dirs store.Dirs, pci string) (a Allocation, held bool, err error) {
	state := pubsub.NewSubscriber(dirs.State(store.Devicemgr))
	table := Allocations.Table(state)
	if err := store.Unreadable(state.Update()); err != nil {
		return a, false, fmt.Errorf("cannot read which VFs pods hold: %w", err)
	}
	a, held = table.Items()[pci]
	return a, held && a.Boot == dirs.Boot(), nil
}
