package compat

import (
	"maps"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/holdfast-edge/holdfast/internal/store"
)

func within(dir, top string) bool { return dir == top || strings.HasPrefix(dir, top+"/") }

// reached returns all that a package imports, also through others of the module, each with the way there.
func reached(t *testing.T, dir string) map[string]string {
	t.Helper()
	if source(t)[dir] == nil {
		t.Fatalf("there is no package %s", dir)
	}
	ways := map[string]string{module + dir: dir}
	for queue := []string{dir}; len(queue) > 0; queue = queue[1:] {
		for _, imported := range slices.Sorted(maps.Keys(source(t)[queue[0]].Imports)) {
			if ways[imported] != "" {
				continue
			}
			next, own := strings.CutPrefix(imported, module)
			if ways[imported] = ways[module+queue[0]] + " -> " + next; own {
				queue = append(queue, next)
			}
		}
	}
	return ways
}

func serviceOf(dir string) string {
	if top, _, _ := strings.Cut(dir, "/"); slices.Contains(store.Services, top) {
		return top
	}
	return ""
}

func TestServicesNeverImportEachOther(t *testing.T) {
	for dir := range source(t) {
		if serviceOf(dir) == "" {
			continue
		}
		for imported, way := range reached(t, dir) {
			if other := serviceOf(strings.TrimPrefix(imported, module)); other != "" && other != serviceOf(dir) {
				t.Error(way)
			}
		}
	}
}

func TestFoundationsKnowNothingOfNetworks(t *testing.T) {
	foundations := []string{"pubsub", "persist", "pkg/reconcile"}
	allowed := []string{"github.com/fsnotify/fsnotify", "golang.org/x/sys/unix"}
	for _, dir := range foundations {
		allowed = append(allowed, module+dir)
	}
	for _, dir := range foundations {
		for imported, way := range reached(t, dir) {
			top, _, _ := strings.Cut(imported, "/")
			harmless := !strings.Contains(top, ".") && top != "net" && imported != "crypto/tls"
			if !harmless && !slices.ContainsFunc(allowed, func(a string) bool { return within(imported, a) }) {
				t.Error(way)
			}
		}
	}
}

// What is observed can reach the record of what is expected only if one package knows of both.
func TestInventoryHasNoWayToWriteWhatIsExpected(t *testing.T) {
	for dir, forbidden := range map[string][]string{
		"devicemgr/internal/inventory": {"expected", "pubsub", "persist", "store", "service", "os"},
		"internal/sys/sysfs":           {"expected", "pubsub", "persist", "store", "service"},
		"devicemgr/internal/expected":  {"inventory", "sysfs", "os"},
	} {
		if source(t)[dir] == nil {
			t.Fatalf("there is no package %s", dir)
		}
		for imported := range source(t)[dir].Imports {
			if slices.Contains(forbidden, path.Base(imported)) {
				t.Errorf("%s imports %s", dir, imported)
			}
		}
	}
}
