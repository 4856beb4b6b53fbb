package main

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/holdfast-edge/holdfast/internal/command/explain"
	"github.com/holdfast-edge/holdfast/internal/command/node"
	"github.com/holdfast-edge/holdfast/internal/sys/leftover"
)

func (c *cli) planCommand() *cobra.Command {
	var partial bool
	command := c.reports(&cobra.Command{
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
			now := c.readStatus()
			host, hostErr := node.ReadHost()
			plan := explain.NewPlan(explain.Node{Running: stored.Verdict().Running, Allocations: stored.Allocations, Status: now}, stored.Containers, host, document.Config)
			leftovers, err := leftover.Foresee(c.dirs, document.Config.Ports, now.Ports)
			plan.Warnings = append(leftovers, plan.Warnings...)
			if err = cmp.Or(err, hostErr); err != nil {
				plan.Warnings = append(plan.Warnings, err.Error())
			}
			if c.json {
				return printJSON(plan)
			}
			printPlan(plan)
			return nil
		},
	})
	command.Flags().BoolVar(&partial, "partial", false, "plan for the valid objects of an invalid file")
	return command
}

func printPlan(plan explain.Plan) {
	for _, warning := range plan.Warnings {
		say("warning: %s", warning)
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
	}
	if len(plan.Destroyed) > 0 {
		say("\n%s would be destroyed:", count(len(plan.Destroyed), "VF"))
	}
	for _, vf := range plan.Destroyed {
		holder := ""
		if vf.App != "" {
			holder = fmt.Sprintf(", held by app %q", vf.App)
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
