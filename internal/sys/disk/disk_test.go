package disk

import (
	"errors"
	"io/fs"
	"testing"

	"golang.org/x/sys/unix"
)

func TestDiskFault(t *testing.T) {
	for name, c := range map[string]struct {
		disk FileSystem
		want Fault
	}{
		"with room":                  {FileSystem{Bsize: 4096, Blocks: 1000, Bfree: 500, Bavail: 400, Files: 100, Ffree: 1}, Writable},
		"ext4 with only its reserve": {FileSystem{Bsize: 4096, Blocks: 1000, Bfree: 160, Files: 100, Ffree: 50}, NoBlocks},
		"a few blocks left":          {FileSystem{Bsize: 4096, Blocks: 1000, Bfree: 3, Bavail: 3}, NoBlocks},
		"no inodes":                  {FileSystem{Bsize: 4096, Blocks: 1000, Bavail: 400, Files: 100}, NoInodes},
		"btrfs, which counts none":   {FileSystem{Bsize: 4096, Blocks: 1000, Bavail: 400}, Writable},
		"ramfs, which has no limit":  {FileSystem{Bsize: 4096}, Writable},
		"read-only and full":         {FileSystem{Bsize: 4096, Blocks: 1000, Flags: unix.ST_RDONLY}, ReadOnly},
	} {
		if got := c.disk.Fault(); got != c.want {
			t.Errorf("%s: %s, want %s", name, got.Phrase(), c.want.Phrase())
		}
	}
}

func TestOnlyErrorsThatMayPassAreTransient(t *testing.T) {
	for errno, want := range map[error]bool{unix.EIO: true, unix.EMFILE: true, unix.ENOMEM: true, unix.ENOENT: false, unix.EACCES: false, errors.New("bad"): false} {
		if got := Transient(&fs.PathError{Op: "open", Path: "file", Err: errno}); got != want {
			t.Errorf("%v: %v", errno, got)
		}
	}
}
