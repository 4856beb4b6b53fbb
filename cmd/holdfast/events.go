package main

import (
	"encoding/json"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/holdfast-edge/holdfast/internal/command/events"
	"github.com/holdfast-edge/holdfast/internal/store/journal"
)

func (c *cli) eventsCommand() *cobra.Command {
	var query events.Query
	var since string
	command := &cobra.Command{
		Use: "events [NAME]", Short: "Show what has happened, oldest first", Args: cobra.MaximumNArgs(1),
		Long: "Shows configs, state changes, carriers, leases, health, failovers, fallbacks,\nrepairs, restarts and boots. " +
			"NAME is a name such as wan, an object such as\nport/wan, or a kind such as port/.",
		RunE: func(command *cobra.Command, args []string) error {
			if len(args) > 0 {
				query.Name = args[0]
			}
			if command.Flags().Changed("since") {
				age, valid := parseAge(since)
				if !valid {
					return invalid("--since: %q is not a duration such as 90s, 30m, 2h or 7d", since)
				}
				query.Since = &age
			}
			return c.printEvents(command, query)
		},
	}
	command.Flags().StringVar(&since, "since", "", "only the events of the last `duration`, such as 30m, 2h or 7d")
	command.Flags().BoolVar(&query.Follow, "follow", false, "keep printing events as they happen")
	return c.withJSONFlag(command)
}

// parseAge parses a duration that is not negative, which may also be a number of days.
func parseAge(text string) (age time.Duration, valid bool) {
	if number, inDays := strings.CutSuffix(text, "d"); inDays {
		days, err := strconv.ParseUint(number, 10, 16)
		return time.Duration(days) * 24 * time.Hour, err == nil
	}
	age, err := time.ParseDuration(text)
	return age, err == nil && age >= 0
}

func (c *cli) printEvents(command *cobra.Command, query events.Query) error {
	encoder, shown := json.NewEncoder(os.Stdout), false
	encoder.SetEscapeHTML(false)
	err := query.Each(command.Context(), c.dirs, func(e journal.Event) error {
		if shown = true; c.json {
			return encoder.Encode(e)
		}
		out.Sentence(events.Line(e))
		return nil
	}, func(err error) { note("warning: %v", err) })
	if err == nil && !shown && !c.json && !query.Follow {
		note("the journal has no such events")
	}
	return err
}
