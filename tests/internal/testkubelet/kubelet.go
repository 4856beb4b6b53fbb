// Package testkubelet stands in for the kubelet's device manager and pod resources API. It speaks through the real gRPC and
// k8s.io/kubelet libraries. Like the kubelet, it rewrites its checkpoint only when it allocates devices or gets a list of them.
package testkubelet

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	deviceplugin "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"
	podresources "k8s.io/kubelet/pkg/apis/podresources/v1"
)

// Kubelet keeps its pods while it is stopped. Any goroutine may use it.
type Kubelet struct {
	deviceplugin.UnimplementedRegistrationServer
	podresources.UnimplementedPodResourcesListerServer
	dir string

	mutex   sync.Mutex
	server  *grpc.Server
	plugins map[string]*plugin
	// pods is keyed by NAMESPACE/NAME.
	pods map[string]*podresources.ContainerDevices
	// cutOff is true while the kubelet has not heard from the API server, and so lists no pods.
	cutOff bool
}

type plugin struct {
	conn    *grpc.ClientConn
	devices []*deviceplugin.Device
}

// New returns a stopped kubelet with this directory for device plugins.
func New(dir string) *Kubelet {
	return &Kubelet{dir: dir, plugins: map[string]*plugin{}, pods: map[string]*podresources.ContainerDevices{}}
}

// Start removes all plugins' sockets, and listens. With cutOff, the kubelet lists no pods.
func (k *Kubelet) Start(cutOff bool) error {
	k.Stop()
	k.mutex.Lock()
	defer k.mutex.Unlock()
	k.server, k.cutOff = grpc.NewServer(), cutOff
	deviceplugin.RegisterRegistrationServer(k.server, k)
	podresources.RegisterPodResourcesListerServer(k.server, k)
	for _, dir := range []string{filepath.Join(k.dir, "../pod-resources"), k.dir} {
		err := os.MkdirAll(dir, 0o750)
		sockets, _ := filepath.Glob(filepath.Join(dir, "*.sock"))
		for _, socket := range sockets {
			_ = os.Remove(socket)
		}
		listener, listenErr := net.Listen("unix", filepath.Join(dir, "kubelet.sock"))
		if err = errors.Join(err, listenErr); err != nil {
			return err
		}
		go k.server.Serve(listener) //nolint:errcheck // It fails only when the server has been stopped.
	}
	return nil
}

// Stop closes all connections.
func (k *Kubelet) Stop() {
	k.mutex.Lock()
	server := k.server
	k.server = nil
	for _, p := range k.plugins {
		_ = p.conn.Close()
	}
	clear(k.plugins)
	k.mutex.Unlock()
	if server != nil {
		server.Stop()
	}
}

// Register connects to a plugin, and follows its devices.
func (k *Kubelet) Register(ctx context.Context, request *deviceplugin.RegisterRequest) (*deviceplugin.Empty, error) {
	if request.GetVersion() != deviceplugin.Version {
		return nil, fmt.Errorf("version %q is not supported", request.GetVersion())
	}
	conn, err := grpc.NewClient("unix:"+filepath.Join(k.dir, request.GetEndpoint()), grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		return nil, err
	}
	client := deviceplugin.NewDevicePluginClient(conn)
	if _, err := client.GetDevicePluginOptions(ctx, &deviceplugin.Empty{}); err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	p := &plugin{conn: conn}
	k.mutex.Lock()
	defer k.mutex.Unlock()
	k.plugins[request.GetResourceName()] = p
	go k.watch(p)
	return &deviceplugin.Empty{}, nil
}

func (k *Kubelet) watch(p *plugin) {
	defer func() { _ = p.conn.Close() }()
	stream, err := deviceplugin.NewDevicePluginClient(p.conn).ListAndWatch(context.Background(), &deviceplugin.Empty{})
	for err == nil {
		var list *deviceplugin.ListAndWatchResponse
		list, err = stream.Recv()
		k.mutex.Lock()
		if p.devices = list.GetDevices(); err == nil {
			err = k.writeCheckpoint()
		}
		k.mutex.Unlock()
	}
}

func (k *Kubelet) writeCheckpoint() error {
	type entry struct {
		PodUID, ResourceName string
		DeviceIDs            map[int64][]string
	}
	var checkpoint struct {
		Data struct{ PodDeviceEntries []entry }
	}
	for pod, devices := range k.pods {
		checkpoint.Data.PodDeviceEntries = append(checkpoint.Data.PodDeviceEntries, entry{pod, devices.GetResourceName(), map[int64][]string{-1: devices.GetDeviceIds()}})
	}
	data, err := json.Marshal(checkpoint)
	path := filepath.Join(k.dir, "kubelet_internal_checkpoint")
	return errors.Join(err, os.WriteFile(path+".new", data, 0o600), os.Rename(path+".new", path))
}

// List lists the pods and their devices.
func (k *Kubelet) List(context.Context, *podresources.ListPodResourcesRequest) (*podresources.ListPodResourcesResponse, error) {
	k.mutex.Lock()
	defer k.mutex.Unlock()
	list := &podresources.ListPodResourcesResponse{}
	for pod, devices := range k.pods {
		if namespace, name, _ := strings.Cut(pod, "/"); !k.cutOff {
			containers := []*podresources.ContainerResources{{Name: "main", Devices: []*podresources.ContainerDevices{devices}}}
			list.PodResources = append(list.PodResources, &podresources.PodResources{Name: name, Namespace: namespace, Containers: containers})
		}
	}
	return list, nil
}

// Devices returns a line with the resource, ID, health and NUMA nodes of each device.
func (k *Kubelet) Devices() (text string) {
	k.mutex.Lock()
	defer k.mutex.Unlock()
	for _, resource := range slices.Sorted(maps.Keys(k.plugins)) {
		for _, d := range k.plugins[resource].devices {
			text += resource + " " + d.GetID() + " " + d.GetHealth()
			for _, node := range d.GetTopology().GetNodes() {
				text += fmt.Sprint(" numa=", node.GetID())
			}
			text += "\n"
		}
	}
	return text
}

// Admit asks a plugin for devices for a pod, whether the plugin has offered them or not. It returns a line for each variable and device node.
func (k *Kubelet) Admit(ctx context.Context, pod, resource string, ids []string) (text string, err error) {
	k.mutex.Lock()
	defer k.mutex.Unlock()
	if k.plugins[resource] == nil {
		return "", fmt.Errorf("%s is not registered", resource)
	}
	request := &deviceplugin.AllocateRequest{ContainerRequests: []*deviceplugin.ContainerAllocateRequest{{DevicesIds: ids}}}
	response, err := deviceplugin.NewDevicePluginClient(k.plugins[resource].conn).Allocate(ctx, request)
	if err != nil {
		return "", err
	}
	for _, container := range response.GetContainerResponses() {
		for name, value := range container.GetEnvs() {
			text += name + "=" + value + "\n"
		}
		for _, node := range container.GetDevices() {
			text += fmt.Sprintln(node.GetHostPath(), node.GetContainerPath(), node.GetPermissions())
		}
	}
	k.pods[pod] = &podresources.ContainerDevices{ResourceName: resource, DeviceIds: ids}
	return text, k.writeCheckpoint()
}

// Delete ends a pod, and tells no plugin.
func (k *Kubelet) Delete(pod string) {
	k.mutex.Lock()
	defer k.mutex.Unlock()
	delete(k.pods, pod)
}
