package top

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/holdfast-edge/holdfast/internal/command/terminal"
	"github.com/holdfast-edge/holdfast/internal/store/journal"
	"github.com/holdfast-edge/holdfast/pkg/status"
)

// View is the size and the abilities of a terminal, and what the user has chosen with keys.
type View struct {
	width, height int
	colour, ascii bool
	order         order
	// scroll is the number of rows that each table skips, as far as the table has more rows than fit.
	scroll int
}

// The widths of columns, without the gap that precedes each but the first.
const (
	gap                        = 2
	minNameWidth, maxNameWidth = 8, 40
	detailWidth                = 10
	rateWidth                  = 11
	dropsWidth                 = 6
	minSparkWidth              = 12
)

// columns has the widths that depend on the terminal. A column of width zero is left out.
type columns struct{ name, detail, drops, spark int }

func (v View) columns(m *Model) columns {
	c, longest := columns{name: minNameWidth}, 0
	for _, row := range slices.Concat(m.Ports, m.Apps) {
		longest = max(longest, len(row.Name))
	}
	free := v.width - c.name - 2*(gap+rateWidth)
	for _, next := range []struct {
		column *int
		width  int
	}{{&c.drops, dropsWidth}, {&c.detail, detailWidth}, {&c.spark, minSparkWidth}} {
		if free >= gap+next.width {
			*next.column, free = next.width, free-gap-next.width
		}
	}
	more := max(min(free, min(longest, maxNameWidth)-c.name), 0)
	if c.name += more; c.spark > 0 {
		c.spark = min(c.spark+free-more, maxHistory)
	}
	return c
}

// heights has the number of lines for each list, without its heading. A list of height zero is left out.
type heights struct{ notices, ports, apps, events int }

// heights shares the lines between the title and the key help. Each list gets a first line before any gets more.
func (v View) heights(m *Model) (h heights) {
	free := v.height - 2
	if v.height >= 20 {
		free-- // The key help gets an empty line before it.
	}
	grow := func(height *int, wanted, heading int) {
		if *height > 0 {
			heading = 0
		}
		if more := min(wanted-*height, free-heading); more > 0 {
			*height, free = *height+more, free-more-heading
		}
	}
	// A heading has an empty line before it.
	const heading = 2
	notices, events := len(m.notices()), len(slices.Concat(v.events(m)...))
	grow(&h.apps, min(len(m.Apps), 1), heading)
	grow(&h.ports, min(len(m.Ports), 1), heading)
	grow(&h.notices, min(notices, 1), 0)
	grow(&h.ports, min(len(m.Ports), v.height/4), heading)
	grow(&h.apps, min(len(m.Apps), 4), heading)
	grow(&h.notices, min(notices, 2), 0)
	grow(&h.events, min(events, v.height/6), heading)
	grow(&h.apps, len(m.Apps), heading)
	grow(&h.ports, len(m.Ports), heading)
	grow(&h.notices, notices, 0)
	grow(&h.events, events, heading)
	return h
}

// maxScroll returns the scroll position at which every table shows its last row.
func (v View) maxScroll(m *Model) int {
	h := v.heights(m)
	return max(len(m.Ports)-h.ports, len(m.Apps)-h.apps)
}

// render returns the screen: exactly as many lines as the view is high, none of which is wider than the view.
func (v View) render(m *Model) []string {
	c, h := v.columns(m), v.heights(m)
	lines := []line{v.title(m)}
	notices := m.notices()
	for i, notice := range notices[:h.notices] {
		if h.notices < len(notices) {
			notice = fmt.Sprintf("(%d of %d) %s", i+1, len(notices), notice)
		}
		lines = append(lines, line{text(yellow, notice)})
	}
	lines = append(lines, v.table(m, c, table{"PORT", "HEALTH", m.Ports, h.ports})...)
	lines = append(lines, v.table(m, c, table{"APP", "NETWORK", m.Apps, h.apps})...)
	lines = append(lines, v.latestEvents(m, h.events)...)
	screen := make([]string, v.height)
	for i := range min(len(lines), v.height) {
		screen[i] = v.draw(lines[i])
	}
	if v.height > 1 {
		screen[v.height-1] = v.draw(v.help(m, h))
	}
	return screen
}

func (v View) title(m *Model) line {
	const name = "holdfast top  "
	summary, clock := text(green, m.summary()), " "+m.Time.Format(time.TimeOnly)
	if !m.Converged {
		summary.style = yellow
	}
	if room := v.width - len(name) - len(clock); room >= terminal.Width(summary.text) {
		return line{text(bold, name), v.glyphs().left(summary, room), text(faint, clock)}
	}
	return line{summary}
}

func (v View) help(m *Model, h heights) line {
	help := line{text(bold, "q"), text(faint, " quit  "), text(bold, "s"), text(faint, " sort: "+v.order.String()+"  ")}
	if v.maxScroll(m) > 0 {
		help = append(help, text(bold, "j/k"))
	}
	for _, t := range []table{{kind: "ports", rows: m.Ports, height: h.ports}, {kind: "apps", rows: m.Apps, height: h.apps}} {
		if first := v.firstRow(t); t.height > 0 && t.height < len(t.rows) {
			help = append(help, text(faint, fmt.Sprintf(" %s %d-%d of %d", t.kind, first+1, first+t.height, len(t.rows))))
		}
	}
	return help
}

// table is a list of rows, of which height are shown. kind and detail head its first two columns.
type table struct {
	kind, detail string
	rows         []*Row
	height       int
}

func (v View) firstRow(t table) int { return min(v.scroll, len(t.rows)-t.height) }

func (v View) table(m *Model, c columns, t table) []line {
	if t.height == 0 {
		return nil
	}
	// The sparklines of a table have one scale, so that the busiest row stands out.
	var peak float32
	for _, row := range t.rows {
		for _, rate := range last(row.history, c.spark) {
			peak = max(peak, rate)
		}
	}
	scale := "PEAK " + strings.TrimSpace(rateText(float64(peak)))
	if len(scale) > c.spark {
		scale = strings.TrimPrefix(scale, "PEAK ")
	}
	var heading string
	for _, s := range v.cells(c, text(plain, t.kind), text(plain, t.detail), text(plain, "SENT"), text(plain, "RECEIVED"), text(plain, "DROPS "), text(plain, scale)) {
		heading += s.text
	}
	lines := []line{nil, {{heading + padding(heading, v.width), reverse}}}
	for _, row := range m.sorted(t.rows, v.order)[v.firstRow(t):][:t.height] {
		sent, received := row.rateCells()
		spark := span{v.glyphs().sparkline(row.history, peak, c.spark), cyan}
		lines = append(lines, v.cells(c, text(plain, row.Name), detailCell(row), rateCell(sent, row.Sent), rateCell(received, row.Received), m.dropsCell(row), spark))
	}
	return lines
}

// cells aligns the cells of one line of a table.
func (v View) cells(c columns, name, detail, sent, received, drops, spark span) line {
	l := line{v.glyphs().left(name, c.name)}
	add := func(cell span, width int) {
		if width > 0 {
			l = append(l, span{strings.Repeat(" ", gap), plain}, right(cell, width))
		}
	}
	add(v.glyphs().left(detail, c.detail), c.detail)
	add(sent, rateWidth)
	add(received, rateWidth)
	add(drops, c.drops)
	add(spark, c.spark)
	return l
}

// detailCell has an online app's networks, and otherwise the row's state.
func detailCell(row *Row) span {
	switch row.State {
	case string(status.Online), string(status.Healthy):
		if row.Networks != nil {
			return text(plain, strings.Join(row.Networks, ","))
		}
		return text(green, row.State)
	case string(status.Error), string(status.Unhealthy), noCarrier:
		return text(red, row.State)
	case string(status.Inactive):
		return text(faint, row.State)
	}
	return text(yellow, row.State)
}

func rateCell(content string, rate float64) span {
	if rate == 0 {
		return text(faint, content)
	}
	return text(plain, content)
}

func (m *Model) dropsCell(row *Row) span {
	digits, prefix := scaled(float64(row.Drops))
	switch {
	case len(row.links) == 0:
		return text(faint, "- ")
	case m.dropsRise(row):
		return text(red, digits+prefix+"+")
	case row.Drops == 0:
		return text(faint, "0 ")
	}
	return text(plain, digits+prefix+" ")
}

// events returns the lines of each event. A long message takes two lines.
func (v View) events(m *Model) (events [][]line) {
	width := 0
	for _, e := range m.Events {
		width = min(max(width, len(e.Object)), v.width/4)
	}
	indent := len(time.TimeOnly) + gap + width + gap
	for _, e := range m.Events {
		message := terminal.OneLine(eventMessage(e))
		first := line{text(faint, m.eventTime(e)+"  "), v.glyphs().left(text(plain, e.Object), width), text(plain, "  ")}
		head, tail := terminal.Cut(message, v.width-indent+len(" "))
		if end := strings.LastIndexByte(head, ' '); end > 0 && terminal.Width(message) > v.width-indent {
			rest := strings.Repeat(" ", indent) + head[end+1:] + tail
			events = append(events, []line{append(first, text(plain, head[:end])), {text(plain, rest)}})
		} else {
			events = append(events, []line{append(first, text(plain, message))})
		}
	}
	return events
}

// latestEvents returns a heading, and as many of the last events as fit in this many lines.
func (v View) latestEvents(m *Model, height int) (lines []line) {
	for _, event := range slices.Backward(v.events(m)) {
		if len(lines)+len(event) > height {
			break
		}
		lines = append(event, lines...)
	}
	if lines == nil {
		return nil
	}
	return append([]line{nil, {v.glyphs().left(text(reverse, "LATEST EVENTS"), v.width)}}, lines...)
}

// eventTime returns the time of an event of the last day, and the date of an older event. Both have the same width.
func (m *Model) eventTime(e journal.Event) string {
	if m.Time.Sub(e.Time) < 24*time.Hour {
		return e.Time.In(m.Time.Location()).Format(time.TimeOnly)
	}
	return e.Time.In(m.Time.Location()).Format("Jan _2  ")
}

func eventMessage(e journal.Event) string {
	if e.Count > 1 {
		return fmt.Sprintf("%d times: %s", e.Count, e.Message)
	}
	return e.Message
}
