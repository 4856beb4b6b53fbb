package vm

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"sync"
)

// kernel is an unpacked kernel package.
type kernel struct{ dir, release string }

func (k kernel) vmlinux() string { return filepath.Join(k.dir, "vmlinux") }
func (k kernel) modules() string { return filepath.Join(k.dir, "lib/modules") }

// debianKernel returns the kernel that apt offered at first use. "make clean" forgets it.
var debianKernel = sync.OnceValues(func() (kernel, error) {
	dir := filepath.Join(tree, "bin/vm/kernel")
	if k, err := openKernel(dir); err == nil {
		return k, nil
	}
	if err := os.MkdirAll(filepath.Dir(dir), 0o755); err != nil {
		return kernel{}, err
	}
	scratch, err := os.MkdirTemp(filepath.Dir(dir), "download")
	if err != nil {
		return kernel{}, err
	}
	defer os.RemoveAll(scratch)
	deb, err := downloadKernel(scratch)
	if err != nil {
		return kernel{}, err
	}
	// An interrupted run must leave nothing that passes for a whole kernel.
	unpacked := filepath.Join(scratch, "kernel")
	if err := unpackKernel(deb, unpacked); err != nil {
		return kernel{}, err
	}
	if err := os.Rename(unpacked, dir); err != nil && !errors.Is(err, os.ErrExist) {
		return kernel{}, err
	}
	return openKernel(dir)
})

func openKernel(dir string) (kernel, error) {
	k := kernel{dir: dir}
	releases, err := os.ReadDir(k.modules())
	if err != nil || len(releases) != 1 {
		return k, errors.Join(fmt.Errorf("%s does not have the modules of one kernel", dir), err)
	}
	k.release = releases[0].Name()
	return k, nil
}

// privateApt runs apt's tools with package lists in dir: the machine's may be stale, and are root's.
func privateApt(dir string, options ...string) (func(tool string, args ...string) ([]byte, error), error) {
	lists := filepath.Join(dir, "lists")
	if err := os.MkdirAll(filepath.Join(lists, "partial"), 0o755); err != nil {
		return nil, err
	}
	private := []string{"-o", "Dir::State::Lists=" + lists, "-o", "Dir::Cache=" + dir, "-o", "Acquire::Retries=3"}
	return func(tool string, args ...string) ([]byte, error) {
		return runTool(dir, nil, tool, slices.Concat(private, options, args)...)
	}, nil
}

func downloadKernel(dir string) (deb string, err error) {
	apt, err := privateApt(dir)
	if err != nil {
		return "", err
	}
	updated, err := apt("apt-get", "update")
	if err != nil {
		return "", err
	}
	depends, err := apt("apt-cache", "depends", "linux-image-amd64")
	name := regexp.MustCompile(`Depends: (linux-image-\S+)`).FindSubmatch(depends)
	if name == nil {
		return "", errors.Join(fmt.Errorf("apt offers no linux-image-amd64 after this update:\n%s", updated), err)
	}
	if _, err := apt("apt-get", "download", string(name[1])); err != nil {
		return "", err
	}
	debs, _ := filepath.Glob(filepath.Join(dir, "*.deb"))
	if len(debs) != 1 {
		return "", fmt.Errorf("apt downloaded %d files for %s", len(debs), name[1])
	}
	return debs[0], nil
}

func unpackKernel(deb, dir string) error {
	if _, err := runTool("", nil, "dpkg-deb", "-x", deb, dir); err != nil {
		return err
	}
	k, err := openKernel(dir)
	if err != nil {
		return err
	}
	if _, err := runTool("", nil, "depmod", "-b", dir, k.release); err != nil {
		return err
	}
	// An emulated CPU would take as long to decompress the kernel as to boot it.
	vmlinuz, err := os.ReadFile(filepath.Join(dir, "boot/vmlinuz-"+k.release))
	if err != nil {
		return err
	}
	start := bytes.Index(vmlinuz, []byte("\xfd7zXZ\x00\x00"))
	if start < 0 {
		return fmt.Errorf("kernel %s is not compressed with xz", k.release)
	}
	vmlinux, err := runTool("", vmlinuz[start:], "xz", "--decompress", "--single-stream")
	if err != nil {
		return err
	}
	return os.WriteFile(k.vmlinux(), vmlinux, 0o644)
}
