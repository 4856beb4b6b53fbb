package main

import (
	"encoding/json"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/holdfast-edge/holdfast/internal/command/flows"
	"github.com/holdfast-edge/holdfast/internal/lists"
	"github.com/holdfast-edge/holdfast/internal/store/flowlog"
	"github.com/holdfast-edge/holdfast/pkg/config"
)

func (c *cli) flowsCommand() *cobra.Command {
	var query flows.Query
	var follow bool
	command := &cobra.Command{
		Use: "flows [NAME]", Short: "Show the open and recent connections of apps", Args: cobra.MaximumNArgs(1),
		Long:              "Shows each connection with the rule that allowed or dropped it, its bytes, and\nthe name that the app looked up. NAME is an app or a network.",
		ValidArgsFunction: c.completeNames(config.KindApp, config.KindNetwork),
		RunE: func(command *cobra.Command, args []string) error {
			log := flowlog.NewReader(c.dirs)
			err := log.Update()
			if err == nil && len(args) > 0 {
				query.Kind, query.ID, err = c.findFlowOwner(log, args[0])
			}
			if err == nil {
				err = c.printFlows(query, log, follow)
			}
			if err != nil || !follow {
				return err
			}
			return query.Follow(command.Context(), c.dirs, log, func(records []flowlog.Record, missed uint64) error {
				if missed > 0 {
					note("warning: records that were removed before they could be shown: %d", missed)
				}
				return c.printFlowLines(records)
			})
		},
	}
	command.Flags().BoolVar(&query.Dropped, "dropped", false, "only the connections that an ACL has dropped")
	command.Flags().BoolVarP(&follow, "follow", "f", false, "keep printing connections, when they begin and when they end")
	return c.withJSONFlag(command)
}

// findFlowOwner returns the app or network with a name. It may have been removed, as long as a record names it.
func (c *cli) findFlowOwner(log *flowlog.Reader, name string) (config.Kind, string, error) {
	now := c.readStatus()
	object, err := find(now, name, config.KindApp, config.KindNetwork)
	if err == nil {
		return object.kind, object.ID, nil
	}
	for _, kind := range []config.Kind{config.KindApp, config.KindNetwork} {
		if _, errOfKind := find(now, name, kind); errOfKind == nil {
			return "", "", err // The name is both an app's and a network's.
		}
	}
	if kind, id, found := flows.FindFormer(log, name); found {
		return kind, id, nil
	}
	return "", "", invalid("no app or network is named %q; 'holdfast status' lists them", name)
}

func (c *cli) printFlows(query flows.Query, log *flowlog.Reader, follow bool) (err error) {
	switch records, now := query.Records(log), time.Now(); {
	case c.json || follow:
		err = c.printFlowLines(records)
	case len(records) == 0:
		note("the flow log has no such connections")
	default:
		out.Table(flows.Header(), lists.Map(records, func(r flowlog.Record) []string { return flows.Row(r, now) }))
	}
	if err != nil {
		return err
	}
	losses, err := query.Losses(c.dirs)
	for _, loss := range losses {
		note("warning: %s", loss)
	}
	return err
}

func (c *cli) printFlowLines(records []flowlog.Record) error {
	encoder := json.NewEncoder(os.Stdout)
	for _, r := range records {
		if !c.json {
			out.Sentence(flows.Line(r, time.Now()))
		} else if err := encoder.Encode(r); err != nil {
			return err
		}
	}
	return nil
}
