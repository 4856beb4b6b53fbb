package deviceplugin

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/holdfast-edge/holdfast/internal/limit/bounded"
	"github.com/holdfast-edge/holdfast/internal/proto/kubeletapi"
	"github.com/holdfast-edge/holdfast/internal/store/container"
)

// This file reads the kubelet's checkpoint, and keeps the allocations that the kubelet may have lost with its checkpoint.

// readCheckpoint returns the devices that the kubelet has recorded as allocated. The file's format is no API of the kubelet, so
// a file that lacks a known field is an error. So is a missing file, which the kubelet writes whenever it gets a list of devices.
func readCheckpoint(path string) (map[deviceKey]bool, error) {
	data, err := bounded.ReadFile(path, 16*bounded.MiB)
	if err != nil {
		return nil, err
	}
	var checkpoint struct {
		// PodDeviceEntries is null if no pod has a device.
		Data struct{ PodDeviceEntries json.RawMessage }
	}
	var entries []struct {
		ResourceName string
		// DeviceIDs is keyed by NUMA node.
		DeviceIDs map[string][]string
	}
	unknown := fmt.Errorf("%s is damaged or in an unknown format", path)
	if json.Unmarshal(data, &checkpoint) != nil || json.Unmarshal(checkpoint.Data.PodDeviceEntries, &entries) != nil {
		return nil, unknown
	}
	devices := map[deviceKey]bool{}
	for _, entry := range entries {
		if entry.ResourceName == "" || entry.DeviceIDs == nil {
			return nil, unknown
		}
		for _, ids := range entry.DeviceIDs {
			for _, id := range ids {
				devices[deviceKey{entry.ResourceName, id}] = true
			}
		}
	}
	return devices, nil
}

// absenceDelay is how long the kubelet must leave a pod out of its list before a lost allocation ends. The kubelet needs that
// time to hear of the pod from its API server.
const absenceDelay = 5 * time.Minute

// lostAllocations has the allocations that were in force while the checkpoint could not be read, each with the time since the boot at
// which its pod may last have existed. A kubelet that starts without its checkpoint keeps the pods running, but writes a new checkpoint and
// lists the pods without their devices. Only a pod's name then shows that the pod exists.
type lostAllocations map[allocationKey]time.Duration

// allocationKey tells an allocation from earlier and later allocations of the same VF.
type allocationKey struct {
	pci   string
	since time.Duration
}

// add skips the allocations that the kubelet has not listed since a reboot, because no container survives a reboot.
func (l lostAllocations) add(allocations map[string]container.Allocation, now time.Duration) {
	for pci, a := range allocations {
		if a.Since != 0 {
			l[allocationKey{pci, a.Since}] = now
		}
	}
}

// restart begins the wait anew, because the kubelet has not answered.
func (l lostAllocations) restart(now time.Duration) {
	for key := range l {
		l[key] = now
	}
}

// keep removes the lost allocations from ended while their pods may exist, and says what each waits for. It drops the
// lost allocations that are not in ended, because the kubelet knows of them again.
func (l lostAllocations) keep(ended map[string]container.Allocation, list *kubeletapi.PodList, now time.Duration) (waits []string) {
	maps.DeleteFunc(l, func(key allocationKey, _ time.Duration) bool { return ended[key.pci].Since != key.since })
	for key := range l {
		a := ended[key.pci]
		if listedWithoutResource(list, a) {
			l[key] = now
		}
		if now-l[key] < absenceDelay {
			delete(ended, key.pci)
			waits = append(waits, fmt.Sprintf("the kubelet has lost its checkpoint, so %s keeps VF %s until the kubelet has not listed the pod for %.0f minutes",
				a.Holder(), key.pci, absenceDelay.Minutes()))
		}
	}
	slices.Sort(waits)
	return waits
}

// listedWithoutResource reports whether the list has an allocation's pod. A pod of that name with other VFs of the resource is a new pod.
func listedWithoutResource(list *kubeletapi.PodList, a container.Allocation) bool {
	for key, pod := range podsByDevice(list) {
		if pod == a.Pod && key.resource == a.Resource {
			return false
		}
	}
	for _, pod := range list.GetPods() {
		if pod.GetNamespace()+"/"+pod.GetName() == a.Pod {
			return true
		}
	}
	return false
}
