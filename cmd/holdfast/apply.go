package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/holdfast-edge/holdfast/internal/command/node"
	"github.com/holdfast-edge/holdfast/internal/command/terminal"
	"github.com/holdfast-edge/holdfast/internal/limit/bounded"
	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/pkg/status"
)

// maxCauses limits the causes that are printed when a node has not converged.
const maxCauses = 20

// submitFlags are the flags of the commands that submit a config.
type submitFlags struct {
	timeout, override time.Duration
	noWait            bool
}

func (c *cli) withSubmitFlags(command *cobra.Command) *cobra.Command {
	command.Flags().DurationVar(&c.timeout, "timeout", time.Minute, "how long to wait for the node to converge")
	command.Flags().DurationVar(&c.override, "override", 0, "under a controller, put the config in force for this long")
	command.Flags().BoolVar(&c.noWait, "no-wait", false, "return once the config is stored")
	return c.withJSONFlag(command)
}

func (c *cli) applyCommand() *cobra.Command {
	var partial, allowEmpty bool
	var confirmWithin time.Duration
	command := c.withSubmitFlags(&cobra.Command{
		Use: "apply FILE", Short: "Make a file the node's whole config", Args: cobra.ExactArgs(1),
		Long: "Makes FILE the whole config, and waits until the node has converged.\n" +
			"With the services down, it stores the config for them.",
		RunE: func(command *cobra.Command, args []string) error {
			if command.Flags().Changed("confirm-within") && confirmWithin <= 0 {
				return invalid("--confirm-within needs a time, such as 2m")
			}
			bounded.DelayFirstCollection()
			document, err := readConfig(args[0], partial)
			if err != nil {
				return err
			}
			if document.Config.Empty() && !allowEmpty {
				return invalid("%s would remove everything; add --allow-empty if that is meant", inputName(args[0]))
			}
			return c.submit(command.Context(), len(document.Problems) > 0,
				node.Submission{Config: document.Config, Source: "apply " + inputName(args[0]), ConfirmWithin: confirmWithin})
		},
	})
	command.Flags().BoolVar(&partial, "partial", false, "apply the valid objects of an invalid file, as with a controller's config")
	command.Flags().BoolVar(&allowEmpty, "allow-empty", false, "allow a config that removes everything")
	command.Flags().DurationVar(&confirmWithin, "confirm-within", 0, "go back to the last config unless 'holdfast confirm' follows in this time")
	return command
}

// submit stores a config for the node and waits for it to converge. A config with invalid objects never
// converges, so with hasErrors the wait ends once only objects in error are left.
func (c *cli) submit(ctx context.Context, hasErrors bool, submission node.Submission) error {
	start := time.Now()
	if err := c.checkOverride(&submission); err != nil {
		return err
	}
	serial, err := node.Submit(ctx, c.dirs, submission)
	if err != nil {
		return err
	}
	stopped := node.AnyRunning(c.dirs, store.Services) == ""
	if c.noWait {
		if c.json {
			return printJSON(c.readStatus())
		}
		if say("the config is stored"); stopped {
			note("no service is running; 'holdfast run' will apply it")
		}
		return nil
	}
	if stopped {
		note("the config is stored, but no service is running; waiting for 'holdfast run'")
	}
	now := c.await(ctx, c.timeout, c.json, node.Settled(hasErrors))
	if c.json {
		err = printJSON(now)
	}
	switch revision, state := store.ReadRevision(c.dirs.SharedState(store.Zedagent)); {
	case err != nil:
		return err
	case state.Err() != nil:
		return fmt.Errorf("the config is stored, but what has become of it cannot be read: %w", state.Err())
	case revision.Request > serial:
		return errors.New("a later config has taken this one's place")
	case revision.Request == serial && (revision.Reverted || submission.Override && !revision.Trial.Running()):
		return errors.New("the config's time has run out, and the node has gone back")
	case !now.Converged:
		return notConverged(now)
	case !c.json:
		say("generation %d converged in %v", now.Generation, time.Since(start).Round(time.Millisecond))
	}
	noteWarningsAndTrial(now)
	return nil
}

func noteWarningsAndTrial(now status.Node) {
	for _, warning := range now.Warnings {
		note("warning: %s", warning)
	}
	if now.Trial != nil {
		note("%s", describeTrial(now.Trial))
	} else if now.Override != nil {
		note("%s", describeOverride(now.Override))
	}
}

// checkOverride turns a submission into an override on a node with a controller, which takes a local config only for a limited time.
func (c *cli) checkOverride(submission *node.Submission) error {
	switch url, err := node.Controller(c.dirs); {
	case err != nil:
		return err
	case url == "" && c.override == 0:
	case url == "":
		return invalid("--override is for a node with a controller; --confirm-within puts a config on trial")
	case c.override <= 0:
		return invalid("the node takes its config from %s; add --override with a time, such as 30m", url)
	case submission.ConfirmWithin > 0:
		return invalid("--override and --confirm-within do not go together")
	default:
		submission.ConfirmWithin, submission.Override, submission.Source = c.override, true, "override by "+submission.Source
	}
	return nil
}

// await reads the status until done returns true or the timeout passes, and returns the last status. On a terminal it shows
// progress. Unless needsApps is set, the status may omit the apps that have nothing pending.
func (c *cli) await(ctx context.Context, timeout time.Duration, needsApps bool, done func(status.Node) bool) status.Node {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	if !needsApps && !terminal.Is(os.Stderr) {
		now, _ := node.FollowWith(ctx, status.NewBriefReader(c.dirs.Persist, c.dirs.Runtime), done)
		return now
	}
	var line terminal.Progress
	defer line.Clear()
	start := time.Now()
	now, _ := node.Follow(ctx, c.dirs, func(n status.Node) bool {
		objects, ready := n.Objects(), 0
		for _, object := range objects {
			if object.Done() {
				ready++
			}
		}
		if len(n.Pending) > 0 {
			line.Show(fmt.Sprintf("%ds  %d of %d ready  %s", int(time.Since(start).Seconds()), ready, len(objects), n.Pending[0]))
		}
		return done(n)
	})
	return now
}

func notConverged(n status.Node) error {
	causes := n.Pending
	if len(causes) > maxCauses {
		causes = append(causes[:maxCauses:maxCauses], fmt.Sprintf("and %d more; see 'holdfast status'", len(causes)-maxCauses))
	}
	for _, warning := range n.Warnings {
		causes = append(causes, "warning: "+warning)
	}
	return fmt.Errorf("the node has not converged:\n  %s", strings.Join(causes, "\n  "))
}

func describeOverride(override *status.Trial) string {
	return fmt.Sprintf("override: the controller's config returns in %v", time.Duration(override.SecondsLeft)*time.Second)
}

func describeTrial(trial *status.Trial) string {
	return fmt.Sprintf("on trial: without 'holdfast confirm', the node goes back to generation %d in %v",
		trial.Fallback, time.Duration(trial.SecondsLeft)*time.Second)
}
