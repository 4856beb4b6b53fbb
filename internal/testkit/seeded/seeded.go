// Package seeded runs property tests so that every run tries the same cases.
package seeded

import (
	"flag"
	"os"
	"strconv"
	"testing"

	"pgregory.net/rapid"
)

// Check tests a property on a number of cases. HOLDFAST_TEST_SEED chooses other cases.
func Check(t *testing.T, cases int, property func(*rapid.T)) {
	t.Helper()
	for name, value := range map[string]string{
		"rapid.seed":       strconv.FormatUint(Seed(t), 10),
		"rapid.checks":     strconv.Itoa(cases),
		"rapid.nofailfile": "true",
	} {
		if err := flag.Set(name, value); err != nil {
			t.Fatal(err)
		}
	}
	rapid.Check(t, property)
}

// Seed returns the seed of this run.
func Seed(t *testing.T) uint64 {
	t.Helper()
	text := os.Getenv("HOLDFAST_TEST_SEED")
	if text == "" {
		return 1
	}
	seed, err := strconv.ParseUint(text, 10, 64)
	if err != nil {
		t.Fatalf("HOLDFAST_TEST_SEED: %v", err)
	}
	return seed
}
