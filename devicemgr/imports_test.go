package devicemgr_test

import (
	"go/build"
	"path"
	"slices"
	"testing"
)

// What is observed can reach the record of what is expected only if one package knows of both.
func TestInventoryHasNoWayToWriteWhatIsExpected(t *testing.T) {
	for dir, forbidden := range map[string][]string{
		"internal/inventory": {"expected", "pubsub", "persist", "layout", "service", "os"},
		"../internal/sysfs":  {"expected", "pubsub", "persist", "layout", "service"},
		"internal/expected":  {"inventory", "sysfs", "os"},
	} {
		pkg, err := build.ImportDir(dir, 0)
		if err != nil {
			t.Fatal(err)
		}
		for _, imported := range pkg.Imports {
			if slices.Contains(forbidden, path.Base(imported)) {
				t.Errorf("%s imports %s", dir, imported)
			}
		}
	}
}
