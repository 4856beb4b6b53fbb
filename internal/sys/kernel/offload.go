package kernel

import (
	"os"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/sys/oplog"
)

// SetChecksumOffload turns transmit checksum offload on or off for a veth in the calling thread's
// namespace. Segmentation offload depends on checksum offload, and so changes with it.
func SetChecksumOffload(link string, on bool) error {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return os.NewSyscallError("socket", err)
	}
	defer unix.Close(fd)
	// This is struct ethtool_value in a struct ifreq. Setting features by name, as libraries do, costs
	// more than making the link.
	value := [2]uint32{unix.ETHTOOL_STXCSUM, 0}
	if on {
		value[1] = 1
	}
	request := struct {
		name  [unix.IFNAMSIZ]byte
		value *[2]uint32
		_     [24]byte
	}{value: &value}
	copy(request.name[:unix.IFNAMSIZ-1], link)
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), unix.SIOCETHTOOL, uintptr(unsafe.Pointer(&request))); errno != 0 {
		err = errno
	}
	return oplog.Step(err, func() string { return "set checksum offload of " + link })
}
