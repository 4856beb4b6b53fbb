// Package sysfs reads and writes PCI functions, and finds their interfaces, under a sysfs directory.
//
// A write can block in a driver indefinitely, and holds the function's lock meanwhile. So only
// [Function.Overridden] reads a file that takes that lock.
package sysfs

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/lazyregexp"
	"github.com/holdfast-edge/holdfast/internal/lists"
	"github.com/holdfast-edge/holdfast/internal/sys/oplog"
)

// Root is where sysfs is mounted.
type Root string

// Real reports whether the directory is the kernel's sysfs, and not a simulated one in a test.
func (r Root) Real() bool {
	var mounted unix.Statfs_t
	return unix.Statfs(string(r), &mounted) == nil && mounted.Type == unix.SYSFS_MAGIC
}

// safeName matches the names that are safe as one element of a path.
var safeName = lazyregexp.New(`^[\w][\w:.-]*$`)

// path joins names to a directory under the root. If a name could escape the directory, it returns "", which no call can open.
func (r Root) path(dir string, names ...string) string {
	for _, name := range names {
		if !safeName().MatchString(name) {
			return ""
		}
	}
	return filepath.Join(append([]string{string(r), dir}, names...)...)
}

func read(path string) string {
	data, _ := os.ReadFile(path)
	return strings.TrimSpace(string(data))
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func symlinkTarget(link string) string {
	if path, err := os.Readlink(link); err == nil {
		return filepath.Base(path)
	}
	return ""
}

// write writes a value to an existing file. It makes one system call, as sysfs treats each write as a whole value.
func write(path, value string) error {
	fd, err := unix.Open(path, unix.O_WRONLY|unix.O_TRUNC|unix.O_CLOEXEC, 0)
	if err == nil {
		_, err = unix.Write(fd, []byte(value+"\n"))
		_ = unix.Close(fd)
	}
	if oplog.Record(err, func() string { return fmt.Sprintf("write %q to %s", value, path) }); err != nil {
		return fmt.Errorf("write %q to %s: %w", value, filepath.Base(path), err)
	}
	return nil
}

// Functions lists all PCI functions.
func (r Root) Functions() (functions []Function, err error) {
	entries, err := os.ReadDir(r.path("bus/pci/devices"))
	functions = lists.Map(entries, func(entry fs.DirEntry) Function { return r.Function(entry.Name()) })
	if errors.Is(err, fs.ErrNotExist) {
		err = nil // A machine may have no PCI bus.
	}
	return functions, err
}

// HasDriver reports whether a driver is loaded.
func (r Root) HasDriver(name string) bool { return exists(r.path("bus/pci/drivers", name)) }

// Parameter returns a module's parameter, or "".
func (r Root) Parameter(module, name string) string {
	return read(r.path("module", module, "parameters", name))
}

// SetParameter sets a module's parameter.
func (r Root) SetParameter(module, name, value string) error {
	return write(r.path("module", module, "parameters", name), value)
}

// LockedDown reports whether the kernel is in lockdown, which denies programs access to device registers.
func (r Root) LockedDown() bool {
	modes := read(r.path("kernel/security/lockdown"))
	return modes != "" && !strings.Contains(modes, "[none]")
}

// Function is the address of a PCI function, which may not exist.
type Function struct {
	root Root
	PCI  string
}

// Function returns the function at an address.
func (r Root) Function(pci string) Function { return Function{r, pci} }

func (f Function) path(names ...string) string {
	return f.root.path("bus/pci/devices", append([]string{f.PCI}, names...)...)
}

// Card returns the vendor and device ID, like "8086:0d5c", or "" if there is no such function.
func (f Function) Card() string {
	card, _ := f.ReadCard()
	return card
}

// ReadCard is [Function.Card] for a caller that must tell a read error from an absent card.
func (f Function) ReadCard() (string, error) {
	var ids []string
	for _, name := range []string{"vendor", "device"} {
		text, err := os.ReadFile(f.path(name))
		if err != nil {
			return "", ignoreGone(err)
		}
		ids = append(ids, strings.TrimPrefix(strings.TrimSpace(string(text)), "0x"))
	}
	return strings.Join(ids, ":"), nil
}

func ignoreGone(err error) error {
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ENODEV) {
		return nil
	}
	return err
}

// Attribute returns the value in one of the function's files, or "".
func (f Function) Attribute(name string) string { return read(f.path(name)) }

// SetAttribute writes one of the function's files.
func (f Function) SetAttribute(name, value string) error { return write(f.path(name), value) }

// Class returns the PCI class as six hex digits.
func (f Function) Class() string { return strings.TrimPrefix(f.Attribute("class"), "0x") }

// Driver returns the driver that the function is bound to, or "".
func (f Function) Driver() string { return symlinkTarget(f.path("driver")) }

// Group returns the IOMMU group, or "".
func (f Function) Group() string { return symlinkTarget(f.path("iommu_group")) }

// IsVF reports whether it is a virtual function.
func (f Function) IsVF() bool { return symlinkTarget(f.path("physfn")) != "" }

// NUMANode returns the function's NUMA node, or nil on a machine without NUMA.
func (f Function) NUMANode() *int {
	if node, err := strconv.Atoi(read(f.path("numa_node"))); err == nil && node >= 0 {
		return &node
	}
	return nil
}

// TotalVFs returns the most VFs that the function supports, which is zero without SR-IOV.
func (f Function) TotalVFs() int {
	total, _ := strconv.Atoi(read(f.path("sriov_totalvfs")))
	return total
}

// VFs lists the virtual functions by index.
func (f Function) VFs() (vfs []Function) {
	for {
		pci := symlinkTarget(f.path("virtfn" + strconv.Itoa(len(vfs))))
		if pci == "" {
			return vfs
		}
		vfs = append(vfs, f.root.Function(pci))
	}
}

// Interfaces lists its network interfaces that are in the node's namespace.
func (f Function) Interfaces() []string {
	names, _ := f.ReadInterfaces()
	return names
}

// ReadInterfaces is [Function.Interfaces] for a caller that must tell a read error from an empty list.
func (f Function) ReadInterfaces() (names []string, err error) {
	entries, err := os.ReadDir(f.path("net"))
	return lists.Map(entries, fs.DirEntry.Name), ignoreGone(err)
}

// SetVFs sets the number of VFs. The kernel changes it only from or to zero.
func (f Function) SetVFs(count int) error {
	if f.Driver() == "igb_uio" {
		return write(f.path("max_vfs"), strconv.Itoa(count))
	}
	return write(f.path("sriov_numvfs"), strconv.Itoa(count))
}

// Autoprobe reports whether the kernel binds new VFs to its own choice of driver.
func (f Function) Autoprobe() bool { return read(f.path("sriov_drivers_autoprobe")) == "1" }

// Overridden returns the driver that the function is restricted to, or "". It blocks while a write is in progress.
func (f Function) Overridden() string {
	return strings.TrimPrefix(read(f.path("driver_override")), "(null)")
}

// SetAutoprobe sets sriov_drivers_autoprobe. It does nothing on a kernel that lacks the setting.
func (f Function) SetAutoprobe(on bool) error {
	path, value := f.path("sriov_drivers_autoprobe"), map[bool]string{true: "1", false: "0"}[on]
	if present := read(path); present == "" || present == value {
		return nil
	}
	return write(path, value)
}

// Override restricts the function to one driver, or removes the restriction if driver is "".
func (f Function) Override(driver string) error { return write(f.path("driver_override"), driver) }

// Unbind detaches the function from its driver, if it has one.
func (f Function) Unbind() error {
	if f.Driver() == "" {
		return nil
	}
	return write(f.path("driver", "unbind"), f.PCI)
}

// Bind binds the function to a driver. It fails if the driver refuses the function.
func (f Function) Bind(driver string) error {
	return write(f.root.path("bus/pci/drivers", driver, "bind"), f.PCI)
}

// Probe lets the kernel choose a driver. It also succeeds if no driver fits.
func (f Function) Probe() error { return write(f.root.path("bus/pci/drivers_probe"), f.PCI) }

// Reset resets the function, if it supports that.
func (f Function) Reset() error {
	if !exists(f.path("reset")) {
		return nil
	}
	return write(f.path("reset"), "1")
}

// EnableMemoryAndDMA sets the memory space and bus master bits of the PCI command register.
func (f Function) EnableMemoryAndDMA() error {
	const commandRegister = 4
	file, err := os.OpenFile(f.path("config"), os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = file.WriteAt([]byte{0x06}, commandRegister)
	return errors.Join(err, file.Close())
}

// deviceNode returns where a path under /dev is opened. A simulated sysfs has its own dev directory.
func (r Root) deviceNode(path string) string {
	if r.Real() {
		return path
	}
	return filepath.Join(string(r), path)
}

// VFIONode returns the path under /dev of the function's IOMMU group, or "" if the function is in no group.
func (f Function) VFIONode() string {
	switch group := f.Group(); {
	case group == "":
		return ""
	case read(f.path("iommu_group", "name")) == "vfio-noiommu":
		return "/dev/vfio/noiommu-" + group
	default:
		return "/dev/vfio/" + group
	}
}

// UIONode returns the path under /dev of the function's uio device, or "".
func (f Function) UIONode() string {
	if devices, _ := os.ReadDir(f.path("uio")); len(devices) > 0 {
		return "/dev/" + devices[0].Name()
	}
	return ""
}

// OpenThroughVFIO reports whether a process has the function's IOMMU group open. Only one process can open a group.
func (f Function) OpenThroughVFIO() bool {
	return slices.ContainsFunc([]string{"/dev/vfio/", "/dev/vfio/noiommu-"}, func(prefix string) bool {
		group, err := os.Open(f.root.deviceNode(prefix + f.Group()))
		_ = group.Close()
		return errors.Is(err, unix.EBUSY)
	})
}

// OpenThroughUIO reports whether a process has the function's uio device open. The kernel neither limits
// nor counts those opens, so this reads the file descriptors of all processes.
func (f Function) OpenThroughUIO() bool {
	node := f.UIONode()
	if node == "" {
		return false
	}
	node = f.root.deviceNode(node)
	descriptors, _ := filepath.Glob("/proc/[0-9]*/fd/*")
	return slices.ContainsFunc(descriptors, func(descriptor string) bool {
		opened, _ := os.Readlink(descriptor)
		return opened == node
	})
}
