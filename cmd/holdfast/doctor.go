package main

import (
	"github.com/spf13/cobra"

	"github.com/holdfast-edge/holdfast/internal/command/doctor"
	"github.com/holdfast-edge/holdfast/internal/sys/sysfs"
)

func (c *cli) doctorCommand() *cobra.Command {
	var root, bundle string
	command := &cobra.Command{
		Use: "doctor", Short: "Check the machine, and say what to fix", Args: cobra.NoArgs,
		Long: "Checks the config, kernel, Open vSwitch, IOMMU, disk, services and the path to the controller.\nExits 1 if it finds an error, unless it was asked for a bundle.",
		RunE: func(command *cobra.Command, _ []string) error {
			result := doctor.Check(command.Context(), c.dirs, sysfs.Root(root))
			if bundle != "" {
				packed, err := result.Bundle(command.Context(), versionText())
				if err != nil {
					return err
				}
				return writeOutput(bundle, packed, "the bundle")
			}
			if err := c.printFindings(result); err != nil || result.Healthy {
				return err
			}
			return exitError{status: exitFailed}
		},
	}
	addSysfsFlag(command.Flags(), &root)
	fromEnvironment(command.Flags())
	command.Flags().StringVar(&bundle, "bundle", "", "pack the findings and the node's state, without secrets, into this .tar.gz `file`")
	return c.withJSONFlag(command)
}

func (c *cli) printFindings(result *doctor.Report) error {
	if c.json {
		return printJSON(result)
	}
	var rows [][]string
	for _, f := range result.Findings {
		if rows = append(rows, []string{f.Check, string(f.State), f.Detail}); f.Fix != "" {
			rows = append(rows, []string{"", "", "fix: " + f.Fix})
		}
	}
	out.Table([]string{"CHECK", "STATE", "DETAIL"}, rows)
	return nil
}
