package main

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/holdfast-edge/holdfast/internal/command/importers/netplan"
	"github.com/holdfast-edge/holdfast/internal/command/node"
	"github.com/holdfast-edge/holdfast/internal/command/starlingx"
	"github.com/holdfast-edge/holdfast/internal/limit/bounded"
	"github.com/holdfast-edge/holdfast/internal/plaintext"
	"github.com/holdfast-edge/holdfast/persist"
	"github.com/holdfast-edge/holdfast/pkg/config"
)

// readInput opens the file at path, or stdin for "-", and passes it to the function read.
func readInput[T any](path string, read func(name string, source io.Reader) (T, error)) (result T, err error) {
	// Let Ctrl-C kill this process while it reads. Ctrl-C also ends the program that writes to a pipe, and
	// a truncated config may still be valid.
	stopCatchingSignals()
	defer catchSignals()
	defer bounded.LimitHeap()()
	if path == "-" {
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

// readConfig reads a config file, which must be valid unless partial is set. It prints how many of the file's settings are ignored.
func readConfig(path string, partial bool) (*config.Document, error) {
	return readWith(readDocument, path, partial)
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

// maxBackupSize is larger than the largest config as JSON, together with its allocations.
const maxBackupSize = 128 * bounded.MiB

// readBackup reads a backup, and applies the limits of a config file to it.
func readBackup(name string, source io.Reader) (node.Backup, error) {
	data, err := bounded.ReadAll(source, maxBackupSize)
	if err == nil {
		_, err = bounded.CheckJSON(data)
	}
	var backup node.Backup
	if err == nil {
		backup, err = persist.DecodeBackup[node.Backup](bytes.NewReader(data))
	}
	if err != nil {
		return backup, invalid("%s: %w", name, err)
	}
	return backup, config.CheckLimits(name, backup.Config)
}

type checkResult struct {
	Valid   bool             `json:"valid"`
	Errors  []config.Problem `json:"errors"`
	Ignored []config.Problem `json:"ignored"`
}

func (c *cli) checkCommand() *cobra.Command {
	return c.withJSONFlag(&cobra.Command{
		Use: "check FILE", Short: "Validate a config, without a node or root", Args: cobra.ExactArgs(1),
		Long: "Lists every error with its line, and every setting that holdfast would ignore.",
		RunE: func(_ *cobra.Command, args []string) error {
			name := inputName(args[0])
			document, err := readInput(args[0], readDocument)
			if unreadable, ok := errors.AsType[*config.Error](err); ok {
				document = &config.Document{Problems: unreadable.Problems}
			} else if err != nil {
				return err
			}
			valid := len(document.Problems) == 0
			if c.json {
				result := checkResult{valid, append([]config.Problem{}, document.Problems...), append([]config.Problem{}, document.Ignored...)}
				if err := printJSON(result); err != nil || valid {
					return err
				}
				return exitError{status: exitInvalid}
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

func (c *cli) convertCommand() *cobra.Command {
	return &cobra.Command{
		Use: "convert FILE", Short: "Print any readable config as holdfast YAML", Args: cobra.ExactArgs(1),
		Long: "Also reads a netplan file, and lists each of its keys that is not carried over.\n" +
			"StarlingX device records give a devices section to merge into a config.",
		RunE: func(_ *cobra.Command, args []string) error {
			document, err := readWith(readConfigOrRecords, args[0], false)
			if file, isNetplan := errors.AsType[netplanFile](err); isNetplan {
				result, err := netplan.Convert(file.name, file.text)
				if err != nil {
					return err
				}
				return printDraft(file.name, result)
			} else if err != nil {
				return err
			}
			return config.Write(os.Stdout, document.Config)
		},
	}
}

// readConfigOrRecords reads a config or StarlingX device records. Only convert uses it, because
// applying the records as a config would remove everything but the devices.
func readConfigOrRecords(name string, source io.Reader) (*config.Document, error) {
	data, _ := io.ReadAll(io.LimitReader(source, plaintext.MaxFileSize+1))
	if text, isText := plaintext.Decode(data); isText && len(data) <= plaintext.MaxFileSize && starlingx.IsRecords(text) {
		devices, err := starlingx.Convert(name, text)
		return &config.Document{Config: devices}, err
	}
	return readDocument(name, io.MultiReader(bytes.NewReader(data), source))
}
