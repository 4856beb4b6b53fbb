package doctor

import (
	"fmt"

	"github.com/holdfast-edge/holdfast/internal/layout"
)

// lowDisk leaves room to store the largest config once more.
const lowDisk = 64 << 20

var diskCures = map[layout.DiskFault]string{
	layout.ReadOnly: "mount a writable disk there; if it was one, the kernel's log says why it is no more",
	layout.NoBlocks: "make room",
	layout.NoInodes: "remove files; df -i counts them",
}

func (e *Exam) disk() string {
	disk, runtime := layout.DiskOf(e.dirs.Persist), layout.DiskOf(e.dirs.Runtime)
	room := fmt.Sprintf("%s has %d MiB free", e.dirs.Persist, disk.Free()>>20)
	switch fault := disk.Fault(); {
	case fault != layout.Writable:
		e.note(Error, e.dirs.Persist+" is "+fault.Phrase(), diskCures[fault])
	case disk.InMemory():
		e.note(Warning, e.dirs.Persist+" is in memory, so a reboot loses the config", "mount a disk there")
	case disk.Free() < lowDisk:
		e.note(Warning, room, "make room")
	}
	if fault := runtime.Fault(); fault != layout.Writable {
		e.note(Error, e.dirs.Runtime+" is "+fault.Phrase(), diskCures[fault])
	}
	if !runtime.InMemory() {
		e.note(Warning, e.dirs.Runtime+" is on a disk, and must be empty after a reboot", "mount a tmpfs there")
	}
	for _, dir := range []string{e.dirs.Persist, e.dirs.Runtime} {
		if layout.OpenToOthers(dir) {
			e.note(Warning, "another user can write to "+dir+", and so replace holdfast's files", "give it to root, with mode 755")
		}
	}
	return room
}
