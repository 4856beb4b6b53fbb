package doctor

import (
	"fmt"
	"os"
	"syscall"

	"github.com/holdfast-edge/holdfast/internal/sys/disk"
)

// lowDisk leaves room to store the largest config once more.
const lowDisk = 64 << 20

var diskCures = map[disk.Fault]string{
	disk.ReadOnly: "mount a writable disk there; if it was one, the kernel's log says why it is no more",
	disk.NoBlocks: "make room",
	disk.NoInodes: "remove files; df -i counts them",
}

func (e *Exam) disk() string {
	persist, runtime := disk.Of(e.dirs.Persist), disk.Of(e.dirs.Runtime)
	room := fmt.Sprintf("%s has %d MiB free", e.dirs.Persist, persist.Free()>>20)
	switch fault := persist.Fault(); {
	case fault != disk.Writable:
		e.note(Error, e.dirs.Persist+" is "+fault.Phrase(), diskCures[fault])
	case persist.InMemory():
		e.note(Warning, e.dirs.Persist+" is in memory, so a reboot loses the config", "mount a disk there")
	case persist.Free() < lowDisk:
		e.note(Warning, room, "make room")
	}
	if fault := runtime.Fault(); fault != disk.Writable {
		e.note(Error, e.dirs.Runtime+" is "+fault.Phrase(), diskCures[fault])
	}
	if !runtime.InMemory() {
		e.note(Warning, e.dirs.Runtime+" is on a disk, and must be empty after a reboot", "mount a tmpfs there")
	}
	for _, dir := range []string{e.dirs.Persist, e.dirs.Runtime} {
		if openToOthers(dir) {
			e.note(Warning, "another user can write to "+dir+", and so replace holdfast's files", "give it to root, with mode 755")
		}
	}
	return room
}

// openToOthers reports whether a user other than root, the caller or the directory's group could plant files in it.
func openToOthers(dir string) bool {
	info, err := os.Stat(dir)
	if err != nil {
		return false
	}
	stat, ok := info.Sys().(*syscall.Stat_t)
	return info.Mode().Perm()&0o002 != 0 || ok && stat.Uid != 0 && int(stat.Uid) != os.Geteuid()
}
