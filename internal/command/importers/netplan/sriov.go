package netplan

import (
	"fmt"
	"strconv"

	"github.com/holdfast-edge/holdfast/internal/lazyregexp"
	"github.com/holdfast-edge/holdfast/internal/lists"
	"github.com/holdfast-edge/holdfast/pkg/config"
)

// deviceKeys are the keys of a physical function that become a device.
var deviceKeys = []string{"virtual-function-count", "embedded-switch-mode"}

// pathName matches the names that udev derives from a PCI address. Their domain, bus, slot and function are decimal.
var pathName = lazyregexp.New(`^en(?:P(\d{1,5}))?p(\d{1,3})s(\d{1,2})(?:f([0-7]))?(?:np\d+)?$`)

// pciAddress returns the PCI address that an interface's name stands for, or "".
func pciAddress(name string) string {
	parts := pathName().FindStringSubmatch(name)
	if parts == nil {
		return ""
	}
	numbers := lists.Map(parts[1:], func(text string) int {
		number, _ := strconv.Atoi(text) // A part that is left out is zero.
		return number
	})
	if numbers[1] > 0xff || numbers[2] > 0x1f {
		return ""
	}
	return fmt.Sprintf("%04x:%02x:%02x.%d", numbers[0], numbers[1], numbers[2], numbers[3])
}

// addDevice adds a device for a definition that is an SR-IOV physical function. Without virtual-function-count, netplan makes one VF
// for each definition whose link is the physical function.
func (c *converter) addDevice(d *value, ethernets []*value) {
	count, mode := d.get(deviceKeys[0]), d.get(deviceKeys[1])
	links := lists.Filter(lists.Map(ethernets, func(e *value) *value { return e.get("link") }), func(link *value) bool { return link != nil && link.scalar == d.key })
	if count == nil && mode == nil && len(links) == 0 {
		return
	}
	device := config.Device{Object: config.Object{ID: d.key, Name: d.key}, PCI: pciAddress(interfaceName(d)), Mode: config.SwitchMode(mode.text())}
	if vfs := uint16(max(count.number(16), len(links))); vfs > 0 || count != nil {
		device.VFs = &vfs
	}
	for _, key := range append(links, count, mode) {
		if key.text(); device.PCI == "" || d.omitted != "" {
			key.omit("a device needs its card's PCI address, which the interface's name does not give; add the card under devices")
		}
	}
	if device.PCI != "" && d.omitted == "" {
		c.config.Devices = append(c.config.Devices, device)
		c.review([]string{d.key}, "the device's PCI address is derived from the interface's name; compare it with 'ethtool -i'")
	}
}
