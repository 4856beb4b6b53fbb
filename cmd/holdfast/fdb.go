package main

import (
	"context"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/holdfast-edge/holdfast/internal/command/node"
	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/internal/store/fdb"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/status"
)

const (
	// feedTimeout is how long to wait for zedrouter to apply the last line. The entries are stored either way.
	feedTimeout      = time.Minute
	maxBadLinesShown = 20
)

func (c *cli) fdbCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "fdb", Short: "Feed an overlay's peers and remote MACs", Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error { return invalid("fdb needs sync") },
	}
	command.AddCommand(&cobra.Command{
		Use: "sync NETWORK", Short: "Read forwarding entries from stdin, as JSON lines", Args: cobra.ExactArgs(1),
		Long: "Each line is stored and takes effect as it arrives. Only complete removes what earlier feeds have said and this one has not.",
		Example: `  {"op": "add", "peer": "198.51.100.12", "mac": "02:00:00:00:00:07", "ip": "10.20.0.7"}
  {"op": "remove", "peer": "198.51.100.13"}
  {"op": "complete"}`,
		ValidArgsFunction: c.completeNames(config.KindNetwork),
		RunE:              func(command *cobra.Command, args []string) error { return c.feed(command.Context(), args[0]) },
	})
	return command
}

// findOverlay finds an overlay by name in the stored config. It does not use the status, as a feed must work with the services down.
func (c *cli) findOverlay(name string) (config.Network, error) {
	view := store.NewAppLessView(c.dirs.SharedState(store.Zedagent))
	if err := view.Update().Err(); err != nil {
		return config.Network{}, fmt.Errorf("cannot read the stored config: %w", err)
	}
	var all status.Node
	for _, n := range view.Config().Networks {
		all.Networks = append(all.Networks, status.Network{Object: status.Object{ID: n.ID, Name: n.Name}})
	}
	found, err := find(all, name, config.KindNetwork)
	n := config.ByID(view.Config().Networks)[found.ID]
	if err == nil && n.Type != config.Overlay {
		err = invalid("network %q is not an overlay", n.Name)
	}
	return n, err
}

func (c *cli) feed(ctx context.Context, name string) error {
	n, err := c.findOverlay(name)
	if err != nil {
		return err
	}
	badLines := 0
	result, err := fdb.Sync(ctx, c.dirs, n.ID, os.Stdin, func(bad fdb.LineError) {
		if badLines++; badLines <= maxBadLinesShown {
			note("holdfast: %v", bad)
		}
	})
	if err != nil {
		return err
	}
	soon, cancel := context.WithTimeout(ctx, feedTimeout)
	defer cancel()
	node.Follow(soon, c.dirs, func(now status.Node) bool {
		return !slices.ContainsFunc(now.PendingDetails, func(why status.Detail) bool { return why.Code == status.CodeFeedsBehind })
	})
	switch held := fmt.Sprintf("%d of earlier feeds' entries are held", result.Held); {
	case result.Bad > 0:
		return invalid("the feed has %s, and so is incomplete; %s", count(result.Bad, "bad line"), held)
	case !result.Complete:
		return fmt.Errorf("the feed has ended without complete; %s", held)
	}
	return nil
}
