// Package terminal prints the results of commands for people: lines, tables that fit the terminal, and screens that are redrawn.
//
// Text is always escaped before it is printed, so a name from a config or from the network cannot control the terminal.
// Nothing is ever cut off to make a table fit.
package terminal

import (
	"strconv"
	"strings"
	"unicode"

	"golang.org/x/text/width"
)

// Printable escapes the characters that could control a terminal. It keeps line breaks and tabs.
func Printable(text string) string {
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

// OneLine is like [Printable], and also escapes line breaks and tabs.
func OneLine(text string) string {
	return strings.ReplaceAll(strings.ReplaceAll(Printable(text), "\n", `\n`), "\t", `\t`)
}

// Width returns the number of columns that a line of printable text takes.
func Width(text string) (columns int) {
	for _, r := range text {
		columns += runeWidth(r)
	}
	return columns
}

func runeWidth(r rune) int {
	if r < unicode.MaxASCII {
		return 1
	}
	if unicode.In(r, unicode.Mn, unicode.Me, unicode.Join_Control) {
		return 0
	}
	if kind := width.LookupRune(r).Kind(); kind == width.EastAsianWide || kind == width.EastAsianFullwidth {
		return 2
	}
	return 1
}

// Cut splits a line of printable text after at most this many columns.
func Cut(text string, columns int) (head, tail string) {
	for i, r := range text {
		if columns -= runeWidth(r); columns < 0 {
			return text[:i], text[i:]
		}
	}
	return text, ""
}

// words splits text at the places where a line may be broken, which are after a space or a comma.
func words(text string) (list []string) {
	for text != "" {
		end := strings.IndexAny(text, " ,") + 1
		if end == 0 {
			end = len(text)
		}
		end = len(text) - len(strings.TrimLeft(text[end:], " "))
		list, text = append(list, text[:end]), text[end:]
	}
	return list
}

// wrap breaks a line of printable text into lines of at most this many columns.
func wrap(text string, columns int) []string { return fill(words(text), columns) }

// fill puts as many pieces on each line as fit. A piece is broken only if it does not fit a line by itself.
func fill(pieces []string, columns int) (lines []string) {
	// Any single character must fit.
	columns = max(columns, 2)
	line := ""
	for _, piece := range pieces {
		if line != "" && Width(line+strings.TrimRight(piece, " ")) > columns {
			lines, line = append(lines, strings.TrimRight(line, " ")), ""
		}
		for line += piece; Width(strings.TrimRight(line, " ")) > columns; {
			var head string
			head, line = Cut(line, columns)
			lines = append(lines, head)
		}
	}
	return append(lines, strings.TrimRight(line, " "))
}
