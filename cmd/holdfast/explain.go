package main

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/holdfast-edge/holdfast/internal/command/explain"
	"github.com/holdfast-edge/holdfast/internal/command/node"
	"github.com/holdfast-edge/holdfast/internal/sys/leftover"
	"github.com/holdfast-edge/holdfast/pkg/config"
)

func (c *cli) planCommand() *cobra.Command {
	var partial bool
	command := c.withJSONFlag(&cobra.Command{
		Use: "plan FILE", Short: "Show what apply would change, and who would lose traffic", Args: cobra.ExactArgs(1),
		RunE: func(_ *cobra.Command, args []string) error {
			document, err := readConfig(args[0], partial)
			if err != nil {
				return err
			}
			stored, err := node.Read(c.dirs)
			if err != nil {
				return err
			}
			now := c.readStatus()
			host, hostErr := node.ReadHost()
			state := explain.Node{Running: stored.Verdict().Running, Allocations: stored.Allocations, Status: now}
			plan := explain.NewPlan(state, stored.Containers, host, document.Config)
			leftovers, err := leftover.PredictWarnings(c.dirs, document.Config.Ports, now.Ports)
			if !slices.Contains(document.Config.Silence, "foreign-setting") {
				plan.Warnings = append(leftovers, plan.Warnings...)
			}
			if err = cmp.Or(err, hostErr); err != nil {
				plan.Warnings = append(plan.Warnings, err.Error())
			}
			if c.json {
				return printJSON(plan)
			}
			printPlan(plan)
			return nil
		},
	})
	command.Flags().BoolVar(&partial, "partial", false, "plan for the valid objects of an invalid file")
	return command
}

func printPlan(plan explain.Plan) {
	for _, warning := range plan.Warnings {
		say("warning: %s", warning)
	}
	if len(plan.Changes) == 0 {
		say("nothing would change")
		return
	}
	for _, change := range plan.Changes {
		detail := ""
		if change.ID != change.Name {
			detail = " (id " + change.ID + ")"
		}
		if len(change.Fields) > 0 {
			detail += ": " + strings.Join(change.Fields, ", ")
		}
		say("%-6s %s %q%s", change.Action, change.Kind, change.Name, detail)
	}
	if len(plan.Destroyed) > 0 {
		say("\n%s would be destroyed:", count(len(plan.Destroyed), "VF"))
	}
	for _, vf := range plan.Destroyed {
		holder := ""
		if vf.App != "" {
			holder = fmt.Sprintf(", held by app %q", vf.App)
		} else if vf.Holder.Name != "" {
			holder = fmt.Sprintf(", held by %s %q", vf.Holder.Kind, vf.Holder.Name)
		}
		say("  VF %d of %s (%s%s): %s", vf.VF, vf.Device, vf.PCI, holder, vf.Reason)
	}
	if len(plan.Disrupted) == 0 {
		say("\nno app would lose traffic")
		return
	}
	say("\n%s would lose traffic:", count(len(plan.Disrupted), "app"))
	for _, d := range plan.Disrupted {
		say("  %s: %s", d.App, d.Reason)
	}
}

func (c *cli) traceCommand() *cobra.Command {
	var q explain.Connection
	var protocol string
	command := c.withJSONFlag(&cobra.Command{
		Use: "trace APP ADDRESS[:PORT]", Short: "Show which rule, route and port decide a connection", Args: cobra.ExactArgs(2),
		Long: "Follows a connection from APP to ADDRESS, without sending a packet.\n" +
			"With --in, ADDRESS opens the connection, and PORT is the app's port or its published one.",
		ValidArgsFunction: c.completeNames(config.KindApp),
		RunE: func(_ *cobra.Command, args []string) error {
			if err := parseTarget(&q, args[1], protocol); err != nil {
				return err
			}
			now := c.readStatus()
			app, err := find(now, args[0], config.KindApp)
			if err != nil {
				return err
			}
			state, err := node.ReadForTrace(c.dirs, now)
			if err != nil {
				return err
			}
			q.AppID = app.ID
			trace := state.Trace(q)
			if c.json {
				return printJSON(trace)
			}
			for _, step := range trace.Steps {
				say("%s", step)
			}
			fmt.Println(coloured(map[bool]string{true: "allowed", false: "dropped"}[trace.Allowed]))
			return nil
		},
	})
	command.Flags().StringVar(&protocol, "protocol", "", "tcp, udp, sctp, icmp or a number (default tcp with a port, else icmp)")
	command.Flags().BoolVar(&q.In, "in", false, "trace a connection to the app")
	command.Flags().Uint16Var(&q.SourcePort, "source-port", 49152, "the client's port")
	return command
}

func parseTarget(q *explain.Connection, target, protocol string) error {
	q.Protocol = config.ICMP
	if withPort, err := netip.ParseAddrPort(target); err == nil {
		q.Remote, q.Port, q.Protocol = withPort.Addr(), withPort.Port(), config.TCP
	} else {
		q.Remote, _ = netip.ParseAddr(target)
	}
	if q.Remote = q.Remote.Unmap().WithZone(""); !q.Remote.IsValid() {
		return invalid("%q is not an IP address, or one with a port like 192.0.2.1:443 or [2001:db8::1]:443", target)
	}
	if protocol != "" {
		if err := q.Protocol.UnmarshalText([]byte(protocol)); err != nil {
			return invalid("--protocol: %w", err)
		}
	}
	switch {
	case q.Protocol.HasPorts() && q.Port == 0:
		return invalid("protocol %s needs a port, as in %s", q.Protocol, netip.AddrPortFrom(q.Remote, 443))
	case !q.Protocol.HasPorts() && q.Port != 0:
		return invalid("protocol %s has no ports", q.Protocol)
	}
	return nil
}
