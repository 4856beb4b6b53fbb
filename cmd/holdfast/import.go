package main

import (
	"os"

	"github.com/spf13/cobra"

	"github.com/holdfast-edge/holdfast/internal/command/importers/draft"
	"github.com/holdfast-edge/holdfast/internal/command/importers/live"
	"github.com/holdfast-edge/holdfast/pkg/config"
)

func (c *cli) importCommand() *cobra.Command {
	return &cobra.Command{
		Use: "import", Short: "Print the machine's present network setup as a config", Args: cobra.NoArgs,
		Long: "Prints the links, addresses, routes, bonds, VLANs and resolvers as holdfast YAML, and lists what it leaves out.\n" +
			"It changes nothing, and needs no node and no root.",
		RunE: func(*cobra.Command, []string) error {
			machine, err := live.Observe()
			if err != nil {
				return err
			}
			result, err := live.Import(machine)
			if err != nil {
				return err
			}
			return printDraft("import", result)
		},
	}
}

// printDraft prints a config with its notes as comments. The notes go to stderr too, as the config usually goes to a file.
func printDraft(source string, result draft.Result) error {
	for _, n := range result.Notes {
		note("%s", config.Problem{Place: config.Place{Line: n.Line}, Cause: n.String()}.In(source))
	}
	return result.Write(os.Stdout)
}
