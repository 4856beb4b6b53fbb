package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/holdfast-edge/holdfast/internal/command/node"
	"github.com/holdfast-edge/holdfast/pkg/config"
)

func (c *cli) execCommand() *cobra.Command {
	return &cobra.Command{
		Use: "exec APP -- COMMAND...", Short: "Run a command in an app's network namespace", Args: cobra.MinimumNArgs(2),
		Long:              "Runs COMMAND with the app's interfaces and resolver, and exits with its status.",
		ValidArgsFunction: c.completeNames(config.KindApp),
		RunE: func(_ *cobra.Command, args []string) error {
			now := c.readStatus()
			found, err := find(now, args[0], config.KindApp)
			if err != nil {
				return err
			}
			app := now.Apps[found.index]
			if app.Netns == "" {
				return fmt.Errorf("app %q has no namespace: it is inactive, invalid, attached by taps, or a container that has not started", app.Name)
			}
			return node.Exec(app, now.Networks, args[1:])
		},
	}
}
