package main

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"

	"github.com/holdfast-edge/holdfast/internal/command/terminal"
	"github.com/holdfast-edge/holdfast/internal/lists"
	"github.com/holdfast-edge/holdfast/persist"
)

// out is where commands print their results.
var out = terminal.Stdout()

// say prints a line of the command's result to stdout.
func say(format string, args ...any) { out.Line(fmt.Sprintf(format, args...)) }

// note prints a line that is not part of the command's result to stderr.
func note(format string, args ...any) {
	fmt.Fprintln(os.Stderr, terminal.Printable(fmt.Sprintf(format, args...)))
}

func printJSON[T any](value T) error {
	encoder := json.NewEncoder(os.Stdout)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}

// cell formats a value for a table, and shows a zero value as "-".
func cell[T comparable](value T) string {
	if value == *new(T) {
		return "-"
	}
	return fmt.Sprint(value)
}

// addressCell shows a list of addresses or prefixes, leaving out any that is not set.
func addressCell[T interface {
	IsValid() bool
	fmt.Stringer
}](values ...T) string {
	texts := lists.Map(lists.Filter(values, T.IsValid), T.String)
	return cell(strings.Join(texts, ","))
}

func count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprint(n, " ", noun)
}

// writeOutput writes a file that only its owner can read, or to stdout for "-".
func writeOutput(path string, data []byte, what string) (err error) {
	if path == "-" {
		_, err = os.Stdout.Write(data)
		return err
	}
	// A pipe, a device or a link must be written to, not replaced.
	if info, statErr := os.Lstat(path); statErr == nil && !info.Mode().IsRegular() {
		return os.WriteFile(path, data, 0o600)
	}
	if err = persist.WriteFile(path, data); err == nil {
		say("saved %s to %s", what, path)
	}
	return err
}
