package e2e

import (
	"errors"
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/holdfast-edge/holdfast/tests/internal/pcisim"
)

var guestSysfs = flag.String("guest-sysfs", "", "in the guest that has SR-IOV, its sysfs, to test in place of the simulation")

// TestSysfsContract runs on the simulation here, and on the kernel in tests/vm, with the same cards.
func TestSysfsContract(t *testing.T) {
	const pf, vf, nic = "0000:01:00.0", "0000:01:00.1", "0000:02:00.0"
	c := contract{T: t, root: *guestSysfs, modprobe: "modprobe"}
	if c.root == "" {
		machine, programs := pcisim.New(), t.TempDir()
		c.root, c.modprobe = t.TempDir(), filepath.Join(programs, "modprobe")
		unmount, err := machine.Mount(c.root, programs)
		if err = errors.Join(err, machine.Insert(pf, "nvme", 0), machine.Insert(nic, "igb", 0)); err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = unmount() })
	}

	// With no driver.
	c.reads(pf+"/sriov_totalvfs", "4\n")
	c.reads(pf+"/driver_override", "(null)\n")
	c.write(pf+"/sriov_numvfs", "two", syscall.EINVAL)
	c.write(pf+"/sriov_numvfs", "5", syscall.ERANGE)
	c.write(pf+"/sriov_numvfs", "0", nil)
	c.write(pf+"/sriov_numvfs", "2", syscall.ENOENT)
	c.write("../drivers/pci-pf-stub/bind", pf, syscall.ENOENT)
	c.write(pf+"/driver_override", "pci-pf-stub", nil)
	c.write("../drivers_probe", pf, nil)
	c.leads(pf+"/driver", "")
	c.write(pf+"/driver_override", "", nil)
	c.reads(pf+"/driver_override", "(null)\n")

	// On pci-pf-stub, which leaves its VFs behind.
	c.load("pci-pf-stub")
	c.load("vfio-pci")
	c.write("../drivers/pci-pf-stub/bind", pf, syscall.ENODEV)
	c.bind(pf, "pci-pf-stub", nil)
	c.write("../drivers/pci-pf-stub/bind", pf, syscall.EBUSY)
	c.write(pf+"/sriov_numvfs", "2", nil)
	c.write(pf+"/sriov_numvfs", "2", nil)
	c.write(pf+"/sriov_numvfs", "3", syscall.EBUSY)
	c.leads(pf+"/virtfn0", vf)
	c.leads(vf+"/physfn", pf)
	c.bind(vf, "vfio-pci", nil)
	c.write(pf+"/sriov_numvfs", "0", nil)
	c.write(pf+"/sriov_numvfs", "2", nil)
	c.reads(vf+"/driver_override", "(null)\n")
	c.leads(vf+"/driver", "")
	c.write(pf+"/driver/unbind", pf, nil)
	c.reads(pf+"/sriov_numvfs", "2\n")
	c.write(pf+"/sriov_numvfs", "0", syscall.ENOENT)
	c.bind(pf, "vfio-pci", syscall.EBUSY)
	c.bind(pf, "pci-pf-stub", nil)
	c.write(pf+"/sriov_numvfs", "0", nil)
	c.write(pf+"/driver/unbind", pf, nil)

	// On vfio-pci, which takes its VFs, and removes them.
	c.bind(pf, "vfio-pci", nil)
	c.reads("../../../module/vfio_pci/parameters/enable_sriov", "N\n")
	c.write(pf+"/sriov_numvfs", "1", syscall.ENOENT)
	c.write("../../../module/vfio_pci/parameters/enable_sriov", "Y", nil)
	c.write(pf+"/sriov_numvfs", "1", nil)
	c.leads(vf+"/driver", "vfio-pci")
	c.reads(vf+"/driver_override", "vfio-pci\n")
	c.write(pf+"/driver/unbind", pf, nil)
	c.reads(pf+"/sriov_numvfs", "0\n")
	c.write(pf+"/driver_override", "", nil)

	// On a NIC's own driver.
	c.write(nic+"/sriov_numvfs", "1", nil)
	c.leads(nic+"/virtfn0/driver", "igbvf")
	c.write(nic+"/sriov_numvfs", "0", nil)
	c.write(nic+"/sriov_drivers_autoprobe", "0", nil)
	c.write(nic+"/sriov_numvfs", "1", nil)
	c.leads(nic+"/virtfn0/driver", "")
	c.write("../drivers/igbvf/bind", c.target(nic+"/virtfn0"), syscall.ENODEV)
	c.write(nic+"/sriov_drivers_autoprobe", "1", nil)
	c.write("../drivers_probe", c.target(nic+"/virtfn0"), nil)
	c.leads(nic+"/virtfn0/driver", "igbvf")
	c.write(nic+"/driver/unbind", nic, nil)
	c.reads(nic+"/sriov_numvfs", "0\n")
	c.write("../drivers_probe", nic, nil)
	c.leads(nic+"/driver", "igb")
}

// contract takes paths from the directory of the PCI devices.
type contract struct {
	*testing.T
	root, modprobe string
}

func (c contract) path(name string) string { return filepath.Join(c.root, "bus/pci/devices", name) }

func (c contract) load(module string) {
	c.Helper()
	command := exec.Command(c.modprobe, module)
	command.Env = append(os.Environ(), "HOLDFAST_SYSFS="+c.root)
	if output, err := command.CombinedOutput(); err != nil {
		c.Fatalf("load %s: %v: %s", module, err, output)
	}
}

func (c contract) write(name, value string, want error) {
	c.Helper()
	file, err := os.OpenFile(c.path(name), os.O_WRONLY, 0)
	if err == nil {
		_, err = file.WriteString(value + "\n")
		_ = file.Close()
	}
	if !errors.Is(err, want) {
		c.Errorf("write %q to %s: %v, want %v", value, name, err, want)
	}
}

func (c contract) bind(pci, driver string, want error) {
	c.Helper()
	c.write(pci+"/driver_override", driver, nil)
	c.write("../drivers/"+driver+"/bind", pci, want)
}

func (c contract) reads(name, want string) {
	c.Helper()
	if got, err := os.ReadFile(c.path(name)); string(got) != want {
		c.Errorf("%s reads %q (%v), want %q", name, got, err, want)
	}
}

func (c contract) target(name string) string {
	link, _ := os.Readlink(c.path(name))
	return link[strings.LastIndexByte(link, '/')+1:]
}

func (c contract) leads(name, want string) {
	c.Helper()
	if got := c.target(name); got != want {
		c.Errorf("%s leads to %q, want %q", name, got, want)
	}
}
