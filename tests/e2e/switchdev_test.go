package e2e

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/lab"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
)

// switchdev stands in for a NIC in that mode, which QEMU does not have either. Its sysfs is plain
// files. VF N is the veth vfN, whose other end repN is its representor. A nil one does nothing.
type switchdev struct {
	node lab.Place
	root string
	vfs  int
}

const (
	switchdevPF = "0000:3b:00.0"
	// vfGroup plus its index is how the stand-in knows a VF under any name.
	vfGroup = 7000
)

func vfAddress(index int) string { return fmt.Sprintf("0000:3b:00.%d", index+1) }

func (c *switchdev) device(pci string, names ...string) string {
	return filepath.Join(c.root, "bus/pci/devices", pci, filepath.Join(names...))
}

func newSwitchdev(node lab.Place, root string, vfs int) (c *switchdev, err error) {
	c = &switchdev{node, root, vfs}
	port := func(link, name, switchID string) {
		dir := filepath.Join(root, "class/net", link)
		err = errors.Join(err, os.MkdirAll(dir, 0o755), os.WriteFile(dir+"/phys_port_name", []byte(name+"\n"), 0o600),
			os.WriteFile(dir+"/phys_switch_id", []byte(switchID+"\n"), 0o600))
	}
	port("uplink", "p0", "aa")
	// These are not the representor of VF 0.
	port("a-other-card", "pf0vf0", "bb")
	port("a-other-host", "c1pf0vf0", "aa")
	port("a-other-pf", "pf1vf0", "aa")
	port("a-subfunction", "pf0sf0", "aa")
	err = errors.Join(err, os.MkdirAll(c.device(switchdevPF, "net/uplink"), 0o755), os.MkdirAll(c.device(switchdevPF, "net/rep0"), 0o755))
	for index := range vfs {
		pci := vfAddress(index)
		port(fmt.Sprint("rep", index), fmt.Sprint("pf0vf", index), "aa")
		err = errors.Join(err, os.MkdirAll(c.device(pci), 0o755), os.Symlink("../"+switchdevPF, c.device(pci, "physfn")),
			os.Symlink("../../drivers/mlx5_core", c.device(pci, "driver")), os.Symlink("../"+pci, c.device(switchdevPF, fmt.Sprint("virtfn", index))))
	}
	return c, errors.Join(err, c.powerOn())
}

func (c *switchdev) powerOn() error {
	if c == nil {
		return nil
	}
	return errors.Join(c.node.Netlink(func(conn *kernel.Conn) error {
		err := conn.AddLink("uplink", kernel.VethAttr(kernel.Text(unix.IFLA_IFNAME, "wire")))
		for index := range c.vfs {
			err = errors.Join(err, conn.AddLink(fmt.Sprint("rep", index), kernel.VethAttr(kernel.Text(unix.IFLA_IFNAME, fmt.Sprint("vf", index)),
				kernel.Uint32(unix.IFLA_GROUP, vfGroup+index), kernel.Bytes(unix.IFLA_ADDRESS, 2, 0xaa, 0, 0, 0, byte(index)))))
		}
		return err
	}), c.refresh())
}

// refresh lists each VF's interface, as the kernel would, if that is on the node.
func (c *switchdev) refresh() error {
	if c == nil {
		return nil
	}
	return c.node.Netlink(func(conn *kernel.Conn) error {
		links, err := conn.Links()
		for index := range c.vfs {
			err = errors.Join(err, os.RemoveAll(c.device(vfAddress(index), "net")))
		}
		for name, link := range links.ByName {
			if index := int(link.Group) - vfGroup; index >= 0 && index < c.vfs {
				err = errors.Join(err, os.MkdirAll(c.device(vfAddress(index), "net", name), 0o755))
			}
		}
		return err
	})
}

// handBack does for a namespace that is about to end what the kernel does for a real card's interfaces.
func (c *switchdev) handBack(container lab.Place) error {
	if c == nil {
		return nil
	}
	home, err := kernel.OpenNamespace(string(c.node))
	if err != nil {
		return err
	}
	defer home.Close()
	return container.Netlink(func(conn *kernel.Conn) error {
		links, err := conn.Links()
		for _, link := range links.ByName {
			if index := int(link.Group) - vfGroup; index >= 0 && index < c.vfs {
				err = errors.Join(err, conn.ChangeDown(link.Index, kernel.Uint32(unix.IFLA_NET_NS_FD, int(home.Fd())), kernel.Text(unix.IFLA_IFNAME, fmt.Sprint("back", index))))
			}
		}
		return err
	})
}
