package graph

import (
	"fmt"
	"html"
	"strconv"
	"strings"

	"github.com/holdfast-edge/holdfast/internal/command/terminal"
	"github.com/holdfast-edge/holdfast/pkg/status"
)

const (
	// lineWidth is the most columns of a line in a box, and maxReasonLines the most lines of a reason.
	lineWidth, maxReasonLines = 36, 4
	grey                      = "#57606a"
)

// palette has the colours of a box's border and of its background.
type palette struct{ line, fill string }

var (
	outsidePalette = palette{"#0969da", "#ddf4ff"}
	statePalettes  = map[status.State]palette{
		status.Online: {"#1a7f37", "#e6f6ea"}, status.Pending: {"#9a6700", "#fff4c2"}, status.Deleting: {"#9a6700", "#fff4c2"},
		status.Error: {"#cf222e", "#ffe5e3"},
	}
	neutralPalette = palette{"#6e7781", "#f3f4f6"}
)

// box is a node of the graph. All of its strings are plain text.
type box struct {
	id, title string
	// subtitle is the kind of object, with its state.
	subtitle string
	palette
	// columns has the lines under the subtitle. Only a group of apps has more than one column.
	columns [][]string
	// problem says why the object is not online.
	problem string
	dashed  bool
}

// escape makes text safe inside an HTML-like label, in which Graphviz also expands backslashes.
func escape(text string) string {
	return strings.ReplaceAll(html.EscapeString(terminal.OneLine(text)), `\`, `\\`)
}

// font returns lines of text, each with this alignment. Graphviz refuses a font element without text.
func font(attributes, align string, lines ...string) string {
	var out strings.Builder
	for _, line := range lines {
		if line != "" {
			fmt.Fprintf(&out, `<font %s>%s</font><br align=%q/>`, attributes, escape(line), align)
		}
	}
	return out.String()
}

// wrapped breaks text into lines at spaces, and ends with an ellipsis after maxLines.
func wrapped(text string, maxLines int) (lines []string) {
	for text = terminal.OneLine(text); text != ""; {
		head, tail := terminal.Cut(text, lineWidth)
		if space := strings.LastIndexByte(head, ' '); tail != "" && space > 0 {
			head, tail = head[:space], text[space+1:]
		}
		if lines, text = append(lines, head), tail; len(lines) == maxLines && tail != "" {
			lines[maxLines-1] += "…"
			break
		}
	}
	return lines
}

func (b box) String() string {
	row := func(cell string) string {
		if cell == "" {
			return ""
		}
		return fmt.Sprintf(`<tr><td colspan="%d">%s</td></tr>`, max(len(b.columns), 1), cell)
	}
	small := func(colour string) string { return fmt.Sprintf(`point-size="10" color=%q`, colour) }
	label := row(font(`face="Helvetica-Bold" point-size="13"`, "center", wrapped(b.title, 2)...)) + row(font(small(b.line), "center", b.subtitle))
	cells := ""
	for _, column := range b.columns {
		if len(column) > 0 {
			cells += `<td valign="top">` + font(small(grey), map[bool]string{true: "left", false: "center"}[len(b.columns) > 1], column...) + "</td>"
		}
	}
	if cells != "" {
		label += "<tr>" + cells + "</tr>"
	}
	label += row(font(small(statePalettes[status.Error].line), "center", wrapped(b.problem, maxReasonLines)...))
	style := "rounded,filled"
	if b.dashed {
		style += ",dashed"
	}
	return fmt.Sprintf("\t%s [style=%q color=%q fillcolor=%q label=<<table border=\"0\" cellspacing=\"1\" cellpadding=\"1\">%s</table>>]\n",
		quoteID(b.id), style, b.line, b.fill, label)
}

// edge is a line from a box to a box that is further from the outside.
type edge struct {
	from, to string
	label    []string
	// idle is true for a line that carries no traffic now, and broken for a line that is not as configured.
	idle, broken bool
}

func (e edge) String() string {
	var attributes []string
	if label := font(`point-size="9"`, "center", e.label...); label != "" {
		attributes = append(attributes, "label=<"+label+">")
	}
	if e.idle || e.broken {
		attributes = append(attributes, "style=dashed")
	}
	if e.broken {
		attributes = append(attributes, fmt.Sprintf("color=%q", statePalettes[status.Error].line))
	}
	return fmt.Sprintf("\t%s -> %s [%s]\n", quoteID(e.from), quoteID(e.to), strings.Join(attributes, " "))
}

// quoteID returns a DOT identifier that has only printable ASCII. Graphviz copies an identifier into SVG without escaping what
// looks like an entity.
func quoteID(id string) string { return strings.ReplaceAll(strconv.QuoteToASCII(id), "&", `\x26`) }

// sameRank puts boxes in one column.
func sameRank(ids []string) string {
	if len(ids) < 2 {
		return ""
	}
	line := "\t{rank=same"
	for _, id := range ids {
		line += " " + quoteID(id)
	}
	return line + "}\n"
}

func document(title, body string) string {
	return "digraph holdfast {\n" +
		"\tgraph [rankdir=LR nodesep=0.25 ranksep=0.45 pad=0.25 bgcolor=white fontname=Helvetica labelloc=t labeljust=l label=<" +
		font(`point-size="14"`, "left", title) + font(`point-size="10" color="`+grey+`"`, "left", "A dashed line carries no traffic now.") + ">]\n" +
		"\tnode [shape=box margin=\"0.12,0.05\" width=1.5 penwidth=1.3 fontname=Helvetica]\n" +
		"\tedge [dir=none tailport=e headport=w color=\"#6e7781\" penwidth=1.3 fontname=Helvetica fontcolor=\"" + grey + "\"]\n" +
		body + "}\n"
}
