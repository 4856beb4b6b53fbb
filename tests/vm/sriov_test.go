package vm

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
)

// sriovDevices are the arguments that give a guest SR-IOV. The firmware numbers the buses in the
// order of the root ports' slots, and that fixes the addresses.
var sriovDevices = []string{
	"-device", "intel-iommu,intremap=on,caching-mode=on",

	// 0000:01:00.0 stands in for an accelerator: it has VFs under vfio-pci and pci-pf-stub.
	"-device", "pcie-root-port,id=port1,chassis=1,addr=0x11",
	"-device", "nvme-subsys,id=subsystem",
	"-device", "nvme,bus=port1,serial=sriov,subsys=subsystem,sriov_max_vfs=4,sriov_vq_flexible=8,sriov_vi_flexible=4",

	// 0000:02:00.0 is the NIC to have VFs, and 0000:03:00.0 the far end of its cable.
	"-device", "pcie-root-port,id=port2,chassis=2,addr=0x12",
	"-device", "igb,bus=port2,romfile=,mac=52:54:00:00:02:00,netdev=near", "-netdev", "hubport,id=near,hubid=1",
	"-device", "pcie-root-port,id=port3,chassis=3,addr=0x13",
	"-device", "igb,bus=port3,romfile=,mac=52:54:00:00:03:00,netdev=far", "-netdev", "hubport,id=far,hubid=1",
}

// emulator is a build of QEMU, with the arguments and variables that lead it to its own files.
type emulator struct {
	program   string
	args, env []string
}

func (e emulator) command(args ...string) *exec.Cmd {
	command := exec.Command(e.program, e.args...)
	command.Args = append(command.Args, args...)
	command.Env = append(os.Environ(), e.env...)
	return command
}

func installedQEMU() (emulator, error) {
	program, err := findTool("qemu-system-x86_64")
	return emulator{program: program}, err
}

// sriovQEMU returns a QEMU that has igb, which Debian 12's lacks. "make clean" forgets a download.
var sriovQEMU = sync.OnceValues(func() (emulator, error) {
	installed, err := installedQEMU()
	if err != nil {
		return emulator{}, err
	}
	devices, err := runTool("", nil, "qemu-system-x86_64", "-device", "help")
	if err != nil || bytes.Contains(devices, []byte(`name "igb"`)) {
		return installed, err
	}
	dir := filepath.Join(tree, "bin/vm/qemu")
	if _, err := os.Stat(dir); err != nil {
		if err := fetchBackportedQEMU(dir); err != nil {
			return emulator{}, err
		}
	}
	libraries := filepath.Join(dir, "usr/lib/x86_64-linux-gnu")
	return emulator{
		program: filepath.Join(dir, "usr/bin/qemu-system-x86_64"),
		args:    []string{"-L", filepath.Join(dir, "usr/share/qemu"), "-L", filepath.Join(dir, "usr/share/seabios")},
		env: []string{
			"QEMU_MODULE_DIR=" + filepath.Join(libraries, "qemu"),
			"LD_LIBRARY_PATH=" + libraries + ":" + filepath.Join(dir, "lib/x86_64-linux-gnu"),
		},
	}, nil
})

func fetchBackportedQEMU(dir string) error {
	if err := os.MkdirAll(filepath.Dir(dir), 0o755); err != nil {
		return err
	}
	scratch, err := os.MkdirTemp(filepath.Dir(dir), "download")
	if err != nil {
		return err
	}
	defer os.RemoveAll(scratch)
	debs, err := downloadBackportedQEMU(scratch)
	if err != nil {
		return err
	}
	// An interrupted run must leave nothing that passes for a whole QEMU.
	unpacked := filepath.Join(scratch, "qemu")
	for _, deb := range debs {
		if _, err := runTool("", nil, "dpkg-deb", "-x", deb, unpacked); err != nil {
			return err
		}
	}
	if err := os.Rename(unpacked, dir); err != nil && !errors.Is(err, os.ErrExist) {
		return err
	}
	return nil
}

// downloadBackportedQEMU fetches QEMU, and what it needs that the machine lacks or has too old.
func downloadBackportedQEMU(dir string) (debs []string, err error) {
	mirrors, err := runTool("", nil, "apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI)", "Release: bookworm", "Component: main")
	mirror, _, _ := strings.Cut(string(mirrors), "\n")
	if mirror == "" {
		return nil, errors.Join(errors.New("the installed QEMU has no igb, and apt has no bookworm mirror to take a backport from"), err)
	}
	sources := filepath.Join(dir, "sources.list")
	if err := os.WriteFile(sources, fmt.Appendf(nil, "deb %[1]s bookworm main\ndeb %[1]s bookworm-backports main\n", mirror), 0o644); err != nil {
		return nil, err
	}
	// Nothing is installed, so dpkg's lock, which is root's, is not needed.
	apt, err := privateApt(dir, "-o", "Dir::Etc::SourceList="+sources, "-o", "Dir::Etc::SourceParts=-", "-o", "Debug::NoLocking=1")
	if err != nil {
		return nil, err
	}
	if _, err := apt("apt-get", "update", "--error-on=any"); err != nil {
		return nil, err
	}
	// The firmware is named because it must be unpacked too, even if the installed one would do.
	if _, err := apt("apt-get", "install", "--download-only", "--reinstall", "--yes", "--no-install-recommends",
		"--target-release", "bookworm-backports", "qemu-system-x86", "qemu-system-data", "seabios"); err != nil {
		return nil, err
	}
	return filepath.Glob(filepath.Join(dir, "archives/*.deb"))
}
