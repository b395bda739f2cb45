package bench

import (
	"encoding/json/v2"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

func TestLevelStatistics(t *testing.T) {
	outcomes := []outcome{{cause: "timeout", latency: time.Hour}}
	for _, seconds := range []float64{2.97877, 4.43377, 5.13952, 3.95398, 4.81459} {
		outcomes = append(outcomes, outcome{latency: time.Duration(seconds * 1e9)})
	}
	l := summarize(2, outcomes, 10*time.Second)
	got := []float64{l.Throughput, l.Mean, l.P50, l.P90, l.P99}
	for i, want := range []float64{0.5, 4.26413, 4.43377, 5.00955, 5.12653} {
		if math.Abs(got[i]-want) > 1e-5 {
			t.Errorf("figure %d is %v, want %v", i, got[i], want)
		}
	}
	if one := summarize(1, outcomes[1:2], time.Second); one.P99 != one.Mean {
		t.Errorf("one sample gave %+v", one.Latency)
	}
}

func TestThroughputAtTarget(t *testing.T) {
	levels := []Level{{Concurrency: 9}} // every request failed
	for concurrency, mean := range map[int]float64{1: 1.21573, 4: 2.08170, 5: 2.35476, 8: 3.18726, 10: 3.80609, 12: 4.43409, 15: 5.34875} {
		levels = append(levels, Level{Concurrency: concurrency, Latency: &Latency{Mean: mean}})
	}
	if got := throughputAt(levels, 3.7); got == nil || math.Abs(*got-2.61) > 0.005 {
		t.Errorf("got %v, want 2.61", got)
	}
	for _, outside := range []float64{0, 1.2, 5.4} {
		if got := throughputAt(levels, outside); got != nil {
			t.Errorf("got %v at %v s, which was not measured", *got, outside)
		}
	}
}

func TestSummaryFile(t *testing.T) {
	dir := t.TempDir()
	path, link := filepath.Join(dir, "summary.json"), filepath.Join(dir, "link.json")
	if os.WriteFile(path, []byte("earlier"), 0o666) != nil || os.Symlink(path, link) != nil {
		t.Fatal("cannot set up")
	}
	file, err := NewSummaryFile(link)
	if kept, _ := os.ReadFile(path); err != nil || string(kept) != "earlier" {
		t.Fatalf("checking the path left %q, %v", kept, err)
	}
	var summary Summary
	summary.add(summarize(4, []outcome{{latency: time.Second}, {cause: "timeout"}}, 2*time.Second))
	summary.add(summarize(8, []outcome{{cause: "timeout"}}, time.Second))
	if err := file.Write(summary); err != nil {
		t.Fatal(err)
	}

	var got map[string]any
	data, _ := os.ReadFile(path)
	if err := json.Unmarshal(data, &got); err != nil {
		t.Fatal(err)
	}
	if target, present := got["throughput_at_target"]; !present || target != nil {
		t.Errorf("throughput_at_target is not null in %s", data)
	}
	first := got["latencies"].([]any)[0].(map[string]any)
	for key, want := range map[string]float64{
		"batch_size": 4, "throughput": 0.5, "latency_mean": 1, "latency_p50": 1, "latency_p90": 1, "latency_p99": 1, "errors": 1,
	} {
		if first[key] != want {
			t.Errorf("%s is %v, want %v", key, first[key], want)
		}
	}
	if entries, _ := os.ReadDir(dir); len(entries) != 2 {
		t.Errorf("the folder holds %v", entries)
	}

	for _, bad := range []string{dir, filepath.Join(dir, "absent", "summary.json")} {
		if _, err := NewSummaryFile(bad); err == nil || !strings.Contains(err.Error(), "cannot write the summary to "+bad) {
			t.Errorf("got %v", err)
		}
	}
}
