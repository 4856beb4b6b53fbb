package devicemgr

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"

	"github.com/holdfast-edge/holdfast/devicemgr/internal/access"
	"github.com/holdfast-edge/holdfast/devicemgr/internal/cdi"
	"github.com/holdfast-edge/holdfast/devicemgr/internal/deviceplugin"
	"github.com/holdfast-edge/holdfast/internal/lists"
	"github.com/holdfast-edge/holdfast/internal/store/container"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/status"
	"github.com/holdfast-edge/holdfast/pubsub"
)

// This file finds out who holds each VF, and makes the VFs available to container runtimes and the kubelet.

// holderOf returns who has a VF now, or the zero value. port is the name of the port that uses the VF, if any. An app is named by its ID.
func (s cardState) holderOf(vf status.VF, port string) status.Holder {
	pod, inPod := s.inPods[vf.PCI]
	switch app := s.record.Functions[vf.Index].App; {
	case app != "":
		return status.Holder{Kind: status.HolderApp, Name: app}
	case inPod:
		return status.Holder{Kind: status.HolderPod, Name: pod.Pod}
	case s.inContainers[vf.PCI] != "":
		return status.Holder{Kind: status.HolderContainer, Name: s.inContainers[vf.PCI]}
	case port != "":
		return status.Holder{Kind: status.HolderPort, Name: port}
	case s.usedOutsideConfig(vf):
		return status.Holder{Kind: status.HolderOther}
	}
	return status.Holder{}
}

// isForPods reports whether a VF belongs to its device's resource. A VF that a pod holds stays in the resource, unless the
// config now wants the VF for an app or a port.
func (s cardState) isForPods(vf status.VF, port string) bool {
	_, claimed := s.target.assignments[vf.Index]
	holder := s.holderOf(vf, port).Kind
	return s.target.Resource != "" && !claimed && port == "" && (holder == "" || holder == status.HolderPod)
}

// accessTo returns what a container needs for a VF, and whether the VF can be used.
func (d *driver) accessTo(s cardState, vf status.VF) (a access.VF, ready bool) {
	a, ready = access.VF{PCI: vf.PCI}, vf.Driver != "" && !s.target.restoring && s.readyFor(vf.Index)
	if f := d.root.Function(vf.PCI); config.IsVFIO(vf.Driver) {
		a.VFIO, a.Token = f.VFIONode(), s.job.Token
		return a, ready && a.VFIO != ""
	} else if !config.HasNetdev(vf.Driver) {
		a.UIO = f.UIONode()
		return a, ready && a.UIO != ""
	}
	return a, ready
}

// shareVFs updates the CDI specs and the offers to the kubelet. It returns the status of the managed cards' VFs, by the PF's address.
func (m *manager) shareVFs() map[string][]status.VF {
	described, specs, offers := map[string][]status.VF{}, map[string]access.VF{}, map[string]deviceplugin.Offer{}
	var ports knownPorts
	var portsErr error
	if len(m.driver.states) > 0 {
		ports, portsErr = m.ports.read(*m.driver.ports.Load())
	}
	for pci, s := range m.driver.states {
		for _, vf := range s.VFs {
			port := ports.using(s, vf.PCI, []string{vf.Interface}, false)
			a, ready := m.driver.accessTo(s, vf)
			if s.isForPods(vf, port) {
				offers[vf.PCI] = deviceplugin.Offer{VF: a, Resource: s.target.Resource, NUMANode: s.NUMANode, Ready: ready && portsErr == nil}
			}
			if _, inPod := s.inPods[vf.PCI]; ready && a.VFIO != "" && !inPod {
				name := cdi.Name(m.uniqueName(s.target), pci, vf.Index)
				specs[name], vf.CDIDevice = a, cdi.Kind+"="+name
			}
			if vf.Holder = s.holderOf(vf, port); vf.Holder.Kind == status.HolderApp {
				vf.Holder.Name = m.appName(vf.Holder.Name)
			}
			described[pci] = append(described[pci], vf)
		}
	}
	m.WarnOf("cdi-not-written", m.specs.Sync(specs))
	m.offerToKubelet(offers)
	return described
}

// uniqueName returns a device's name, or "" if another device in the config has the same name.
func (m *manager) uniqueName(t target) string {
	if slices.ContainsFunc(m.accepted.Running.Devices, func(d config.Device) bool { return d.Name == t.Name && d.ID != t.ID }) {
		return ""
	}
	return t.Name
}

func (m *manager) appName(id string) string {
	return cmp.Or(lists.First(m.accepted.Running.Apps, func(a config.App) bool { return a.ID == id }).Name, id)
}

// offerToKubelet serves the config's resources. It also serves a resource that has left the config, until that resource's last pod is gone.
func (m *manager) offerToKubelet(offers map[string]deviceplugin.Offer) {
	pool, resources := m.driver.pool, map[string]bool{}
	for _, d := range m.accepted.Running.Devices {
		resources[d.Resource] = true
	}
	for _, a := range pool.Held() {
		resources[a.Resource] = true
	}
	delete(resources, "")
	names := slices.Sorted(maps.Keys(resources))
	m.WarnOf("pod-allocations-not-stored", pool.Offer(names, offers))
	m.Warn("kubelet-unreachable", m.kubelet.Serve(names)...)
}

func (m *manager) storeAllocations(allocations map[string]container.Allocation) error {
	var b pubsub.Batch
	container.Allocations.Replace(&b, allocations)
	// A full disk must not keep pods from starting. An allocation that a power cut loses is found in the kubelet's list.
	return m.State.CommitOrOverflow(&b)
}

// runUnlessInPod runs a step, unless the step would take a VF from a pod. No pod is given one of the step's VFs meanwhile.
func (d *driver) runUnlessInPod(ctx context.Context, s cardState, next step) error {
	done, err := d.pool.Exclude(next.takes(), addressesOf(next.resets))
	if err != nil {
		return waitError{err}
	}
	defer done()
	return d.runStep(ctx, s, next)
}

// nodeTag is in the names of a node's CDI specs and sockets, whose directories another node on the machine may use too. It is a
// hash of the path of the node's persist directory.
func nodeTag(persist string) (string, error) {
	path, err := filepath.Abs(persist)
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		path = resolved
	}
	return fmt.Sprintf("%.4x", sha256.Sum256([]byte(path))), err
}

// withdrawVFs removes the node's CDI specs and sockets, and forgets the pods' allocations.
func (m *manager) withdrawVFs() error {
	return errors.Join(m.specs.Sync(nil), m.kubelet.RemoveSockets(), m.driver.pool.Forget())
}
