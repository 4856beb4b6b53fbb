package vm

import (
	"crypto/sha256"
	"debug/elf"
	_ "embed"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

//go:embed init.sh
var initScript []byte

// bootModules reach the host and the disk. The guest loads all others when they are asked for.
var bootModules = []string{"virtio_pci", "virtio_blk", "virtio_console", "9pnet_virtio", "9p", "crc32c_generic", "ext4", "overlay"}

// initramfs returns the path of the kernel's initramfs, which is kept beside it.
func (k kernel) initramfs() (string, error) {
	path := filepath.Join(k.dir, fmt.Sprintf("initramfs-%.8x", sha256.Sum256(fmt.Append(nil, initScript, bootModules))))
	if _, err := os.Stat(path); err == nil {
		return path, nil
	}
	files, err := k.readBootModules()
	if err != nil {
		return "", err
	}
	if files["busybox"], err = readBusybox(); err != nil {
		return "", err
	}
	files["init"] = initScript

	dir, err := os.MkdirTemp(k.dir, "staging")
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(dir)
	for name, data := range files {
		if err := os.WriteFile(filepath.Join(dir, name), data, 0o755); err != nil {
			return "", err
		}
	}
	names := strings.Join(slices.Sorted(maps.Keys(files)), "\n")
	if _, err := runTool(dir, []byte(names), "cpio", "--create", "--format=newc", "--owner=0:0", "--file=archive"); err != nil {
		return "", err
	}
	return path, os.Rename(filepath.Join(dir, "archive"), path)
}

// readBootModules returns them and what they need, under names that sort in the order of loading.
func (k kernel) readBootModules() (map[string][]byte, error) {
	args := []string{"--dirname", k.dir, "--set-version", k.release, "--config", os.DevNull, "--show-depends", "--all"}
	steps, err := runTool("", nil, "modprobe", append(args, bootModules...)...)
	if err != nil {
		return nil, err
	}
	files, seen := map[string][]byte{}, map[string]bool{}
	for step := range strings.Lines(string(steps)) {
		path, isModule := strings.CutPrefix(strings.TrimSpace(step), "insmod ")
		// crc32c has a driver for a CPU feature that the guest may lack.
		if !isModule || seen[path] || strings.Contains(path, "/kernel/arch/") {
			continue
		}
		seen[path] = true
		name := fmt.Sprintf("%02d-%s", len(files), filepath.Base(path))
		if files[name], err = os.ReadFile(path); err != nil {
			return nil, err
		}
	}
	return files, nil
}

func readBusybox() ([]byte, error) {
	path, err := findTool("busybox")
	if err != nil {
		return nil, err
	}
	program, err := elf.Open(path)
	if err != nil {
		return nil, err
	}
	dynamic := program.Section(".interp") != nil
	if err := program.Close(); err != nil || dynamic {
		return nil, errors.Join(fmt.Errorf("%s is not that of busybox-static; run 'make packages'", path), err)
	}
	return os.ReadFile(path)
}
