package main

import (
	"errors"
	"strings"

	"github.com/spf13/cobra"

	"github.com/holdfast-edge/holdfast/pkg/config"
)

type checkResult struct {
	Valid   bool             `json:"valid"`
	Errors  []config.Problem `json:"errors"`
	Ignored []config.Problem `json:"ignored"`
}

func (c *cli) checkCommand() *cobra.Command {
	return c.reports(&cobra.Command{
		Use: "check FILE", Short: "Validate a config, without a node or root", Args: cobra.ExactArgs(1),
		Long: "Lists every error with its line, and every setting that holdfast would ignore.",
		RunE: func(_ *cobra.Command, args []string) error {
			name := inputName(args[0])
			document, err := readInput(args[0], config.Read)
			if unreadable, ok := errors.AsType[*config.Error](err); ok {
				document = &config.Document{Problems: unreadable.Problems}
			} else if err != nil {
				return err
			}
			valid := len(document.Problems) == 0
			if c.json {
				err := printJSON(checkResult{valid, append([]config.Problem{}, document.Problems...), append([]config.Problem{}, document.Ignored...)})
				if err == nil && !valid {
					err = exitError{status: exitInvalid}
				}
				return err
			}
			for _, ignored := range document.Ignored {
				ignored.Cause = "ignored: " + ignored.Cause
				say("%s", ignored.In(name))
			}
			if !valid {
				return &config.Error{File: name, Problems: document.Problems}
			}
			objects := document.Config
			counts := []string{count(len(objects.Ports), "port"), count(len(objects.Networks), "network"), count(len(objects.Apps), "app")}
			if len(objects.Devices) > 0 {
				counts = append(counts, count(len(objects.Devices), "device"))
			}
			say("%s is valid: %s", name, strings.Join(counts, ", "))
			return nil
		},
	})
}
