package bench

import (
	"bytes"
	"cmp"
	_ "embed"
	"fmt"
	"html/template"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/penstock-llm/penstock/bench/internal/chart"
)

//go:embed report.html
var pageSource string

var pageTemplate = template.Must(template.New("").Funcs(template.FuncMap{
	"chart": func(all []Summary) template.HTML { return template.HTML(renderChart(all)) }, // which has escaped its text
	"color": chart.Color, "figure": figure, "seconds": seconds,
	"verdict": Summary.verdict, "differences": Differences, "route": DescribeRoute, "rows": Summary.rows, "label": Level.label,
	"streams": func(s Summary) bool {
		return slices.ContainsFunc(s.rows(), func(l *Level) bool { return l.Streaming != nil })
	},
	"perReply": func(l Level, tokens int) string {
		if l.InputTokens == 0 || l.Samples <= l.Errors {
			return "–"
		}
		return fmt.Sprintf("%.0f", float64(tokens)/float64(l.Samples-l.Errors))
	},
}).Parse(pageSource))

func renderChart(summaries []Summary) []byte {
	var all []chart.Series
	var barEnds []string
	note := "Labels give the clients, or the arrivals a second."
	var failures string
	for _, s := range distinct(summaries) {
		series := chart.Series{Name: s.Label, Target: s.LatencyTarget}
		for _, l := range s.measured() {
			p := chart.Point{
				Throughput: l.Throughput, Mean: l.Mean, Label: l.label(), Hollow: l.Errors > 0,
				Tooltip: fmt.Sprintf("%s at %v: %s requests/s, mean %s", s.Label, l.load(), figure(l.Throughput), seconds(l.Mean)),
			}
			if high := cmp.Or(l.P99, l.P90); l.P50 > 0 && high > 0 {
				p.Low, p.High = l.P50, high
				end := "p99"
				if l.P99 == 0 {
					end = "p90"
				}
				barEnds, p.Tooltip = append(barEnds, end), fmt.Sprintf("%s, %s %s", p.Tooltip, end, seconds(high))
			}
			if series.Points = append(series.Points, p); l.Errors > 0 {
				failures = " Hollow points had errors."
			}
		}
		all = append(all, series)
	}
	switch ends := slices.Compact(slices.Sorted(slices.Values(barEnds))); len(ends) {
	case 1:
		note += " Bars span the median to " + ends[0] + "."
	case 2:
		note += " Bars span the median to p99, or to p90 where a run has no p99."
	}
	var warnings []string
	for _, line := range Differences(summaries) {
		what, _, _ := strings.Cut(line, " (")
		warnings = append(warnings, what+".")
	}
	return chart.SVG(all, note+failures, strings.Join(warnings, " "))
}

func renderPage(summaries []Summary) ([]byte, error) {
	var out bytes.Buffer
	err := pageTemplate.Execute(&out, distinct(summaries))
	return out.Bytes(), err
}

func (s Summary) rows() (rows []*Level) {
	for i := range s.Levels {
		rows = append(rows, &s.Levels[i])
	}
	if s.Interrupted != nil {
		rows = append(rows, s.Interrupted)
	}
	return rows
}

func (l Level) label() string {
	if l.Rate > 0 {
		return fmt.Sprintf("%g/s", l.Rate)
	}
	if l.Concurrency == 0 { // in a file written by hand
		return ""
	}
	return strconv.Itoa(l.Concurrency)
}

// figure has three significant digits, and no exponent. Zero is what was not measured.
func figure(x float64) string {
	if x <= 0 {
		return "–"
	}
	return strconv.FormatFloat(x, 'f', max(0, 2-int(math.Floor(math.Log10(x)))), 64)
}

func seconds(x float64) string {
	switch {
	case x <= 0:
		return "–"
	case x < 1:
		return figure(1000*x) + " ms"
	}
	return figure(x) + " s"
}
