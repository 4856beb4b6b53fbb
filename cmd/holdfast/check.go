package main

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"os/signal"
	"strings"

	"github.com/spf13/cobra"

	"github.com/holdfast-edge/holdfast/pkg/config"
)

// readInput hands a file, or stdin for "-", to read.
func readInput[T any](path string, read func(name string, source io.Reader) (T, error)) (result T, err error) {
	if path == "-" {
		if isTerminal(os.Stdin) {
			signal.Reset() // Or Ctrl-C would not end the wait for input.
		}
		return read(inputName(path), os.Stdin)
	}
	file, err := os.Open(path)
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return result, &config.Error{File: path, Problems: []config.Problem{{Cause: pathErr.Err.Error()}}}
	}
	defer file.Close()
	return read(path, file)
}

func inputName(path string) string {
	if path == "-" {
		return "stdin"
	}
	return path
}

// readConfig reads a file that must be valid unless partial, and notes what of it is ignored.
func readConfig(path string, partial bool) (*config.Document, error) {
	return readWith(config.Read, path, partial)
}

func readWith(read func(string, io.Reader) (*config.Document, error), path string, partial bool) (*config.Document, error) {
	document, err := readInput(path, read)
	if err != nil {
		return nil, err
	}
	if len(document.Problems) > 0 && !partial {
		return nil, &config.Error{File: inputName(path), Problems: document.Problems}
	}
	for _, problem := range document.Problems {
		note("%s", problem.In(inputName(path)))
	}
	if ignored := len(document.Ignored); ignored > 0 {
		note("%s: %s ignored; 'holdfast check' lists them", inputName(path), count(ignored, "setting"))
	}
	return document, nil
}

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
