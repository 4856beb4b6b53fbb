package main

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/holdfast-edge/holdfast/internal/command/node"
	"github.com/holdfast-edge/holdfast/internal/proto/identity"
	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/persist"
)

func (c *cli) backupCommand() *cobra.Command {
	var withIdentity bool
	command := &cobra.Command{
		Use: "backup FILE", Short: "Copy the config and the apps' addresses to a file", Args: cobra.ExactArgs(1),
		RunE: func(_ *cobra.Command, args []string) error {
			stored, err := node.Read(c.dirs)
			if err != nil {
				return err
			}
			if !stored.Exists {
				return errors.New("no config is stored in " + c.dirs.Persist)
			}
			backup, problems := stored.Backup()
			for _, problem := range problems {
				note("saved as last accepted, if ever: %s", problem)
			}
			if withIdentity {
				key, err := identity.Read(c.dirs)
				if backup.Identity = string(key); key == nil {
					return cmp.Or(err, errors.New("the node has no device key, as it has had no controller"))
				}
			}
			data, err := persist.EncodeBackup(backup)
			if err != nil {
				return err
			}
			return writeOutput(args[0], data, fmt.Sprint("generation ", stored.Revision.Generation))
		},
	}
	command.Flags().BoolVar(&withIdentity, "with-identity", false, "add the device key, with which any node can be this one to its controller")
	return command
}

func (c *cli) restoreCommand() *cobra.Command {
	return c.withSubmitFlags(&cobra.Command{
		Use: "restore FILE", Short: "Return to a backup, on the same node or a new one", Args: cobra.ExactArgs(1),
		Long: "Applies a backup's config as a new generation, and gives each app the address and MAC that it had.\n" +
			"With the services down, it stores both for them and returns.",
		RunE: func(command *cobra.Command, args []string) error {
			backup, err := readInput(args[0], readBackup)
			if err != nil {
				return err
			}
			c.noWait = c.noWait || node.AnyRunning(c.dirs, store.Services) == ""
			return c.submit(command.Context(), hasErrors(backup.Config), node.Submission{
				Config: backup.Config, Restored: &backup.Allocations, Identity: backup.Identity,
				Source: fmt.Sprintf("restore %s (generation %d)", inputName(args[0]), backup.Generation),
			})
		},
	})
}
