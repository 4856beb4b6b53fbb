package terminal

import (
	"cmp"
	"fmt"
	"io"
	"math"
	"os"
	"strconv"
	"strings"

	"golang.org/x/term"
)

// Output is where a command prints its result.
type Output struct {
	writer io.Writer
	// size returns the columns and rows of the output.
	size   func() (columns, rows int)
	colour func() bool
}

// Stdout returns the standard output. A file or a pipe has no colours, and no width unless COLUMNS gives one.
func Stdout() *Output {
	return &Output{
		writer: os.Stdout,
		colour: func() bool { return Is(os.Stdout) && os.Getenv("NO_COLOR") == "" },
		size: func() (int, int) {
			columns, rows, _ := term.GetSize(int(os.Stdout.Fd()))
			given, _ := strconv.Atoi(os.Getenv("COLUMNS"))
			return cmp.Or(max(given, 0), max(columns, 0), math.MaxInt), cmp.Or(max(rows, 0), math.MaxInt)
		},
	}
}

// Is reports whether a file is a terminal that understands escape sequences.
func Is(file *os.File) bool { return term.IsTerminal(int(file.Fd())) && os.Getenv("TERM") != "dumb" }

// Width returns the number of columns that a line may take.
func (o *Output) Width() int {
	columns, _ := o.size()
	return columns
}

func (o *Output) println(line string) { _, _ = fmt.Fprintln(o.writer, line) }

// Line prints text as it is, apart from escaping, and ends the line.
func (o *Output) Line(text string) { o.println(Printable(text)) }

// Sentence prints text on one line. If the output is too narrow, the text continues on lines that are indented further.
func (o *Output) Sentence(text string) {
	text, columns := OneLine(text), o.Width()
	first := wrap(text, columns)[0]
	if o.println(first); first == strings.TrimRight(text, " ") {
		return
	}
	margin := strings.Repeat(" ", min(len(text)-len(strings.TrimLeft(text, " "))+len(indent), columns/2))
	for _, line := range wrap(strings.TrimLeft(text[len(first):], " "), columns-len(margin)) {
		o.println(margin + line)
	}
}

// Colour is a colour of text, as its number in the terminal's escape sequence.
type Colour int

// The colours.
const (
	Plain  Colour = 0
	Red    Colour = 31
	Green  Colour = 32
	Yellow Colour = 33
	Cyan   Colour = 36
)

// ColouredLine is like [Output.Line], in a colour if the output has colours.
func (o *Output) ColouredLine(colour Colour, text string) {
	o.println(o.paint(colour, Printable(text)))
}

func (o *Output) paint(colour Colour, text string) string {
	if colour == Plain || !o.colour() {
		return text
	}
	return fmt.Sprintf("\x1b[%dm%s\x1b[0m", colour, text)
}

// Coloured returns the name of a state or a verdict, such as "online", in its colour if the output has colours.
func (o *Output) Coloured(word string) string {
	switch word {
	case "online", "running", "ok", "allowed":
		return o.paint(Green, word)
	case "pending", "deleting", "warning":
		return o.paint(Yellow, word)
	case "error", "stopped", "FAILED", "dropped":
		return o.paint(Red, word)
	}
	return word
}

// Verdict prints a line that begins with a coloured word, such as "ok".
func (o *Output) Verdict(word, rest string) { o.println(o.Coloured(word) + Printable(rest)) }

// Redraw replaces the terminal's screen with what draw prints to the output. It writes over the old screen without clearing
// it first, so nothing flickers. If the lines do not fit, the last row says how many are left out.
func (o *Output) Redraw(draw func()) {
	var drawn strings.Builder
	terminal := o.writer
	o.writer = &drawn
	draw()
	o.writer = terminal
	_, rows := o.size()
	lines := strings.Split(strings.TrimRight(drawn.String(), "\n"), "\n")
	if len(lines) > rows {
		lines = append(lines[:rows-1], fmt.Sprintf("and %d more lines", len(lines)-rows+1))
	}
	// Automatic wrapping is off while the screen is drawn, as a long line would push the first line off the screen.
	// A row is erased before it is written, because erasing after a full row would take its last character.
	_, _ = io.WriteString(terminal, "\x1b[?7l\x1b[H\x1b[K"+strings.Join(lines, "\n\x1b[K")+"\x1b[?7h")
	if len(lines) < rows {
		_, _ = io.WriteString(terminal, "\n\x1b[J")
	}
}
