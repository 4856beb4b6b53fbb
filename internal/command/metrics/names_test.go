package metrics

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/holdfast-edge/holdfast/internal/testkit/promised"
)

func TestMetricsStay(t *testing.T) {
	families, err := registryOf(siteOf(1, 1, 1, 1).collector()).Gather()
	if err != nil {
		t.Fatal(err)
	}
	var facts []string
	gathered := map[string]bool{}
	for _, family := range families {
		// Labels share a line, as one more changes what a query returns.
		var labels []string
		for _, label := range family.GetMetric()[0].GetLabel() {
			labels = append(labels, label.GetName())
		}
		gathered[family.GetName()] = true
		facts = append(facts, fmt.Sprintf("%s{%s} %s", family.GetName(), strings.Join(labels, ","), strings.ToLower(family.GetType().String())))
	}
	promised.Check(t, "../../../tests/compat/metrics.txt", facts)

	declarations, err := os.ReadFile("names.go")
	if err != nil {
		t.Fatal(err)
	}
	for _, name := range regexp.MustCompile(`[=:] +\w+\("(\w+)"`).FindAllStringSubmatch(string(declarations), -1) {
		if !gathered["holdfast_"+name[1]] {
			t.Errorf("the sample gives no %s, so no record keeps it", name[1])
		}
	}
}
