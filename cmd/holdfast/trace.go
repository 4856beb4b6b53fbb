package main

import (
	"context"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/holdfast-edge/holdfast/internal/command/explain"
	"github.com/holdfast-edge/holdfast/internal/command/node"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/status"
)

func (c *cli) traceCommand() *cobra.Command {
	var q explain.Connection
	var protocol, port string
	command := c.withJSONFlag(&cobra.Command{
		Use: "trace APP ADDRESS[:PORT]", Short: "Show which rule, route and port decide a connection", Args: cobra.ExactArgs(2),
		Long: "Follows a connection from APP to ADDRESS, without opening it.\n" +
			"ADDRESS may be a DNS name or an app's name, and either may be 'node' for the node itself.\n" +
			"With --in, ADDRESS opens the connection, and PORT is the app's port or its published one.",
		ValidArgsFunction: c.completeNames(config.KindApp),
		RunE: func(command *cobra.Command, args []string) error {
			remote, err := parseTarget(&q, args[1], protocol)
			if err != nil {
				return err
			}
			now := c.readStatus()
			if err := findEnds(&q, now, args[0], port); err != nil {
				return err
			}
			trace, err := c.trace(command.Context(), now, q, remote)
			if err != nil {
				return err
			} else if c.json {
				return printJSON(trace)
			}
			for _, step := range trace.Steps {
				out.Sentence(step)
			}
			out.Verdict(map[bool]string{true: "allowed", false: "dropped"}[trace.Allowed], "")
			return nil
		},
	})
	command.Flags().StringVar(&protocol, "protocol", "", "tcp, udp, sctp, icmp or a number (default tcp with a port, else icmp)")
	command.Flags().BoolVar(&q.In, "in", false, "trace a connection to the app")
	command.Flags().StringVar(&port, "port", "", "with --in, the `name` of the node's port on which the connection arrives")
	command.Flags().Uint16Var(&q.SourcePort, "source-port", 49152, "the client's port")
	return command
}

// findEnds sets a connection's app and arrival port from their names. An app that is named "node" comes before the node itself.
func findEnds(q *explain.Connection, now status.Node, appName, portName string) error {
	app, err := find(now, appName, config.KindApp)
	if q.AppID = app.ID; err != nil && appName != explain.NodeName {
		return err
	}
	if portName == "" {
		return nil
	} else if !q.In {
		return invalid("--port needs --in, as routes choose the port of an outgoing connection")
	}
	port, err := find(now, portName, config.KindPort)
	q.ArrivesOn = port.ID
	return err
}

// trace follows a connection whose remote end has an address, or else the name remote.
func (c *cli) trace(ctx context.Context, now status.Node, q explain.Connection, remote string) (explain.Trace, error) {
	state, err := node.ReadForTrace(c.dirs, now)
	if err != nil {
		return explain.Trace{}, err
	} else if q.Remote.IsValid() {
		return state.Trace(q), nil
	}
	app, err := find(now, remote, config.KindApp)
	if err != nil && slices.ContainsFunc(now.Apps, func(a status.App) bool { return a.Name == remote || namesPod(remote, a.Container) }) {
		return explain.Trace{}, err
	}
	// A host name has no colon or slash, and does not end in a number. Such text is a mistyped address, and is not looked up.
	if err != nil && (strings.ContainsAny(remote, ":/ ") || strings.Trim(remote[strings.LastIndexByte(strings.TrimSuffix(remote, "."), '.')+1:], "0123456789.") == "") {
		return explain.Trace{}, invalid("%q is not an app, a DNS name or an IP address, or one with a port like 192.0.2.1:443 or [2001:db8::1]:443", remote)
	}
	trace, err := state.TraceTo(q, explain.Target{Name: remote, AppID: app.ID}, node.Resolver(ctx))
	if err != nil {
		return trace, invalid("%w", err)
	}
	return trace, nil
}

// parseTarget sets a connection's protocol, port and remote address. It returns the target without its port, which is a name unless the
// address is set.
func parseTarget(q *explain.Connection, target, protocol string) (host string, err error) {
	host, q.Protocol = target, config.ICMP
	if name, port, err := net.SplitHostPort(target); err == nil {
		if number, err := strconv.ParseUint(port, 10, 16); err == nil {
			host, q.Port, q.Protocol = name, uint16(number), config.TCP
		}
	}
	address, _ := netip.ParseAddr(host)
	if q.Remote = address.Unmap().WithZone(""); protocol != "" {
		if err := q.Protocol.UnmarshalText([]byte(protocol)); err != nil {
			return "", invalid("--protocol: %w", err)
		}
	}
	switch {
	case q.Protocol.HasPorts() && q.Port == 0:
		return "", invalid("protocol %s needs a port, as in %s", q.Protocol, net.JoinHostPort(host, "443"))
	case !q.Protocol.HasPorts() && q.Port != 0:
		return "", invalid("protocol %s has no ports", q.Protocol)
	}
	return host, nil
}
