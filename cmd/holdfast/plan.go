package main

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/holdfast-edge/holdfast/internal/command/configdiff"
	"github.com/holdfast-edge/holdfast/internal/command/explain"
	"github.com/holdfast-edge/holdfast/internal/command/node"
	"github.com/holdfast-edge/holdfast/internal/command/terminal"
	"github.com/holdfast-edge/holdfast/internal/sys/leftover"
	"github.com/holdfast-edge/holdfast/pkg/config"
)

func (c *cli) planCommand() *cobra.Command {
	var partial bool
	command := c.withJSONFlag(&cobra.Command{
		Use: "plan FILE", Short: "Show what apply would change, and who would lose traffic", Args: cobra.ExactArgs(1),
		RunE: func(_ *cobra.Command, args []string) error {
			document, err := readConfig(args[0], partial)
			if err != nil {
				return err
			}
			stored, err := node.Read(c.dirs)
			if err != nil {
				return err
			}
			return c.showPlan(stored, document.Config)
		},
	})
	command.Flags().BoolVar(&partial, "partial", false, "plan for the valid objects of an invalid file")
	return command
}

// showPlan prints what would change if the node were given the config next.
func (c *cli) showPlan(stored node.Stored, next config.Config) error {
	now := c.readStatus()
	host, hostErr := node.ReadHost()
	state := explain.Node{Running: stored.Verdict().Running, Allocations: stored.Allocations, Status: now}
	plan := explain.NewPlan(state, stored.Containers, host, next)
	leftovers, err := leftover.PredictWarnings(c.dirs, next.Ports, now.Ports)
	if !slices.Contains(next.Silence, "foreign-setting") {
		plan.Warnings = append(leftovers, plan.Warnings...)
	}
	if err = cmp.Or(err, hostErr); err != nil {
		plan.Warnings = append(plan.Warnings, err.Error())
	}
	if c.json {
		return printJSON(plan)
	}
	printPlan(plan)
	return nil
}

func printPlan(plan explain.Plan) {
	for _, warning := range plan.Warnings {
		out.Sentence("warning: " + warning)
	}
	if len(plan.Changes) == 0 {
		say("nothing would change")
		return
	}
	for _, change := range plan.Changes {
		detail := ""
		if change.ID != change.Name {
			detail = " (id " + change.ID + ")"
		}
		if len(change.Fields) > 0 {
			detail += ": " + strings.Join(change.Fields, ", ")
		}
		say("%-6s %s %q%s", change.Action, change.Kind, change.Name, detail)
		for _, value := range change.Values {
			printValue(value)
		}
	}
	if len(plan.Destroyed) > 0 {
		say("\n%s would be destroyed:", count(len(plan.Destroyed), "VF"))
	}
	for _, vf := range plan.Destroyed {
		holder := ""
		if vf.App != "" {
			holder = fmt.Sprintf(", held by app %q", vf.App)
		} else if vf.Holder.Name != "" {
			holder = fmt.Sprintf(", held by %s %q", vf.Holder.Kind, vf.Holder.Name)
		}
		say("  VF %d of %s (%s%s): %s", vf.VF, vf.Device, vf.PCI, holder, vf.Reason)
	}
	if len(plan.Disrupted) == 0 {
		say("\nno app would lose traffic")
		return
	}
	say("\n%s would lose traffic:", count(len(plan.Disrupted), "app"))
	for _, d := range plan.Disrupted {
		say("  %s: %s", d.App, d.Reason)
	}
}

// printValue prints a key's old and new value on one line if that is short, and else on a line each, as in a diff.
func printValue(value configdiff.Value) {
	const indent, longestLine = "       ", 80
	line := fmt.Sprintf("%s%s: %s -> %s", indent, value.Key, value.Old, value.New)
	if value.Old != "" && value.New != "" && terminal.Width(line) <= longestLine {
		out.Line(line)
		return
	}
	if value.Old != "" {
		out.ColouredLine(terminal.Red, indent[2:]+"- "+value.Key+": "+value.Old)
	}
	if value.New != "" {
		out.ColouredLine(terminal.Green, indent[2:]+"+ "+value.Key+": "+value.New)
	}
}
