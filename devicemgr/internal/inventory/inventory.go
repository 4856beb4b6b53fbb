// Package inventory reads a node's cards. It is given no config and no store, so what it
// observes cannot overwrite what is expected.
package inventory

import (
	"cmp"
	"strings"

	"github.com/vishvananda/netlink"

	"github.com/holdfast-edge/holdfast/internal/sys/eswitch"
	"github.com/holdfast-edge/holdfast/internal/sys/sysfs"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/status"
)

// Accelerator is a known model of forward error correction (FEC) card.
type Accelerator struct {
	Model string
	// Program is pf_bb_config's name for the model.
	Program string
}

// Accelerators is keyed by the PF's vendor and device ID.
var Accelerators = map[string]Accelerator{
	"8086:0d8f": {"N3000 5G", "FPGA_5GNR"},
	"1172:5052": {"N3000 LTE", "FPGA_LTE"},
	"8086:0d5c": {"ACC100", "ACC100"},
	"8086:57c0": {"ACC200", "VRB1"},
	"8086:57c2": {"VRB2", "VRB2"},
	"8086:5799": {"AGX100", "AGX100"},
}

// NeedsD0 reports whether a card, by its vendor and device ID, must be kept out of low power states.
func NeedsD0(card string) bool { return Accelerators[card].Model == "ACC100" }

// LinkStates has the link states of a VF, indexed by the kernel's number for each. The first is auto, which status leaves out.
var LinkStates = []config.LinkState{"", config.LinkEnable, config.LinkDisable}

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
	return status.Function{PCI: f.PCI, Driver: f.Driver(), IOMMUGroup: f.Group(), Interface: cmp.Or(f.Interfaces()...)}
}

// Read observes one card. For an absent card it returns only the address.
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
	if card.NumVFs = len(card.VFs); card.Interface != "" {
		card.Mode = eswitch.Mode(root, pci)
	}
	if card.Interface != "" && root.Real() {
		readSettings(&card, pf.Interfaces())
	}
	return card
}

// readSettings reads the VFs' settings through netlink. It also sets card.Interface to the PF's own interface, which is the
// only one that lists VFs. The other interfaces are representors.
func readSettings(card *status.Inventory, interfaces []string) {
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
				vf.QoS, vf.MinTxRate, vf.MaxTxRate = uint8(info.Qos), config.Bitrate(info.MinTxRate)*config.Mbit, config.Bitrate(info.MaxTxRate)*config.Mbit
				if int(info.LinkState) < len(LinkStates) {
					vf.LinkState = LinkStates[info.LinkState]
				}
			}
		}
		return
	}
}
