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

	"github.com/holdfast-edge/holdfast/internal/demo"
	"github.com/holdfast-edge/holdfast/internal/lab"
	"github.com/holdfast-edge/holdfast/internal/node"
	"github.com/holdfast-edge/holdfast/pkg/config"
)

const demoTimeout = time.Minute

func (c *cli) demoCommand() *cobra.Command {
	var shell bool
	command := c.reports(&cobra.Command{
		Use: "demo [FILE]", Short: "Run a real node and a simulated outside, in private namespaces", Args: cobra.MaximumNArgs(1),
		Long: "With no file, tours holdfast's promises on a built-in site. With one, brings that up and prints its status.\n" +
			"It touches nothing on this machine, and needs no root where the kernel allows user namespaces.",
		RunE: func(command *cobra.Command, args []string) error {
			if lab.Isolated() {
				return c.demo(command.Context(), args, shell)
			}
			code, err := lab.Isolate()
			if err == nil && code != 0 {
				err = exitError{status: code}
			}
			return err
		},
	})
	command.Flags().BoolVar(&shell, "shell", false, "then open a shell on the node")
	return command
}

func (c *cli) demo(ctx context.Context, args []string, shell bool) error {
	var document *config.Document
	var err error
	if len(args) > 0 {
		if document, err = readConfig(args[0], false); err != nil {
			return err
		}
	}
	program, err := os.Executable()
	if err := errors.Join(err, lab.Prepare()); err != nil {
		return err
	}
	l, err := lab.New(os.TempDir(), program)
	if err == nil {
		err = l.Start()
	}
	if err != nil {
		return err
	}
	if c.dirs = l.Dirs; document == nil {
		err = c.tour(ctx, l)
	} else {
		err = c.bringUp(ctx, l, document.Config, inputName(args[0]))
	}
	if shell {
		return errors.Join(err, openShell(l, program))
	}
	return err
}

func (c *cli) tour(ctx context.Context, l *lab.Lab) (err error) {
	var results []demo.Result
	passed := demo.Tour(ctx, l, func(result demo.Result) {
		if results = append(results, result); !c.json {
			fmt.Println(coloured(map[bool]string{true: "ok", false: "FAILED"}[result.Passed]), "", printable(result.Text))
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
	now := c.await(ctx, demoTimeout, node.Converged)
	if err := c.showStatus(now, nil); err != nil || now.Converged {
		return err
	}
	return notConverged(now)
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
	if isTerminal(os.Stdin) {
		// Ctrl-C is then the shell's, and does not end the lab.
		shell.SysProcAttr = &syscall.SysProcAttr{Foreground: true}
	}
	if err := l.Node.Start(shell); err != nil {
		return err
	}
	if _ = shell.Wait(); !isTerminal(os.Stdin) && !shell.ProcessState.Success() {
		return errors.New("the shell's commands failed: " + shell.ProcessState.String())
	}
	return nil
}
