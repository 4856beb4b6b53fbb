package config

import (
	"bytes"
	"math/rand/v2"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/holdfast-edge/holdfast/internal/testkit/seeded"
)

func countNodes(node *yaml.Node) int {
	count := 1
	for _, child := range node.Content {
		count += countNodes(child)
	}
	return count
}

func TestTheEstimateOfYAMLIsNeverTooLow(t *testing.T) {
	random := rand.New(rand.NewPCG(seeded.Seed(t), 0))
	pieces := []string{"a", "a", " ", " ", "\n", "\n ", "\t", ",", ",", ":", ": ", "- ", "-", "?", "? ", "[", "]", "{", "}", "[]", "{}", `"`, `""`, "'", "#", "&a", "*a", "!a", "|", "\u2028", "é"}
	parsed := 0
	for range 100_000 {
		var text strings.Builder
		for range 1 + random.IntN(7) {
			text.WriteString(pieces[random.IntN(len(pieces))])
		}
		frame := [][2]string{{"", ""}, {"[", "]"}, {"{", "}"}, {"[&a a, ", "]"}, {"[\"\n", "]"}}[random.IntN(5)]
		whole := []byte(frame[0] + strings.Repeat(text.String(), 1+2*random.IntN(2)) + frame[1])
		var document yaml.Node
		if yaml.Unmarshal(whole, &document) != nil {
			continue
		}
		parsed++
		var cost yamlCost
		for line := range bytes.Lines(whole) {
			cost.add(line)
		}
		// The document and its root have no punctuation.
		if nodes := countNodes(&document) - 2; cost.values < nodes {
			t.Fatalf("%q has %d values, and the estimate is %d", whole, nodes, cost.values)
		}
	}
	if parsed < 5000 {
		t.Errorf("only %d of the texts were YAML", parsed)
	}
}
