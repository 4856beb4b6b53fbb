package deviceplugin

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"time"

	"github.com/holdfast-edge/holdfast/devicemgr/internal/access"
	"github.com/holdfast-edge/holdfast/internal/proto/kubeletapi"
)

const (
	socketPrefix, socketSuffix = "holdfast-", ".sock"
	// watchDelay is how long the kubelet may take to watch a resource that has been registered.
	watchDelay = 3 * time.Second
)

// endpoint serves one resource to the kubelet, on a socket of its own.
type endpoint struct {
	resource, dir string
	pool          *Pool
	// wake is called when the kubelet has asked for VFs, or has stopped watching.
	wake func()
	// watchers counts the kubelet's open calls of ListAndWatch.
	watchers atomic.Int32

	stop       func()
	socket     os.FileInfo
	registered time.Time
}

// path has a hash of the resource's name, because a socket's path has room for only 107 bytes.
func (e *endpoint) path() string {
	return filepath.Join(e.dir, fmt.Sprintf("%s%s-%.6x%s", socketPrefix, e.pool.node.Tag, sha256.Sum256([]byte(e.resource)), socketSuffix))
}

// RemoveSockets removes the sockets that a killed devicemgr of this node has left in the kubelet's directory.
func (k *Kubelet) RemoveSockets() (err error) {
	entries, _ := os.ReadDir(k.dir)
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), socketPrefix+k.pool.node.Tag+"-") && entry.Type() == os.ModeSocket {
			err = errors.Join(err, os.Remove(filepath.Join(k.dir, entry.Name())))
		}
	}
	return err
}

// ensureRegistered listens and registers again if the kubelet does not watch the resource. A kubelet that starts removes all plugins' sockets.
func (e *endpoint) ensureRegistered(ctx context.Context) error {
	if present, err := os.Lstat(e.path()); err != nil || e.stop == nil || !os.SameFile(present, e.socket) {
		if err := e.listen(); err != nil {
			return err
		}
	} else if e.watchers.Load() > 0 || time.Since(e.registered) < watchDelay {
		return nil
	}
	request := &kubeletapi.RegisterRequest{Version: kubeletapi.Version, Endpoint: filepath.Base(e.path()), Resource: e.resource}
	err := call(ctx, filepath.Join(e.dir, kubeletSocket), kubeletapi.Register, request, &kubeletapi.Empty{})
	if err == nil {
		e.registered = time.Now()
	}
	return err
}

func (e *endpoint) listen() error {
	e.close()
	_ = os.Remove(e.path())
	listener, err := net.Listen("unix", e.path())
	if err != nil {
		return err
	}
	// Whoever can connect can ask for the VF token.
	if err = os.Chmod(e.path(), 0o600); err == nil {
		e.socket, err = os.Lstat(e.path())
	}
	if err != nil {
		return errors.Join(err, listener.Close())
	}
	e.stop = kubeletapi.Methods{
		kubeletapi.GetOptions:   func(s kubeletapi.Stream) error { return s.Send(&kubeletapi.Empty{}) },
		kubeletapi.ListAndWatch: e.listAndWatch,
		kubeletapi.Allocate:     e.allocate,
	}.Serve(listener)
	return nil
}

func (e *endpoint) close() {
	if e.stop != nil {
		e.stop()
	}
	e.stop, e.registered = nil, time.Time{}
}

func (e *endpoint) listAndWatch(s kubeletapi.Stream) error {
	e.watchers.Add(1)
	defer e.wake()
	defer e.watchers.Add(-1)
	for {
		devices, changed := e.pool.watch()
		list := &kubeletapi.DeviceList{}
		for _, d := range devices {
			if d.Resource == e.resource {
				list.Devices = append(list.Devices, d.message())
			}
		}
		if err := s.Send(list); err != nil {
			return err
		}
		select {
		case <-changed:
		case <-s.Done():
			return nil
		}
	}
}

// message has the PCI address as the device's ID, because Multus passes the ID to CNI plugins as deviceID.
func (d device) message() *kubeletapi.Device {
	message := &kubeletapi.Device{Id: d.PCI, Health: "Unhealthy"}
	if d.healthy {
		message.Health = "Healthy"
	}
	if d.NUMANode != nil {
		message.Topology = &kubeletapi.Topology{Nodes: []*kubeletapi.NUMANode{{Id: int64(*d.NUMANode)}}}
	}
	return message
}

func (e *endpoint) allocate(s kubeletapi.Stream) error {
	request, response := &kubeletapi.AllocateRequest{}, &kubeletapi.AllocateResponse{}
	if err := s.Receive(request); err != nil {
		return err
	}
	defer e.wake()
	for _, asked := range request.GetContainers() {
		vfs, err := e.pool.allocate(e.resource, asked.GetIds())
		if err != nil {
			return fmt.Errorf("holdfast: %w", err)
		}
		given := &kubeletapi.ContainerResponse{Environment: access.Environment(e.resource, vfs...)}
		for _, path := range access.Nodes(vfs...) {
			given.Nodes = append(given.Nodes, &kubeletapi.DeviceNode{ContainerPath: path, HostPath: path, Permissions: "rw"})
		}
		response.Containers = append(response.Containers, given)
	}
	return s.Send(response)
}
