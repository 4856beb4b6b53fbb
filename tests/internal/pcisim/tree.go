package pcisim

import (
	"cmp"
	"fmt"
	"io/fs"
	"path"
	"strconv"
	"strings"
	"syscall"
)

// entry is a file, a link or a directory.
type entry struct {
	kind fs.FileMode
	// text is a file's value or a link's target.
	text  string
	write func(value string) syscall.Errno
	// busy is true of a file that cannot be opened, as a vfio group that an app has.
	busy bool
}

// tree is all of sysfs at one moment, by path.
type tree map[string]entry

func (t tree) add(name string, e entry) {
	for t[name] = e; name != "."; {
		name = path.Dir(name)
		t[name] = entry{kind: fs.ModeDir}
	}
}

func (t tree) link(name, target string) { t.add(name, entry{kind: fs.ModeSymlink, text: target}) }

func set[T any](field *T, parse func(string) T) func(string) syscall.Errno {
	return func(value string) syscall.Errno {
		*field = parse(value)
		return 0
	}
}

func accept(string) syscall.Errno { return 0 }

func (m *Machine) tree() tree {
	if m.view == nil {
		m.view = m.render()
	}
	return m.view
}

// write also carries out the meddling that it sets off. The machine's mutex is held.
func (m *Machine) write(name, value string) syscall.Errno {
	e, exists := m.tree()[name]
	switch {
	case !exists:
		return syscall.ENODEV
	case e.write == nil:
		return syscall.EACCES
	}
	line := strings.TrimSpace(path.Join(path.Base(path.Dir(name)), path.Base(name)) + " " + value)
	m.journal = append(m.journal, line)
	errno := e.write(value)
	m.view = nil
	if next, due := m.meddling[line]; due {
		delete(m.meddling, line)
		_ = m.write(path.Join("bus/pci/devices", next.path), next.value)
	}
	return errno
}

func (m *Machine) render() tree {
	t := tree{}
	t.add("bus/pci/devices", entry{kind: fs.ModeDir})
	t.add("bus/pci/drivers_probe", entry{write: func(pci string) syscall.Errno { return m.probe(m.find(pci)) }})
	t.add("kernel/security/lockdown", entry{text: map[bool]string{false: "[none] integrity", true: "none [integrity]"}[m.lockdown]})
	for driver := range m.loaded {
		t.add("bus/pci/drivers/"+driver+"/bind", entry{write: func(pci string) syscall.Errno { return m.bind(driver, m.find(pci)) }})
		t.add("bus/pci/drivers/"+driver+"/unbind", entry{write: func(pci string) syscall.Errno { return unbind(driver, m.find(pci)) }})
	}
	for name, value := range m.parameters {
		if m.loaded[vfio] {
			t.add("module/vfio_pci/parameters/"+name, entry{text: value, write: func(value string) syscall.Errno {
				m.parameters[name] = value
				return 0
			}})
		}
	}
	for _, f := range m.functions() {
		m.addFunction(t, "bus/pci/devices/"+f.pci+"/", f)
	}
	// The stand-ins for programs tell the machine of their calls through these.
	t.add("called/modprobe", entry{write: m.modprobe})
	t.add("called/pf_bb_config", entry{write: m.openPF})
	t.add("called/journal", entry{text: strings.Join(m.journal, "\n")})
	t.add("called/table", entry{write: accept})
	t.add("called/lacking", entry{text: strings.Join(m.lacking, " ")})
	t.add("called/daemon", entry{write: func(value string) syscall.Errno {
		pid, err := strconv.Atoi(value)
		if err != nil || pid <= 1 {
			return syscall.EINVAL
		}
		m.daemons = append(m.daemons, pid)
		return 0
	}})
	return t
}

func (m *Machine) addFunction(t tree, dir string, f *function) {
	for name, text := range map[string]string{"vendor": "0x" + f.vendor, "device": "0x" + f.device, "class": "0x" + f.class, "numa_node": "1"} {
		t.add(dir+name, entry{text: text})
	}
	t.add(dir+"reset", entry{write: accept})
	t.add(dir+"config", entry{write: accept})
	t.add(dir+"driver_override", entry{text: cmp.Or(f.override, "(null)"), write: set(&f.override, strings.TrimSpace)})
	if !m.noIOMMU {
		t.link(dir+"iommu_group", fmt.Sprint("../../../../kernel/iommu_groups/", f.group))
	}
	if f.bound != "" {
		t.link(dir+"driver", "../../drivers/"+f.bound)
	}
	if f.bound == vfio {
		t.add(fmt.Sprint("dev/vfio/", f.group), entry{busy: f.held})
	}
	t.add(dir+"power_state", entry{text: map[bool]string{false: "D0", true: "D3hot"}[f.bound == vfio && m.idleD3 && len(f.vfs) == 0]})
	if f.bound == uio {
		t.add(fmt.Sprint(dir, "uio/uio", f.group), entry{kind: fs.ModeDir})
		t.add(fmt.Sprint("dev/uio", f.group), entry{})
	}
	if f.bound != "" && f.bound == f.driver {
		t.add(dir+"net/"+strings.NewReplacer("0000:", "enp", ":", "s", ".", "f").Replace(f.pci), entry{kind: fs.ModeDir})
	}
	if f.pf != nil {
		t.link(dir+"physfn", "../"+f.pf.pci)
		return
	}
	count := strconv.Itoa(len(f.vfs))
	t.add(dir+"sriov_totalvfs", entry{text: strconv.Itoa(f.totalVFs)})
	t.add(dir+"sriov_numvfs", entry{text: count, write: func(value string) syscall.Errno { return m.setCount(f, value, false) }})
	t.add(dir+"sriov_drivers_autoprobe", entry{
		text: map[bool]string{false: "1", true: "0"}[f.noAutoprobe], write: set(&f.noAutoprobe, func(value string) bool { return value == "0" }),
	})
	if f.bound == uio {
		t.add(dir+"max_vfs", entry{text: count, write: func(value string) syscall.Errno { return m.setCount(f, value, true) }})
	}
	// The kernel has this through devlink, which cannot be simulated here.
	if f.bound == ice || f.bound == bnxt {
		t.add(dir+"eswitch_mode", entry{text: cmp.Or(f.mode, "legacy"), write: func(mode string) syscall.Errno { return m.setMode(f, mode) }})
	}
	for index, vf := range f.vfs {
		t.link(fmt.Sprint(dir, "virtfn", index), "../"+vf.pci)
	}
}
