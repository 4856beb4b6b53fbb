package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"math"
	"os"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/term"

	"github.com/holdfast-edge/holdfast/internal/lists"
	"github.com/holdfast-edge/holdfast/persist"
)

// printable escapes the characters that could control a terminal.
func printable(text string) string {
	var out strings.Builder
	for _, r := range strings.ToValidUTF8(text, "\ufffd") {
		if r == '\n' || r == '\t' || unicode.IsGraphic(r) || unicode.Is(unicode.Join_Control, r) {
			out.WriteRune(r)
		} else {
			out.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return out.String()
}

// say prints a line of the command's result to stdout.
func say(format string, args ...any) { fmt.Println(printable(fmt.Sprintf(format, args...))) }

// note prints a line that is not part of the command's result to stderr.
func note(format string, args ...any) {
	fmt.Fprintln(os.Stderr, printable(fmt.Sprintf(format, args...)))
}

func printJSON[T any](value T) error {
	encoder := json.NewEncoder(os.Stdout)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}

func isTerminal(file *os.File) bool {
	return term.IsTerminal(int(file.Fd())) && os.Getenv("TERM") != "dumb"
}

// outputWidth is the number of columns of the terminal. A file or a pipe has no limit, unless COLUMNS gives one.
func outputWidth() int {
	width, _, _ := term.GetSize(int(os.Stdout.Fd()))
	given, _ := strconv.Atoi(os.Getenv("COLUMNS"))
	return cmp.Or(max(given, 0), max(width, 0), math.MaxInt)
}

var wordColours = map[string]int{
	"online": 32, "running": 32, "ok": 32, "allowed": 32,
	"pending": 33, "deleting": 33, "warning": 33,
	"error": 31, "stopped": 31, "FAILED": 31, "dropped": 31,
}

// coloured wraps a state's name, such as "online", in its colour if stdout is a terminal.
func coloured(word string) string {
	if code, has := wordColours[word]; has && isTerminal(os.Stdout) && os.Getenv("NO_COLOR") == "" {
		return fmt.Sprintf("\x1b[%dm%s\x1b[0m", code, word)
	}
	return word
}

// printTable aligns rows under a header. A column headed STATE is coloured.
func printTable(header []string, rows [][]string) {
	widths := make([]int, len(header))
	rows = append([][]string{header}, rows...)
	for _, row := range rows {
		for i, cell := range row {
			row[i] = strings.NewReplacer("\n", `\n`, "\t", `\t`).Replace(printable(cell))
			widths[i] = max(widths[i], utf8.RuneCountInString(row[i]))
		}
	}
	for _, row := range rows {
		var line strings.Builder
		for i, cell := range row {
			padding := strings.Repeat(" ", widths[i]+2-utf8.RuneCountInString(cell))
			if header[i] == "STATE" {
				cell = coloured(cell)
			}
			line.WriteString(cell + padding)
		}
		fmt.Println(strings.TrimRight(line.String(), " "))
	}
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

// progress is one line on stderr that is rewritten in place. It shows nothing unless stderr is a terminal.
type progress struct{ shown bool }

func (p *progress) show(text string) {
	if !isTerminal(os.Stderr) {
		return
	}
	runes := []rune(strings.ReplaceAll(printable(text), "\n", " "))
	if width, _, err := term.GetSize(int(os.Stderr.Fd())); err == nil && width > 1 && len(runes) >= width {
		runes = runes[:width-1]
	}
	fmt.Fprint(os.Stderr, "\r\x1b[K"+string(runes))
	p.shown = true
}

func (p *progress) clear() {
	if p.shown {
		fmt.Fprint(os.Stderr, "\r\x1b[K")
	}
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
