package main

import (
	"bytes"
	"fmt"
	"html"
	"os"
)

// chart is the README's picture: a panel of bars for each comparison, each to its own scale.
type chart struct {
	panels []panel
	note   string
}

type panel struct {
	title      string
	contenders []*contender // penstock first
	floor      float64      // or zero
}

// draw adds a panel and rewrites the file, so that a later failure loses nothing.
func (b *benchmark) draw(p panel) error {
	if b.Chart == "" {
		return nil
	}
	b.chart.panels = append(b.chart.panels, p)
	return os.WriteFile(b.Chart, b.chart.svg(), 0o666)
}

const (
	panelWidth, margin    = 420.0, 24.0
	nameWidth, longestBar = 92.0, 200.0
	rowHeight, barHeight  = 22.0, 15.0
	headHeight            = 76.0
)

// The chart has its own background, so it stays legible where the page's theme is not the system's.
const chartStyle = `<style>
.card { fill: #fff; stroke: #d1d9e0 } text { fill: #1f2328 } .faint { fill: #59636e } .strong { font-weight: 600 }
.ours { fill: #0969da } .peer { fill: #afb8c1 } .floor { stroke: #1f2328; stroke-width: 1.5; stroke-dasharray: 3 2 }
@media (prefers-color-scheme: dark) {
.card { fill: #0d1117; stroke: #3d444d } text { fill: #f0f6fc } .faint { fill: #9198a1 }
.ours { fill: #4493f8 } .peer { fill: #59636e } .floor { stroke: #f0f6fc }
}
</style>`

func (c chart) svg() []byte {
	const title = "Seconds for the best of 7 replies of 70 tokens to a prompt of 1400"
	var panelHeight float64
	for _, p := range c.panels {
		panelHeight = max(panelHeight, float64(len(p.contenders))*rowHeight+44)
	}
	width, height := 2*(panelWidth+margin), headHeight+float64((len(c.panels)+1)/2)*panelHeight+margin
	var out canvas
	fmt.Fprintf(&out, `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %[1]g %[2]g" width="%[1]g" height="%[2]g" role="img" `+
		`font-family="system-ui, -apple-system, Segoe UI, Helvetica, Arial, sans-serif" font-size="13">`+"\n<title>%s</title>\n%s\n",
		width, height, title, chartStyle)
	fmt.Fprintf(&out, `<rect class="card" x="0.5" y="0.5" width="%g" height="%g" rx="8"/>`+"\n", width-1, height-1)
	out.text(margin, 32, `class="strong" font-size="16"`, title)
	out.text(margin, 53, `class="faint"`, "Shorter is better. The dashed line is the floor that the processor's measured peaks set.")
	for i, p := range c.panels {
		out.panel(margin+float64(i%2)*panelWidth, headHeight+float64(i/2)*panelHeight, p)
	}
	out.text(margin, height-16, `class="faint" font-size="11"`, c.note+". Random weights. For one request only penstock's time includes HTTP.")
	return append(out.Bytes(), "</svg>\n"...)
}

type canvas struct{ bytes.Buffer }

func (c *canvas) panel(x, y float64, p panel) {
	c.text(x, y+12, `class="strong"`, p.title)
	slowest := p.floor
	for _, e := range p.contenders {
		slowest = max(slowest, e.seconds())
	}
	left, top, scale := x+nameWidth, y+rowHeight, longestBar/slowest
	for i, e := range p.contenders {
		row, class, label := top+float64(i)*rowHeight, "ours", fmt.Sprintf("%.2f s", e.seconds())
		if e.isPeer {
			class, label = "peer", fmt.Sprintf("%s, %.2f×", label, e.seconds()/p.contenders[0].seconds())
		}
		c.text(x, row+12, "", e.name)
		fmt.Fprintf(c, `<rect class="%s" x="%g" y="%g" width="%.1f" height="%g" rx="2"/>`+"\n", class, left, row, scale*e.seconds(), barHeight)
		c.text(left+scale*e.seconds()+7, row+12, "", label)
	}
	if p.floor > 0 {
		fmt.Fprintf(c, `<path class="floor" d="M%.1f %g v%g"/>`+"\n", left+scale*p.floor, top-3, float64(len(p.contenders))*rowHeight)
	}
}

func (c *canvas) text(x, y float64, attributes, text string) {
	fmt.Fprintf(c, `<text x="%.1f" y="%.1f" %s>%s</text>`+"\n", x, y, attributes, html.EscapeString(text))
}
