package store

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/sys/disk"
)

// noBoot is a boot ID that no status has.
const noBoot = "none"

// ErrBootChanged means that the runtime directory no longer has the boot ID that a service has started with.
var ErrBootChanged = errors.New("the runtime directory was emptied; the service must start again")

func (d Dirs) bootPath() string { return filepath.Join(d.Runtime, "boot") }

// Boot returns this boot's ID. If no service has run yet or the ID cannot be read, it returns a placeholder that matches no status.
// Code that acts on a change of boot must use [Dirs.WithBoot], or an error would look like a reboot.
func (d Dirs) Boot() string {
	if d.boot != "" {
		return d.boot
	}
	id, _ := d.readBoot()
	return cmp.Or(id, noBoot)
}

// WithBoot reads the boot ID again, and returns directories whose Boot always gives that ID.
func (d Dirs) WithBoot() (Dirs, error) {
	id, err := d.readBoot()
	d.boot = cmp.Or(id, noBoot)
	return d, err
}

// readBoot returns the boot ID, or "" if there is none yet.
func (d Dirs) readBoot() (string, error) {
	id, err := os.Readlink(d.bootPath())
	switch {
	case err == nil:
		return id, nil
	case !errors.Is(err, fs.ErrNotExist):
		return "", fmt.Errorf("read the boot ID: %w", err)
	case disk.Of(d.Runtime).Fault() == disk.Writable:
		return "", nil
	}
	// If no ID can be stored, all processes can still agree on the kernel's boot ID.
	kernelID, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return strings.TrimSpace(string(kernelID)), err
}

// EnsureBootID gives this boot a random ID, unless another service has done so. A full runtime directory is no error.
func (d Dirs) EnsureBootID() error {
	id, err := d.readBoot()
	if err != nil {
		return err
	}
	return d.writeBoot(cmp.Or(id, rand.Text()))
}

func (d Dirs) writeBoot(id string) error {
	err := os.MkdirAll(d.Runtime, 0o755)
	if err == nil {
		// A symbolic link is made with its content in one step.
		err = os.Symlink(id, d.bootPath())
	}
	if errors.Is(err, fs.ErrExist) || errors.Is(err, unix.ENOSPC) && disk.Of(d.Runtime).Fault() != disk.Writable {
		return nil
	}
	return err
}

// CheckBoot returns [ErrBootChanged] if the boot ID is gone or has changed since [Dirs.WithBoot] returned d. It also stores
// the ID if a full runtime directory had no room for it earlier.
func (d Dirs) CheckBoot() error {
	id, err := os.Readlink(d.bootPath())
	switch absent := errors.Is(err, fs.ErrNotExist); {
	// The kernel's boot ID is a UUID, and ours has no hyphen.
	case absent && strings.Contains(d.boot, "-"):
		return d.writeBoot(d.boot)
	case absent, err == nil && id != d.boot:
		return ErrBootChanged
	}
	return err
}
