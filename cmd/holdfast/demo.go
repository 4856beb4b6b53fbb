package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/holdfast-edge/holdfast/internal/command/node"
	"github.com/holdfast-edge/holdfast/internal/command/terminal"
	"github.com/holdfast-edge/holdfast/internal/lab"
	"github.com/holdfast-edge/holdfast/internal/lab/demo"
	"github.com/holdfast-edge/holdfast/internal/lab/fleet"
	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/status"
)

const demoTimeout = time.Minute

func (c *cli) demoCommand() *cobra.Command {
	var shell, controlled bool
	command := c.withJSONFlag(&cobra.Command{
		Use: "demo [FILE]", Short: "Run a real node and a simulated outside, in private namespaces", Args: cobra.MaximumNArgs(1),
		Long: "With no file, tours holdfast's promises on a built-in site. With one, brings that up and prints its status.\n" +
			"It touches nothing on this machine, and needs no root where the kernel allows user namespaces.",
		RunE: func(command *cobra.Command, args []string) error {
			if lab.Isolated() {
				return c.demo(command.Context(), args, shell, controlled)
			}
			code, err := lab.Isolate()
			if err == nil && code != 0 {
				err = exitError{status: code}
			}
			return err
		},
	})
	command.Flags().BoolVar(&shell, "shell", false, "then open a shell on the node")
	command.Flags().BoolVar(&controlled, "controller", false, "push the config, which must be EVE's, through the lab's controller")
	return command
}

func (c *cli) demo(ctx context.Context, args []string, shell, controlled bool) error {
	var document *config.Document
	var err error
	if len(args) > 0 {
		if document, err = readConfig(args[0], false); err != nil {
			return err
		}
		if controlled && document.EVE == nil {
			return invalid("a controller sends an EdgeDevConfig, and %s is in holdfast's own format", inputName(args[0]))
		}
	}
	program, err := os.Executable()
	if err := errors.Join(err, lab.Prepare()); err != nil {
		return err
	}
	l, err := lab.New(os.TempDir(), program)
	controller := &fleet.Controller{}
	if err == nil && controlled {
		controller, err = fleet.Start(l.Outside, os.TempDir(), false)
	}
	if err == nil {
		err = l.Start(controller.Flags...)
	}
	if err != nil {
		return err
	}
	switch c.dirs = l.Dirs; {
	case document == nil && controlled:
		err = c.runDemoChecks(l, func(report func(demo.Result)) bool { return demo.RunControllerChecks(ctx, l, controller, report) })
	case document == nil:
		err = c.runDemoChecks(l, func(report func(demo.Result)) bool { return demo.RunChecks(ctx, l, report) })
	case controlled:
		if err = demo.Push(l, controller, document); err == nil {
			err = c.showWhen(ctx, demoTimeout, func(n status.Node) bool { return n.Converged && n.Source == store.FromController }, nil)
		}
	default:
		err = c.bringUp(ctx, l, document.Config, inputName(args[0]))
	}
	if shell {
		return errors.Join(err, openShell(l, program))
	}
	return err
}

func (c *cli) runDemoChecks(l *lab.Lab, checks func(report func(demo.Result)) bool) (err error) {
	var results []demo.Result
	passed := checks(func(result demo.Result) {
		if results = append(results, result); !c.json {
			out.Verdict(map[bool]string{true: "ok", false: "FAILED"}[result.Passed], "  "+result.Text)
		}
	})
	if c.json {
		err = printJSON(results)
	}
	if !passed {
		log, _ := os.ReadFile(l.LogPath)
		return fmt.Errorf("a check failed; the node's log:\n%s", log)
	}
	return err
}

func (c *cli) bringUp(ctx context.Context, l *lab.Lab, site config.Config, name string) error {
	if err := l.Plug(site); err != nil {
		return err
	}
	if _, err := node.Submit(ctx, l.Dirs, node.Submission{Config: site, Source: "demo " + name}); err != nil {
		return err
	}
	return c.showWhen(ctx, demoTimeout, node.Converged, nil)
}

func openShell(l *lab.Lab, program string) error {
	bin := filepath.Join(os.TempDir(), "bin")
	if err := errors.Join(os.Mkdir(bin, 0o755), os.Symlink(program, filepath.Join(bin, "holdfast"))); err != nil {
		return err
	}
	note("\nThis shell is on the node. Try 'holdfast status' or 'holdfast exec APP -- COMMAND'; 'exit' ends it all.")
	shell := exec.Command(cmp.Or(os.Getenv("SHELL"), "/bin/sh"))
	shell.Env = append(append(os.Environ(), l.Environment()...), "PATH="+bin+":"+os.Getenv("PATH"))
	shell.Stdin, shell.Stdout, shell.Stderr = os.Stdin, os.Stdout, os.Stderr
	if terminal.Is(os.Stdin) {
		// With the shell in the foreground, Ctrl-C goes to the shell and does not end the lab.
		shell.SysProcAttr = &syscall.SysProcAttr{Foreground: true}
	}
	if err := l.Node.Start(shell); err != nil {
		return err
	}
	if _ = shell.Wait(); !terminal.Is(os.Stdin) && !shell.ProcessState.Success() {
		return errors.New("the shell's commands failed: " + shell.ProcessState.String())
	}
	return nil
}
