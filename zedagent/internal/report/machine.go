package report

import (
	"fmt"
	"os"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/holdfast-edge/holdfast/internal/proto/eveapi"
	"github.com/holdfast-edge/holdfast/internal/store"
)

// A figure that cannot be read is left zero, as that must not stop a report.

var machine = sync.OnceValues(func() (architecture string, megabytes uint64) {
	var name unix.Utsname
	var system unix.Sysinfo_t
	_, _ = unix.Uname(&name), unix.Sysinfo(&system)
	return unix.ByteSliceToString(name.Machine[:]), system.Totalram * uint64(system.Unit) >> 20
})

// diskSize returns the size of the file system that holds dir, in MiB.
func diskSize(dir string) uint64 {
	var fs unix.Statfs_t
	_ = unix.Statfs(dir, &fs)
	return fs.Blocks * uint64(fs.Bsize) >> 20
}

// BootTime returns the time of the boot. It returns before, the value last reported, unless the clock has been set since,
// because the controller's tools take any change of this value for a reboot.
func BootTime(before time.Time) time.Time {
	boot := time.Now().Add(-store.SinceBoot()).Round(time.Second)
	if boot.Sub(before).Abs() < 5*time.Second {
		return before
	}
	return boot
}

// memoryUse returns the whole node's use of memory, in MiB.
func memoryUse() (*eveapi.MemoryMetric, *eveapi.DeviceMemoryMetric) {
	_, total := machine()
	text, _ := os.ReadFile("/proc/meminfo")
	_, figure, _ := strings.Cut(string(text), "MemAvailable:")
	var kilobytes uint64
	if _, err := fmt.Sscan(figure, &kilobytes); err != nil || total == 0 {
		return &eveapi.MemoryMetric{}, &eveapi.DeviceMemoryMetric{MemoryMB: uint32(total)}
	}
	available := min(kilobytes>>10, total)
	used, percent := uint32(total-available), 100*float64(available)/float64(total)
	return &eveapi.MemoryMetric{UsedMem: used, AvailMem: uint32(available), UsedPercentage: 100 - percent, AvailPercentage: percent},
		&eveapi.DeviceMemoryMetric{MemoryMB: uint32(total), UsedEveMB: used}
}

// processorUse returns the whole node's CPU time. As in EVE, the uptime is a duration in the form of a timestamp.
func processorUse() *eveapi.AppCpuMetric {
	const tick = 10 * time.Millisecond
	text, _ := os.ReadFile("/proc/stat")
	var user, nice, system, idle, waiting, interrupts, softInterrupts uint64
	_, _ = fmt.Sscanf(string(text), "cpu %d %d %d %d %d %d %d", &user, &nice, &system, &idle, &waiting, &interrupts, &softInterrupts)
	busy := time.Duration(user+nice+system+interrupts+softInterrupts) * tick
	return &eveapi.AppCpuMetric{UpTime: &timestamppb.Timestamp{Seconds: int64(store.SinceBoot().Seconds())}, Total: uint64(busy.Seconds()), TotalNs: uint64(busy)}
}
