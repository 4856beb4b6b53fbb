package deviceplugin

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/holdfast-edge/holdfast/internal/limit/bounded"
	"github.com/holdfast-edge/holdfast/internal/proto/kubeletapi"
	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/internal/store/container"
	"github.com/holdfast-edge/holdfast/internal/wakeup"
)

// These paths are relative to the kubelet's directory for device plugins.
const (
	kubeletSocket      = "kubelet.sock"
	podResourcesSocket = "../pod-resources/kubelet.sock"
	checkpointFile     = "kubelet_internal_checkpoint"
)

const (
	pollInterval, callTimeout = time.Second, 10 * time.Second
	// settleDelay is the wait between one of the kubelet's calls and the next poll, in which the kubelet acts on the answer.
	settleDelay = 50 * time.Millisecond
	// longestResend is the longest wait between two requests that the kubelet rewrite its checkpoint.
	longestResend = time.Minute
)

// Kubelet keeps a pool's resources registered with the kubelet, and ends the allocations of pods that are gone. It polls on
// a goroutine of its own, so a kubelet that hangs delays no card.
type Kubelet struct {
	dir   string
	pool  *Pool
	woken wakeup.Signal
	stop  func()

	mutex     sync.Mutex
	resources []string
	problems  []string

	// Only the polling goroutine uses the fields below.
	endpoints map[string]*endpoint
	// checkpointed has the allocations that only the checkpoint confirmed at the last poll.
	checkpointed map[string]container.Allocation
	nextResend   time.Time
	resendDelay  time.Duration
}

// NewKubelet returns a Kubelet for the kubelet's directory of device plugins. It does nothing until it has a resource to serve.
func NewKubelet(dir string, pool *Pool) *Kubelet {
	return &Kubelet{dir: dir, pool: pool, woken: wakeup.New(), endpoints: map[string]*endpoint{}}
}

// Serve sets the resources to register, and returns what went wrong at the last poll. Without resources, it closes all sockets
// and ends the goroutine. Only one goroutine may call Serve.
func (k *Kubelet) Serve(resources []string) (problems []string) {
	if len(resources) == 0 && k.stop != nil {
		k.stop()
		k.stop, k.problems = nil, nil
	}
	k.mutex.Lock()
	defer k.mutex.Unlock()
	if len(resources) > 0 && k.stop == nil {
		ctx, cancel := context.WithCancel(context.Background())
		var polling sync.WaitGroup
		polling.Go(func() { k.run(ctx) })
		k.stop = func() { cancel(); polling.Wait() }
	}
	k.resources = resources
	return k.problems
}

func (k *Kubelet) run(ctx context.Context) {
	defer k.register(ctx, nil)
	for {
		k.poll(ctx)
		select {
		case <-ctx.Done():
			return
		case <-k.woken:
			time.Sleep(settleDelay)
		case <-time.After(pollInterval):
		}
	}
}

func (k *Kubelet) poll(ctx context.Context) {
	k.mutex.Lock()
	resources := k.resources
	k.mutex.Unlock()
	// The pods come first, so that the pool knows their VFs before the kubelet can ask for more.
	podsErr := k.followPods(ctx)
	problems := k.register(ctx, resources)
	if podsErr != nil {
		problems = append(problems, fmt.Sprintf("cannot ask the kubelet which pods have VFs, so no pod's VF is released: %v", podsErr))
	}
	k.mutex.Lock()
	defer k.mutex.Unlock()
	if !slices.Equal(problems, k.problems) {
		k.problems = problems
		k.pool.node.Wake()
	}
}

// register keeps an endpoint for each of the resources, and closes the other endpoints.
func (k *Kubelet) register(ctx context.Context, resources []string) (problems []string) {
	for resource, e := range k.endpoints {
		if !slices.Contains(resources, resource) {
			e.close()
			delete(k.endpoints, resource)
		}
	}
	for _, resource := range resources {
		if k.endpoints[resource] == nil {
			k.endpoints[resource] = &endpoint{resource: resource, dir: k.dir, pool: k.pool, wake: k.woken.Notify}
		}
		if err := k.endpoints[resource].ensureRegistered(ctx); err != nil {
			problems = append(problems, fmt.Sprintf("cannot offer %s to the kubelet: %v", resource, err))
		}
	}
	return problems
}

func call(ctx context.Context, socket, method string, request, response proto.Message) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	return kubeletapi.Call(ctx, socket, method, request, response)
}

// followPods names the pods that hold VFs, and releases the VFs of pods that are gone.
//
// The kubelet's list of pods does not prove that a pod is gone. It lacks the devices of init containers, and after a restart of
// the kubelet it is empty until the API server has answered. So the kubelet's checkpoint must have dropped the VF too.
func (k *Kubelet) followPods(ctx context.Context) error {
	asked, list := store.SinceBoot(), &kubeletapi.PodList{}
	if err := call(ctx, filepath.Join(k.dir, podResourcesSocket), kubeletapi.ListPods, &kubeletapi.Empty{}, list); err != nil {
		k.pool.noteNoAnswer()
		return err
	}
	ended := k.pool.notePods(podsByDevice(list), asked)
	checkpointed := map[string]container.Allocation{}
	if len(ended) > 0 {
		devices, err := readCheckpoint(filepath.Join(k.dir, checkpointFile))
		if err != nil {
			return err
		}
		for pci, a := range ended {
			if devices[deviceKey{a.Resource, pci}] {
				checkpointed[pci] = a
				delete(ended, pci)
			}
		}
		k.pool.release(ended)
	}
	k.refreshCheckpoint(checkpointed)
	return nil
}

// refreshCheckpoint has the kubelet rewrite its checkpoint, as it does whenever it gets a list of devices. Each rewrite is a
// synced write to the disk, so the requests come ever more rarely while the same allocations remain.
func (k *Kubelet) refreshCheckpoint(checkpointed map[string]container.Allocation) {
	if !maps.Equal(checkpointed, k.checkpointed) {
		k.checkpointed, k.nextResend, k.resendDelay = checkpointed, time.Time{}, pollInterval
	}
	if len(checkpointed) > 0 && time.Now().After(k.nextResend) {
		k.pool.resend()
		k.nextResend, k.resendDelay = time.Now().Add(k.resendDelay), min(2*k.resendDelay, longestResend)
	}
}

func podsByDevice(list *kubeletapi.PodList) map[deviceKey]string {
	pods := map[deviceKey]string{}
	for _, pod := range list.GetPods() {
		for _, c := range pod.GetContainers() {
			for _, devices := range c.GetDevices() {
				for _, id := range devices.GetIds() {
					pods[deviceKey{devices.GetResource(), id}] = pod.GetNamespace() + "/" + pod.GetName()
				}
			}
		}
	}
	return pods
}

// readCheckpoint returns the devices that the kubelet has recorded as allocated. The file's format is no API of the kubelet,
// so a file in another format counts as empty, and the list of pods then decides alone.
func readCheckpoint(path string) (map[deviceKey]bool, error) {
	data, err := bounded.ReadFile(path, 16*bounded.MiB)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var checkpoint struct {
		Data struct {
			PodDeviceEntries []struct {
				ResourceName string
				// DeviceIDs is keyed by NUMA node.
				DeviceIDs map[string][]string
			}
		}
	}
	_ = json.Unmarshal(data, &checkpoint)
	devices := map[deviceKey]bool{}
	for _, entry := range checkpoint.Data.PodDeviceEntries {
		for _, ids := range entry.DeviceIDs {
			for _, id := range ids {
				devices[deviceKey{entry.ResourceName, id}] = true
			}
		}
	}
	return devices, nil
}
