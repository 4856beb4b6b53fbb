package terminal

import (
	"slices"
	"strings"
)

const (
	// gap is the number of spaces between two columns.
	gap = 2
	// indent begins each line that continues a row or a sentence.
	indent = "    "
	// minWrappedWidth is the least width to which a column is wrapped. It has room for a date with a time.
	minWrappedWidth = 19
	// minNoteWidth is the least width at which a last column of sentences stays beside the other columns, however long its words are.
	minNoteWidth = 30
)

// Table prints rows under a header, with aligned columns. A column headed STATE is coloured.
//
// If the table is wider than the output, cells that hold lists or sentences are wrapped. If that is not enough, the last
// columns move to indented lines under their row, where each value follows its heading. So put the least important columns last.
// A column with an empty heading is for notes, such as a reason.
func (o *Output) Table(header []string, rows [][]string) {
	cells := [][]string{header}
	for _, row := range rows {
		escaped := make([]string, len(header))
		for i, cell := range row {
			escaped[i] = OneLine(cell)
		}
		cells = append(cells, escaped)
	}
	columns := o.Width()
	widths := columnWidths(cells, columns)
	for index, row := range cells {
		o.printRow(header, row[:len(widths)], widths)
		if index > 0 {
			o.printMoved(header[len(widths):], row[len(widths):], columns)
		}
	}
}

// columnWidths returns the widths of as many of the first columns as fit.
func columnWidths(cells [][]string, available int) []int {
	last := len(cells[0]) - 1
	widths, least := make([]int, last+1), make([]int, last+1)
	for _, row := range cells {
		for i, cell := range row {
			widths[i] = max(widths[i], Width(cell))
			for _, word := range words(cell) {
				least[i] = max(least[i], Width(strings.TrimRight(word, " ")))
			}
		}
	}
	if slices.ContainsFunc(cells[1:], func(row []string) bool { return strings.Contains(row[last], " ") }) {
		least[last] = minNoteWidth
	}
	for i := range least {
		least[i] = min(max(least[i], minWrappedWidth), widths[i])
	}
	kept := last + 1
	for kept > 1 && total(least[:kept]) > available {
		kept--
	}
	widths = widths[:kept]
	for total(widths) > available {
		// Wrap the column that has the most to give. If no column can give any more, the only column that is left breaks its words.
		loosest := 0
		for i := range widths {
			if widths[i]-least[i] > widths[loosest]-least[loosest] {
				loosest = i
			}
		}
		widths[loosest]--
	}
	return widths
}

// total returns the width of a table with these columns. An empty column takes no room.
func total(widths []int) int {
	sum := -gap
	for _, width := range widths {
		if width > 0 {
			sum += width + gap
		}
	}
	return sum
}

func (o *Output) printRow(header, row []string, widths []int) {
	wrapped, height := make([][]string, len(row)), 0
	for i, cell := range row {
		wrapped[i] = wrap(cell, widths[i])
		height = max(height, len(wrapped[i]))
	}
	for y := range height {
		var line strings.Builder
		for i, lines := range wrapped {
			text := ""
			if y < len(lines) {
				text = lines[y]
			}
			if widths[i] == 0 {
				continue
			}
			padding := strings.Repeat(" ", max(widths[i]-Width(text), 0)+gap)
			if header[i] == "STATE" {
				text = o.Coloured(text)
			}
			line.WriteString(text + padding)
		}
		o.println(strings.TrimRight(line.String(), " "))
	}
}

// printMoved prints the cells of a row that have no column.
func (o *Output) printMoved(header, row []string, columns int) {
	var values, notes []string
	for i, cell := range row {
		switch heading := strings.ToLower(header[i]); {
		case cell == "" || cell == "-":
		case heading == "":
			notes = append(notes, wrap(cell, columns-len(indent))...)
		default:
			pieces := words(cell + strings.Repeat(" ", gap))
			pieces[0] = heading + ": " + pieces[0]
			values = append(values, pieces...)
		}
	}
	if len(values) > 0 {
		values = fill(values, columns-len(indent))
	}
	for _, line := range slices.Concat(values, notes) {
		o.println(indent + line)
	}
}
