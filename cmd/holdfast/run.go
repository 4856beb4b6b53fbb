package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"
	"github.com/sirupsen/logrus"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/holdfast-edge/holdfast/internal/cni/bridge"
	"github.com/holdfast-edge/holdfast/internal/command/metrics"
	"github.com/holdfast-edge/holdfast/internal/command/node"
	"github.com/holdfast-edge/holdfast/internal/command/supervise"
	"github.com/holdfast-edge/holdfast/internal/limit/loglimit"
	"github.com/holdfast-edge/holdfast/internal/model/reserved"
	"github.com/holdfast-edge/holdfast/internal/proto/identity"
	"github.com/holdfast-edge/holdfast/internal/service"
	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/internal/store/logspool"
	"github.com/holdfast-edge/holdfast/internal/sys/disk"
	"github.com/holdfast-edge/holdfast/internal/sys/oplog"
	"github.com/holdfast-edge/holdfast/zedagent"
)

// The watchdog's timeout allows for a few heartbeats, which come at most once a second.
const (
	heartbeatsPerTimeout = 3
	shortestWatchdog     = heartbeatsPerTimeout * time.Second
)

type runFlags struct {
	config, logLevel, logFormat, metrics string
	watchdog                             time.Duration
	dropFlows                            bool
	dockerPlugins                        string
	controller                           zedagent.Controller
	devices                              deviceFlags
}

func addSysfsFlag(flags *pflag.FlagSet, sysfs *string) {
	flags.StringVar(sysfs, "sysfs", "/sys", "the `directory` in which PCI devices are found")
}

// deviceFlags has the directories of devicemgr, which its teardown needs too.
type deviceFlags struct{ sysfs, cdiDir, kubeletPlugins string }

func (f *deviceFlags) add(flags *pflag.FlagSet) {
	addSysfsFlag(flags, &f.sysfs)
	flags.StringVar(&f.cdiDir, "cdi-dir", reserved.CDIDir, "the `directory` for the CDI specs of VFs")
	flags.StringVar(&f.kubeletPlugins, "kubelet-plugins", reserved.KubeletPluginDir, "the kubelet's `directory` for device plugins")
}

func (f *runFlags) add(flags *pflag.FlagSet) {
	flags.StringVar(&f.config, "config", "", "config `file` to use while none is stored")
	f.devices.add(flags)
	flags.BoolVar(&f.dropFlows, "drop-flows-on-start", false, "remove all of holdfast's flows from OVS and make them anew, which loses packets")
	flags.StringVar(&f.dockerPlugins, "docker-plugins", "", "serve a network driver for Docker in this `directory`, like /run/docker/plugins")
	flags.StringVar(&f.controller.URL, "controller", "", "`URL` of a controller that speaks the EVE device API")
	flags.StringVar(&f.controller.RootCert, "root-cert", "", "`file` with the root under which the controller signs")
	flags.StringVar(&f.controller.OnboardCert, "onboard-cert", "", "`file` with the onboarding certificate")
	flags.StringVar(&f.controller.OnboardKey, "onboard-key", "", "`file` with its key")
	flags.StringVar(&f.controller.Serial, "serial", "", "the serial under which the node registers")
	flags.StringVar(&f.controller.TLSCA, "tls-ca", "", "`file` with roots to trust for the controller's TLS, beside the system's")
	flags.StringVar(&f.metrics, "metrics", "", "serve Prometheus metrics at this `address`, like 127.0.0.1:9477")
	flags.DurationVar(&f.watchdog, "watchdog", 2*time.Minute, "restart a service that hangs for this long")
	flags.StringVar(&f.logLevel, "log-level", "info", "error, warn, info or debug")
	flags.StringVar(&f.logFormat, "log-format", "text", "text or json")
	fromEnvironment(flags)
}

// forServices returns every flag with its value, so that a service does not read any from the environment again.
func (f *runFlags) forServices() (args []string) {
	var theirs runFlags
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	theirs.add(flags)
	theirs = *f
	theirs.metrics = "" // The supervisor serves the metrics.
	flags.VisitAll(func(flag *pflag.Flag) { args = append(args, "--"+flag.Name+"="+flag.Value.String()) })
	return args
}

// logger returns the log of a process. Under a controller, the lines also go to the spool from which zedagent uploads them.
func (f *runFlags) logger(dirs store.Dirs, process string) (*logrus.Logger, error) {
	log := logrus.New()
	level, err := logrus.ParseLevel(f.logLevel)
	if err != nil {
		return nil, invalid("log level %q is not error, warn, info or debug", f.logLevel)
	}
	log.SetLevel(level)
	const milliseconds = "2006-01-02T15:04:05.000Z07:00"
	var formatter logrus.Formatter
	switch strings.ToLower(f.logFormat) {
	case "text":
		formatter = &logrus.TextFormatter{FullTimestamp: true, TimestampFormat: milliseconds}
	case "json":
		formatter = &logrus.JSONFormatter{TimestampFormat: milliseconds}
	default:
		return nil, invalid("log format %q is not text or json", f.logFormat)
	}
	if f.controller.URL != "" {
		formatter = logspool.NewFormatter(dirs, process, formatter)
	}
	log.SetFormatter(loglimit.New(formatter))
	return log, nil
}

func (c *cli) runCommand() *cobra.Command {
	var f runFlags
	command := &cobra.Command{
		Use: "run [SERVICE...]", Short: "Run the services in the foreground",
		Long: "Runs the named services, or all of " + strings.Join(store.Services, ", ") + ", each as a process, and restarts any that dies.\n" +
			"Stopping them removes nothing: traffic goes on.",
		ValidArgs: store.Services, Args: cobra.OnlyValidArgs,
		RunE: func(command *cobra.Command, services []string) error {
			if len(services) == 0 {
				services = store.Services
			}
			return c.run(command.Context(), services, f)
		},
	}
	f.add(command.Flags())
	return command
}

func (c *cli) run(ctx context.Context, services []string, f runFlags) error {
	log, err := f.logger(c.dirs, "supervisor")
	if err != nil {
		return err
	}
	if f.watchdog < shortestWatchdog {
		return invalid("--watchdog needs at least %v", shortestWatchdog)
	}
	if files := identity.Files(f.controller); files != (identity.Files{}) && slices.Contains(services, store.Zedagent) {
		// Here and below, a transient error is left to the services, which try again.
		if _, err := files.Load(); err != nil && !disk.Transient(err) {
			return invalid("%w", err)
		}
	}
	if f.config != "" && slices.Contains(services, store.Zedagent) {
		if err := c.checkStartConfig(ctx, f.config); err != nil {
			return err
		}
	}
	if err := c.dirs.EnsureBootID(); err != nil && !disk.Transient(err) {
		return err
	}
	if name := node.StillRunning(ctx, c.dirs, services); name != "" {
		return fmt.Errorf("%s is already running on %s", name, c.dirs.Persist)
	}
	if err := c.serveMetrics(ctx, f.metrics); err != nil {
		return err
	}
	program, err := os.Executable()
	if err != nil {
		return err
	}
	children := map[string][]string{}
	for _, name := range services {
		children[name] = append([]string{"service", name, "--persist=" + c.dirs.Persist, "--runtime=" + c.dirs.Runtime}, f.forServices()...)
	}
	supervise.Run(ctx, program, children, f.watchdog, log)
	return nil
}

// checkStartConfig validates the file of --config, but only if no config is stored. A node with a
// stored config must start even if the file is missing or invalid.
func (c *cli) checkStartConfig(ctx context.Context, path string) error {
	if stored, err := node.Read(c.dirs); err != nil || stored.Exists {
		return nil //nolint:nilerr // zedagent waits until the store can be read.
	}
	info, statErr := os.Stat(path)
	document, err := readConfig(path, false)
	switch pipe := path == "-" || statErr == nil && !info.Mode().IsRegular(); {
	case pipe && err == nil:
		// A pipe can be read only once, so zedagent cannot read it again. Submit the config here.
		_, err = node.Submit(ctx, c.dirs, node.Submission{Config: document.Config, Source: "run --config " + inputName(path)})
	case !pipe && disk.Transient(err):
		return nil
	}
	return err
}

func (c *cli) serveMetrics(ctx context.Context, address string) error {
	if address == "" {
		return nil
	}
	if _, _, err := net.SplitHostPort(address); err != nil {
		return invalid("--metrics %q is not an address and a port, like 127.0.0.1:9477", address)
	}
	return metrics.Serve(ctx, address, c.dirs)
}

// serviceCommand returns the command with which "holdfast run" and systemd start each service's process.
func (c *cli) serviceCommand() *cobra.Command {
	var f runFlags
	command := &cobra.Command{
		Use: "service NAME", Short: "Run one service, for a supervisor such as systemd",
		ValidArgs: store.Services, Args: cobra.MatchAll(cobra.ExactArgs(1), cobra.OnlyValidArgs),
		RunE: func(command *cobra.Command, args []string) error {
			log, err := f.logger(c.dirs, args[0])
			if err != nil {
				return err
			}
			oplog.SendTo(log.WithField("service", args[0]))
			var memory memoryTrimmer
			watchdogTimeout, _ := daemon.SdWatchdogEnabled(false)
			tellSupervisor := supervise.Notifier(command.Context())
			ctx := service.WithHeartbeat(command.Context(), func(ready bool) {
				tellSupervisor(ready)
				memory.tick()
			}, watchdogTimeout/heartbeatsPerTimeout)
			// In a shutdown, a service may get SIGTERM from both the system and "holdfast run". The second must not kill the service.
			signal.Notify(make(chan os.Signal, 1), syscall.SIGTERM)
			auditRequests := make(chan os.Signal, 1)
			signal.Notify(auditRequests, syscall.SIGUSR1)
			ctx = service.WithAuditRequests(ctx, auditRequests)
			if err := c.entryPoints(f, log)[args[0]].run(ctx); err != nil {
				log.WithField("service", args[0]).Error(err)
				return exitError{status: exitFailed}
			}
			return nil
		},
	}
	f.add(command.Flags())
	return command
}

// teardownCommand must never take an argument. netavark would run "holdfast teardown NETNS" through a link in its plugin directory.
func (c *cli) teardownCommand() *cobra.Command {
	var devices deviceFlags
	command := &cobra.Command{
		Use: "teardown", Short: "Remove all that holdfast made in the system", Args: cobra.NoArgs,
		Long: "Needs the services to be stopped. The stored config stays, so the next run makes it all again.",
		RunE: func(command *cobra.Command, _ []string) error {
			ctx := command.Context()
			if name := node.StillRunning(ctx, c.dirs, store.Services); name != "" {
				return fmt.Errorf("%s is running; stop the services first", name)
			}
			err := bridge.Teardown(ctx, c.dirs, devices.sysfs)
			entryPoints := c.entryPoints(runFlags{devices: devices}, logrus.StandardLogger())
			for _, name := range slices.Backward(store.Services) {
				err = errors.Join(err, entryPoints[name].teardown(ctx))
			}
			if err == nil {
				say("removed all that holdfast made; the stored config stays")
			}
			return err
		},
	}
	devices.add(command.Flags())
	fromEnvironment(command.Flags())
	return command
}
