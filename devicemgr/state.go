package devicemgr

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/holdfast-edge/holdfast/devicemgr/internal/inventory"
	"github.com/holdfast-edge/holdfast/internal/store/container"
	"github.com/holdfast-edge/holdfast/internal/sys/fec"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/status"
)

// cardState is everything that has been read about a card at one moment, together with its target and its record. Planning the
// steps from it is a pure function.
type cardState struct {
	status.Inventory
	target target
	record cardRecord
	// override is the PF's driver_override.
	override string
	// links has the node's links. It is read only for a NIC.
	links kernel.Links
	// inApps has, by VF index, each claimed VF's interface in its app's namespace. There is no entry while that namespace does
	// not exist, and a nil entry while the interface is elsewhere.
	inApps map[int]*kernel.Link
	// inContainers has the ID of the container to which the CNI plugin has given a VF, by the VF's PCI address.
	inContainers map[string]string
	// inPods has the VFs that the kubelet has given to pods, by PCI address.
	inPods map[string]container.Allocation
	// job is the run of pf_bb_config that the target asks for, and jobErr is why its files could not be read.
	job    fec.Job
	jobErr error
	// daemonRunning is true while a pf_bb_config is running for the card.
	daemonRunning bool
	// readErr is the error from finding out who uses the card. No step runs while it is set.
	readErr error
	// ignoreVFDriverConfig makes the planner ignore the VF drivers that the config names, and plan for the present ones.
	ignoreVFDriverConfig bool
}

func (d *driver) readCard(t target) cardState {
	s := cardState{Inventory: inventory.Read(d.root, t.PCI), target: t, record: d.records.all()[t.PCI], inApps: map[int]*kernel.Link{}}
	if _, busy := d.runningOn(t.PCI); t.restoring && !busy {
		s.override = d.root.Function(t.PCI).Overridden()
	}
	if s.Interface != "" && d.root.Real() {
		s.links, _ = d.host.Links()
	}
	s.inPods = d.pool.Held()
	s.inContainers, s.readErr = d.containers.Held()
	for index, claim := range t.assignments {
		if index < len(s.VFs) && s.hasNetdev(s.VFs[index]) && claim.ready {
			if link, err := findInNamespace(claim.namespace, s.VFs[index].PCI); err == nil {
				s.inApps[index] = link
			}
		}
	}
	for i, vf := range s.VFs {
		if link := s.linkOf(vf); link != nil {
			s.VFs[i].MTU = link.MTU
		}
	}
	s.job, s.jobErr = d.loadJob(t, s.Card)
	if s.Driver == config.VFIO && inventory.IsFEC(s.Class) {
		var err error
		if s.daemonRunning, err = d.findDaemon(t.PCI); err != nil {
			s.readErr = fmt.Errorf("cannot look for %s: %w", fec.Program, err)
		}
	}
	return s
}

// linkOf returns a VF's interface, in its app or on the node, or nil.
func (s cardState) linkOf(vf status.VF) *kernel.Link {
	return cmp.Or(s.inApps[vf.Index], s.links.ByName[vf.Interface])
}

// hasNetdev reports whether a VF has a network interface, in any namespace.
func (s cardState) hasNetdev(vf status.VF) bool {
	return inventory.IsNIC(s.Class) && vf.Driver != "" && config.HasNetdev(vf.Driver)
}

// usedOutsideConfig reports whether a pod or container has a VF, or another program has moved its interface to another namespace.
func (s cardState) usedOutsideConfig(vf status.VF) bool {
	_, inPod := s.inPods[vf.PCI]
	return s.record.Functions[vf.Index].App == "" &&
		(inPod || s.inContainers[vf.PCI] != "" || s.hasNetdev(vf) && vf.Interface == "" && s.inApps[vf.Index] == nil)
}

// findInNamespace returns a PCI function's interface in the namespace at path, or nil if the interface is not there.
func findInNamespace(path, pci string) (found *kernel.Link, err error) {
	if kernel.IsOwnNamespace(path) {
		return nil, errors.New("it is the node's own namespace")
	}
	err = kernel.InNamespace(path, func() error {
		return kernel.WithConn(func(conn *kernel.Conn) error {
			links, err := conn.FindLinks(func(link *kernel.Link) bool { return link.Kind == "" && kernel.BusAddress(link.Name) == pci })
			for _, link := range links.ByName {
				found = link
			}
			return err
		})
	})
	return found, err
}
