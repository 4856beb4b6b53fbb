package terminal

import (
	"fmt"
	"os"

	"golang.org/x/term"
)

// Progress is one line on stderr that is rewritten in place. It shows nothing unless stderr is a terminal.
type Progress struct{ shown bool }

// Show replaces the line.
func (p *Progress) Show(text string) {
	if !Is(os.Stderr) {
		return
	}
	text = OneLine(text)
	if columns, _, err := term.GetSize(int(os.Stderr.Fd())); err == nil && columns > 1 {
		text, _ = Cut(text, columns-1)
	}
	fmt.Fprint(os.Stderr, "\r\x1b[K"+text)
	p.shown = true
}

// Clear erases the line.
func (p *Progress) Clear() {
	if p.shown {
		fmt.Fprint(os.Stderr, "\r\x1b[K")
	}
}
