package devicemgr

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/holdfast-edge/holdfast/internal/store"
)

func TestDamagedStoreOfNimDoesNotMeanThatNoPortUsesACard(t *testing.T) {
	dirs := store.Dirs{Persist: t.TempDir(), Runtime: t.TempDir()}
	if _, err := newPortReader(dirs).read(nil); err != nil {
		t.Fatalf("before nim has run: %v", err)
	}
	dir := dirs.State(store.Nim).Dir
	if err := os.MkdirAll(dir, 0o700); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(filepath.Join(dir, "log.jsonl"), []byte("not a log\nat all\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	if _, err := newPortReader(dirs).read(nil); err == nil {
		t.Error("a damaged store reads as one without ports")
	}
}
