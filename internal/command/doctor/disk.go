package doctor

import (
	"fmt"

	"github.com/holdfast-edge/holdfast/internal/store"
)

// lowDisk leaves room to store the largest config once more.
const lowDisk = 64 << 20

var diskCures = map[store.DiskFault]string{
	store.ReadOnly: "mount a writable disk there; if it was one, the kernel's log says why it is no more",
	store.NoBlocks: "make room",
	store.NoInodes: "remove files; df -i counts them",
}

func (e *Exam) disk() string {
	disk, runtime := store.DiskOf(e.dirs.Persist), store.DiskOf(e.dirs.Runtime)
	room := fmt.Sprintf("%s has %d MiB free", e.dirs.Persist, disk.Free()>>20)
	switch fault := disk.Fault(); {
	case fault != store.Writable:
		e.note(Error, e.dirs.Persist+" is "+fault.Phrase(), diskCures[fault])
	case disk.InMemory():
		e.note(Warning, e.dirs.Persist+" is in memory, so a reboot loses the config", "mount a disk there")
	case disk.Free() < lowDisk:
		e.note(Warning, room, "make room")
	}
	if fault := runtime.Fault(); fault != store.Writable {
		e.note(Error, e.dirs.Runtime+" is "+fault.Phrase(), diskCures[fault])
	}
	if !runtime.InMemory() {
		e.note(Warning, e.dirs.Runtime+" is on a disk, and must be empty after a reboot", "mount a tmpfs there")
	}
	for _, dir := range []string{e.dirs.Persist, e.dirs.Runtime} {
		if store.OpenToOthers(dir) {
			e.note(Warning, "another user can write to "+dir+", and so replace holdfast's files", "give it to root, with mode 755")
		}
	}
	return room
}
