// Package sysfs reads and writes PCI functions, and finds their interfaces, under a sysfs directory.
//
// A write can block for as long as a driver likes, and holds the function's lock meanwhile. So no
// read here but [Function.Overridden] is of a file that takes that lock.
package sysfs

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/sys/oplog"
)

// Root is where sysfs is mounted.
type Root string

// Real reports whether the directory is the kernel's sysfs, and not a simulated one in a test.
func (r Root) Real() bool {
	var mounted unix.Statfs_t
	return unix.Statfs(string(r), &mounted) == nil && mounted.Type == unix.SYSFS_MAGIC
}

// element matches what is safe as one step of a path.
var element = regexp.MustCompile(`^[\w][\w:.-]*$`)

// path returns "", which no call can open, if a name could escape its directory.
func (r Root) path(dir string, names ...string) string {
	for _, name := range names {
		if !element.MatchString(name) {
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

func target(link string) string {
	if path, err := os.Readlink(link); err == nil {
		return filepath.Base(path)
	}
	return ""
}

// write never makes a file, and is one system call, as sysfs takes each for a whole value.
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
	for _, entry := range entries {
		functions = append(functions, r.Function(entry.Name()))
	}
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

// LockedDown reports whether the kernel keeps programs from the hardware's own registers.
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

func (f Function) hex(name string) string { return strings.TrimPrefix(read(f.path(name)), "0x") }

// Card returns the vendor and device ID, like "8086:0d5c", or "" if there is no such function.
func (f Function) Card() string {
	card, _ := f.ReadCard()
	return card
}

// ReadCard is [Function.Card] for a caller that must not take an error for a card that has gone.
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

// Class returns six hex digits.
func (f Function) Class() string { return f.hex("class") }

// Driver returns "" for a function that is not bound.
func (f Function) Driver() string { return target(f.path("driver")) }

// Group returns the IOMMU group, or "".
func (f Function) Group() string { return target(f.path("iommu_group")) }

// IsVF reports whether it is a virtual function.
func (f Function) IsVF() bool { return target(f.path("physfn")) != "" }

// NUMANode returns nil on a machine that has none.
func (f Function) NUMANode() *int {
	if node, err := strconv.Atoi(read(f.path("numa_node"))); err == nil && node >= 0 {
		return &node
	}
	return nil
}

// TotalVFs is zero without SR-IOV.
func (f Function) TotalVFs() int {
	total, _ := strconv.Atoi(read(f.path("sriov_totalvfs")))
	return total
}

// VFs lists the virtual functions by index.
func (f Function) VFs() (vfs []Function) {
	for {
		pci := target(f.path("virtfn" + strconv.Itoa(len(vfs))))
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

// ReadInterfaces is [Function.Interfaces] for a caller that must not take an error for a function without any.
func (f Function) ReadInterfaces() (names []string, err error) {
	entries, err := os.ReadDir(f.path("net"))
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names, ignoreGone(err)
}

// SetVFs writes the count, which must go through zero to change.
func (f Function) SetVFs(count int) error {
	if f.Driver() == "igb_uio" {
		return write(f.path("max_vfs"), strconv.Itoa(count))
	}
	return write(f.path("sriov_numvfs"), strconv.Itoa(count))
}

// Autoprobe reports whether the kernel binds new VFs to its own choice of driver.
func (f Function) Autoprobe() bool { return read(f.path("sriov_drivers_autoprobe")) == "1" }

// Overridden returns the driver that the function is restricted to, or "". It waits for a write under way.
func (f Function) Overridden() string {
	return strings.TrimPrefix(read(f.path("driver_override")), "(null)")
}

// SetAutoprobe does nothing on a kernel that lacks the setting.
func (f Function) SetAutoprobe(on bool) error {
	path, value := f.path("sriov_drivers_autoprobe"), map[bool]string{true: "1", false: "0"}[on]
	if present := read(path); present == "" || present == value {
		return nil
	}
	return write(path, value)
}

// Override restricts the function to one driver, or with "" lifts that.
func (f Function) Override(driver string) error { return write(f.path("driver_override"), driver) }

// Unbind succeeds on a function that is not bound.
func (f Function) Unbind() error {
	if f.Driver() == "" {
		return nil
	}
	return write(f.path("driver", "unbind"), f.PCI)
}

// Bind hands the function to a driver, whose refusal is its error.
func (f Function) Bind(driver string) error {
	return write(f.root.path("bus/pci/drivers", driver, "bind"), f.PCI)
}

// Probe lets the kernel choose a driver. It succeeds if there is none, too.
func (f Function) Probe() error { return write(f.root.path("bus/pci/drivers_probe"), f.PCI) }

// Reset resets a function that can be.
func (f Function) Reset() error {
	if !exists(f.path("reset")) {
		return nil
	}
	return write(f.path("reset"), "1")
}

// EnableMemoryAndDMA sets those two bits of the command register.
func (f Function) EnableMemoryAndDMA() error {
	const commandRegister = 4
	file, err := os.OpenFile(f.path("config"), os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = file.WriteAt([]byte{0x06}, commandRegister)
	return errors.Join(err, file.Close())
}
