package terminal

import (
	"math"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/holdfast-edge/holdfast/internal/testkit/seeded"
)

func printed(columns, rows int, draw func(*Output)) string {
	var text strings.Builder
	draw(&Output{writer: &text, size: func() (int, int) { return columns, rows }, colour: func() bool { return false }})
	return text.String()
}

func TestTablesFitTheirOutput(t *testing.T) {
	header := []string{"APP", "STATE", "IP", "MAC", ""}
	rows := [][]string{
		{"web", "online", "10.1.0.2,2001:db8::2", "02:16:3e:00:01:01", ""},
		{"店舗", "pending", "-", "02:16:3e:00:01:02", "it waits for port \"wan\", which has no carrier"},
	}
	for _, c := range []struct {
		name    string
		columns int
		want    string
	}{
		{"a pipe has one line for each row", math.MaxInt, `
APP   STATE    IP                    MAC
web   online   10.1.0.2,2001:db8::2  02:16:3e:00:01:01
店舗  pending  -                     02:16:3e:00:01:02  it waits for port "wan", which has no carrier
`},
		{"a note is wrapped while it has room", 94, `
APP   STATE    IP                    MAC
web   online   10.1.0.2,2001:db8::2  02:16:3e:00:01:01
店舗  pending  -                     02:16:3e:00:01:02  it waits for port "wan", which has no
                                                        carrier
`},
		{"a note moves under its row, and a list is wrapped", 53, `
APP   STATE    IP                   MAC
web   online   10.1.0.2,            02:16:3e:00:01:01
               2001:db8::2
店舗  pending  -                    02:16:3e:00:01:02
    it waits for port "wan", which has no carrier
`},
		{"the last columns move under their row", 40, `
APP   STATE    IP
web   online   10.1.0.2,2001:db8::2
    mac: 02:16:3e:00:01:01
店舗  pending  -
    mac: 02:16:3e:00:01:02
    it waits for port "wan", which has
    no carrier
`},
	} {
		if got := "\n" + printed(c.columns, 24, func(o *Output) { o.Table(header, rows) }); got != c.want {
			t.Errorf("%s: got%s\nwant%s", c.name, got, c.want)
		}
	}
}

func TestNoTableIsTooWideOrLosesText(t *testing.T) {
	seeded.Check(t, 300, func(t *rapid.T) {
		columns := rapid.IntRange(10, 120).Draw(t, "columns")
		header := rapid.SliceOfN(rapid.SampledFrom([]string{"NAME", "STATE", "VF DRIVER", ""}), 1, 8).Draw(t, "header")
		cell := rapid.StringOfN(rapid.RuneFrom([]rune("xxxxx界 ,\x1b\n")), 0, 60, -1)
		rows := rapid.SliceOfN(rapid.SliceOfN(cell, len(header), len(header)), 1, 4).Draw(t, "rows")
		text, want := printed(columns, 24, func(o *Output) { o.Table(header, rows) }), 0
		for line := range strings.Lines(text) {
			if Width(strings.TrimSuffix(line, "\n")) > columns || strings.Contains(line, "\x1b") {
				t.Fatalf("line %q is too wide or not escaped in\n%s", line, text)
			}
		}
		for _, row := range rows {
			want += strings.Count(strings.Join(row, ""), "界")
		}
		if got := strings.Count(text, "界"); got != want {
			t.Fatalf("%d of %d characters are in\n%s", got, want, text)
		}
	})
}

func TestSentenceContinuesOnIndentedLines(t *testing.T) {
	got := printed(24, 24, func(o *Output) { o.Sentence("warning: port wan has\nno carrier, and is not in use") })
	if want := "warning: port wan\n    has\\nno carrier, and\n    is not in use\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestRedrawKeepsTheFirstLinesOnTheScreen(t *testing.T) {
	got := printed(80, 3, func(o *Output) { o.Redraw(func() { o.Line("one\ntwo\nthree\nfour") }) })
	if want := "\x1b[?7l\x1b[H\x1b[Kone\n\x1b[Ktwo\n\x1b[Kand 2 more lines\x1b[?7h"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
