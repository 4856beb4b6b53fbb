// Command holdfast is the network and device control plane of an edge node.
package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/signal"
	"path/filepath"
	"runtime/debug"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/holdfast-edge/holdfast/internal/cni"
	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pubsub"
)

// version may be set at link time.
var version string

const (
	exitFailed  = 1
	exitInvalid = 2
)

// exitError ends the program with an exit status. Its cause is nil if there is nothing more to print.
type exitError struct {
	status int
	cause  error
}

func (e exitError) Error() string { return fmt.Sprint(e.cause) }
func (e exitError) Unwrap() error { return e.cause }

func invalid(format string, args ...any) error {
	return exitError{exitInvalid, fmt.Errorf(format, args...)}
}

var defaultDirs = store.Dirs{Persist: "/persist/holdfast", Runtime: "/run/holdfast"}

// signals receives the first SIGINT or SIGTERM, which cancels the command's context. A second one kills the process.
var signals = make(chan os.Signal, 1)

func catchSignals()        { signal.Notify(signals, os.Interrupt, syscall.SIGTERM) }
func stopCatchingSignals() { signal.Stop(signals) }

func main() {
	if cni.Called() {
		os.Exit(cni.Main(defaultDirs))
	}
	ctx, cancel := context.WithCancel(context.Background())
	catchSignals()
	go func() {
		<-signals
		stopCatchingSignals()
		cancel()
	}()
	c := &cli{}
	command, err := c.root().ExecuteContextC(ctx)
	os.Exit(c.exitStatus(command, err))
}

// cli is what all commands share.
type cli struct {
	dirs store.Dirs
	json bool
	submitFlags
	// started is false until the command line has been accepted. An error before then is a usage error.
	started bool
}

// exitStatus prints a command's error, if it has not been printed yet, and returns the exit status for it.
func (c *cli) exitStatus(command *cobra.Command, err error) int {
	exit, hasStatus := errors.AsType[exitError](err)
	_, isConfig := errors.AsType[*config.Error](err)
	switch {
	case err == nil:
		return 0
	case hasStatus && exit.cause == nil:
		return exit.status
	case isConfig:
		note("%v", err)
		return exitInvalid
	case !c.started:
		note("holdfast: %s\nRun '%s --help' for usage.", strings.TrimSpace(err.Error()), command.CommandPath())
		return exitInvalid
	}
	if note("holdfast: %v", err); hasStatus {
		return exit.status
	}
	return exitFailed
}

func (c *cli) root() *cobra.Command {
	root := &cobra.Command{
		Use:   "holdfast",
		Short: "The network control plane of an edge node",
		Long: "holdfast makes a node's ports, app networks and firewall match one config, and keeps them so.\n" +
			"Try 'holdfast demo'.\n\nExit status: 0 done, 1 failed or not converged, 2 bad usage or invalid input.",
		SilenceErrors: true, SilenceUsage: true, Version: versionText(),
		PersistentPreRunE: func(command *cobra.Command, _ []string) error { return c.begin(command) },
	}
	flags := root.PersistentFlags()
	flags.StringVar(&c.dirs.Persist, "persist", defaultDirs.Persist, "`directory` that survives a reboot")
	flags.StringVar(&c.dirs.Runtime, "runtime", defaultDirs.Runtime, "`directory` that is empty after a reboot")
	fromEnvironment(flags)
	root.AddCommand(c.demoCommand(), c.checkCommand(), c.convertCommand(), c.importCommand(), c.doctorCommand(), c.netavarkCommand(), c.versionCommand())
	root.AddCommand(c.needingStores(
		c.runCommand(), c.serviceCommand(), c.fdbCommand(), c.planCommand(), c.applyCommand(), c.confirmCommand(),
		c.showCommand(), c.diffCommand(), c.historyCommand(), c.eventsCommand(), c.rollbackCommand(), c.statusCommand(), c.topCommand(), c.traceCommand(), c.flowsCommand(), c.execCommand(), c.pubsubCommand(),
		c.captureCommand(), c.graphCommand(), c.backupCommand(), c.restoreCommand(), c.teardownCommand())...)
	return root
}

// needingStores makes commands fail early, all with the same message, if the user may not read the stores.
func (c *cli) needingStores(commands ...*cobra.Command) []*cobra.Command {
	for _, command := range commands {
		c.needingStores(command.Commands()...)
		command.PreRunE = func(*cobra.Command, []string) error {
			if errors.Is(pubsub.NewSubscriber(c.dirs.Status(store.Zedagent)).Update().Failure, fs.ErrPermission) {
				return fmt.Errorf("this user may not read %s; run the command as root", c.dirs.Persist)
			}
			return nil
		}
	}
	return commands
}

const environmentAnnotation = "environment"

// fromEnvironment lets each of these flags be set as HOLDFAST_<FLAG>.
func fromEnvironment(flags *pflag.FlagSet) {
	flags.VisitAll(func(flag *pflag.Flag) {
		name := "HOLDFAST_" + strings.ToUpper(strings.ReplaceAll(flag.Name, "-", "_"))
		flag.Usage += " ($" + name + ")"
		flag.Annotations = map[string][]string{environmentAnnotation: {name}}
	})
}

func (c *cli) begin(command *cobra.Command) (err error) {
	command.Flags().VisitAll(func(flag *pflag.Flag) {
		for _, name := range flag.Annotations[environmentAnnotation] {
			if value := os.Getenv(name); value != "" && !flag.Changed {
				if setErr := flag.Value.Set(value); setErr != nil {
					err = fmt.Errorf("%s: %w", name, setErr)
				}
			}
		}
	})
	for _, dir := range []*string{&c.dirs.Persist, &c.dirs.Runtime} {
		if *dir == "" {
			return errors.New("--persist and --runtime need a directory")
		}
		if err == nil {
			*dir, err = filepath.Abs(*dir)
		}
	}
	c.started = err == nil
	return err
}

// withJSONFlag gives a command the flag --json.
func (c *cli) withJSONFlag(command *cobra.Command) *cobra.Command {
	command.Flags().BoolVar(&c.json, "json", false, "print JSON")
	return command
}

func versionText() string {
	if info, ok := debug.ReadBuildInfo(); version == "" && ok {
		return strings.Trim(info.Main.Version, "()")
	}
	return version
}

type versionReport struct {
	Version string `json:"version"`
}

func (c *cli) versionCommand() *cobra.Command {
	return c.withJSONFlag(&cobra.Command{
		Use: "version", Short: "Print the version", Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			if c.json {
				return printJSON(versionReport{versionText()})
			}
			say("holdfast %s", versionText())
			return nil
		},
	})
}
