package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/holdfast-edge/holdfast/internal/command/capture"
	"github.com/holdfast-edge/holdfast/pkg/config"
)

func (c *cli) captureCommand() *cobra.Command {
	var path string
	var options capture.Options
	command := &cobra.Command{
		Use: "capture NAME", Short: "Capture the packets of a port, network or app as a pcap", Args: cobra.ExactArgs(1),
		Long:              "Writes a pcap to stdout or a file, until it is interrupted or reaches a limit. It needs no tcpdump, and changes nothing.",
		Example:           "  holdfast capture web -w web.pcap --duration 30s\n  ssh root@node holdfast capture wan | wireshark -k -i -",
		ValidArgsFunction: c.completeNames(config.KindPort, config.KindNetwork, config.KindApp),
		RunE: func(command *cobra.Command, args []string) error {
			return c.capture(command.Context(), args[0], path, options)
		},
	}
	command.Flags().StringVarP(&path, "write", "w", "-", "write to this `file`, which only its owner can read")
	command.Flags().Uint64Var(&options.Count, "count", 0, "end after this many `packets`")
	command.Flags().DurationVar(&options.Duration, "duration", 0, "end after this time")
	return command
}

func (c *cli) capture(ctx context.Context, name, path string, options capture.Options) error {
	found, err := find(c.readStatus(), name)
	switch {
	case err != nil:
		return err
	case found.kind == config.KindDevice:
		return invalid("%q is a device, whose packets bypass the node; capture a port, a network or an app", name)
	case options.Duration < 0:
		return invalid("--duration must not be negative")
	case path == "-" && term.IsTerminal(int(os.Stdout.Fd())):
		return invalid("a pcap is binary, and stdout is a terminal; add -w FILE, or pipe it, as in: holdfast capture %s | tcpdump -nr -", name)
	}
	subject := fmt.Sprintf("%s %q", found.kind, found.Name)
	open, err := capture.Open(ctx, c.dirs, capture.Target{Kind: found.kind, ID: found.ID})
	if err != nil {
		return fmt.Errorf("cannot capture %s, which is %s: %w", subject, found.State.Phrase(), err)
	}
	defer open.Close()
	file := os.Stdout
	if path == "-" {
		options.Without = capture.SSHConnection(os.Getenv("SSH_CONNECTION"))
	} else if file, err = createPrivate(path); err != nil {
		return err
	}
	// A write to a closed pipe then fails, and does not kill the process.
	signal.Ignore(syscall.SIGPIPE)
	if links := open.Links(); len(links) > 8 {
		note("capturing %s: listening on %d links", subject, len(links))
	} else {
		note("capturing %s: listening on %s", subject, strings.Join(links, ", "))
	}
	result, err := open.Run(ctx, file, options)
	if result.Gone {
		note("the links of %s are gone", subject)
	}
	note("%s captured, %d lost", count(int(result.Captured), "packet"), result.Lost)
	return errors.Join(err, file.Close())
}

// createPrivate opens an empty file that only its owner can read. A pipe or a device is opened as it is.
func createPrivate(path string) (*os.File, error) {
	// An existing file is replaced, as another user may own it or have it open.
	if info, err := os.Lstat(path); err == nil && info.Mode().IsRegular() {
		if err := os.Remove(path); err != nil {
			return nil, err
		}
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return nil, err
	}
	// A symbolic link may lead to a file that others can read.
	if info, err := file.Stat(); err == nil && info.Mode().IsRegular() && info.Mode().Perm()&0o077 != 0 {
		if err := file.Chmod(0o600); err != nil {
			return nil, errors.Join(err, file.Close())
		}
	}
	return file, nil
}
