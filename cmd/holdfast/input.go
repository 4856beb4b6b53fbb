package main

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"

	"github.com/holdfast-edge/holdfast/internal/command/node"
	"github.com/holdfast-edge/holdfast/internal/limit/bounded"
	"github.com/holdfast-edge/holdfast/persist"
	"github.com/holdfast-edge/holdfast/pkg/config"
)

// readInput hands a file, or stdin for "-", to read.
func readInput[T any](path string, read func(name string, source io.Reader) (T, error)) (result T, err error) {
	// Ctrl-C also ends the program that writes to a pipe, and half a config may well be valid.
	dieOfSignals()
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

// maxBackupSize is above that of the largest config as JSON, with its allocations.
const maxBackupSize = 128 * bounded.MiB

// readBackup holds a backup to the limits of a config file.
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
