package bench

import (
	"encoding/xml"
	"strings"
	"testing"

	"github.com/penstock-llm/penstock/internal/testing/testutil"
)

func wantParts(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is missing from:\n%s", part, text)
		}
	}
}

func pageOf(t *testing.T, summaries ...Summary) string {
	t.Helper()
	page, err := renderPage(summaries)
	if err != nil {
		t.Fatal(err)
	}
	return string(page)
}

type drawing struct {
	Lines []struct {
		Y1      float64 `xml:"y1,attr"`
		Y2      float64 `xml:"y2,attr"`
		Opacity string  `xml:"stroke-opacity,attr"` // only a bar has one
	} `xml:"line"`
	Points []struct {
		Y float64 `xml:"cy,attr"`
	} `xml:"circle"`
	Texts []struct {
		Y    float64 `xml:"y,attr"`
		Text string  `xml:",chardata"`
	} `xml:"text"`
}

func draw(t *testing.T, summaries ...Summary) (d drawing, svg string) {
	t.Helper()
	data := renderChart(summaries)
	if err := xml.Unmarshal(data, &d); err != nil {
		t.Fatal(err)
	}
	return d, string(data)
}

func TestVerdictsTellMetFromMissed(t *testing.T) {
	for target, want := range map[float64]string{
		1:   "every level missed the target of 1 s; the lowest mean latency was 1.22 s",
		3.7: "2.610 requests/s at a mean latency of 3.7 s; the target is met up to that load",
		60:  "2.763 requests/s at the best level; every level met the target of 60 s",
	} {
		if got := production(target).Verdict(); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
	missed := pageOf(t, production(1))
	if wantParts(t, missed, "Target missed"); strings.Contains(missed, "</strong> requests/s") {
		t.Error("a missed target has a throughput for its headline")
	}
	cold := Summary{LatencyTarget: 2}
	cold.add(Level{Concurrency: 1, Throughput: 9, Latency: &Latency{Mean: 3}})
	cold.add(Level{Concurrency: 2, Throughput: 2, Errors: 1, Latency: &Latency{Mean: 1}})
	wantParts(t, cold.Verdict(), "2.000 requests/s at the best level that met the target of 2 s, but some requests failed")
}

func TestFiguresComeFromTheLevels(t *testing.T) {
	s := production(3.7)
	s.ThroughputAtTarget = new(99.0)
	wantParts(t, pageOf(t, s), "<strong>2.61</strong>")
	testutil.ErrorContains(t, s.Meets(50), "is 2.61 requests/s")
}

func TestBarsEndAtAStoredPercentile(t *testing.T) {
	for _, c := range []struct {
		latency Latency
		note    string
	}{
		{Latency{Mean: 3, P50: 1, P90: 2, P99: 3}, "median to p99."},
		{Latency{Mean: 3, P50: 1, P90: 3}, "median to p90."},
		{Latency{Mean: 3, P50: 1}, ""},
		{Latency{Mean: 3, P99: 4}, ""},
	} {
		d, svg := draw(t, Summary{Levels: []Level{{Concurrency: 1, Throughput: 1, Latency: &c.latency}}})
		bars := 0
		for _, line := range d.Lines {
			if line.Opacity == "" {
				continue
			}
			if bars++; line.Y2 != d.Points[0].Y || !(line.Y1 > line.Y2) {
				t.Errorf("%+v: the bar %+v does not rise to %v", c, line, d.Points)
			}
		}
		if wantParts(t, svg, c.note); (bars == 1) != (c.note != "") || strings.Contains(svg, "Bars") != (c.note != "") {
			t.Errorf("%+v: %d bars in %s", c, bars, svg)
		}
	}
}

func TestNothingCoversTheTargetsLabel(t *testing.T) {
	s := Summary{LatencyTarget: 4.85}
	s.add(Level{Concurrency: 1, Throughput: 0.2, Latency: &Latency{Mean: 4.85}})
	s.add(Level{Concurrency: 50, Throughput: 10, Latency: &Latency{Mean: 4}})
	d, svg := draw(t, s)
	wantParts(t, svg, ">target 4.85 s<")
	const gap = 20 // a line of text, and a marker or its label
	for _, text := range d.Texts {
		if strings.HasPrefix(text.Text, "target") && !(d.Points[0].Y >= text.Y+gap) {
			t.Errorf("the label at %v is not above the point at %v", text.Y, d.Points[0].Y)
		}
	}
}

func TestUnlikeRunsAreFlagged(t *testing.T) {
	a := production(3.7)
	a.Model, a.Route, a.Workload = "m", "predict", Chat7()
	if page := pageOf(t, a, a, production(3.7)); strings.Contains(page, "differ") || !strings.Contains(page, ">m (2)<") {
		t.Errorf("like runs gave %s", page)
	}
	for want, change := range map[string]func(*Summary){
		"The workloads differ":       func(s *Summary) { s.Workload.OutputTokens = 7 },
		"The routes differ":          func(s *Summary) { s.Route = "grpc" },
		"The latency targets differ": func(s *Summary) { s.LatencyTarget = 2 },
	} {
		b := a
		change(&b)
		_, svg := draw(t, a, b)
		wantParts(t, svg, want+".")
		if wantParts(t, pageOf(t, a, b), want+" (m: "); len(Differences([]Summary{a, b})) != 1 {
			t.Errorf("got %q", Differences([]Summary{a, b}))
		}
	}
}

func TestAStoredClassifiersSummaryTellsOfScores(t *testing.T) {
	s, err := ReadSummary(testutil.TempFile(t, "file", `{"route": "predict", "workload": {"input_tokens": 20, "output_tokens": 70, "best_of": 7},
		"latencies": [{"throughput": 1, "latency_mean": 1, "samples": 3, "input_tokens": 60, "output_tokens": 0}]}`))
	if got := s.DescribeWorkload(); err != nil || got != "20 tokens in, one score out" {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestSummariesWrittenByHand(t *testing.T) {
	const file = `{"latency_target": 2, "url": "https://me:secret@host/v1?key=secret", "latencies": [
		{"throughput": 1, "latency_mean": 1},
		{"throughput": 2, "latency_mean": 3}
	]}`
	s, err := ReadSummary(testutil.TempFile(t, "file", "\ufeff"+strings.ReplaceAll(file, "\n", "\r\n")))
	if err != nil || s.URL != "https://host/v1" || !strings.HasPrefix(s.Verdict(), "1.750 requests/s") {
		t.Errorf("got %s at %s, %v", s.Verdict(), s.URL, err)
	}
	for _, c := range [][4]string{
		{`3}`, `3},`, "file:3:", "a comma follows the last item"},
		{`3}`, `3} // slow`, "file:3:", "a comment"},
		{`3}`, `"3 s"}`, "file:3:", "latency_mean must be a number"},
		{`3}`, `3, "batch_size": 1.5}`, "file:3:", "batch_size must be a whole number"},
		{`"latency_mean": 3`, `"latency_p50": 3`, "file:3:", "needs a latency_mean"},
		{`"throughput": 1, `, ``, "file:2:", "needs a throughput"},
		{`: 2, "url`, `: "2s", "url`, "file:1:", "latency_target must be a number"},
		{`host`, "h\xf4te", "file:1:", "not UTF-8"},
	} {
		_, err := ReadSummary(testutil.TempFile(t, "file", strings.Replace(file, c[0], c[1], 1)))
		testutil.ErrorContains(t, err, c[2])
		testutil.ErrorContains(t, err, c[3])
	}
}
