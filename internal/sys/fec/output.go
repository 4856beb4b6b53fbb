package fec

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"strings"
	"syscall"

	"github.com/holdfast-edge/holdfast/internal/lazyregexp"
)

// output is lines that the program has printed or logged, without their timestamps.
type output []string

var (
	timestamp = lazyregexp.New(`^\w{3} \w{3} [ \d]\d \d\d:\d\d:\d\d \d{4}:`)
	errorLine = lazyregexp.New(`(?i)^err(or)?\b|failed|invalid option --`)
	// summaryLine matches the errors that only follow from an earlier one.
	summaryLine = lazyregexp.New(`(?i)configuration failed|error reading config file|error writing configuration|config file parser error|parameter out of range|\) open failed`)
	tableLine   = lazyregexp.New(`Error reading from .*` + regexp.QuoteMeta(tableName))
)

// maxReadSize is how much is read of a file at once.
const maxReadSize = 64 << 10

// readAt returns up to maxReadSize bytes of a file from an offset, or nothing if the file cannot be read.
func readAt(path string, offset int64) []byte {
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil
	}
	defer file.Close()
	data, _ := io.ReadAll(io.NewSectionReader(file, offset, maxReadSize))
	return data
}

// readOutput returns the last lines of a file after an offset.
func readOutput(path string, offset int64) output {
	size := fileSize(path)
	if size < offset {
		offset = 0 // It has been emptied since.
	}
	return parseOutput(readAt(path, max(offset, size-maxReadSize)))
}

func parseOutput(data []byte) (lines output) {
	for line := range strings.Lines(string(data)) {
		if line = strings.Join(strings.Fields(timestamp().ReplaceAllString(line, "")), " "); line != "" {
			lines = append(lines, line)
		}
	}
	return lines
}

func fileSize(path string) int64 {
	info, err := os.Stat(path)
	if err != nil {
		return 0
	}
	return info.Size()
}

// followOutput must be called before a run. It returns a function that reads what the run has printed so far, and what the run
// has added to the log that the program keeps in vfio mode. That log also has all earlier runs.
func (j Job) followOutput() func() output {
	earlier := readOutput(j.outputPath(), 0).logPath(j.PCI)
	size, start := fileSize(earlier), readAt(earlier, 0)
	return func() output {
		printed := readOutput(j.outputPath(), 0)
		if j.Token == "" {
			return printed
		}
		log := printed.logPath(j.PCI)
		if log != earlier {
			return append(printed, readOutput(log, 0)...)
		}
		// Once the log has reached 2 MiB it keeps that size, and each run writes over its start.
		return slices.Concat(printed, readOutput(log, size), parseOutput(overwritten(start, readAt(log, 0))))
	}
}

// overwritten compares two readings of a file, and returns now up to the end of the last line that differs from before.
func overwritten(before, now []byte) []byte {
	for i := min(len(before), len(now)) - 1; i >= 0; i-- {
		if before[i] != now[i] {
			rest, _, _ := bytes.Cut(now[i:], []byte("\n"))
			return now[:i+len(rest)]
		}
	}
	return nil
}

// logPath returns the log that the program has named, or else its usual one.
func (o output) logPath(pci string) string {
	for _, line := range o {
		if path, named := strings.CutPrefix(line, "Log file = "); named {
			return path
		}
	}
	return "/var/log/pf_bb_cfg_" + pci + ".log"
}

func (o output) has(text string) bool {
	return slices.ContainsFunc(o, func(line string) bool { return strings.Contains(line, text) })
}

func (o output) completed() bool { return o.has("configuration complete") }

// confirmsSuccess reports whether the output confirms an exit status of 0, which the program also returns after an unknown
// card or option. Version 23.03 even reports success after it has failed to read the FFT table. The program always prints
// something, so empty output means that a wrapper hides it, and then the exit status alone counts.
func (o output) confirmsSuccess() bool {
	return len(o) == 0 || o.completed() && !o.has("configuration failed") && !o.lacksTable()
}

func (o output) lacksCard() bool  { return o.has("' is not supported") }
func (o output) lacksTable() bool { return slices.ContainsFunc(o, tableLine().MatchString) }

// cause quotes a line for the end of an error message: the first specific error, or the first summary, or else the last line.
func (o output) cause(token string) string {
	if len(o) == 0 {
		return ""
	}
	i := slices.IndexFunc(o, func(line string) bool { return errorLine().MatchString(line) && !summaryLine().MatchString(line) })
	if i < 0 {
		i = slices.IndexFunc(o, errorLine().MatchString)
	}
	if i < 0 {
		i = len(o) - 1
	}
	line := o[i]
	if token != "" {
		line = strings.ReplaceAll(line, token, "TOKEN")
	}
	return fmt.Sprintf(": %.200q", line)
}
