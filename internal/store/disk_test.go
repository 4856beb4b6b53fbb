package store

import (
	"errors"
	"io/fs"
	"os"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func TestDiskFault(t *testing.T) {
	for name, c := range map[string]struct {
		disk Disk
		want DiskFault
	}{
		"with room":                  {Disk{Bsize: 4096, Blocks: 1000, Bfree: 500, Bavail: 400, Files: 100, Ffree: 1}, Writable},
		"ext4 with only its reserve": {Disk{Bsize: 4096, Blocks: 1000, Bfree: 160, Files: 100, Ffree: 50}, NoBlocks},
		"a few blocks left":          {Disk{Bsize: 4096, Blocks: 1000, Bfree: 3, Bavail: 3}, NoBlocks},
		"no inodes":                  {Disk{Bsize: 4096, Blocks: 1000, Bavail: 400, Files: 100}, NoInodes},
		"btrfs, which counts none":   {Disk{Bsize: 4096, Blocks: 1000, Bavail: 400}, Writable},
		"ramfs, which has no limit":  {Disk{Bsize: 4096}, Writable},
		"read-only and full":         {Disk{Bsize: 4096, Blocks: 1000, Flags: unix.ST_RDONLY}, ReadOnly},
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

func TestAServiceIsSilentOnlyAfterAnOldMark(t *testing.T) {
	d := Dirs{Runtime: t.TempDir()}
	if d.Silent(Nim) {
		t.Error("silent without any mark, as an earlier release is")
	}
	old := time.Unix(0, int64(SinceBoot()-2*LongestSilence))
	if err := errors.Join(d.MarkAlive(Nim), os.Chtimes(d.alivePath(Nim), old, old)); err != nil || !d.Silent(Nim) {
		t.Errorf("not silent after an old mark: %v", err)
	}
	if err := d.MarkAlive(Nim); err != nil || d.Silent(Nim) {
		t.Errorf("silent after a new mark: %v", err)
	}
}
