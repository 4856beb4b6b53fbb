// Command screenshot turns the output of "tmux capture-pane -e -p" into an SVG picture. top.sh uses it.
package main

import (
	"fmt"
	"html"
	"io"
	"log"
	"os"
	"regexp"
	"strings"
)

const (
	columns, cellWidth, cellHeight, margin = 80, 9, 20, 14
	background, foreground                 = "#161b22", "#d8dee6"
)

// pen is the look of text, as escape sequences have set it.
type pen struct {
	colour               string
	bold, faint, reverse bool
}

func (p *pen) set(parameters string) {
	colours := map[string]string{"31": "#ff7b72", "32": "#56d364", "33": "#e3b341", "36": "#39c5cf", "39": foreground}
	for code := range strings.SplitSeq(parameters, ";") {
		if code == "0" || code == "" {
			*p = pen{colour: foreground}
		} else if colours[code] != "" {
			p.colour = colours[code]
		}
		p.bold, p.faint, p.reverse = p.bold || code == "1", p.faint || code == "2", p.reverse || code == "7"
	}
}

// draw prints words, or the bars of a sparkline. Words are stretched to their cells, and bars are rectangles, so any font will do.
func (p pen) draw(text []rune, column, row int) {
	x, y, style := margin+column*cellWidth, margin+row*cellHeight, ""
	if text[0] >= '▁' && text[0] <= '█' {
		fmt.Printf(`<path fill="%s" d="M%d %d`, p.colour, x, y+cellHeight)
		for _, bar := range text {
			fmt.Printf("V%dh%d", y+cellHeight-int(bar-'▀')*cellHeight/8, cellWidth)
		}
		fmt.Printf("V%dz\"/>\n", y+cellHeight)
		return
	}
	switch {
	case p.reverse:
		p.colour = background
	case p.faint:
		p.colour = "#8b949e"
	case p.bold:
		style = ` font-weight="bold"`
	}
	fmt.Printf(`<text x="%d" y="%d" textLength="%d" fill="%s"%s>%s</text>`+"\n", x, y+15, len(text)*cellWidth, p.colour, style, html.EscapeString(string(text)))
}

func main() {
	screen, err := io.ReadAll(os.Stdin)
	if err != nil {
		log.Fatal(err)
	}
	lines := strings.Split(strings.TrimSuffix(string(screen), "\n"), "\n")
	width, height := columns*cellWidth+2*margin, len(lines)*cellHeight+2*margin
	fmt.Printf(`<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" font-family="DejaVu Sans Mono,Menlo,Consolas,monospace" font-size="15">`+"\n", width, height)
	fmt.Printf(`<rect width="%d" height="%d" rx="8" fill="%s"/>`+"\n", width, height, background)
	tokens, p := regexp.MustCompile(`\x1b\[([\d;]*)m|[▁-█]+|[^\x1b ▁-█]+( [^\x1b ▁-█]+)*| +`), pen{colour: foreground}
	for row, line := range lines {
		column := 0
		for _, token := range tokens.FindAllStringSubmatch(line, -1) {
			text := []rune(token[0])
			if text[0] == '\x1b' {
				p.set(token[1])
				continue
			}
			if p.reverse && column == 0 {
				fmt.Printf(`<rect x="%d" y="%d" width="%d" height="%d" fill="%s"/>`+"\n", margin, margin+row*cellHeight, columns*cellWidth, cellHeight, foreground)
			}
			if text[0] != ' ' {
				p.draw(text, column, row)
			}
			column += len(text)
		}
	}
	fmt.Println("</svg>")
}
