package sysfs

import (
	"errors"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"
)

// deviceNode returns the path of a file under /dev. A stand-in has a directory of its own for those.
func (r Root) deviceNode(name string) string {
	if r.Real() {
		return filepath.Join("/dev", name)
	}
	return filepath.Join(string(r), "dev", name)
}

// OpenThroughVFIO reports whether a process has the function's IOMMU group open. Only one can.
func (f Function) OpenThroughVFIO() bool {
	return slices.ContainsFunc([]string{"vfio/", "vfio/noiommu-"}, func(prefix string) bool {
		group, err := os.Open(f.root.deviceNode(prefix + f.Group()))
		_ = group.Close()
		return errors.Is(err, unix.EBUSY)
	})
}

// OpenThroughUIO reports whether a process has the function's uio device open. Any number can, and
// the kernel does not count them, so this reads the descriptors of all processes.
func (f Function) OpenThroughUIO() bool {
	devices, _ := os.ReadDir(f.path("uio"))
	if len(devices) == 0 {
		return false
	}
	node := f.root.deviceNode(devices[0].Name())
	descriptors, _ := filepath.Glob("/proc/[0-9]*/fd/*")
	return slices.ContainsFunc(descriptors, func(descriptor string) bool {
		opened, _ := os.Readlink(descriptor)
		return opened == node
	})
}
