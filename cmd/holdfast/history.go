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
			out.Table([]string{"GENERATION", "TIME", "ADDED", "CHANGED", "REMOVED", "STATE", "SOURCE"}, rows)
			return nil
		},
	})
}

func (c *cli) rollbackCommand() *cobra.Command {
	var onlyPlan bool
	command := c.withSubmitFlags(&cobra.Command{
		Use: "rollback [GENERATION]", Short: "Return to an earlier config", Args: cobra.MaximumNArgs(1),
		Long: "Applies the config of GENERATION, by default the one before the present, as a new generation.",
		RunE: func(command *cobra.Command, args []string) error {
			stored, err := node.Read(c.dirs)
			if err != nil {
				return err
			}
			target, err := rollbackTarget(stored, args)
			if err != nil {
				return err
			}
			earlier := stored.History.At(target, stored.Published)
			if onlyPlan {
				return c.showPlan(stored, earlier)
			}
			return c.submit(command.Context(), hasErrors(earlier), node.Submission{Config: earlier, Source: fmt.Sprint("rollback to ", target)})
		},
	})
	command.Flags().BoolVar(&onlyPlan, "plan", false, "only show what the rollback would change")
	return command
}

func hasErrors(c config.Config) bool { return len(config.Accept(c, config.Config{}).Problems) > 0 }

// rollbackTarget returns the generation that the arguments name, or else the one before the latest config.
func rollbackTarget(stored node.Stored, args []string) (uint64, error) {
	switch {
	case len(args) > 0:
		return parseGeneration(stored, args[0])
	case !store.SameConfig(stored.Asked, stored.Published) && stored.History.Has(stored.Revision.Generation):
		// The latest config still waits for zedagent, and has no generation yet.
		return stored.Revision.Generation, nil
	}
	return previousGeneration(stored)
}

// previousGeneration returns the generation before the present one.
func previousGeneration(stored node.Stored) (uint64, error) {
	entries := slices.DeleteFunc(stored.History.Entries(), func(e history.Entry) bool { return e.Generation == stored.Revision.Generation })
	if len(entries) == 0 {
		return 0, errors.New("there is no earlier config")
	}
	return entries[len(entries)-1].Generation, nil
}

func parseGeneration(stored node.Stored, text string) (uint64, error) {
	generation, err := strconv.ParseUint(text, 10, 64)
	if err != nil || !stored.History.Has(generation) {
		return 0, invalid("generation %q is not among those that 'holdfast history' lists", text)
	}
	return generation, nil
}
