package metrics

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/holdfast-edge/holdfast/pkg/status"
)

const (
	alertsFile    = "../../../deploy/alerts.yaml"
	alertTests    = "testdata/alerts_test.yaml"
	dashboardFile = "../../../deploy/grafana.json"
)

func promtool(t *testing.T, input string, args ...string) {
	t.Helper()
	const path = "../../../bin/_debian/usr/bin/promtool"
	if _, err := os.Stat(path); err != nil {
		t.Fatalf("run 'make packages': %v", err)
	}
	command := exec.CommandContext(t.Context(), path, args...)
	command.Stdin = strings.NewReader(input)
	if output, err := command.CombinedOutput(); err != nil {
		t.Errorf("promtool %s: %v\n%s", strings.Join(args, " "), err, output)
	}
}

func readFile(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func TestPromtoolAcceptsTheMetrics(t *testing.T) {
	s := siteOf(2, 2, 2, 2)
	s.addApp(status.App{Object: status.Object{ID: "odd", Name: "a\"} 1\nforged{b=\"\\\x1b[31m"}}, 1)
	page := scrape(t, s.collector())
	if promtool(t, page, "check", "metrics"); strings.Contains(page, "\nforged") || !strings.Contains(page, `app="odd"`) {
		t.Errorf("a name has not stayed text:\n%s", page)
	}
}

func TestEachAlertFiresInPromtool(t *testing.T) {
	promtool(t, "", "check", "rules", "--lint-fatal", alertsFile)
	promtool(t, "", "test", "rules", alertTests)
	alerts, tests := readFile(t, alertsFile), readFile(t, alertTests)
	for _, alert := range regexp.MustCompile(`alert: (\w+)`).FindAllStringSubmatch(alerts, -1) {
		if !strings.Contains(tests, "- alertname: "+alert[1]+"\n") {
			t.Errorf("%s has no test of %s", alertTests, alert[1])
		}
	}
	for _, rule := range regexp.MustCompile(`(?s)expr: (.*?)\n.*?summary: (.*?)\n`).FindAllStringSubmatch(alerts, -1) {
		checkNames(t, rule[1], rule[2])
	}
}

func TestTheDashboardQueriesWhatIsServed(t *testing.T) {
	var dashboard struct {
		Templating struct{ List []struct{ Query string } }
		Panels     []struct {
			Targets []struct{ Expr, LegendFormat string }
		}
	}
	if err := json.Unmarshal([]byte(readFile(t, dashboardFile)), &dashboard); err != nil {
		t.Fatal(err)
	}
	for _, variable := range dashboard.Templating.List {
		checkNames(t, variable.Query, "")
	}
	rules := "groups:\n- name: dashboard\n  rules:\n"
	for i, panel := range dashboard.Panels {
		for j, target := range panel.Targets {
			if checkNames(t, target.Expr, target.LegendFormat); !strings.Contains(target.Expr, "holdfast_") {
				t.Errorf("%s names no metric of ours", target.Expr)
			}
			rules += fmt.Sprintf("  - {record: panel%d_%d, expr: %q}\n", i, j, strings.ReplaceAll(target.Expr, "$__rate_interval", "5m"))
		}
	}
	if !strings.Contains(rules, "record") {
		t.Fatal("the dashboard has no queries")
	}
	path := filepath.Join(t.TempDir(), "rules.yaml")
	if err := os.WriteFile(path, []byte(rules), 0o600); err != nil {
		t.Fatal(err)
	}
	promtool(t, "", "check", "rules", path)
}

// checkNames checks that each metric in a query is served, with the labels and label values that the query and its legend name.
func checkNames(t *testing.T, query, legend string) {
	t.Helper()
	page := scrape(t, siteOf(1, 1, 1, 1).collector())
	var wanted []string
	for _, labels := range regexp.MustCompile(`by \((.*?)\)|\{\{(?: \$labels\.)?(\w+) ?\}\}`).FindAllStringSubmatch(query+legend, -1) {
		for label := range strings.SplitSeq(labels[1]+labels[2], ", ") {
			wanted = append(wanted, label+`="`)
		}
	}
	for _, selector := range regexp.MustCompile(`(holdfast_\w+)(\{.*?\})?`).FindAllStringSubmatch(query, -1) {
		name, matchers := selector[1], regexp.MustCompile(`\b\w+="[^"$]*"`).FindAllString(selector[2], -1)
		series := strings.Join(regexp.MustCompile(`(?m)^`+name+`[{ ].*`).FindAllString(page, -1), "\n")
		if series == "" {
			t.Errorf("%s: %s is not served", query, name)
		}
		for _, label := range append(matchers, wanted...) {
			// Prometheus adds the label instance.
			if label != `instance="` && !strings.Contains(series, label) {
				t.Errorf("%s: %s has no series with %s", query, name, label)
			}
		}
	}
}
