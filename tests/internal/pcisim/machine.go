// Package pcisim simulates the PCI part of sysfs, for accelerators and faults that no emulator has.
// TestSysfsContract in tests/e2e holds it to what a real kernel does.
package pcisim

import (
	"fmt"
	"slices"
	"sync"
	"syscall"
)

// model is a kind of card.
type model struct {
	vendor, device, vfDevice, class string
	totalVFs                        int
	// driver and vfDriver take it with no override.
	driver, vfDriver string
}

var models = map[string]model{
	"acc100": {vendor: "8086", device: "0d5c", vfDevice: "0d5d", class: "120001", totalVFs: 16},
	"acc200": {vendor: "8086", device: "57c0", vfDevice: "57c1", class: "120000", totalVFs: 16},
	"vrb2":   {vendor: "8086", device: "57c2", vfDevice: "57c3", class: "120000", totalVFs: 64},
	"e810":   {vendor: "8086", device: "1593", vfDevice: "1889", class: "020000", totalVFs: 64, driver: ice, vfDriver: "iavf"},
	"bnxt":   {vendor: "14e4", device: "16d7", vfDevice: "16dc", class: "020000", totalVFs: 8, driver: bnxt, vfDriver: bnxt},
	"n3000":  {vendor: "8086", device: "0d8f", vfDevice: "0d90", class: "120000", totalVFs: 8},
	"nvme":   {vendor: "1b36", device: "0010", vfDevice: "0010", class: "010802", totalVFs: 4},
	"igb":    {vendor: "8086", device: "10c9", vfDevice: "10ca", class: "020000", totalVFs: 7, driver: "igb", vfDriver: "igbvf"},
}

// function is a PF, or a VF if it has a pf.
type function struct {
	model
	pci             string
	group           int
	bound, override string
	pf              *function
	vfs             []*function
	noAutoprobe     bool
	mode            string
	// held is true while an app has it open through vfio.
	held bool
	// mostVFs, unless zero, is how many the driver makes at most, whatever it is asked for.
	mostVFs int
	// hang, while it is open, blocks a write of the VF count.
	hang chan struct{}
}

// Machine is the cards and drivers of one node. Any goroutine may use it.
type Machine struct {
	mutex             sync.Mutex
	cards             []*function
	installed, loaded map[string]bool
	parameters        map[string]string
	noIOMMU, lockdown bool
	lacking           []string
	// idleD3 is what vfio-pci made of disable_idle_d3 when it was loaded.
	idleD3 bool
	// groups only ever rises, so no function has the same group after a reboot.
	groups  int
	daemons []int
	journal []string
	// meddling is by the write that sets it off.
	meddling map[string]foreignWrite
	// view is the tree since the last change, or nil.
	view tree
}

// foreignWrite is another program's.
type foreignWrite struct{ path, value string }

// New returns a machine with no card.
func New() *Machine {
	m := &Machine{installed: map[string]bool{vfio: true, uio: true, stub: true, "igb": true, "igbvf": true}, meddling: map[string]foreignWrite{}}
	m.Reboot()
	return m
}

// Reboot leaves the cards as after a cold start.
func (m *Machine) Reboot() {
	m.Release()
	m.KillDaemons()
	m.mutex.Lock()
	defer m.changed()
	m.loaded = map[string]bool{"igb": true, "igbvf": true, ice: true, "iavf": true, bnxt: true}
	m.parameters = map[string]string{"enable_sriov": "N", "disable_idle_d3": "N"}
	for i, card := range m.cards {
		m.cards[i] = m.plug(&function{model: card.model, pci: card.pci, mostVFs: card.mostVFs})
	}
}

// changed unlocks the mutex after a change that sysfs shows.
func (m *Machine) changed() {
	m.view = nil
	m.mutex.Unlock()
}

func (m *Machine) plug(f *function) *function {
	m.groups++
	f.group = m.groups
	_ = m.probe(f)
	return f
}

// Insert puts a card in place of any at its address. The model "none" leaves the slot empty.
func (m *Machine) Insert(pci, name string, mostVFs int) error {
	m.mutex.Lock()
	defer m.changed()
	m.cards = slices.DeleteFunc(m.cards, func(f *function) bool { return f.pci == pci })
	if kind, known := models[name]; known {
		m.cards = append(m.cards, m.plug(&function{model: kind, pci: pci, mostVFs: mostVFs}))
	} else if name != "none" {
		return fmt.Errorf("no model %q", name)
	}
	return nil
}

// Restrict takes things from the machine: "iommu", "hardware-access" as under lockdown, a module,
// "switchdev", pf_bb_config's "counters", or a card's name from those that it knows. It gives back what it took before.
func (m *Machine) Restrict(lacking ...string) {
	m.mutex.Lock()
	defer m.changed()
	m.noIOMMU, m.lockdown = slices.Contains(lacking, "iommu"), slices.Contains(lacking, "hardware-access")
	m.lacking = lacking
	for module := range m.installed {
		m.installed[module] = !slices.Contains(lacking, module)
	}
}

// Hold has apps keep these functions open through vfio, and let go of all others.
func (m *Machine) Hold(addresses ...string) {
	m.mutex.Lock()
	defer m.changed()
	for _, f := range m.functions() {
		f.held = slices.Contains(addresses, f.pci)
	}
}

// Hang makes writes of a card's VF count block until [Machine.Release].
func (m *Machine) Hang(pci string) {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	m.find(pci).hang = make(chan struct{})
}

// Release lets the writes that hang go on.
func (m *Machine) Release() {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	for _, card := range m.cards {
		if card.hang != nil {
			close(card.hang)
			card.hang = nil
		}
	}
}

// Meddle makes another program write to a path under bus/pci/devices, once, before the given write
// returns. That is named as in [Machine.Writes].
func (m *Machine) Meddle(after, path, value string) {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	m.meddling[after] = foreignWrite{path, value}
}

// KillDaemons ends each pf_bb_config that has stayed.
func (m *Machine) KillDaemons() {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	for _, pid := range m.daemons {
		_ = syscall.Kill(pid, syscall.SIGKILL)
	}
	m.daemons = nil
}

// Writes returns all that has been written since the last call, as "PATH VALUE".
func (m *Machine) Writes() (writes []string) {
	m.mutex.Lock()
	defer m.changed()
	writes, m.journal = m.journal, nil
	return writes
}

func (m *Machine) functions() (all []*function) {
	for _, card := range m.cards {
		all = append(append(all, card), card.vfs...)
	}
	return all
}

func (m *Machine) find(pci string) *function {
	for _, f := range m.functions() {
		if f.pci == pci {
			return f
		}
	}
	return nil
}
