package pcisim

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"syscall"
)

// What the kernel does on a write. The machine's mutex is held.

const (
	vfio = "vfio-pci"
	uio  = "igb_uio"
	stub = "pci-pf-stub"
	ice  = "ice"
	bnxt = "bnxt_en"
)

func (m *Machine) bind(driver string, f *function) syscall.Errno {
	switch {
	case f == nil || cmp.Or(f.override, f.driver) != driver:
		return syscall.ENODEV
	case f.bound != "":
		return syscall.EBUSY
	case f.pf != nil && f.pf.noAutoprobe && f.override == "":
		return syscall.ENODEV
	case driver == vfio && len(f.vfs) > 0:
		return syscall.EBUSY
	case driver == vfio && m.noIOMMU, driver != f.driver && driver != vfio && driver != uio && driver != stub:
		return syscall.EINVAL
	}
	f.bound = driver
	return 0
}

// probe succeeds whether or not a driver takes the function.
func (m *Machine) probe(f *function) syscall.Errno {
	if f == nil {
		return syscall.ENODEV
	}
	if driver := cmp.Or(f.override, f.driver); m.loaded[driver] {
		_ = m.bind(driver, f)
	}
	return 0
}

func unbind(driver string, f *function) syscall.Errno {
	if f == nil || f.bound != driver {
		return syscall.ENODEV
	}
	if f.bound, f.mode = "", ""; driver != stub {
		f.vfs = nil
	}
	return 0
}

// setCount is a write to sriov_numvfs, or to igb_uio's own max_vfs.
func (m *Machine) setCount(f *function, value string, throughUIO bool) syscall.Errno {
	if hang := f.hang; hang != nil {
		m.mutex.Unlock()
		<-hang
		m.mutex.Lock()
	}
	count, err := strconv.ParseUint(value, 10, 16)
	switch {
	case err != nil:
		return syscall.EINVAL
	case int(count) > f.totalVFs:
		return syscall.ERANGE
	case int(count) == len(f.vfs):
		return 0
	case f.bound == "" || f.bound == uio && !throughUIO || f.bound == vfio && m.parameters["enable_sriov"] != "Y":
		return syscall.ENOENT
	case count > 0 && len(f.vfs) > 0:
		return syscall.EBUSY
	}
	f.vfs = nil
	for index := range min(int(count), cmp.Or(f.mostVFs, f.totalVFs)) {
		vf := &function{model: model{vendor: f.vendor, device: f.vfDevice, class: f.class, driver: f.vfDriver}, pf: f}
		vf.pci = fmt.Sprintf("%s%02x.%d", f.pci[:len("0000:00:")], (index+1)/8, (index+1)%8)
		if f.bound == vfio {
			vf.override = vfio
		}
		f.vfs = append(f.vfs, m.plug(vf))
	}
	return 0
}

// setMode refuses as ice does, and bnxt_en in Linux 6.1.
func (m *Machine) setMode(f *function, mode string) syscall.Errno {
	switch {
	case f.bound == ice && len(f.vfs) > 0, mode == "switchdev" && slices.Contains(m.lacking, "switchdev"):
		return syscall.EOPNOTSUPP
	case f.bound == bnxt && len(f.vfs) == 0 && mode == "switchdev":
		return syscall.EPERM
	}
	f.mode = mode
	return 0
}

// openPF is pf_bb_config's call. vfio-pci lets it open no PF while an app has one of its VFs.
func (m *Machine) openPF(arguments string) syscall.Errno {
	for _, f := range m.functions() {
		if f.held && f.pf != nil && f.pf.bound == vfio && strings.Contains(arguments, f.pf.pci) {
			return syscall.EACCES
		}
	}
	return 0
}

func (m *Machine) modprobe(line string) syscall.Errno {
	words := strings.Fields(line)
	if len(words) == 0 || !m.installed[words[0]] {
		return syscall.ENOENT
	}
	if m.loaded[words[0]] {
		return 0
	}
	m.loaded[words[0]] = true
	for _, parameter := range words[1:] {
		m.parameters[strings.TrimSuffix(parameter, "=1")] = "Y"
	}
	if words[0] == vfio {
		m.idleD3 = m.parameters["disable_idle_d3"] != "Y"
	}
	for _, f := range m.functions() {
		_ = m.bind(words[0], f)
	}
	return 0
}
