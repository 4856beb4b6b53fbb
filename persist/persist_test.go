package persist_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/holdfast-edge/holdfast/persist"
)

func ExampleWriteFile() {
	dir, _ := os.MkdirTemp("", "persist")
	defer os.RemoveAll(dir)

	path := filepath.Join(dir, "serial")
	if err := persist.WriteFile(path, []byte("SN-1")); err != nil {
		fmt.Println(err)
	}
	stored, _ := os.ReadFile(path)
	fmt.Println(string(stored))
	// Output: SN-1
}

func TestFailedWriteKeepsTheOldContent(t *testing.T) {
	path := filepath.Join(t.TempDir(), "file")
	if err := errors.Join(persist.WriteFile(path, []byte("old")), os.Symlink("/dev/full", path+".new")); err != nil {
		t.Fatal(err)
	}
	if err := persist.WriteFile(path, []byte("new")); err == nil {
		t.Error("a write to a full device succeeded")
	}
	if got, _ := os.ReadFile(path); string(got) != "old" {
		t.Errorf("content is %q", got)
	}
	if entries, _ := os.ReadDir(filepath.Dir(path)); len(entries) != 1 {
		t.Errorf("left behind: %v", entries)
	}
}

func TestDirectoryHasOneHolder(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "a", "b")
	if err := persist.MkdirAll(dir); err != nil {
		t.Fatal(err)
	}
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	lock, err := persist.LockDir(ended, dir)
	if err != nil {
		t.Fatal(err)
	}
	if _, err := persist.LockDir(ended, dir); !errors.Is(err, persist.ErrLocked) || !persist.Locked(dir) {
		t.Errorf("second holder: %v; seen as locked: %v", err, persist.Locked(dir))
	}
	if err := lock.Unlock(); err != nil || persist.Locked(dir) {
		t.Errorf("unlock: %v; seen as locked: %v", err, persist.Locked(dir))
	}
}

func TestHugeFileIsSetAsideInPart(t *testing.T) {
	path := filepath.Join(t.TempDir(), "file")
	if err := errors.Join(os.WriteFile(path, nil, 0o600), os.Truncate(path, 8<<30), persist.SetAside(path)); err != nil {
		t.Fatal(err)
	}
	if info, err := os.Stat(path + persist.AsideSuffix); err != nil || info.Size() != 16<<20 {
		t.Errorf("set aside: %v, %v", info, err)
	}
}
