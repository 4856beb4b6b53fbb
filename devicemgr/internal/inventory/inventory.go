// Package inventory says what cards a node has. It is given no config and no store, so what it
// observes cannot overwrite what is expected.
package inventory

import (
	"strings"

	"github.com/vishvananda/netlink"

	"github.com/holdfast-edge/holdfast/internal/kernel"
	"github.com/holdfast-edge/holdfast/internal/sysfs"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/status"
)

// Accelerator is a known FEC card.
type Accelerator struct {
	Model string
	// Program is what pf_bb_config calls it.
	Program string
}

// Accelerators is keyed by the PF's vendor and device ID.
var Accelerators = map[string]Accelerator{
	"8086:0d8f": {"N3000 5G", "FPGA_5GNR"},
	"1172:5052": {"N3000 LTE", "FPGA_LTE"},
	"8086:0d5c": {"ACC100", "ACC100"},
	"8086:57c0": {"ACC200", "VRB1"},
	"8086:57c2": {"VRB2", "VRB2"},
}

// IsNIC reports whether a PCI class is that of a network card.
func IsNIC(class string) bool { return strings.HasPrefix(class, "02") }

// IsFEC reports whether a PCI class is that of a FEC accelerator.
func IsFEC(class string) bool { return class == "120000" || class == "120001" }

// List returns the addresses of the cards that have SR-IOV or are accelerators.
func List(root sysfs.Root) (addresses []string, err error) {
	functions, err := root.Functions()
	for _, f := range functions {
		if f.TotalVFs() > 0 || IsFEC(f.Class()) && !f.IsVF() {
			addresses = append(addresses, f.PCI)
		}
	}
	return addresses, err
}

func readFunction(f sysfs.Function) status.Function {
	s := status.Function{PCI: f.PCI, Driver: f.Driver(), IOMMUGroup: f.Group()}
	if names := f.Interfaces(); len(names) > 0 {
		s.Interface = names[0]
	}
	return s
}

// Read observes one card. One that is absent has nothing but its address.
func Read(root sysfs.Root, pci string) status.Inventory {
	pf := root.Function(pci)
	card := status.Inventory{Function: readFunction(pf), Card: pf.Card(), Class: pf.Class(), NUMANode: pf.NUMANode(), TotalVFs: pf.TotalVFs()}
	card.Model = Accelerators[card.Card].Model
	for index, vf := range pf.VFs() {
		card.VFs = append(card.VFs, status.VF{Index: index, Function: readFunction(vf)})
		if driver := card.VFs[index].Driver; index == 0 {
			card.VFDriver = driver
		} else if driver != card.VFDriver {
			card.VFDriver = ""
		}
	}
	if card.NumVFs = len(card.VFs); card.Interface != "" && root.Real() {
		readSettings(&card, pf.Interfaces())
	}
	return card
}

// readSettings also picks the PF's own interface from among its representors: the one that knows the VFs.
func readSettings(card *status.Inventory, interfaces []string) {
	if switchdev, err := kernel.Switchdev(card.PCI); switchdev {
		card.Mode = config.Switchdev
	} else if err == nil {
		card.Mode = config.Legacy
	}
	for _, name := range interfaces {
		link, err := netlink.LinkByName(name)
		if err != nil || len(link.Attrs().Vfs) == 0 {
			continue
		}
		card.Interface = name
		for _, info := range link.Attrs().Vfs {
			if info.ID < len(card.VFs) {
				vf := &card.VFs[info.ID]
				copy(vf.MAC[:], info.Mac)
				vf.VLAN, vf.Trust, vf.SpoofCheck = uint16(info.Vlan), info.Trust == 1, info.Spoofchk
			}
		}
		return
	}
}
