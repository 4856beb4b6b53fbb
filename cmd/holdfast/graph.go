package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/holdfast-edge/holdfast/internal/command/graph"
	"github.com/holdfast-edge/holdfast/internal/command/node"
)

func (c *cli) graphCommand() *cobra.Command {
	return &cobra.Command{
		Use: "graph", Short: "Print the ports, networks, apps and devices as Graphviz DOT", Args: cobra.NoArgs,
		Example: "  holdfast graph | dot -Tsvg >node.svg",
		RunE: func(*cobra.Command, []string) error {
			// Without the config the picture only lacks some lines.
			stored, err := node.Read(c.dirs)
			if err != nil {
				note("%v", err)
			}
			_, err = fmt.Print(graph.DOT(c.readStatus(), stored.Running))
			return err
		},
	}
}
