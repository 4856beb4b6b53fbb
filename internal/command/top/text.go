package top

import (
	"fmt"
	"math"
	"strings"

	"github.com/holdfast-edge/holdfast/internal/command/terminal"
)

// style is the parameters of a terminal's escape sequence for the look of text.
type style string

const (
	plain   style = ""
	bold    style = "1"
	faint   style = "2"
	reverse style = "7"
	red     style = "31"
	green   style = "32"
	yellow  style = "33"
	cyan    style = "36"
)

// span is text in one style. The text is escaped when the span is made.
type span struct {
	text  string
	style style
}

type line []span

func text(s style, content string) span { return span{terminal.OneLine(content), s} }

// glyphs has the characters of a screen that not every terminal can show.
type glyphs struct {
	// bars rise from the lowest rate to the highest. None fills its cell, so that the sparklines of two rows do not touch.
	bars     []rune
	ellipsis string
}

func (v View) glyphs() glyphs {
	if v.ascii {
		return glyphs{[]rune("_.-=+*#"), "~"}
	}
	return glyphs{[]rune("▁▂▃▄▅▆▇"), "…"}
}

// cut shortens printable text to at most this many columns, and marks the cut.
func (g glyphs) cut(content string, columns int) string {
	if terminal.Width(content) <= columns {
		return content
	}
	if columns <= 0 {
		return ""
	}
	head, _ := terminal.Cut(content, columns-1)
	return head + g.ellipsis
}

func padding(content string, columns int) string {
	return strings.Repeat(" ", max(columns-terminal.Width(content), 0))
}

// left and right return a span of exactly this many columns.
func (g glyphs) left(s span, columns int) span {
	s.text = g.cut(s.text, columns)
	return span{s.text + padding(s.text, columns), s.style}
}

func right(s span, columns int) span { return span{padding(s.text, columns) + s.text, s.style} }

// sparkline shows the last rates, the newest on the right. A rate of peak has the highest bar, and a rate of zero has none.
func (g glyphs) sparkline(history []float32, peak float32, columns int) string {
	var out strings.Builder
	out.WriteString(strings.Repeat(" ", max(columns-len(history), 0)))
	for _, rate := range last(history, columns) {
		if rate == 0 {
			out.WriteByte(' ')
		} else {
			out.WriteRune(g.bars[int(math.Round(float64(rate/peak)*float64(len(g.bars)-1)))])
		}
	}
	return out.String()
}

func last[T any](list []T, count int) []T { return list[max(len(list)-count, 0):] }

// draw returns a line as the terminal gets it, in at most the view's width.
func (v View) draw(l line) string {
	var out strings.Builder
	left, g := v.width, v.glyphs()
	for _, s := range l {
		content := g.cut(s.text, left)
		if left -= terminal.Width(content); v.colour && s.style != plain && content != "" {
			content = "\x1b[" + string(s.style) + "m" + content + "\x1b[0m"
		}
		out.WriteString(content)
	}
	return strings.TrimRight(out.String(), " ")
}

// scaled returns a number with at most three digits, and its decimal prefix.
func scaled(value float64) (digits, prefix string) {
	for _, next := range "kMGTPE" {
		if value < 999.5 {
			break
		}
		value, prefix = value/1000, string(next)
	}
	if prefix != "" && value < 99.95 {
		return fmt.Sprintf("%.1f", value), prefix
	}
	return fmt.Sprintf("%.0f", value), prefix
}

// rateText formats bits per second in at most rateWidth columns. The unit is padded, so that the numbers of a column line up.
func rateText(rate float64) string {
	digits, prefix := scaled(rate)
	return fmt.Sprintf("%s %-6s", digits, prefix+"bit/s")
}

// rateCells returns the texts of a row's two rates. A rate that is not known is "-".
func (r *Row) rateCells() (sent, received string) {
	if !r.measured {
		return "-", "-"
	}
	return rateText(r.Sent), rateText(r.Received)
}
