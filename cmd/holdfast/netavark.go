package main

import (
	"os"

	"github.com/spf13/cobra"

	"github.com/holdfast-edge/holdfast/internal/netavark"
)

func (c *cli) netavarkCommand() *cobra.Command {
	return &cobra.Command{
		Use: "netavark VERB", Short: "Answer a call from podman, as its network plugin", Args: cobra.MinimumNArgs(1),
		Long: "The verbs are info, create, setup NETNS and teardown NETNS. The request is JSON on stdin, and the answer JSON on stdout.",
		RunE: func(command *cobra.Command, args []string) error {
			plugin := netavark.Plugin{Version: versionText(), Dirs: c.dirs, In: os.Stdin, Out: os.Stdout, Warnings: os.Stderr}
			if !plugin.Run(command.Context(), args) {
				return exitError{status: exitFailed}
			}
			return nil
		},
	}
}
