package main

import (
	"fmt"
	"net/netip"

	"github.com/spf13/cobra"

	"github.com/holdfast-edge/holdfast/internal/command/explain"
	"github.com/holdfast-edge/holdfast/internal/command/node"
	"github.com/holdfast-edge/holdfast/pkg/config"
)

func (c *cli) traceCommand() *cobra.Command {
	var q explain.Question
	var protocol string
	command := c.reports(&cobra.Command{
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
			deciders, err := node.Deciders(c.dirs, now)
			if err != nil {
				return err
			}
			q.AppID = app.ID
			trace := deciders.Trace(q)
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
	command.Flags().StringVar(&protocol, "protocol", "", "tcp, udp, icmp or a number (default tcp with a port, else icmp)")
	command.Flags().BoolVar(&q.In, "in", false, "trace a connection to the app")
	command.Flags().Uint16Var(&q.SourcePort, "source-port", 49152, "the client's port")
	return command
}

func parseTarget(q *explain.Question, target, protocol string) error {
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
