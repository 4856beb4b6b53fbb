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

// noBoot is a stamp that no status has.
const noBoot = "none"

// ErrBootChanged means that the runtime directory no longer has the stamp that a service has started with.
var ErrBootChanged = errors.New("the runtime directory was emptied; the service must start again")

func (d Dirs) bootPath() string { return filepath.Join(d.Runtime, "boot") }

// Boot returns this boot's stamp, or one that no status has if no service has run yet or it cannot be
// read. Code that acts on a change of boot must use [Dirs.WithBoot], or an error would look like a reboot.
func (d Dirs) Boot() string {
	if d.boot != "" {
		return d.boot
	}
	stamp, _ := d.readBoot()
	return cmp.Or(stamp, noBoot)
}

// WithBoot reads the stamp anew, and returns directories whose Boot always gives that.
func (d Dirs) WithBoot() (Dirs, error) {
	stamp, err := d.readBoot()
	d.boot = cmp.Or(stamp, noBoot)
	return d, err
}

// readBoot returns "" if there is no stamp yet.
func (d Dirs) readBoot() (string, error) {
	stamp, err := os.Readlink(d.bootPath())
	switch {
	case err == nil:
		return stamp, nil
	case !errors.Is(err, fs.ErrNotExist):
		return "", fmt.Errorf("read the boot stamp: %w", err)
	case disk.Of(d.Runtime).Fault() == disk.Writable:
		return "", nil
	}
	// Where no stamp can be stored, all processes can still agree on the kernel's.
	id, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return strings.TrimSpace(string(id)), err
}

// StampBoot gives this boot its stamp, unless another service was first. A full runtime directory is no error.
func (d Dirs) StampBoot() error {
	stamp, err := d.readBoot()
	if err != nil {
		return err
	}
	return d.writeBoot(cmp.Or(stamp, rand.Text()))
}

func (d Dirs) writeBoot(stamp string) error {
	err := os.MkdirAll(d.Runtime, 0o755)
	if err == nil {
		// A symbolic link is made with its content in one step.
		err = os.Symlink(stamp, d.bootPath())
	}
	if errors.Is(err, fs.ErrExist) || errors.Is(err, unix.ENOSPC) && disk.Of(d.Runtime).Fault() != disk.Writable {
		return nil
	}
	return err
}

// CheckBoot is for directories from [Dirs.WithBoot]. It returns [ErrBootChanged] if the stamp has
// gone or is another, and stores one that a full runtime directory had no room for.
func (d Dirs) CheckBoot() error {
	stamp, err := os.Readlink(d.bootPath())
	switch absent := errors.Is(err, fs.ErrNotExist); {
	// The kernel's stamp is a UUID, and ours has no hyphen.
	case absent && strings.Contains(d.boot, "-"):
		return d.writeBoot(d.boot)
	case absent, err == nil && stamp != d.boot:
		return ErrBootChanged
	}
	return err
}
