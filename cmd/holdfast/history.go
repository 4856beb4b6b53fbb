package main

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/holdfast-edge/holdfast/internal/command/node"
	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/internal/store/history"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/status"
)

func (c *cli) confirmCommand() *cobra.Command {
	return &cobra.Command{
		Use: "confirm", Short: "Keep the config that is on trial", Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			serial, err := node.Confirm(command.Context(), c.dirs)
			if err != nil {
				return err
			}
			// The trial may time out before zedagent reads the confirmation.
			var revision store.Revision
			c.await(command.Context(), time.Minute, false, func(status.Node) bool {
				revision, _ = store.ReadRevision(c.dirs.SharedState(store.Zedagent))
				return revision.Request >= serial && !revision.Trial.Running() || !c.dirs.State(store.Zedagent).PublisherAlive()
			})
			switch {
			case revision.Request == serial && revision.Reverted:
				return errors.New("too late: the node has gone back")
			case revision.Request < serial || revision.Trial.Running():
				say("the confirmation is stored for zedagent")
			default:
				say("generation %d is confirmed", revision.Generation)
			}
			return nil
		},
	}
}

func (c *cli) historyCommand() *cobra.Command {
	return c.withJSONFlag(&cobra.Command{
		Use: "history", Short: "List the recent configs", Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			stored, err := node.Read(c.dirs)
			if err != nil {
				return err
			}
			entries := append([]history.Entry{}, stored.History.Entries()...)
			if c.json {
				return printJSON(entries)
			}
			var rows [][]string
			for _, e := range entries {
				state := ""
				if e.Generation == stored.Revision.Generation {
					if state = "current"; stored.Revision.Trial.Running() {
						state = map[bool]string{false: "on trial", true: "override"}[stored.Revision.Trial.Override]
					}
				}
				rows = append(rows, []string{
					cell(e.Generation), e.Time.Local().Format(time.DateTime), cell(e.Added), cell(e.Changed), cell(e.Removed), state, e.Source,
				})
			}
			printTable([]string{"GENERATION", "TIME", "ADDED", "CHANGED", "REMOVED", "STATE", "SOURCE"}, rows)
			return nil
		},
	})
}

func (c *cli) rollbackCommand() *cobra.Command {
	return c.withSubmitFlags(&cobra.Command{
		Use: "rollback [GENERATION]", Short: "Return to an earlier config", Args: cobra.MaximumNArgs(1),
		Long: "Applies the config of GENERATION, by default the one before the present, as a new generation.",
		RunE: func(command *cobra.Command, args []string) error {
			stored, err := node.Read(c.dirs)
			if err != nil {
				return err
			}
			target, err := chooseGeneration(stored, args)
			if err != nil {
				return err
			}
			earlier := stored.History.At(target, stored.Published)
			return c.submit(command.Context(), hasErrors(earlier), node.Submission{Config: earlier, Source: fmt.Sprint("rollback to ", target)})
		},
	})
}

func hasErrors(c config.Config) bool { return len(config.Accept(c, config.Config{}).Problems) > 0 }

func chooseGeneration(stored node.Stored, args []string) (uint64, error) {
	entries := stored.History.Entries()
	if len(args) == 0 {
		// Leave out the current generation. If a newer config still waits for zedagent, that config is the
		// current one and has no entry yet.
		if store.SameConfig(stored.Asked, stored.Published) {
			entries = slices.DeleteFunc(entries, func(e history.Entry) bool { return e.Generation == stored.Revision.Generation })
		}
		if len(entries) == 0 {
			return 0, errors.New("there is no earlier config")
		}
		return entries[len(entries)-1].Generation, nil
	}
	generation, err := strconv.ParseUint(args[0], 10, 64)
	if err != nil || !stored.History.Has(generation) {
		return 0, invalid("generation %q is not among those that 'holdfast history' lists", args[0])
	}
	return generation, nil
}
