package main

import (
	"os"

	"github.com/spf13/cobra"

	"github.com/holdfast-edge/holdfast/internal/command/terminal"
	"github.com/holdfast-edge/holdfast/internal/command/top"
)

func (c *cli) topCommand() *cobra.Command {
	return c.withJSONFlag(&cobra.Command{
		Use: "top", Short: "Show the ports and apps by rate, with their drops and the latest events", Args: cobra.NoArgs,
		Long: "Shows a live screen: q quits, s changes the order, and j, k and the arrow keys scroll.\n" +
			"Without a terminal, or with --json, prints the rates of one second and exits.",
		RunE: func(command *cobra.Command, _ []string) error {
			if terminal.Is(os.Stdout) && !c.json {
				return top.Run(command.Context(), c.dirs)
			}
			sample, err := top.Sample(command.Context(), c.dirs)
			switch {
			case err != nil:
				return err
			case c.json:
				return printJSON(sample)
			}
			sample.Print(out)
			return nil
		},
	})
}
