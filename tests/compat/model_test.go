package compat

import (
	"slices"
	"strings"
	"testing"
)

// The models take values and return values. They use only the types of pkg/config and pkg/status.
func TestModelsArePure(t *testing.T) {
	standard := []string{
		"bytes", "cmp", "crypto/sha256", "encoding/binary", "errors", "fmt", "hash/fnv", "iter", "maps", "math", "math/bits",
		"net/netip", "net/url", "path/filepath", "regexp", "slices", "strconv", "strings", "sync",
	}
	pure := func(dir string) bool { return within(dir, "internal/model") || dir == "internal/lists" }
	checked := 0
	for dir, pkg := range source(t) {
		if !pure(dir) {
			continue
		}
		if within(dir, "internal/model") {
			checked++
		}
		for imported := range pkg.Imports {
			own, isOwn := strings.CutPrefix(imported, module)
			switch {
			case isOwn && (pure(own) || own == "pkg/config" || own == "pkg/status"):
			case slices.Contains(standard, imported):
			case dir == "internal/model/ipam" && imported == "crypto/rand": // A new MAC must differ from that of any other node.
			default:
				t.Errorf("%s imports %s", dir, imported)
			}
		}
	}
	if checked == 0 {
		t.Error("there is no package in internal/model")
	}
}
