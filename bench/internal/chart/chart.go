// Package chart draws latency against throughput, as an SVG that needs nothing outside itself.
package chart

import (
	"bytes"
	"fmt"
	"html"
	"image"
	"math"
	"slices"
	"strings"
	"unicode"
)

// Series is one sweep, in order of load.
type Series struct {
	Name   string
	Points []Point
	// Target is a latency to mark, or zero.
	Target float64
}

// Point is a level. Its times are in seconds, and Low to High is drawn as a bar, unless High is zero.
type Point struct {
	Throughput, Mean, Low, High float64
	Label, Tooltip              string
	// Hollow marks a level that had errors.
	Hollow bool
}

// Color is the one of a series. They stay apart for colour-blind readers.
func Color(series int) string {
	palette := []string{"#0072b2", "#d55e00", "#009e73", "#cc79a7", "#b8860b", "#56b4e9", "#6a3d9a", "#444444"}
	return palette[series%len(palette)]
}

const (
	width, plotHeight        = 880.0, 380.0
	left, right              = 68.0, width - 28
	legendRow, letter, below = 22.0, 7.4, 76.0 // a letter's width is a generous guess
	ink, faint, grid, alarm  = "#1f2933", "#616e7c", "#e6e9ed", "#b42318"
	dashed                   = `stroke-dasharray="6 5"`
)

type canvas struct {
	bytes.Buffer
	top          float64
	xAxis, yAxis axis
	// inked are the areas already drawn on, which a label must not cover.
	inked []image.Rectangle
}

// SVG draws the series, with a note at the foot, and below that any warning.
func SVG(all []Series, note, warning string) []byte {
	var c canvas
	var mostThroughput, slowest float64
	for _, s := range all {
		for _, p := range s.Points {
			mostThroughput, slowest = max(mostThroughput, p.Throughput), max(slowest, p.Mean, p.High)
		}
	}
	// A far target would flatten the curves.
	var targets []float64
	for _, s := range all {
		if s.Target > 0 && s.Target <= 1.5*slowest && !slices.Contains(targets, s.Target) {
			targets = append(targets, s.Target)
		}
	}
	c.xAxis, c.yAxis = newAxis(mostThroughput), newAxis(slices.Max(append(targets, slowest)))
	unit, perSecond := "s", 1.0
	if c.yAxis.end() < 1 {
		unit, perSecond = "ms", 1000
	}
	var keys []key
	for i, s := range all {
		keys = append(keys, key{fmt.Sprintf("%.96s", s.Name), Color(i), `stroke-width="3" stroke-linecap="round"`})
	}
	for _, target := range targets { // named here, since a point may lie anywhere on the line
		keys = append(keys, key{fmt.Sprintf("target %.6g %s", target*perSecond, unit), faint, dashed})
	}
	c.legend(keys)
	c.axes(unit, perSecond)
	for _, target := range targets {
		c.line(left, c.y(target), right, c.y(target), faint, dashed)
	}
	for i, s := range all {
		c.curve(s.Points, Color(i))
	}
	for i, s := range all {
		c.markers(s.Points, Color(i))
	}
	height := c.top + plotHeight + below
	c.text(right, height-12, faint, `text-anchor="end" font-size="11"`, note)
	if warning != "" {
		height += legendRow
		c.text(right, height-12, alarm, `text-anchor="end" font-weight="600"`, warning)
	}
	return fmt.Appendf(nil, `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %[1]g %[2]g" width="%[1]g" height="%[2]g" role="img" `+
		`aria-label="Latency against throughput" font-family="system-ui, -apple-system, Segoe UI, Helvetica, Arial, sans-serif" font-size="13">`+
		"\n"+`<rect width="100%%" height="100%%" rx="10" fill="#fff"/>`+"\n%[3]s</svg>\n", width, height, c.Bytes())
}

func (c *canvas) x(throughput float64) float64 { return left + (right-left)*throughput/c.xAxis.end() }
func (c *canvas) y(seconds float64) float64    { return c.top + plotHeight*(1-seconds/c.yAxis.end()) }

// key is an entry of the legend.
type key struct{ name, color, stroke string }

// legend wraps, and sets where the plot begins.
func (c *canvas) legend(keys []key) {
	x, y := left, 28.0
	for _, k := range keys {
		span := 44 + letter*float64(len([]rune(k.name)))
		if x > left && x+span > width {
			x, y = left, y+legendRow
		}
		c.line(x, y-4, x+18, y-4, k.color, k.stroke)
		c.text(x+26, y, ink, "", k.name)
		x += span
	}
	c.top = y + legendRow
}

func (c *canvas) axes(unit string, perSecond float64) {
	bottom := c.top + plotHeight
	for _, tick := range c.yAxis {
		c.line(left, c.y(tick), right, c.y(tick), grid, "")
		c.text(left-10, c.y(tick)+4, faint, `text-anchor="end"`, fmt.Sprintf("%.6g", tick*perSecond))
	}
	for _, tick := range c.xAxis {
		c.line(c.x(tick), c.top, c.x(tick), bottom, grid, "")
		c.text(c.x(tick), bottom+20, faint, `text-anchor="middle"`, fmt.Sprintf("%.6g", tick))
	}
	c.line(left, bottom, right, bottom, faint, "")
	c.text((left+right)/2, bottom+42, ink, `text-anchor="middle"`, "Throughput, requests/s")
	c.text(-(c.top+bottom)/2, 22, ink, `text-anchor="middle" transform="rotate(-90)"`, "Mean latency, "+unit)
}

func (c *canvas) curve(points []Point, color string) {
	var path []string
	for i, p := range points {
		x, y, before := c.x(p.Throughput), c.y(p.Mean), points[max(0, i-1)]
		path = append(path, fmt.Sprintf("%.1f,%.1f", x, y))
		c.inked = append(c.inked, box(x, y, 5, 5))
		for along := 0.0; along < 1; along += 0.02 {
			c.inked = append(c.inked, box(x+along*(c.x(before.Throughput)-x), y+along*(c.y(before.Mean)-y), 1, 1))
		}
		if p.High > 0 {
			c.line(x, c.y(p.Low), x, c.y(p.High), color, `stroke-width="5" stroke-opacity="0.22"`)
		}
	}
	fmt.Fprintf(c, `<polyline points="%s" fill="none" stroke="%s" stroke-width="2.2" stroke-linejoin="round"/>`+"\n", strings.Join(path, " "), color)
}

func (c *canvas) markers(points []Point, color string) {
	for _, p := range points {
		x, y, fill := c.x(p.Throughput), c.y(p.Mean), color
		if p.Hollow {
			fill = "#fff"
		}
		fmt.Fprintf(c, `<circle cx="%.1f" cy="%.1f" r="4" fill="%s" stroke="%s" stroke-width="2"><title>%s</title></circle>`+"\n", x, y, fill, color, escape(p.Tooltip))
		c.label(x, y, color, p.Label)
	}
}

// label draws text at the first free place around a point. If there is none, only the tooltip names the point.
func (c *canvas) label(x, y float64, color, text string) {
	half := letter * float64(len(text)) / 2
	for _, side := range [][2]float64{{-1, -1}, {1, 1}, {-1, 1}, {1, -1}, {1, 0}, {-1, 0}} {
		atX, atY := x+side[0]*(half+8), y+side[1]*11
		if place := box(atX, atY, half+1, 7); !slices.ContainsFunc(c.inked, place.Overlaps) && atX-half > left {
			c.inked = append(c.inked, place)
			c.text(atX, atY+4, color, `text-anchor="middle" font-size="12" font-weight="600" stroke="#fff" stroke-width="3" paint-order="stroke"`, text)
			return
		}
	}
}

func box(x, y, halfWidth, halfHeight float64) image.Rectangle {
	return image.Rect(int(x-halfWidth), int(y-halfHeight), int(x+halfWidth), int(y+halfHeight))
}

func (c *canvas) line(x1, y1, x2, y2 float64, color, attributes string) {
	fmt.Fprintf(c, `<line x1="%.1f" y1="%.1f" x2="%.1f" y2="%.1f" stroke="%s" %s/>`+"\n", x1, y1, x2, y2, color, attributes)
}

func (c *canvas) text(x, y float64, color, attributes, text string) {
	fmt.Fprintf(c, `<text x="%.1f" y="%.1f" fill="%s" %s>%s</text>`+"\n", x, y, color, attributes, escape(text))
}

// escape also drops the characters that XML has no way to write.
func escape(text string) string {
	return html.EscapeString(strings.Map(func(r rune) rune {
		if unicode.IsGraphic(r) {
			return r
		}
		return -1
	}, text))
}

// axis is a list of ticks, in round steps from zero.
type axis []float64

func newAxis(most float64) axis {
	if most < 1e-9 || most > 1e12 {
		most = 1
	}
	most *= 1.03 // room for a marker
	step := math.Pow(10, math.Floor(math.Log10(most/8)))
	for _, factor := range []float64{1, 2, 5, 10} {
		if most/(step*factor) <= 8 {
			step *= factor
			break
		}
	}
	ticks := axis{0}
	for ticks.end() < most {
		ticks = append(ticks, float64(len(ticks))*step)
	}
	return ticks
}

func (a axis) end() float64 { return a[len(a)-1] }
