package devicemgr

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/holdfast-edge/holdfast/devicemgr/internal/inventory"
	"github.com/holdfast-edge/holdfast/internal/sys/fec"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/status"
)

// sight is a card at one moment, beside its target.
type sight struct {
	status.Inventory
	target  target
	custody custody
	// override is the PF's driver_override.
	override string
	// links has the node's own, for a NIC.
	links kernel.Links
	// inApps has, by index, each claimed VF's interface in its app's namespace. There is no entry
	// while that namespace does not exist, and a nil one while the interface is elsewhere.
	inApps map[int]*kernel.Link
	// inContainers has, by PCI address, the VFs that the CNI plugin has handed out.
	inContainers map[string]string
	// job is pf_bb_config's.
	job    fec.Job
	jobErr error
	// served is true while a pf_bb_config is running for the card.
	served bool
	// readErr is why it is not known who uses the card. No step is taken meanwhile.
	readErr error
	// keepsVFDrivers is true in a copy that asks what VFs need on the drivers that they have.
	keepsVFDrivers bool
}

func (d *driver) look(t target) sight {
	s := sight{Inventory: inventory.Read(d.root, t.PCI), target: t, custody: d.book.all()[t.PCI], inApps: map[int]*kernel.Link{}}
	if _, busy := d.workOn(t.PCI); t.leaving && !busy {
		s.override = d.root.Function(t.PCI).Overridden()
	}
	if s.Interface != "" && d.root.Real() {
		s.links, _ = d.host.Links()
	}
	s.inContainers, s.readErr = d.containers.Held()
	for index, h := range t.holders {
		if index < len(s.VFs) && s.hasNetdev(s.VFs[index]) && h.ready {
			if link, err := findInNamespace(h.namespace, s.VFs[index].PCI); err == nil {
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
		if s.served, err = d.findHelper(t.PCI); err != nil {
			s.readErr = fmt.Errorf("cannot look for %s: %w", fec.Program, err)
		}
	}
	return s
}

// linkOf returns a VF's interface, in its app or on the node, or nil.
func (s sight) linkOf(vf status.VF) *kernel.Link {
	return cmp.Or(s.inApps[vf.Index], s.links.ByName[vf.Interface])
}

// hasNetdev reports whether a VF has a network interface, wherever that is.
func (s sight) hasNetdev(vf status.VF) bool {
	return inventory.IsNIC(s.Class) && vf.Driver != "" && config.HasNetdev(vf.Driver)
}

// heldElsewhere reports whether a container has a VF, or another program its interface.
func (s sight) heldElsewhere(vf status.VF) bool {
	return s.custody.Functions[vf.Index].Holder == "" &&
		(s.inContainers[vf.PCI] != "" || s.hasNetdev(vf) && vf.Interface == "" && s.inApps[vf.Index] == nil)
}

// findInNamespace returns a function's interface, or nil if that is not there.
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
