package bench

import (
	"encoding/json/v2"
	"encoding/xml"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/penstock-llm/penstock/internal/fleet/client"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
)

// The figures are those of a production health check.
func TestLevelStatistics(t *testing.T) {
	replies := []client.Reply{refused()}
	for _, seconds := range []float64{2.97877, 4.43377, 5.13952, 3.95398, 4.81459} {
		d := time.Duration(seconds * 1e9)
		replies = append(replies, client.Reply{Latency: d, FirstToken: d / 2, PerToken: d / 10})
	}
	l := summarize(load{clients: 2}, replies, 10*time.Second)
	got := []float64{l.Throughput, l.P5, l.P50, l.P90, l.P99, l.Mean, 2 * l.FirstTokenMean, 2 * l.FirstTokenP90, 10 * l.PerTokenP50, 10 * l.PerTokenP99}
	for i, want := range []float64{0.5, 3.17381, 4.43377, 5.00955, 5.12653, 4.26413, 4.26413, 5.00955, 4.43377, 5.12653} {
		wantNear(t, "a figure", got[i], want, 1e-5)
	}
	if one := summarize(load{clients: 1}, replies[1:2], time.Second); one.P99 != one.Mean {
		t.Errorf("one sample gave %+v", one.Latency)
	}
}

// production is the sweep of a chat service, out of order.
func production(target float64) Summary {
	s := Summary{LatencyTarget: target}
	for _, row := range [][3]float64{
		{15, 2.763, 5.34875}, {1, 0.822, 1.21573}, {4, 1.915, 2.08170}, {10, 2.603, 3.80609}, {5, 2.111, 2.35476}, {8, 2.496, 3.18726}, {12, 2.675, 4.43409},
	} {
		s.add(Level{Concurrency: int(row[0]), Throughput: row[1], Latency: &Latency{Mean: row[2]}})
	}
	return s
}

func TestThroughputAtTarget(t *testing.T) {
	s := production(3.7)
	s.add(Level{Concurrency: 9, Errors: 200})
	wantNear(t, "the figure", *s.ThroughputAtTarget, 2.610035, 1e-5)
	for _, outside := range []float64{0, 1.2, 5.4} {
		if got := production(outside).ThroughputAtTarget; got != nil {
			t.Errorf("got %v at %v s, which was not measured", *got, outside)
		}
	}
}

func TestIdleClientsDoNotRaiseTheTargetFigure(t *testing.T) {
	for name, c := range map[string]struct {
		think  float64
		errors int
		rate   float64
	}{"thinking": {think: 9}, "refused": {errors: 1}, "arriving": {rate: 1}} {
		s := Summary{LatencyTarget: 2, ThinkTime: c.think}
		s.add(Level{Concurrency: 50, Rate: c.rate, Errors: c.errors, Throughput: 5, Latency: &Latency{Mean: 1}})
		s.add(Level{Concurrency: 90, Rate: 2 * c.rate, Errors: c.errors, Throughput: 5, Latency: &Latency{Mean: 3}})
		wantNear(t, name, *s.ThroughputAtTarget, 5, 1e-9)
	}
}

func TestGate(t *testing.T) {
	if production(3.7).Meets(2.6) != nil || production(60).Meets(2.7) != nil {
		t.Error("a sweep that is fast enough failed")
	}
	testutil.ErrorContains(t, production(3.7).Meets(2.62), "is 2.61 requests/s, less than 2.62")
	testutil.ErrorContains(t, production(1).Meets(0.1), "no level had a mean latency within 1 s")
	failing := production(3.7)
	failing.Levels[1].Errors, failing.Levels[1].Samples = 78, 200
	testutil.ErrorContains(t, failing.Meets(0.1), "78 of 200 requests failed at concurrency 1")
}

func TestSummaryFile(t *testing.T) {
	path := testutil.TempFile(t, "file", version1)
	dir := filepath.Dir(path)
	link := filepath.Join(dir, "link.json")
	if err := os.Symlink(path, link); err != nil {
		t.Fatal(err)
	}
	file, err := NewSummaryFile(link)
	if kept, _ := os.ReadFile(path); err != nil || string(kept) != version1 {
		t.Fatalf("checking the path left %q, %v", kept, err)
	}
	var summary Summary
	summary.add(summarize(load{clients: 4}, []client.Reply{{Latency: time.Second}, refused()}, 2*time.Second))
	summary.add(summarize(load{clients: 8}, []client.Reply{refused()}, time.Second))
	if err := file.Write(summary); err != nil {
		t.Fatal(err)
	}

	var got map[string]any
	data, _ := os.ReadFile(path)
	if err := json.Unmarshal(data, &got); err != nil {
		t.Fatal(err)
	}
	if target, present := got["throughput_at_target"]; !present || target != nil || got["format_version"] != 1.0 {
		t.Errorf("got %s", data)
	}
	if again, err := ReadSummary(path); err != nil || !reflect.DeepEqual(again.Levels, summary.Levels) {
		t.Errorf("read back %+v, %v", again, err)
	}
	if entries, _ := os.ReadDir(dir); len(entries) != 2 {
		t.Errorf("the folder holds %v", entries)
	}
	for _, bad := range []string{dir, filepath.Join(dir, "absent", "summary.json")} {
		_, err := NewSummaryFile(bad)
		testutil.ErrorContains(t, err, "cannot write the summary to "+bad)
	}
}

// version1 is stored by users. It must always open, so it is never edited.
const version1 = `{"format_version": 1, "latencies": [{"batch_size": 4, "rate": 2, "throughput": 1.5,
 "latency_mean": 3, "latency_p5": 1, "latency_p50": 2, "latency_p90": 4, "latency_p99": 5,
 "time_to_first_token_mean": 0.3, "time_to_first_token_p50": 0.2, "time_to_first_token_p90": 0.4, "time_to_first_token_p99": 0.5,
 "time_per_token_mean": 0.03, "time_per_token_p50": 0.02, "time_per_token_p90": 0.04, "time_per_token_p99": 0.05,
 "samples": 10, "duration": 6, "errors": 1, "errors_by_cause": {"timeout": 1}, "error_messages": {"timeout": "slow"},
 "input_tokens": 900, "output_tokens": 90, "cached_tokens": 9}], "throughput_at_target": 1.25, "latency_target": 3.7,
 "label": "a", "url": "http://b/v1", "route": "openai", "model": "c", "started": "2026-01-02T03:04:05Z",
 "workload": {"input_tokens": 100, "output_tokens": 10, "best_of": 1, "turns": 40, "stream": true, "greedy": true}, "conversations": 7, "think_time": 8}`

func TestStoredSummariesOpen(t *testing.T) {
	s, err := ReadSummary(testutil.TempFile(t, "file", strings.Replace(version1, `"label"`, `"added_later": 1, "label"`, 1)))
	again, _ := s.encode()
	var got, want any
	if err != nil || json.Unmarshal(again, &got) != nil || json.Unmarshal([]byte(version1), &want) != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %s, %v", again, err)
	}
	for content, want := range map[string]string{
		`{"format_version": 2, "latencies": "changed"}`: "format version 2",
		`{"model_type": "llama"}`:                       `no "latencies"`,
		version1[:100]:                                  "is not a summary",
	} {
		_, err := ReadSummary(testutil.TempFile(t, "file", content))
		testutil.ErrorContains(t, err, want)
	}
}

func TestReports(t *testing.T) {
	const markup = "</svg><script>alert(1)</script>&\x01"
	other, _ := ReadSummary(testutil.TempFile(t, "file", version1))
	other.Label, other.Model, other.URL, other.Route = markup, markup, markup, markup
	other.Interrupted = &Level{Samples: 1, Errors: 1, ErrorsByCause: map[string]int{markup: 1}, ErrorMessages: map[string]string{markup: markup}}
	write := func(name string) string {
		path := filepath.Join(t.TempDir(), name)
		file, err := NewReportFile(path)
		if err == nil {
			err = file.Write(production(3.7), other, Summary{})
		}
		data, _ := os.ReadFile(path)
		if err != nil || strings.Contains(string(data), "<script") || strings.Contains(string(data), "NaN") || strings.Contains(string(data), "ZgotmplZ") {
			t.Fatalf("got %v and %s", err, data)
		}
		return string(data)
	}

	svg := write("chart.SVG")
	var drawn struct {
		Points []struct {
			X float64 `xml:"cx,attr"`
			Y float64 `xml:"cy,attr"`
		} `xml:"circle"`
	}
	if err := xml.Unmarshal([]byte(svg), &drawn); err != nil || len(drawn.Points) != 8 {
		t.Fatalf("got %+v, %v", drawn, err)
	}
	for i, p := range drawn.Points[1:7] {
		if before := drawn.Points[i]; !(p.X > before.X) || !(p.Y < before.Y) {
			t.Errorf("the curve does not rise to the right: %+v", drawn.Points)
		}
	}
	page := write("page.html")
	for _, want := range []string{svg, "<strong>2.61</strong>", "&lt;script&gt;", "(interrupted)", "<td>300 ms<td>30.0 ms<td>100<td>1<td>10<td>10"} {
		if !strings.Contains(page, want) {
			t.Errorf("%q is missing from %s", want, page)
		}
	}
	_, err := NewReportFile(filepath.Join(t.TempDir(), "summary.json"))
	testutil.ErrorContains(t, err, ".html or .svg")
}
