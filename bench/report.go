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

func renderChart(summaries []Summary) ([]byte, error) {
	var all []chart.Series
	note := "Labels give the clients, or the arrivals a second. Bars span the median to the 99th percentile."
	var failures string
	for _, s := range summaries {
		series := chart.Series{Name: s.name(), Target: s.LatencyTarget}
		for _, l := range s.measured() {
			series.Points = append(series.Points, chart.Point{
				Throughput: l.Throughput, Mean: l.Mean, Low: l.P50, High: l.P99, Label: l.label(), Hollow: l.Errors > 0,
				Tooltip: fmt.Sprintf("%s at %v: %s requests/s, mean %s", s.name(), l.load(), figure(l.Throughput), seconds(l.Mean)),
			})
			if l.Errors > 0 {
				failures = " Hollow points had errors."
			}
		}
		all = append(all, series)
	}
	return chart.SVG(all, note+failures), nil
}

func renderPage(summaries []Summary) ([]byte, error) {
	svg, err := renderChart(summaries)
	if err != nil {
		return nil, err
	}
	page, err := template.New("").Funcs(template.FuncMap{
		"chart": func() template.HTML { return template.HTML(svg) }, // which has escaped its text
		"color": chart.Color, "figure": figure, "seconds": seconds,
		"name": Summary.name, "workload": Summary.describeWorkload, "rows": Summary.rows, "label": Level.label,
		"streams": func(s Summary) bool {
			return slices.ContainsFunc(s.rows(), func(l *Level) bool { return l.Streaming != nil })
		},
		"best": func(s Summary) (best float64) {
			for _, l := range s.Levels {
				best = max(best, l.Throughput)
			}
			return best
		},
		"perReply": func(l Level, tokens int) string {
			if l.InputTokens == 0 || l.Samples <= l.Errors {
				return "–"
			}
			return fmt.Sprintf("%.0f", float64(tokens)/float64(l.Samples-l.Errors))
		},
	}).Parse(pageSource)
	if err != nil {
		return nil, err
	}
	var out bytes.Buffer
	err = page.Execute(&out, summaries)
	return out.Bytes(), err
}

func (s Summary) name() string { return cmp.Or(s.Label, s.Model, s.URL, "unnamed") }

func (s Summary) rows() (rows []*Level) {
	for i := range s.Levels {
		rows = append(rows, &s.Levels[i])
	}
	if s.Interrupted != nil {
		rows = append(rows, s.Interrupted)
	}
	return rows
}

func (s Summary) describeWorkload() string {
	w := s.Workload
	if w == (Workload{}) {
		return ""
	}
	parts := []string{fmt.Sprintf("%d tokens in", w.InputTokens), fmt.Sprintf("%d × %d out", w.BestOf, w.OutputTokens)}
	switch {
	case s.Conversations > 0:
		parts[0] = fmt.Sprintf("%d recorded conversations, up to %s", s.Conversations, parts[0])
	case w.Turns > 0:
		parts[0] = fmt.Sprintf("conversations of %d turns, up to %s", w.Turns, parts[0])
	}
	if w.Ongoing {
		parts = append(parts, "with a full history")
	}
	if w.Ranked {
		parts = append(parts, "ranked by a reward model")
	}
	if w.Stream {
		parts = append(parts, "streamed")
	}
	if s.ThinkTime > 0 {
		parts = append(parts, fmt.Sprintf("%g s to think", s.ThinkTime))
	}
	return strings.Join(parts, ", ")
}

func (l Level) label() string {
	if l.Rate > 0 {
		return fmt.Sprintf("%g/s", l.Rate)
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
