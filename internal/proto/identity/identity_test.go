package identity

import (
	"bytes"
	"errors"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/persist"
)

func nodeWithKey(t *testing.T) (dirs store.Dirs, key []byte) {
	dirs = store.Dirs{Persist: t.TempDir()}
	_, _, err := Device(dirs)
	key, readErr := Read(dirs)
	if err := errors.Join(err, readErr); err != nil {
		t.Fatal(err)
	}
	return dirs, key
}

func TestAKeyThatCannotBeReadIsNeitherDamagedNorReplaced(t *testing.T) {
	dirs, _ := nodeWithKey(t)
	for _, path := range keyPaths(dirs) {
		// Reading that gives EIO, as nothing is mapped at address zero.
		if err := errors.Join(os.Remove(path), os.Symlink("/proc/self/mem", path)); err != nil {
			t.Fatal(err)
		}
	}
	if _, damage, err := Device(dirs); !errors.Is(err, unix.EIO) || damage != nil {
		t.Errorf("error %v, damage %v", err, damage)
	}
	other, _ := generate()
	if damage, err := Write(dirs, other); !errors.Is(err, unix.EIO) || damage != nil {
		t.Errorf("writing another: error %v, damage %v", err, damage)
	}
	for _, path := range keyPaths(dirs) {
		if _, err := os.Readlink(path); err != nil {
			t.Errorf("the file has been moved or replaced: %v", err)
		}
	}
}

func TestASoundKeyThatWasSetAsideIsRecovered(t *testing.T) {
	dirs, key := nodeWithKey(t)
	for _, path := range keyPaths(dirs) {
		if err := persist.SetAside(path); err != nil {
			t.Fatal(err)
		}
	}
	_, _, err := Device(dirs)
	if stored, _ := os.ReadFile(keyPaths(dirs)[0]); err != nil || !bytes.Equal(stored, key) {
		t.Errorf("the node has another key; %v", err)
	}
}

func TestDirectoryInPlaceOfAFileIsNamedAsThat(t *testing.T) {
	dir := t.TempDir()
	if _, _, err := ReadCertificates(dir); err == nil || err.Error() != dir+": it is not a regular file" {
		t.Errorf("the error is %v", err)
	}
	if _, damaged, err := readKey(dir); !damaged || err != nil {
		t.Errorf("as a key it is damaged: %t, with error %v", damaged, err)
	}
}
