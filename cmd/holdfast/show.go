package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/holdfast-edge/holdfast/internal/command/configdiff"
	"github.com/holdfast-edge/holdfast/internal/command/node"
	"github.com/holdfast-edge/holdfast/internal/command/terminal"
	"github.com/holdfast-edge/holdfast/internal/lists"
	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/internal/store/history"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/status"
)

func (c *cli) showCommand() *cobra.Command {
	return &cobra.Command{
		Use: "show [GENERATION]", Short: "Print the running config, or an earlier one, as YAML", Args: cobra.MaximumNArgs(1),
		RunE: func(_ *cobra.Command, args []string) error {
			stored, generations, err := c.readGenerations(args)
			if err != nil {
				return err
			}
			generation := append(generations, stored.Revision.Generation)[0]
			if generation == stored.Revision.Generation {
				c.noteWhatDiffersFromConfig(stored)
			}
			return config.Write(os.Stdout, acceptedAt(stored, generation))
		},
	}
}

// noteWhatDiffersFromConfig says so if the node does not run the present generation, or is about to leave it.
func (c *cli) noteWhatDiffersFromConfig(stored node.Stored) {
	if !store.SameConfig(stored.Asked, stored.Published) {
		note("this is generation %d; a newer config waits for zedagent", stored.Revision.Generation)
	}
	if probe := c.readStatus().Probe; probe != nil && (probe.State == status.ProbeFallback || probe.State == status.ProbeChecking) {
		note("these ports have failed their trial, and are not in use; 'holdfast status' says which are")
	}
}

func (c *cli) diffCommand() *cobra.Command {
	return &cobra.Command{
		Use: "diff [GENERATION [GENERATION]]", Short: "Compare two configs of the history", Args: cobra.MaximumNArgs(2),
		Long: "Prints a unified diff from the first GENERATION, by default the previous one, to the second, by default the present one.",
		RunE: func(_ *cobra.Command, args []string) error {
			stored, generations, err := c.readGenerations(args)
			if err != nil {
				return err
			}
			if len(generations) == 0 {
				previous, err := previousGeneration(stored)
				if generations = append(generations, previous); err != nil {
					return err
				}
			}
			from, to := generations[0], append(generations, stored.Revision.Generation)[1]
			diff, err := configdiff.Unified(generationLabel(stored, from), generationLabel(stored, to), acceptedAt(stored, from), acceptedAt(stored, to))
			colours := map[byte]terminal.Colour{'-': terminal.Red, '+': terminal.Green, '@': terminal.Cyan}
			for line := range strings.Lines(diff) {
				out.ColouredLine(colours[line[0]], strings.TrimSuffix(line, "\n"))
			}
			return err
		},
	}
}

// readGenerations reads the stored configs, and the numbers of generations among them.
func (c *cli) readGenerations(args []string) (stored node.Stored, generations []uint64, err error) {
	if stored, err = node.Read(c.dirs); err != nil {
		return stored, nil, err
	}
	if stored.Revision.Generation == 0 && stored.Exists {
		return stored, nil, errors.New("no config has run yet; the first one waits for zedagent")
	} else if stored.Revision.Generation == 0 {
		return stored, nil, errors.New("the node has no config")
	}
	for _, arg := range args {
		generation, argErr := parseGeneration(stored, arg)
		generations, err = append(generations, generation), cmp.Or(err, argErr)
	}
	return stored, generations, err
}

// acceptedAt returns the valid config that a generation stands for, and notes each of its invalid objects.
func acceptedAt(stored node.Stored, generation uint64) config.Config {
	verdict := stored.VerdictAt(generation)
	for _, problem := range verdict.Problems {
		note("generation %d: %s; the object is shown as it was last accepted, or left out", generation, problem)
	}
	return verdict.Running
}

func generationLabel(stored node.Stored, generation uint64) string {
	entry := lists.First(stored.History.Entries(), func(e history.Entry) bool { return e.Generation == generation })
	return fmt.Sprintf("generation %d\t%s, %s", generation, entry.Time.Local().Format(time.DateTime), terminal.OneLine(entry.Source))
}
