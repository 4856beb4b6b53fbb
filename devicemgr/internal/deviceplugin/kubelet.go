package deviceplugin

import (
	"context"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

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
	lost      lostAllocations
	// checkpointed has the allocations that waited for a new checkpoint at the last poll.
	checkpointed map[string]container.Allocation
	nextResend   time.Time
	resendDelay  time.Duration
}

// NewKubelet returns a Kubelet for the kubelet's directory of device plugins. It does nothing until it has a resource to serve.
func NewKubelet(dir string, pool *Pool) *Kubelet {
	return &Kubelet{dir: dir, pool: pool, woken: wakeup.New(), endpoints: map[string]*endpoint{}, lost: lostAllocations{}}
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
	waits := k.followPods(ctx)
	problems := append(k.register(ctx, resources), waits...)
	k.pool.recheckOpen()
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
// It returns what keeps VFs from being released.
func (k *Kubelet) followPods(ctx context.Context) (problems []string) {
	asked, list, path := store.SinceBoot(), &kubeletapi.PodList{}, filepath.Join(k.dir, checkpointFile)
	if err := call(ctx, filepath.Join(k.dir, podResourcesSocket), kubeletapi.ListPods, &kubeletapi.Empty{}, list); err != nil {
		k.pool.noteNoAnswer()
		k.lost.restart(asked)
		// A kubelet that is starting may replace an unreadable checkpoint before its first answer.
		if _, err := readCheckpoint(path); err != nil {
			k.lost.add(k.pool.Held(), asked)
		}
		return []string{fmt.Sprintf("cannot ask the kubelet which pods have VFs, so no pod's VF is released: %v", err)}
	}
	ended, checkpointed := k.pool.notePods(podsByDevice(list), asked), map[string]container.Allocation{}
	if len(ended) > 0 {
		devices, err := readCheckpoint(path)
		if err != nil {
			held := k.pool.Held()
			maps.DeleteFunc(held, func(pci string, a container.Allocation) bool { return ended[pci] != a })
			k.lost.add(held, asked)
			k.refreshCheckpoint(ended)
			return []string{fmt.Sprintf("no pod's VF is released until the kubelet writes a checkpoint that can be read: %v", err)}
		}
		for pci, a := range ended {
			if devices[deviceKey{a.Resource, pci}] {
				checkpointed[pci] = a
				delete(ended, pci)
			}
		}
	}
	problems = k.lost.keep(ended, list, asked)
	k.pool.release(ended)
	k.refreshCheckpoint(checkpointed)
	return problems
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
