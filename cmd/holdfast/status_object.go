package main

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/holdfast-edge/holdfast/internal/command/node"
	"github.com/holdfast-edge/holdfast/internal/command/terminal"
	"github.com/holdfast-edge/holdfast/internal/command/usage"
	"github.com/holdfast-edge/holdfast/internal/sys/fec"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/status"
)

// objectReport is the JSON of "status NAME". Wanted is null for an object that is being deleted.
type objectReport[W, O any] struct {
	Kind     config.Kind `json:"kind"`
	Wanted   *W          `json:"wanted"`
	Observed O           `json:"observed"`
	// Counters is absent for a device, and for an object that has no link.
	Counters *usage.Report `json:"counters,omitempty"`
}

func (c *cli) showObject(now status.Node, name string) error {
	found, err := find(now, name)
	if err != nil {
		return err
	}
	stored, err := node.Read(c.dirs)
	if err != nil {
		note("%v", err)
	}
	counted, err := usage.Read(c.dirs, now, stored.Running, found.kind, found.ID)
	if err != nil {
		note("%v", err)
	}
	var only config.Config
	switch found.kind {
	case config.KindPort:
		only.Ports = withID(stored.Asked.Ports, found.ID)
		return report(c, found, only, only.Ports, now.Ports[found.index], counted)
	case config.KindNetwork:
		only.Networks = withID(stored.Asked.Networks, found.ID)
		return report(c, found, only, only.Networks, now.Networks[found.index], counted)
	case config.KindDevice:
		only.Devices = withID(stored.Asked.Devices, found.ID)
		if err := fec.AddTelemetry(context.Background(), &now.Devices[found.index].Inventory); err != nil {
			note("%v", err)
		}
		return report(c, found, only, only.Devices, now.Devices[found.index], nil)
	default:
		if only.Apps = withID(stored.Asked.Apps, found.ID); now.Apps[found.index].Container != nil {
			only.Apps = withID(stored.Running.Apps, found.ID)
		}
		return report(c, found, only, only.Apps, now.Apps[found.index], counted)
	}
}

func withID[T interface{ Identity() config.Object }](objects []T, id string) []T {
	return slices.DeleteFunc(objects, func(o T) bool { return o.Identity().ID != id })
}

func report[W, O any](c *cli, found statusObject, only config.Config, wanted []W, observed O, counted *usage.Report) error {
	if c.json {
		r := objectReport[W, O]{Kind: found.kind, Observed: observed, Counters: counted}
		if len(wanted) > 0 {
			r.Wanted = &wanted[0]
		}
		return printJSON(r)
	}
	say("%s %q is %s", found.kind, found.Name, stateCell(status.State(found.State.Phrase()), found.Stale))
	chain := found.Chain
	if len(chain) == 0 && found.Reason != "" {
		chain = []string{found.Reason}
	}
	for depth, step := range chain {
		out.Sentence(strings.Repeat("  ", depth+1) + "- " + step)
	}
	if counted != nil {
		counted.Print(out)
	}
	left, wantedErr := wantedLines(only)
	right, observedErr := observedLines(observed)
	if err := cmp.Or(wantedErr, observedErr); err != nil {
		return err
	}
	if widest(left)+len("  ")+widest(right) > out.Width() {
		for _, line := range slices.Concat([]string{"", "WANTED"}, left, []string{"", "OBSERVED"}, right) {
			out.Sentence(line)
		}
		return nil
	}
	rows := make([][]string, max(len(left), len(right)))
	left, right = append(left, make([]string, len(rows))...), append(right, make([]string, len(rows))...)
	for i := range rows {
		rows[i] = []string{left[i], right[i]}
	}
	say("")
	out.Table([]string{"WANTED", "OBSERVED"}, rows)
	return nil
}

func widest(lines []string) (width int) {
	for _, line := range lines {
		width = max(width, terminal.Width(line))
	}
	return width
}

// wantedLines returns the YAML lines of a config's only object, as they would be written in a config file.
func wantedLines(only config.Config) ([]string, error) {
	if only.Empty() {
		return []string{"nothing"}, nil
	}
	var text strings.Builder
	if err := config.Write(&text, only); err != nil {
		return nil, err
	}
	// Drop the version line, the list's key and the list's indentation.
	lines := strings.Split(strings.TrimSpace(text.String()), "\n")[2:]
	for i, line := range lines {
		lines[i] = line[min(len(line), len("  - ")):]
	}
	return lines, nil
}

// observedLines is an object's status as YAML, with the keys and order of its JSON.
func observedLines[O any](observed O) ([]string, error) {
	var document yaml.Node
	data, err := json.Marshal(observed)
	if err := cmp.Or(err, yaml.Unmarshal(data, &document)); err != nil {
		return nil, err
	}
	tidy(&document)
	var text strings.Builder
	encoder := yaml.NewEncoder(&text)
	encoder.SetIndent(2)
	err = encoder.Encode(&document)
	return strings.Split(strings.TrimSpace(text.String()), "\n"), err
}

// tidy changes parsed JSON to YAML's usual style, and drops the keys whose content is shown elsewhere.
func tidy(n *yaml.Node) {
	if n.Kind != yaml.SequenceNode || len(n.Content) > 0 && n.Content[0].Kind != yaml.ScalarNode {
		n.Style = 0
	}
	for i := len(n.Content) - 2; i >= 0 && n.Kind == yaml.MappingNode; i -= 2 {
		if key := n.Content[i].Value; key == "chain" || key == "reason" || key == "network_id" {
			n.Content = slices.Delete(n.Content, i, i+2)
		}
	}
	for _, child := range n.Content {
		tidy(child)
	}
}
