package main

import (
	"fmt"
	"html"
)

// drawChart has a bar for each row, of the share of its allowance that the work takes.
func drawChart(results []result) []byte {
	const left, toTarget, widest, top, step = 430, 280, 1.4, 44, 22
	bottom := top + step*len(results)
	svg := fmt.Appendf(nil, `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 940 %d" font-family="sans-serif" font-size="13" fill="#222">
<rect width="100%%" height="100%%" fill="#fff"/>
<text x="12" y="24" font-weight="bold">Each ratio against its target; a shorter bar is better</text>
<text x="%d" y="%d" text-anchor="middle">target</text>
<path d="M%[2]d %[4]dV%[5]d" stroke="#888" stroke-dasharray="4"/>
`, bottom+12, left+toTarget, top-10, top-4, bottom)
	for i, r := range results {
		y, width, colour := top+step*i, toTarget*min(r.share(), widest), "#2a7ab0"
		if !r.met() {
			colour = "#c8502d"
		}
		svg = fmt.Appendf(svg, `<text x="%d" y="%d" text-anchor="end">%s</text><rect x="%d" y="%d" width="%.0f" height="14" fill="%s"/>`,
			left-8, y+12, html.EscapeString(r.work), left, y, width, colour)
		svg = fmt.Appendf(svg, "<text x=\"%.0f\" y=\"%d\">%.2g (%s)</text>\n", left+max(width, toTarget)+8, y+12, r.ratio(), r.goal())
	}
	return append(svg, "</svg>\n"...)
}
