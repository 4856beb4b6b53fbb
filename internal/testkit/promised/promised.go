// Package promised lets tests check compatibility against the files in tests/compat, which record what releases have offered.
package promised

import (
	"flag"
	"os"
	"slices"
	"strings"
	"testing"
)

var record = flag.Bool("record", false, "add what is new to the records in tests/compat")

// Check compares facts with the file at path, which records one fact on each line. A recorded fact must stay true for ever, so word the
// facts such that a compatible change only adds lines. The flag -record adds lines, and never removes a line.
func Check(t *testing.T, path string, facts []string) {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	recorded := sorted(strings.FieldsFunc(string(text), func(r rune) bool { return r == '\n' || r == '\r' }))
	facts = sorted(facts)
	broken, added := without(recorded, facts), without(facts, recorded)
	switch {
	case broken != "":
		t.Errorf("%s promises what is gone or has changed; bring it back:\n%s", path, broken)
	case added == "":
	case !*record:
		t.Errorf("%s lacks this; if it is to be kept for good, run 'make record':\n%s", path, added)
	default:
		if err := os.WriteFile(path, []byte(strings.Join(facts, "\n")+"\n"), 0o644); err != nil {
			t.Fatal(err)
		}
	}
}

func sorted(lines []string) []string { return slices.Compact(slices.Sorted(slices.Values(lines))) }

func without(lines, others []string) string {
	return strings.Join(slices.DeleteFunc(slices.Clone(lines), func(line string) bool {
		_, found := slices.BinarySearch(others, line)
		return found
	}), "\n")
}
